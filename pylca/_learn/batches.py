"""Mini-batches from an array, a list of arrays or another iterable, read on this machine."""

from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache, partial
from itertools import repeat
from typing import Any

import numpy as np

from pylca._core.arrays import Array, is_sparse
from pylca._learn.signals import Pieces, Signals
from pylca._learn.source import LocalBatch, Source


def is_stream(value: Any, pieces: Pieces) -> bool:
    """Whether this is an iterable of batches, and not one array."""
    if isinstance(value, list | tuple) and not pieces.size:
        return bool(value) and (hasattr(value[0], "__dask_graph__") or np.ndim(value[0]) > 1)
    return isinstance(value, Iterable) and not hasattr(value, "shape")


class Batches(Source):
    """Mini-batches have the usual size, and may span parts and passes.

    `mask` is one for all of Y's batches, or an iterable with one for each.
    """

    def __init__(
        self, Y: Any, mask: Any, pieces: Pieces, holds_out: bool, rng: np.random.Generator
    ) -> None:
        self._is_array = not is_stream(Y, pieces)
        if self._is_array:
            # Any stretch of an array's order is a fair sample, so it need not be read whole.
            Y, mask, self.read = [Y], [mask], 1.0
        elif not is_stream(mask, pieces):
            mask = repeat(mask)
        self._Y, self._masks = Y, mask
        super().__init__(pieces, holds_out, rng)

    def _all_batches(self) -> Iterator[LocalBatch]:
        parts = self._listed() if isinstance(self._Y, list | tuple) else self._streamed
        pending: list[Array] = []  # the start of the next mini-batch
        room = 0  # how many pieces it lacks
        everything = None  # the number of all signals, once it is known to be below a mini-batch
        while not self.once:
            total = 0
            for turn, (signals, whole) in enumerate(parts()):
                self._require_width(signals.width)
                total += len(whole)
                read = partial(signals.pieces, rng=self._rng)
                span = self._not_held_out(turn, whole, signals.shape, read)
                if pending and pending[0].shape[2:] != signals.shape:
                    yield _joined(pending)
                while span:
                    if not pending:
                        room = everything or self.pieces.per_batch(signals.shape)
                    taken, span = span[:room], span[room:]
                    pending.append(read(taken))
                    room -= len(taken)
                    if not room:
                        yield _joined(pending)
            self._end_pass()
            if not total:
                return
            if not self.pieces.size and total < self.pieces.per_batch(()):
                everything = total
            if pending and (everything or self.once):
                yield _joined(pending)

    def _pairs(self, items: Iterable[Any]) -> Iterator[tuple[Any, Any]]:
        masks = iter(self._masks)
        for item in items:
            if (mask := next(masks, masks)) is masks:
                raise ValueError("mask has fewer batches than Y")
            yield item, mask
        if isinstance(self._masks, list | tuple) and next(masks, masks) is not masks:
            raise ValueError("mask has more batches than Y")

    def _opened(self, place: int, item: Any, mask: Any) -> Signals:
        return Signals(item, mask, self.pieces, "" if self._is_array else f" of batch {place}")

    def _streamed(self) -> Iterator[tuple[Signals, range]]:
        items = iter(self._Y)
        self.once = items is self._Y
        for place, pair in enumerate(self._pairs(items)):
            if (signals := self._opened(place, *pair)).total:
                yield signals, range(signals.total)

    def _listed(self) -> Callable[[], Iterator[tuple[Signals, range]]]:
        """Parts in a random order, since the latest steps count most.

        Arrays are cut into a mini-batch each. Other items may be slow to read, so they stay whole.
        """
        pairs = list(self._pairs(self._Y))
        opened = lru_cache(1)(lambda place: self._opened(place, *pairs[place]))
        plan: list[tuple[int, Signals | None, slice]] = []
        for place, (item, _) in enumerate(pairs):
            if not (self._is_array or isinstance(item, np.ndarray) or is_sparse(item)):
                plan.append((place, None, slice(None)))
            elif (own := opened(place)).total:
                size = self.pieces.per_batch(own.shape)
                plan += [(place, own, slice(at, at + size)) for at in range(0, own.total, size)]
        order = self._rng.permutation(len(plan)).tolist()

        def parts() -> Iterator[tuple[Signals, range]]:
            for turn, (place, own, cut) in enumerate(map(plan.__getitem__, order)):
                self.read = max(self.read, turn / len(plan))
                if (signals := own or opened(place)).total:
                    yield signals, range(signals.total)[cut]

        return parts


def _joined(pending: list[Array]) -> LocalBatch:
    """Empties the list."""
    batch = LocalBatch(pending[0] if len(pending) == 1 else np.concatenate(pending))
    pending.clear()
    return batch
