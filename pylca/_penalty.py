"""An activation together with its weights, ready for the kernels."""

from typing import Any

import numpy as np

from pylca import _native, _run
from pylca._activation import Activation
from pylca._arrays import Array, read_only, real_array


class Penalty:
    def __init__(self, activation: Activation, lam: Any, atoms: int, nonneg: bool) -> None:
        self.activation, self.nonneg = activation, nonneg
        self.weights = activation._weights(lam, atoms, "lam")
        # As the user gave it: a number, or one weight per atom or per group.
        uniform = type(lam) is float or np.ndim(lam) == 0
        self.lam: float | Array = (
            float(self.weights[0]) if uniform else read_only(real_array(lam, "lam").astype(float))
        )
        self.slope, self.convex = activation._regularity(
            self.weights[:1] if uniform else self.weights, nonneg
        )
        self.native = _native.Penalty(
            activation._kernel(),
            self.weights,
            nonneg,
            self.convex,
            self.slope,
            activation._labels,
            _run.DEFAULT,
        )

    def with_lam(self, lam: Any) -> "Penalty":
        return Penalty(self.activation, lam, len(self.weights), self.nonneg)

    def __reduce__(self) -> tuple[Any, ...]:
        return Penalty, (self.activation, self.lam, len(self.weights), self.nonneg)


def least_silencing_lam(activation: Activation, extremes: Array) -> Array:
    """For each column of states, the least λ at which T is 0 on all of them, or else inf."""

    def silent(lam: Array) -> Array:
        values = activation._kernel().activate(
            extremes.ravel(), np.tile(lam, len(extremes)), _run.DEFAULT
        )
        quiet: Array = np.all(values.reshape(extremes.shape) == 0, axis=0)
        return quiet

    peak = np.abs(extremes).max(axis=0)
    reach = np.minimum(peak, 2.0**900) * 2.0**48
    # Positive floats are ordered as their bits are.
    low, high = np.zeros(len(peak), np.int64), reach.view(np.int64)
    while (high - low > 1).any():
        middle = low + (high - low) // 2
        quiet = silent(middle.view(np.float64))
        low, high = np.where(quiet, low, middle), np.where(quiet, middle, high)
    return np.where(silent(reach) | (peak == 0), high.view(np.float64), np.inf)
