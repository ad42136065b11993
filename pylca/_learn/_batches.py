"""Mini-batches from an array or an iterable, whose long signals are cut into pieces."""

import math
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

import numpy as np

from pylca._arrays import Array, real_array
from pylca._convolution import sizes
from pylca._learn._renewal import first_whole
from pylca._scalars import count

# Positions in a batch of pieces, and a piece's length in filters for 1, 2 and 3 dimensions.
_POSITIONS, _PIECE = 10_000, {1: 64, 2: 6, 3: 3}


class Batches:
    def __init__(
        self,
        Y: Any,
        filter_shape: Any,
        stride: Any,
        batch_size: int | None,
        rng: np.random.Generator,
    ) -> None:
        self.size: tuple[int, ...] = ()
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
        self._axes, self._rng = len(self.size) + 1, rng
        self.usual_steps, self.once = 300 if self.size else 1000, False

        rows = isinstance(Y, list | tuple) and not self.size and (not Y or np.ndim(Y[0]) < 2)
        if rows or hasattr(Y, "shape") or not isinstance(Y, Iterable):
            first = self._checked(real_array(Y, "Y"))
            self._batches = self._sampled(first)
        else:
            given = iter(Y)
            parts = (part for item in given if len(part := self._checked(real_array(item, "Y"))))
            first, self.once = next(parts, np.empty(0)), given is Y
            again = () if self.once else self._further_passes(Y)
            self._batches = self._regrouped(chain([first], parts, again))
        if not len(first):
            raise ValueError("Y is empty, so there is nothing to learn from")
        # M, or the channels.
        self.width, self.dtype, self._first = first.shape[1], first.dtype, first

    def __iter__(self) -> Iterator[Array]:
        return self._batches

    def _further_passes(self, Y: Iterable[Any]) -> Iterator[Array]:
        found = True
        while found:
            found = False
            for item in Y:
                if len(part := self._checked(real_array(item, "Y"))):
                    found = True
                    yield part

    def _checked(self, part: Array) -> Array:
        """As a batch."""
        if part.shape[:1] == (0,):
            return part
        if part.ndim not in (self._axes, self._axes + 1) or part.size == 0:
            wanted = (
                f"(B, C, *shape), with {self._axes + 1} axes for this filter_shape"
                if self.size
                else "(B, M)"
            )
            raise ValueError(f"Y, or each batch of it, must be {wanted}, not {part.shape}")
        part = part if part.ndim > self._axes else part[None]
        if np.any(np.greater(self.size, part.shape[2:])):
            raise ValueError(
                f"filters of size {self.size} are larger than the signals, {part.shape[2:]}"
            )
        if part.shape[1] != getattr(self, "width", part.shape[1]):
            noun = "channels" if self.size else "entries"
            raise ValueError(f"Y has signals of {self.width} and of {part.shape[1]} {noun}")
        return part

    def _piece_shape(self, part: Array) -> tuple[tuple[int, ...], int]:
        """And how many pieces make a batch."""
        shape = tuple(
            min(extent, _PIECE[len(self.size)] * max(size, step, 6))
            for extent, size, step in zip(part.shape[2:], self.size, self.stride, strict=True)
        )
        usual = (
            math.ceil(_POSITIONS * math.prod(self.stride) / math.prod(shape)) if self.size else 512
        )
        return shape, self._batch_size or min(usual, 512)

    def _finite(self, batch: Array, rows: Array, where: str) -> Array:
        if not (finite := np.isfinite(batch).reshape(len(batch), -1).all(axis=1)).all():
            raise ValueError(f"Y has NaN or inf in row {rows[finite.argmin()]}{where}")
        return batch

    def atom_sized(self, number: int) -> Array:
        """Pieces that lie as atoms do, where the signals have room for that."""
        lead = first_whole(self.size, self.stride, self._first.shape[2:])
        cut: Any = (..., *(slice(start, None) for start in lead))
        return self._pieces(self._first[cut], self.size, number)

    def _pieces(self, part: Array, shape: tuple[int, ...], number: int, where: str = "") -> Array:
        """At random multiples of the stride, so that filters meet them as they meet the whole."""
        rows = np.sort(
            self._rng.choice(len(part), number, replace=number > len(part) or bool(shape))
        )
        if not shape:
            return self._finite(part[rows], rows, where)
        places: Array = np.subtract(part.shape[2:], shape) // self.stride + 1
        corners = self._rng.integers(places, size=(number, len(shape))) * self.stride
        cut = [
            part[(row, slice(None), *map(slice, corner, corner + shape))]
            for row, corner in zip(rows, corners, strict=True)
        ]
        return self._finite(np.array(cut), rows, where)

    def _sampled(self, array: Array) -> Iterator[Array]:
        shape, number = self._piece_shape(array)
        while True:
            yield self._pieces(array, shape, number if self.size else min(number, len(array)))

    def _regrouped(self, parts: Iterator[Array]) -> Iterator[Array]:
        """Each part is covered once, in batches of the usual size, which may span parts."""
        held: list[Array] = []
        for place, part in enumerate(parts):
            shape, number = self._piece_shape(part)
            total = math.ceil(len(part) * math.prod(part.shape[2:]) / math.prod(shape))
            done, where = 0, f" of batch {place}"
            if held and held[0].shape[2:] != shape:
                yield np.concatenate(held)
                held = []
            while done < total:
                size = min(number - sum(map(len, held)), total - done)
                rows = np.arange(done, done + size)
                whole = shape == part.shape[2:]
                held.append(
                    self._finite(part[rows], rows, where)
                    if whole
                    else self._pieces(part, shape, size, where)
                )
                done += size
                if sum(map(len, held)) == number:
                    yield np.concatenate(held)
                    held = []
        if held:
            yield np.concatenate(held)
