"""The piecewise-linear activations in one form, so that one kernel serves them all.

For a state whose size exceeds λ by e > 0, the size of the code is

    (e + clip(slope·(e − knee·λ), 0, λ)) / (1 + l2).

The second term undoes the soft threshold's shrinkage, from the knee on. Only the elastic net has
an l2.
"""

import math
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from pylca.activations import MCP, SCAD, Activation, ElasticNet, Hard, Soft


class Breakpoints(NamedTuple):
    knee: float = 0.0
    slope: float = 0.0

    def cost(self, codes: Tensor, lam: Tensor, ridges: Tensor | None) -> Tensor:
        """λC(a) for each code: the integral of u − a."""
        sizes = capped = codes.abs()
        if self.slope:
            # Along this many λ of the code, u − a falls from λ to 0.
            span = 1 + 1 / self.slope
            capped = sizes.minimum((self.knee + span) * lam)
        costs = lam * capped
        if self.slope:
            costs -= (capped - self.knee * lam).clamp_(min=0).square_() / (2 * span)
        if ridges is not None:
            costs += ridges / 2 * sizes * sizes
        return torch.where(sizes > 0, costs, 0)  # λ may be infinite


def breakpoints(activation: Activation) -> Breakpoints | None:
    """None unless the activation is piecewise linear."""
    match activation:
        case Soft() | ElasticNet():
            return Breakpoints()
        case SCAD():
            return Breakpoints(1.0, 1 / (activation.kappa - 2))
        case MCP():
            return Breakpoints(0.0, 1 / (activation.gamma - 1))
        case Hard():
            return Breakpoints(0.0, math.inf)
    return None


@triton.jit
def activate(
    state: tl.tensor, low: tl.tensor, lam: tl.tensor, ridge: tl.tensor, bend: tl.tensor,
    NONNEG: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:  # fmt: skip
    """T(u) and the leak u − T(u), for u = state + low. `bend` points to the `Breakpoints`.

    Either result may be far smaller than u, so neither is computed from the other. `ridge` and
    `bend` are None where the activation has none.
    """
    sign = 1.0 if NONNEG else tl.where(state < 0, -1.0, 1.0)
    excess = (sign * state - lam) + sign * low
    code, leak = excess, lam
    if bend is not None:
        undone = (excess - tl.load(bend) * lam) * tl.load(bend + 1)
        undone = tl.minimum(tl.maximum(undone, 0.0), lam)
        code, leak = code + undone, leak - undone
    if ridge is not None:
        code = code / (1 + ridge)
        leak = leak + ridge * code
    active = excess > 0
    return tl.where(active, sign * code, 0.0), tl.where(active, sign * leak, state)
