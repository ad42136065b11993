"""The signals on which a run measures its progress."""

import math
from collections.abc import Callable

import numpy as np

from pylca._core.arrays import Array, Shape
from pylca._learn.signals import Pieces

Reader = Callable[[range], Array]

# So many signals are held out, but at most one in 20. Fewer than the last number are too noisy.
_MOST, _ONE_IN, _LEAST = 512, 20, 64
# They come from at least this many parts if there are so many, and so do the first filters.
LEAST_PARTS = 4


class HeldOut:
    """Sets a few signals of the first parts aside. They are skipped in all passes.

    Filters, and data too few to spare any signals, are judged on signals that they also learn from.
    """

    def __init__(self, pieces: Pieces) -> None:
        self.signals: list[Array] = []  # empty until it is complete
        self._pieces, self._offered = pieces, 0
        self._aside: dict[int, Array] = {}  # by their part's turn in the pass
        self._shared: list[Array] = []  # signals that are learned from too

    def offer(self, turn: int, span: range, shape: Shape, read: Reader) -> range:
        """Takes what it needs from a part, and returns what is left to learn from."""
        if not self.signals:
            if self._pieces.size:
                self._share_pieces(span, shape, read)
            else:
                self._set_aside(turn, span, read)
        return span[len(self._aside.get(turn, ())) :]

    def end_pass(self) -> None:
        """Makes do with what the parts have offered."""
        if self.signals or not self._shared:
            return
        if self._count() < _LEAST:
            self._aside = {}
        chosen = list(self._aside.values()) or self._shared
        # The pieces of different parts may differ in shape.
        self.signals = chosen if self._pieces.size else [np.concatenate(chosen)]

    def _share_pieces(self, span: range, shape: Shape, read: Reader) -> None:
        self._shared.append(read(span[: math.ceil(self._pieces.per_batch(shape) / 2)]))
        if len(self._shared) == LEAST_PARTS:
            self.signals = self._shared

    def _set_aside(self, turn: int, span: range, read: Reader) -> None:
        if sum(map(len, self._shared)) < _MOST:
            self._shared.append(read(span[:_MOST]))
        self._offered += len(span)
        due = min(self._offered // _ONE_IN, _MOST) - self._count()
        if taken := min(due, _MOST // LEAST_PARTS, len(span)):
            self._aside[turn] = read(span[:taken])
        if self._count() == _MOST:
            self.signals = [np.concatenate(list(self._aside.values()))]

    def _count(self) -> int:
        return sum(map(len, self._aside.values()))
