"""Fresh starts for atoms that are stuck. Filters are (K, C, *size)."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from pylca._arrays import Array

# An atom is worn out below this share of the mean use, or above this likeness to a busier one.
_IDLE, _ALIKE = 0.02, 0.97


def unit_filters(pieces: Array, rng: np.random.Generator, noise: float) -> Array:
    """Noise sets equal pieces apart, and stands in for those that are 0."""

    def normalised(rows: Array) -> Array:
        rows = rows / np.maximum(np.abs(rows).max(axis=1, keepdims=True), 1e-300)
        unit: Array = rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1)
        return unit

    rows = normalised(pieces.reshape(len(pieces), -1).astype(np.float64))
    shares = np.where(rows.any(axis=1, keepdims=True), noise, 1)
    return normalised(rows + shares * normalised(rng.standard_normal(rows.shape))).reshape(
        pieces.shape
    )


def likeness(filters: Array, stride: tuple[int, ...] | None) -> Array:
    """The largest |correlation| of each pair, over all shifts by the stride if there is one."""
    rows = filters.reshape(len(filters), -1)
    # The BLAS would leave its threads spinning in the way of the next solve.
    if stride is None:
        return np.abs(np.einsum("im,jm->ij", rows, rows))
    size = filters.shape[2:]
    axes, shape = (
        tuple(range(2, filters.ndim)),
        [-(-2 * w // s) * s for w, s in zip(size, stride, strict=True)],
    )
    spectra = np.fft.rfftn(filters, shape, axes)
    shifts = (slice(None), slice(None), *(slice(None, None, step) for step in stride))
    largest = [
        np.abs(
            np.fft.irfftn((spectra * own.conj()).sum(axis=1, keepdims=True), shape, axes)[shifts]
        )
        .reshape(len(filters), -1)
        .max(axis=1)
        for own in spectra
    ]
    return np.array(largest)


def worn_out(filters: Array, use: Array, ages: Array, stride: tuple[int, ...] | None) -> Array:
    """The atoms that are hardly used, or that repeat a busier one."""
    rank = np.argsort(np.argsort(use, kind="stable"))
    repeats = ((likeness(filters, stride) > _ALIKE) & (rank > rank[:, None])).any(axis=1)
    return np.flatnonzero(repeats | (use <= _IDLE * use.mean()) & (ages >= 10))


def loudest_pieces(errors: Array, size: tuple[int, ...], count: int) -> Array:
    """Up to `count` pieces of this size from the errors, (B, C, *shape), that overlap little."""
    windows = sliding_window_view(errors, size, tuple(range(2, errors.ndim)))  # type: ignore[call-overload]
    spaced = windows[(slice(None), slice(None), *(slice(None, None, (w + 1) // 2) for w in size))]
    pieces: Array = np.moveaxis(spaced, 1, len(size) + 1).reshape(-1, errors.shape[1], *size)
    loudness = np.square(pieces, dtype=np.float64).reshape(len(pieces), -1).sum(axis=1)
    return pieces[np.argsort(-loudness, kind="stable")[:count]]


def recentre(filters: Array, stride: tuple[int, ...]) -> Array:
    """Shifts the filters that are empty at one edge and cut off at the other. Returns which."""
    moved = np.zeros(len(filters), bool)
    for axis, step in enumerate(stride, 2):
        if filters.shape[axis] < 3 * step:
            continue
        energy = (
            np.square(np.moveaxis(filters, axis, 1))
            .reshape(len(filters), filters.shape[axis], -1)
            .sum(axis=2)
        )
        front, back = energy[:, :step].sum(axis=1), energy[:, -step:].sum(axis=1)
        even = step / filters.shape[axis]
        for direction, empty, full in (-1, front, back), (1, back, front):
            chosen = (empty < 0.05 * even) & (full > 0.5 * even)
            filters[chosen] = np.roll(filters[chosen], direction * step, axis)
            moved |= chosen
    return np.flatnonzero(moved)
