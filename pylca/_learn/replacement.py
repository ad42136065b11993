"""Replacement of dead and duplicate atoms, and recentring of filters. Filters are (K, C, *size)."""

import math
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from pylca import _native
from pylca._core.arrays import FLOAT32, Array, DType
from pylca._core.run_options import RunOptions
from pylca._learn.atoms import Atoms, normalised
from pylca._learn.signals import Pieces

Sizes = tuple[int, ...]

# An atom may be replaced if its worth is below the first share of the median worth, or if its
# coherence with a more used atom is above the second value.
_WEAK, _DUPLICATE = 0.2, 0.97
# New atoms are drawn from this share of the residuals, the largest. The very largest alone would
# often be outliers.
_LARGE = 0.05
# Atoms are normalised this many entries at a time, which bounds the memory for float64.
_ENTRIES = 1 << 18


def unit_filters(
    pieces: Array, dtype: DType, nonneg: bool, noise: float, rng: np.random.Generator
) -> Array:
    """Normalises the pieces. Added noise separates equal pieces, and replaces those that are 0."""
    rows = pieces.reshape(len(pieces), math.prod(pieces.shape[1:]))
    filters, step = np.empty(rows.shape, dtype), math.ceil(_ENTRIES / rows.shape[1])
    for first in range(0, len(rows), step):
        own = rows[first : first + step].astype(np.float64)
        own /= np.maximum(np.abs(own).max(axis=1, keepdims=True), 1e-300)
        random = rng.random(own.shape) - (0 if nonneg else 0.5)
        if nonneg:  # of the positive and the negative part, the larger is kept
            own = np.maximum(own * np.copysign(1, own.sum(axis=1, keepdims=True)), 0)
        shares = np.where(own.any(axis=1, keepdims=True), noise, 1)
        filters[first : first + step] = normalised(normalised(own) + shares * normalised(random))
    return filters.reshape(pieces.shape)


