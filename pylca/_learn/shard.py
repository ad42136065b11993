"""The part of a step that needs the signals. With Dask each worker runs it on its shard."""

import math
from typing import NamedTuple

import numpy as np

from pylca._core import arrays
from pylca._core.arrays import Array
from pylca._learn import outliers, replacement
from pylca._learn.atoms import Atoms, Update
from pylca._learn.coding import Coding, without_hidden

# Each atom's damping includes the mean squared residual times this. With less, the first steps of
# an atom that few long signals have used would be mostly noise.
_NOISE_DAMPING = 2.0


class Request(NamedTuple):
    dictionaries: list[Atoms]  # the learner's, and then any candidate
    coding: Coding
    tol: float
    shards: int
    peaks: Array  # of the latest signals that had a code
    early: bool
    new_atoms: int  # how many residuals are wanted as new atoms
    recentres: bool
    seed: int


class Reply(NamedTuple):
    updates: list[Update]
    peaks: Array  # to add to those of the request
    all_outliers: bool
    residuals: Array  # pieces of an atom's size, at most as many as were wanted
    surroundings: Array | None


def learn_from(request: Request, batch: Array) -> Reply:
    filters, pieces = request.dictionaries[0].filters, request.coding.pieces
    size, stride = pieces.size, pieces.stride
    batch, observed = without_hidden(arrays.contiguous(batch, filters.dtype, "Y"))
    batch, peaks, limits = without_outliers(batch, request)
    peak = float(peaks.max())
    if peak > limits.clip:
        peak = float(np.abs(batch).max())
    # In this unit, no square leaves the range of the dtype.
    tiny = float(np.finfo(batch.dtype).tiny)
    unit = math.ldexp(1, math.frexp(max(peak, tiny))[1] - 1)
    wants_residuals = bool(request.new_atoms or request.recentres)
    update, codes, residuals = _update(
        request, request.dictionaries[0], batch, observed, unit, wants_residuals
    )
    others = [_update(request, own, batch, observed, unit)[0] for own in request.dictionaries[1:]]

    coded = outliers.blocks_with_codes(
        codes[0], codes[1] // len(filters) if size else codes[1], batch.shape[2:], size, stride
    )
    residuals, found, surroundings = residuals.reshape(-1, *batch.shape[1:]), filters[:0], None
    if request.new_atoms:
        found = replacement.large_pieces(
            residuals if size else residuals[:, None],
            pieces,
            math.ceil(request.new_atoms / request.shards),
            (request.coding.lam or 0) / unit,
            np.random.default_rng(request.seed),
        )
    if request.recentres:
        scaled = codes[0], codes[1], codes[2] / unit
        surroundings = replacement.surroundings(filters.shape, stride, scaled, residuals)
    return Reply(
        [update, *others],
        # If signals without a code counted, rare events in faint noise would be outliers.
        peaks[coded | (peaks > limits.clip)],
        bool(peaks.min() > limits.outlier),
        found,
        surroundings,
    )


def without_outliers(batch: Array, request: Request) -> tuple[Array, Array, outliers.Limits]:
    """The batch with its outliers scaled down, its peaks before that, and their limits."""
    coding, usual = request.coding, request.peaks
    peaks = outliers.block_peaks(batch, coding.pieces.size, coding.pieces.stride)
    if not len(usual):
        # No signal has been coded yet. Those whose norm is below λ would get no code.
        entries = request.dictionaries[0].filters[0].size
        usual = peaks[peaks > (coding.lam or 0) / math.sqrt(entries)]
    limits = outliers.limits(usual, request.early)
    if peaks.max() > limits.clip:
        batch = outliers.scaled_down(batch, peaks, coding.pieces.size, limits)
    return batch, peaks, limits


def _update(
    request: Request,
    atoms: Atoms,
    batch: Array,
    observed: Array | None,
    unit: float,
    wants_residuals: bool = False,
) -> tuple[Update, tuple[Array, Array, Array], Array]:
    """Returns the update, the codes, and the residuals in that unit."""
    # What arrives over a network may not be aligned.
    filters = arrays.contiguous(atoms.filters, batch.dtype, "the dictionary")
    problem, solution = request.coding.code(filters, batch, observed, request.tol)
    # Hidden entries count as fitted, so they damp the step already.
    share = (1 if observed is None else observed.mean()) / request.shards
    with np.errstate(over="ignore"):
        dampings = share * np.square(atoms.root_weights() / unit)
    moved, curvatures, residuals = problem.dictionary.native.learn(
        filters.reshape(len(filters), -1),
        solution.signals,
        None if observed is None else observed.reshape(len(batch), -1),
        solution.sparse,
        unit,
        dampings,
        _NOISE_DAMPING / request.shards,
        request.coding.nonneg_atoms,
        wants_residuals,
        solution.run,
    )
    update = Update(
        moved.reshape(filters.shape),
        unit * np.sqrt(curvatures),
        problem.dictionary.shape[1] // len(filters) * len(batch),
        len(solution.sparse[1]),
        solution.reports["objective"],
    )
    return update, solution.sparse, residuals
