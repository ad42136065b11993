"""A dictionary that is being learned, with the few numbers for each atom that set its step size."""

import math
from typing import NamedTuple

import numpy as np

from pylca._core.arrays import Array

# In an atom's damping, the earlier batches count for this share of their signals. So steps stay
# large for dozens of batches, and then shrink as 1/t. Filters get the second share, since
# their batches have only a few pieces, which differ much from each other.
_KEPT, _KEPT_BY_FILTERS = 1 / 64, 1 / 32
# Large steps are noisy, so the result is their average. Step t enters it with this weight over t,
# which is polynomial-decay averaging (Shamir and Zhang, 2013).
_RECENCY = 6
# An average of unit atoms has cancelled if its norm is below this.
_CANCELLED = 1e-3


class Update(NamedTuple):
    """What one batch makes of a dictionary."""

    filters: Array
    root_curvatures: Array  # in the signals' units; a curvature is about an atom's Σ a²
    positions: int  # the signals, or for filters all their positions
    codes: int  # the nonzero ones
    objectives: Array  # of each signal, before the update


class Atoms(NamedTuple):
    """It is never changed in place, so an interruption leaves it whole.

    Atoms are held as filters, (K, C, *size). A plain atom is a filter as long as its signal. Below,
    a signal means a position if they are filters. Roots are kept because squares could overflow.
    """

    filters: Array  # after the latest step
    average: Array  # of the filters over the steps, mostly the latest
    use: Array  # the root of the mean curvature for each signal, mostly of the latest ones
    age: Array  # the signals since the atom was made
    idle: Array  # the signals since it last had a code
    convolved: bool

    @staticmethod
    def of(filters: Array, convolved: bool) -> "Atoms":
        use, age, idle = np.zeros((3, len(filters)))
        return Atoms(filters, filters, use, age, idle, convolved)

    def _remembered(self) -> Array:
        """How many signals the earlier batches count for."""
        return (_KEPT_BY_FILTERS if self.convolved else _KEPT) * self.age

    def result(self) -> Array:
        """The average, at unit norm."""
        return normalised(self.average, self.filters)

    def root_weights(self) -> Array:
        """The root of the damping that the earlier batches have earned."""
        weights: Array = self.use * np.sqrt(self._remembered())
        return weights

    def merged(self, shards: list[Update]) -> Update:
        """Each shard was damped by its share of the weights. Their atoms are averaged by theirs."""
        if len(shards) == 1:
            return shards[0]
        curvatures = np.array([own.root_curvatures for own in shards])
        roots = np.hypot(self.root_weights() / math.sqrt(len(shards)), curvatures)
        largest = roots.max(axis=0)
        weights = np.square(np.divide(roots, largest, np.ones_like(roots), where=largest > 0))
        total = np.zeros_like(self.filters)
        for weight, own in zip(weights, shards, strict=True):
            total += _by_atom(weight, total) * own.filters
        return Update(
            normalised(total, self.filters),
            np.hypot.reduce(curvatures),
            sum(own.positions for own in shards),
            sum(own.codes for own in shards),
            np.concatenate([own.objectives for own in shards]),
        )

    def after(self, update: Update) -> "Atoms":
        total, age = (
            np.hypot(self.root_weights(), update.root_curvatures),
            self.age + update.positions,
        )
        average = self.average - update.filters
        average *= _by_atom(np.maximum(1 - _RECENCY * update.positions / age, 0), average)
        average += update.filters
        return Atoms(
            update.filters,
            average,
            total / np.sqrt(self._remembered() + update.positions),
            age,
            np.where(update.root_curvatures > 0, 0, self.idle + update.positions),
            self.convolved,
        )

    def moved(self, places: Array, filters: Array) -> "Atoms":
        if not len(places):
            return self
        latest, average = self.filters.copy(), self.average.copy()
        latest[places] = average[places] = filters
        return self._replace(filters=latest, average=average)

    def replaced(self, places: Array, filters: Array) -> "Atoms":
        """New atoms start with the large steps of a new run."""
        old = np.ones(len(self.use))
        old[places] = 0
        moved = self.moved(places, filters)
        return moved._replace(use=old * self.use, age=old * self.age, idle=old * self.idle)


def _by_atom(values: Array, filters: Array) -> Array:
    return values.astype(filters.dtype).reshape(-1, *[1] * (filters.ndim - 1))


def normalised(filters: Array, fallback: Array | None = None) -> Array:
    """Each filter at unit norm, or 0 if it is 0. Averages that have cancelled get the fallback."""
    rows = filters.reshape(len(filters), math.prod(filters.shape[1:]))
    norms = np.sqrt(np.einsum("nm,nm->n", rows, rows, dtype=np.float64))
    unit: Array = filters / _by_atom(np.maximum(norms, np.finfo(filters.dtype).tiny), filters)
    if fallback is not None:
        unit[norms < _CANCELLED] = fallback[norms < _CANCELLED]
    return unit
