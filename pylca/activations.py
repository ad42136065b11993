"""Activations T, which turn a neuron's state u into its code a."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

__all__ = ["Soft"]


@dataclass(frozen=True)
class Soft:
    """The soft threshold T(u) = sign(u)·max(|u| − λ, 0), whose cost is λ|a|: the lasso."""

    slope: ClassVar[float] = 1.0
    """The largest slope of T, which limits the safe step."""

    def __call__(self, u: ArrayLike, lam: ArrayLike) -> Any:
        """T(u), entry by entry."""
        return np.sign(u) * np.maximum(np.subtract(np.abs(u), lam), 0)

    def cost(self, a: ArrayLike, lam: ArrayLike) -> Any:
        """What each code adds to the objective."""
        return np.multiply(lam, np.abs(a))