def nearest_earlier(filters: Array, stride: Sizes, nonneg: bool, run: RunOptions) -> Array:
    """Each filter's largest |correlation| with an earlier one, over any shifts by the stride.

    With nonnegative codes an atom cannot stand in for its negative, so the sign counts.
    """
    # The BLAS is avoided, since its idle threads would spin and slow the next solve.
    if not stride:
        kind = _native.Dictionary32 if filters.dtype == FLOAT32 else _native.Dictionary64
        return kind.nearest_earlier(filters.reshape(len(filters), -1), nonneg, run)
    size, magnitude = filters.shape[2:], np.positive if nonneg else np.abs
    axes = range(-len(size), 0)
    shape = [-(-2 * w // s) * s for w, s in zip(size, stride, strict=True)]
    spectra = np.fft.rfftn(filters, shape, axes)
    shifts: Any = (..., *(slice(None, None, step) for step in stride))
    nearest = np.zeros(len(filters))
    for k in range(1, len(filters)):
        correlations = np.fft.irfftn((spectra[:k] * spectra[k].conj()).sum(axis=1), shape, axes)
        nearest[k] = magnitude(correlations[shifts]).max(initial=0)
    return nearest


def weak_atoms(atoms: Atoms, mature: Array, stride: Sizes, nonneg: bool, run: RunOptions) -> Array:
    """The atoms that nearly duplicate a more used atom, or that add little to the fit.

    If there are none it is the least useful atom, since the dictionary may be in a local optimum.
    """
    by_use, nearest = np.argsort(atoms.use, kind="stable")[::-1], np.empty_like(atoms.use)
    nearest[by_use] = nearest_earlier(atoms.filters[by_use], stride, nonneg, run)
    # An atom's worth is the squared error that moving its codes to the nearest such atom would add.
    worth = np.square(atoms.use / (atoms.use.max() or 1)) * (1 - nearest**2)
    weak = max(_WEAK * np.median(worth), worth.min(where=mature, initial=1))
    return np.flatnonzero((nearest > _DUPLICATE) | ((worth <= weak) & mature))


def windows_of(signals: Array, size: Sizes) -> Array:
    """All windows of this size, as a view of shape (B, C, *places, *size)."""
    axes: Any = tuple(range(2, signals.ndim))
    return sliding_window_view(signals, size, axes)


def large_pieces(
    errors: Array, pieces: Pieces, count: int, lam: float, rng: np.random.Generator
) -> Array:
    """Up to `count` large pieces of the errors, (B, C, *shape), at well spaced atom positions.

    Those that are too small to get a code at this λ come last.
    """
    found = errors
    if size := pieces.size:
        places = [
            slice(start, None, s * -(-w // (2 * s)))
            for start, w, s in zip(
                pieces.first_whole(errors.shape[2:]), size, pieces.stride, strict=True
            )
        ]
        spaced = windows_of(errors, size)[(slice(None), slice(None), *places)]
        found = np.moveaxis(spaced, 1, len(size) + 1).reshape(-1, errors.shape[1], *size)
    rows = found.reshape(len(found), -1)
    norms = np.sqrt(np.einsum("nm,nm->n", rows, rows), dtype=np.float64)
    pool = max(min(int(_LARGE * len(rows)), int(np.count_nonzero(norms > lam))), count)
    chosen: Array = found[rng.permutation(np.argsort(-norms, kind="stable")[:pool])[:count]]
    return chosen


def surroundings(
    shape: Sizes, stride: Sizes, codes: tuple[Array, Array, Array], errors: Array
) -> Array:
    """For filters of this shape, what each would be if it were a stride wider on each side.

    It is estimated from the errors, (B, C, *shape), around that filter's codes, which are in the
    kernels' order. Only the border is of use. It is 0 for a filter with too few codes. Each half of
    the codes gives one estimate, so that their difference shows the noise.
    """
    size = np.array(shape[2:])
    wider = tuple(size + 2 * np.array(stride))
    padding = [(0, 0), (0, 0), *zip((size - 1) // 2 + stride, size // 2 + stride, strict=True)]
    windows = windows_of(np.pad(errors, padding), wider)
    indptr, indices, data = codes
    out = [-(-n // step) for n, step in zip(errors.shape[2:], stride, strict=True)]
    *places, owners = np.unravel_index(indices, (*out, shape[0]))
    rows, found = (
        np.repeat(np.arange(len(errors)), np.diff(indptr)),
        np.zeros((2, *shape[:2], *wider)),
    )
    for k in np.flatnonzero(np.bincount(owners) >= 8):
        for half, used in enumerate(np.array_split(np.flatnonzero(owners == k), 2)):
            values = data[used].astype(np.float64)
            corners = (along[used] * step for along, step in zip(places, stride, strict=True))
            index: Any = (rows[used], slice(None), *corners)
            weights = values / np.square(values).sum()
            found[half, k] = np.einsum("n,n...->...", weights, windows[index])
    return found


def recentred(filters: Array, stride: Sizes, around: Array, nonneg: bool) -> tuple[Array, Array]:
    """The filters that capture more energy once shifted by a stride, and their new taps."""
    inner: Any = [slice(s, -s) for s in stride]
    whole = np.maximum(around, 0) if nonneg else around
    whole[(..., *inner)] = filters
    frames = np.array(
        [
            whole[(..., *inner[:axis], part, *inner[axis + 1 :])].reshape(2, len(filters), -1)
            for axis, step in enumerate(stride)
            for part in (slice(0, -2 * step), slice(2 * step, None))
        ]
    )
    noise, frames = np.square(frames[:, 0] - frames[:, 1]).sum(axis=2), frames.mean(axis=1)
    # A quarter of that noise is in the energy on average, and another quarter is a margin.
    energies = np.square(frames).sum(axis=2) - noise / 2
    moved = np.flatnonzero(energies.max(axis=0) > 1.003)
    best = normalised(frames[energies.argmax(axis=0)[moved], moved])
    return moved, best.reshape(-1, *filters.shape[1:])
