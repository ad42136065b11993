"""What every source of mini-batches has: the first atoms, and the held-out signals."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from typing import NamedTuple, Protocol, TypeVar

import numpy as np

from pylca._core.arrays import Array, DType, Shape
from pylca._learn.held_out import LEAST_PARTS, HeldOut, Reader
from pylca._learn.signals import Pieces, Signals

Result = TypeVar("Result")


class Batch(Protocol):
    """A mini-batch, which may lie in shards on several workers."""

    @property
    def shards(self) -> int: ...

    def map(self, work: Callable[[Array], Result]) -> list[Result]: ...


class LocalBatch(NamedTuple):
    signals: Array
    shards: int = 1

    def map(self, work: Callable[[Array], Result]) -> list[Result]:
        return [work(self.signals)]


class Source:
    """An iterable of mini-batches. It reads the data in parts, in the same order in each pass."""

    once = False  # whether the data can be read only once
    read = 0.0  # the share of the first pass that is done, as far as it is known
    threads: int | None = None  # the default for coding a shard

    def __init__(self, pieces: Pieces, holds_out: bool, rng: np.random.Generator) -> None:
        self.pieces, self._rng, self._passes = pieces, rng, 0
        self.width = 0  # M, or the channels
        self._held_out = HeldOut(pieces) if holds_out else None
        batches = self._all_batches()
        if (first := next(batches, None)) is None:
            raise ValueError("Y is empty, so there is nothing to learn from")
        self.dtype: DType = first.map(np.result_type)[0]
        self._batches: Iterator[Batch] = chain([first], batches)

    def __iter__(self) -> Iterator[Batch]:
        return self._batches

    @property
    def held_out(self) -> list[Array]:
        """With `holds_out`, the signals that judge a run. Empty until enough have been read."""
        return self._held_out.signals if self._held_out else []

    def _all_batches(self) -> Iterator[Batch]:
        raise NotImplementedError

    def sample(self) -> Array:
        """A random piece of an atom's size for each atom, from the first batches."""
        atoms = missing = self.pieces.atoms
        found, again = list[Array](), list[Batch]()
        for batch in self._batches:
            wanted = math.ceil(atoms / LEAST_PARTS) if self.pieces.size else missing
            each, seed = math.ceil(wanted / batch.shards), int(self._rng.integers(2**63))
            own = batch.map(partial(_random_pieces, self.pieces, each, seed))
            # A signal that has become an atom has little to teach.
            if self.once or self.pieces.size or 8 * missing <= self.pieces.per_batch(()):
                again.append(batch)
            found += own
            missing -= sum(map(len, own))
            if missing <= 0 or (self._passes and not self.pieces.size):
                break
        self._batches = chain(again, self._batches)
        return np.resize(np.concatenate(found), (atoms, *found[0].shape[1:]))

    def _require_width(self, width: int) -> None:
        self.width = self.width or width
        if width != self.width:
            noun = "channels" if self.pieces.size else "entries"
            raise ValueError(f"Y has signals of {self.width} and of {width} {noun}")

    def _not_held_out(self, turn: int, span: range, shape: Shape, read: Reader) -> range:
        """What is left of a part to learn from."""
        if self.once or not self._held_out:
            return span
        return self._held_out.offer(turn, span, shape, read)

    def _end_pass(self) -> None:
        self.read, self._passes = 1.0, self._passes + 1
        if self._held_out:
            self._held_out.end_pass()


def _random_pieces(pieces: Pieces, wanted: int, seed: int, batch: Array) -> Array:
    rng = np.random.default_rng(seed)
    first, count = rng.integers(len(batch)), wanted if pieces.size else min(wanted, len(batch))
    return Signals(np.nan_to_num(batch), None, pieces).atom_sized(range(first, first + count), rng)
