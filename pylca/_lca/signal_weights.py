"""How the penalty differs from signal to signal: a λ for each, and atoms that it may not use."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from pylca._core.arrays import Array, Shape, spread
from pylca._lca.penalty import Penalty


class SignalWeights(NamedTuple):
    # (B,), each of which is read as a scalar λ is; or (B, ...), as `Penalty.lam` has weights.
    lam: Array | None = None
    ranges: Array | None = None  # (B, 2): the part of `excluded` that belongs to each signal
    excluded: Array | None = None  # the kernels' atoms

    def native(self, penalty: Penalty) -> tuple[Any, ...]:
        """The form that the extension takes."""
        lam, ranges, excluded = (
            # Unpickling from a shared buffer can leave arrays unaligned.
            None if array is None else np.require(array, None, ("C", "A"))
            for array in self
        )
        if lam is None:
            return None, None, ranges, excluded
        if lam.ndim == 1:
            return lam[:, None], penalty.atom_shares, ranges, excluded
        return penalty.per_signal_and_atom(lam), None, ranges, excluded

    def spread(self, lam_batch: Shape, exclude_batch: Shape, batch: Shape) -> "SignalWeights":
        lam = None if self.lam is None else spread(self.lam, lam_batch, batch)
        ranges = None if self.ranges is None else spread(self.ranges, exclude_batch, batch)
        return SignalWeights(lam, ranges, self.excluded)

    def of_rows(self, rows: slice | Array) -> "SignalWeights":
        lam, ranges = (None if array is None else array[rows] for array in self[:2])
        return SignalWeights(lam, ranges, self.excluded)

    def switched_off(self, row: int) -> Array:
        if self.ranges is None or self.excluded is None:
            return np.empty(0, np.int32)
        return self.excluded[slice(*self.ranges[row])]

    def of_row(self, row: int, penalty: Penalty) -> tuple[Penalty, "SignalWeights | None"]:
        """The row's own λ as a penalty, and its exclusions if it has any."""
        if self.lam is not None:
            penalty = penalty.with_lam(self.lam[row])
        if not len(atoms := self.switched_off(row)):
            return penalty, None
        return penalty, SignalWeights(None, np.array([[0, len(atoms)]]), atoms)

    def atom_weights(self, row: int, penalty: Penalty) -> Array:
        """The row's λ for each of the kernels' atoms."""
        weights = self.of_row(row, penalty)[0].weights.copy()
        weights[self.switched_off(row)] = math.inf
        return weights


def joined(parts: Sequence[SignalWeights]) -> SignalWeights:
    """One batch from several that were given alike."""
    lams = [part.lam for part in parts if part.lam is not None]
    ranges = [part.ranges for part in parts if part.ranges is not None]
    atoms = [part.excluded for part in parts if part.excluded is not None]
    lam = np.concatenate(lams) if lams else None
    if not ranges:
        return SignalWeights(lam)
    offsets = np.cumsum([0, *map(len, atoms[:-1])])
    moved = [own + offset for own, offset in zip(ranges, offsets, strict=True)]
    return SignalWeights(lam, np.concatenate(moved), np.concatenate(atoms))
