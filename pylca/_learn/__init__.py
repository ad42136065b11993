"""Online dictionary learning."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from pylca._activation.base import Activation
from pylca._core.arrays import Array, real_array
from pylca._core.device import DeviceLike
from pylca._core.scalars import count
from pylca._learn.batches import Batches, is_stream
from pylca._learn.coding import checked_coding
from pylca._learn.learner import Learner
from pylca._learn.signals import Pieces
from pylca._learn.source import Source
from pylca._learn.training import train


def learn_dictionary(
    Y: Any,
    n_atoms: int,
    lam: float | None = None,
    *,
    k: int | None = None,
    filter_shape: int | Sequence[int] | None = None,
    stride: int | Sequence[int] = 1,
    activation: Activation | None = None,
    nonneg: bool = False,
    nonneg_atoms: bool = False,
    mask: Any = None,
    init: ArrayLike | None = None,
    steps: int | None = None,
    batch_size: int | None = None,
    seed: int | np.random.Generator | None = None,
    callback: Callable[[int, Array], Any] | None = None,
    dtype: DTypeLike | None = None,
    device: DeviceLike = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> Array:
    """Learn unit atoms, (M, N), or with `filter_shape` unit filters, (K, C, *size).

    Each step codes a mini-batch, and updates the atoms one by one on its residuals, as approximate
    K-SVD does (Rubinstein, Zibulevsky and Elad, 2008), and the result averages the latest steps.
    Dead and duplicate atoms are replaced. Outliers, such as spikes and fill values, are scaled
    down. Memory is linear in the atoms, and does not grow with the data. Ctrl-C ends the run with a
    warning, and returns the latest dictionary.

    Parameters
    ----------
    Y : (B, M) or for filters (B, C, *shape); or an iterable of such batches
        An array, a memmap, a sparse matrix or a Dask array. With a `distributed.Client`, the chunks
        of a Dask array stay on its workers. Arrays and lists are read in a random order, and long
        signals are cut into pieces. Any other iterable is read in order, and restarted if it can
        be. For filters, the signals of a list or an iterable may differ in shape.
    n_atoms : int
        The number of atoms, or of filters.
    lam : float
        The threshold at which signals are coded. Nothing is normalised: it must suit their scale.
    k : int
        In place of `lam`, the number of atoms in each code. It is not for filters.
    filter_shape : tuple of int, optional
        The size of a filter, without its channels.
    stride, activation, nonneg
        As for `Convolution` and `LCA`. `nonneg` applies to the codes. Without `init`, `Soft` stands
        in for a cost that is not convex at first.
    nonneg_atoms : bool
        Keeps the atoms' entries at 0 or above.
    mask : array_like of bool, optional
        True where an entry of `Y` was observed. The others are ignored, and may be NaN. It
        broadcasts against `Y` or each of its batches, or is an iterable with one for each batch.
    init : array_like, optional
        The dictionary to start from; by default pieces of the data.
    steps : int, optional
        By default the run sets up to 512 signals aside, and ends once their objective stops falling
        and all of a list, an iterable or a Dask array has been read. An iterator is read once.
    batch_size : int, optional
        Signals or pieces for each step, and for each worker. By default two signals for each atom,
        from 512 to 8,192, or for filters about 10,000 positions.
    seed : int or numpy.random.Generator, optional
    callback : callable, optional
        Gets the number of steps so far and a copy of the dictionary. Returning True stops.
    dtype, device, threads, progress
        As for `LCA`. A GPU codes the mini-batches, and the CPU updates the atoms.
    """
    pieces = Pieces(count(n_atoms, "n_atoms"), filter_shape, stride, batch_size)
    coding = checked_coding(pieces, lam, k, activation, nonneg, nonneg_atoms, threads, device)
    steps, rng = None if steps is None else count(steps, "steps"), np.random.default_rng(seed)
    if pieces.size and not is_stream(Y, pieces):
        _require_one_reading(np.shape(Y), len(pieces.size), init)
    source: Source
    if hasattr(Y, "__dask_graph__"):
        from pylca._learn.chunks import of_dask_array

        source = of_dask_array(Y, mask, pieces, steps is None, rng)
    else:
        source = Batches(Y, mask, pieces, steps is None, rng)
    learner = Learner.start(source, init, dtype, coding.nonneg_atoms, rng)
    try:
        if not train(learner, source, coding, steps, callback, progress):
            raise ValueError(coding.nothing_fired())
    except KeyboardInterrupt:
        warnings.warn(f"learning was interrupted after {learner.steps} steps", stacklevel=2)
    return learner.dictionary()


def _require_one_reading(shape: tuple[int, ...], axes: int, init: Any) -> None:
    """Refuses an array for filters that lacks an axis, if that could be either B or C."""
    if len(shape) != axes + 1 or shape[0] <= 1:
        return
    if init is None or real_array(init, "init").shape[1:2] != shape[:1]:
        raise ValueError(
            f"Y of shape {shape} could be {shape[0]} signals of one channel, or one signal of "
            f"{shape[0]} channels; pass Y[:, None] for the first, or Y[None] for the second"
        )
