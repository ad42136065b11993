"""The duality gap of the lasso and the elastic net, in float64 on Φ itself."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.linalg import vector_norm

from pylca._lca.gpu.dictionary import DeviceDictionary

# A few roundings of float64, and a number whose square has not begun to underflow.
_ROUNDING, _TINY = 2.0**-49, 2.0**-450


class Weights(NamedTuple):
    """Each is in float64, and broadcasts against the codes, (B, N)."""

    lam: Tensor
    ridges: Tensor | None
    nonneg: bool

    def of_rows(self, rows: Tensor | slice) -> "Weights":
        return self._replace(lam=self.lam[rows]) if len(self.lam) > 1 else self

    def pulls(self, slopes: Tensor) -> Tensor:
        """What the KKT condition of an inactive atom compares with λ."""
        return slopes if self.nonneg else slopes.abs()

    def violations(self, codes: Tensor, slopes: Tensor) -> Tensor:
        """The largest violation of the KKT conditions in each row."""
        active = (slopes - self.lam.copysign(codes)).abs_()
        return active.where(codes != 0, self.pulls(slopes) - self.lam).amax(1).clamp_(min=0)


class Certificate(NamedTuple):
    objective: Tensor
    gap: Tensor  # relative; NaN if float64 cannot hold its terms
    slopes: Tensor  # Φᵀr − l2·a


def certify(
    Phi: DeviceDictionary, signals: Tensor, codes: Tensor | None, weights: Weights
) -> Certificate:
    """`signals` are in float64, and `codes` are None if all are 0.

    The dual point is the residual, scaled to be feasible, with the ridge as further rows of Φ.
    """
    (lam, ridges, _), residuals = weights, signals
    if codes is not None:
        codes = codes.double()
        residuals = signals - Phi.wide.forward(codes)
    slopes = correlations = Phi.wide.adjoint(residuals)
    error, cancelled = vector_norm(residuals, dim=1), vector_norm(signals, dim=1)
    squares, cost = error.square(), torch.zeros_like(error)
    pulled = ridge_cost = cost
    if codes is not None:
        sizes = codes.abs()
        cancelled = cancelled + sizes @ Phi.norms
        cost = sizes.mul_(lam.where(lam < math.inf, 0)).sum(1)
        if ridges is not None:
            slopes, ridge_cost = correlations - ridges * codes, (ridges * codes * codes).sum(1) / 2
            squares = squares + 2 * ridge_cost
        pulled = (codes * slopes).sum(1)
    objective = squares / 2 + cost

    inverse = 1 / lam.clamp(min=_TINY**2)
    unsure = _ROUNDING * error * (Phi.norms * inverse).amax(1)
    scale = 1 / ((weights.pulls(slopes) * inverse).amax(1) + unsure).clamp_(min=1)
    gap = (1 - scale).square() * squares / 2 + cost - scale * pulled
    if ridges is not None:
        # The residual itself is feasible too, and is the better point where λ is small.
        excess = (weights.pulls(correlations) - lam).clamp_(min=0)
        conjugates = (excess * (excess / ridges.clamp(min=_TINY**2))).sum(1) / 2
        gap = gap.minimum(cost + conjugates - pulled - ridge_cost)
    gap = (gap.clamp(min=0) + _ROUNDING * error * cancelled) / objective
    gap = gap.where((objective > _TINY**2) & (objective < math.inf), math.nan)
    nonzero = signals.any(1) if codes is None else signals.any(1) | codes.any(1)
    return Certificate(objective, gap.where(nonzero, 0), slopes)
