"""Reads a few signals at a time from an array, a memmap or a sparse matrix."""

import math
from typing import Any

import numpy as np
import scipy

from pylca._core import masks
from pylca._core.arrays import Array, Shape, as_array, is_sparse, real_array
from pylca._core.memory_limit import require_memory
from pylca._core.scalars import count
from pylca._dictionary.convolution import sizes

# The signals in a mini-batch are twice the atoms, within these limits. Fewer would not repay
# the Gram matrix and the other work that a step does once for each atom.
_LEAST_SIGNALS, _MOST_SIGNALS = 512, 8192
# For filters: the positions in a mini-batch, and a piece's side in filter sizes, by dimension.
_POSITIONS, _PIECE = 10_000, {1: 64, 2: 6, 3: 3}


class Pieces:
    """The sizes by which signals are cut into pieces. For a matrix a piece is a whole signal."""

    def __init__(self, atoms: int, filter_shape: Any, stride: Any, batch_size: int | None) -> None:
        self.size: Shape = ()  # of a filter
        if filter_shape is not None:
            self.size = sizes(
                filter_shape if np.ndim(filter_shape) else [filter_shape], "filter_shape"
            )
            if not 1 <= len(self.size) <= 3:
                raise ValueError(f"filter_shape must have 1 to 3 sizes, not {self.size}")
        elif np.any(np.not_equal(stride, 1)):
            raise ValueError("stride is for filters, so it needs filter_shape")
        self.stride = sizes(stride if np.ndim(stride) else [stride] * len(self.size), "stride")
        if len(self.stride) != len(self.size):
            raise ValueError(f"stride must be one number or {len(self.size)}, not {self.stride}")
        self._batch_size = None if batch_size is None else count(batch_size, "batch_size")
        self.atoms = atoms

    def require_memory(self, atom_bytes: int) -> None:
        """For atoms that take so many bytes each, besides their few statistics."""
        require_memory(self.atoms * (atom_bytes + 256), "Learning", "ask for fewer atoms")

    def wrong_shape(self, shape: Shape) -> str:
        filters = f"(B, C, *shape), with {len(self.size) + 2} axes for this filter_shape"
        return f"Y, or each batch of it, must be {filters if self.size else '(B, M)'}, not {shape}"

    def shape_in(self, extents: Shape) -> Shape:
        """The shape of a piece of a signal, without its channels."""
        return tuple(
            min(extent, _PIECE[len(self.size)] * max(size, step, 6))
            for extent, size, step in zip(extents, self.size, self.stride, strict=True)
        )

    def per_batch(self, shape: Shape) -> int:
        """How many pieces of this shape make a mini-batch."""
        if not self.size:
            return self._batch_size or min(max(2 * self.atoms, _LEAST_SIGNALS), _MOST_SIGNALS)
        usual = math.ceil(_POSITIONS * math.prod(self.stride) / math.prod(shape))
        return self._batch_size or min(usual, _LEAST_SIGNALS)

    def first_whole(self, extents: Shape) -> list[int]:
        """Per axis, where the first atom inside the signal starts, or the last start that fits."""
        return [
            min(-((size - 1) // 2) % step, extent - size)
            for size, step, extent in zip(self.size, self.stride, extents, strict=True)
        ]


class Signals:
    """One batch that the user gave, with its mask. What is read from it has NaN at hidden entries.

    Its `total` pieces cover it about once. They are numbered so that any run of them is spread over
    all the rows, which mixes sorted data without the memory for a permutation.
    """

    def __init__(self, given: Any, mask: Any, pieces: Pieces, where: str = "") -> None:
        data = _indexable(given, "Y")
        if mask is None and np.ma.isMaskedArray(data):
            raise ValueError("Y has masked entries; fill them, or pass mask=~Y.mask")
        data = masks.masked_as_nan(data)
        self._pieces, self._where, self._mask = pieces, where, None
        self.total, self.width = 0, 0
        self.shape: Shape = ()  # of a piece
        if data.shape[:1] == (0,):
            return
        axes = len(pieces.size) + 1
        if data.ndim not in (axes, axes + 1) or 0 in data.shape:
            raise ValueError(pieces.wrong_shape(data.shape))
        if pieces.size and is_sparse(data):
            raise TypeError("a sparse Y does not go with filter_shape; pass Y.toarray()")
        self._data = data if data.ndim > axes else data[None]
        rows, self.width, *extents = self._data.shape
        self._extents = tuple(extents)
        if np.any(np.greater(pieces.size, extents)):
            raise ValueError(
                f"filters of size {pieces.size} are larger than the signals, {self._extents}"
            )
        if mask is not None:
            self._mask = _for_shape(_indexable(mask, "mask"), self._data.shape)
        self.shape = pieces.shape_in(self._extents)
        self.total = math.ceil(rows * math.prod(extents) / math.prod(self.shape))
        # Multiples of the golden ratio are the most evenly spread.
        self._row_step = round(rows * (math.sqrt(5) - 1) / 2)
        while math.gcd(self._row_step, rows) > 1:
            self._row_step += 1

    def pieces(self, span: range, rng: np.random.Generator) -> Array:
        """The pieces of these numbers, which may exceed `total`, from anywhere in their rows."""
        return self._read(span, self.shape, [0] * len(self.shape), rng)

    def atom_sized(self, span: range, rng: np.random.Generator) -> Array:
        """The same with an atom's size, and aligned with the atoms' positions where possible."""
        return self._read(span, self._pieces.size, self._pieces.first_whole(self._extents), rng)

    def _read(self, span: range, shape: Shape, lead: list[int], rng: np.random.Generator) -> Array:
        first, step, rows = span.start * self._row_step, self._row_step, self._data.shape[0]
        chosen = np.sort((first % rows + step * np.arange(len(span))) % rows)
        if shape == self._extents:
            batch = self._at(chosen)
        else:
            # Pieces start at multiples of the stride, to stay aligned with the atoms.
            stride = self._pieces.stride
            places: Array = (np.subtract(self._extents, shape) - lead) // stride + 1
            corners = lead + rng.integers(places, size=(len(span), len(shape))) * stride
            batch = np.array(
                [
                    self._at((row, slice(None), *map(slice, corner, corner + shape)))
                    for row, corner in zip(chosen, corners, strict=True)
                ]
            )
        good = np.isfinite(batch) if self._mask is None else ~np.isinf(batch)
        if not good.all():
            row = chosen[good.reshape(len(batch), -1).all(axis=1).argmin()]
            raise ValueError(f"Y has NaN or inf in row {row}{self._where}")
        return batch

    def _at(self, index: Any) -> Array:
        values = _dense(self._data[index], "Y")
        if self._mask is None:
            return values
        observed = masks.flags(_dense(self._mask[index], "mask"))
        # An observed NaN becomes inf, so that it is still refused.
        return np.where(observed, np.where(np.isnan(values), np.inf, values), np.nan)


def _indexable(given: Any, name: str) -> Any:
    """Nothing is converted yet, since the array may be larger than memory."""
    if hasattr(given, "__dask_graph__"):  # one chunk, which may be sparse
        given = given.compute()
    if is_sparse(given) and given.ndim == 2:
        return scipy.sparse.csr_array(given)
    return as_array(given.toarray() if is_sparse(given) else given, name)


def _dense(rows: Any, name: str) -> Array:
    return real_array(rows.toarray() if is_sparse(rows) else rows, name)


def _for_shape(mask: Any, shape: Shape) -> Any:
    if mask.shape == shape:
        return mask
    try:
        return np.broadcast_to(mask.toarray() if is_sparse(mask) else mask, shape)
    except ValueError:
        raise ValueError(
            f"mask of shape {mask.shape} does not suit signals of shape {shape}"
        ) from None
