"""`pylca.torch.solve`, and its custom operators."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from pylca._activation.base import Activation
from pylca._core.scalars import count, number
from pylca.torch import _forward
from pylca.torch._arguments import Call, checked_call
from pylca.torch._gradients import fake_gradients, gradients_of, placed
from pylca.torch._implicit import fixed_point_gradients
from pylca.torch._network import SETTINGS, Network, Settings, code_shape
from pylca.torch._ops import once


def solve(
    Phi: Tensor,
    Y: Tensor,
    lam: float | Tensor,
    activation: Activation | None = None,
    *,
    nonneg: bool = False,
    stride: int | Sequence[int] = 1,
    padding: str = "same",
    tol: float | None = None,
    max_iter: int | None = None,
) -> Tensor:
    """The dense codes of `pylca.LCA.solve`, which are differentiable in `Phi`, `Y` and `lam`.

    The gradient is that of the fixed point itself, so the backward pass solves one linear system on
    each signal's support, and keeps nothing from the iterations. If the active atoms are dependent,
    it takes the solution of least norm, with the atoms measured at unit norm.

    Parameters
    ----------
    Phi : Tensor, (M, N) or (K, C, *size)
        A matrix with one atom to a column, or filters in 1 to 3 dimensions.
    Y : Tensor, (..., M) or (..., C, *shape)
    lam : float or Tensor
        It broadcasts against the codes. A vector has a weight for each atom, group or filter.
    activation : Activation, optional
        One of `pylca.activations`; by default `Soft()`.
    nonneg : bool
        Allow only codes that are at least 0.
    stride, padding
        For filters, as in `pylca.Convolution`.
    tol, max_iter
        As in `pylca.LCA.solve`.

    Returns
    -------
    Tensor, (..., N) or (..., K, *out)
    """
    return solved(checked_call(Phi, Y, lam, activation, nonneg, stride, padding), tol, max_iter)


def solved(call: Call, tol: float | None, max_iter: int | None) -> Tensor:
    tol = None if tol is None else number(tol, "tol")
    max_iter = None if max_iter is None else count(max_iter, "max_iter")
    return call.result(_solve(call.Phi, call.Y, call.lam, tol, max_iter, *call.settings))


@torch.library.custom_op(
    "pylca::solve",
    mutates_args=(),
    schema=f"(Tensor Phi, Tensor Y, Tensor lam, float? tol, int? max_iter, {SETTINGS}) -> Tensor",
)
def _solve(
    Phi: Tensor, Y: Tensor, lam: Tensor, tol: float | None, max_iter: int | None, *settings: Any
) -> Tensor:
    return _forward.solve(Network(Phi, Y, *settings), Y, lam, tol, max_iter)


@_solve.register_fake
def _(Phi: Tensor, Y: Tensor, _lam: Tensor, _tol: Any, _max_iter: Any, *settings: Any) -> Tensor:
    own = Settings(*settings)
    return Y.new_empty(Y.shape[0], *code_shape(Phi, Y, own.stride, own.padding))


@once
@torch.library.custom_op(
    "pylca::solve_backward",
    mutates_args=(),
    schema="(bool[] wanted, Tensor Phi, Tensor Y, Tensor lam, Tensor codes, Tensor gradient, "
    f"{SETTINGS}) -> Tensor[]",
)
def _solve_backward(
    wanted: list[bool],
    Phi: Tensor,
    Y: Tensor,
    lam: Tensor,
    codes: Tensor,
    gradient: Tensor,
    *settings: Any,
) -> list[Tensor]:
    net = Network(Phi, Y, *settings)
    return gradients_of(
        wanted, (Phi, Y, lam), lambda: fixed_point_gradients(net, Y, lam, codes, gradient, wanted)
    )


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:3], output)
    ctx.settings = inputs[5:]


def _backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    wanted = list(ctx.needs_input_grad[:3])
    return placed(ctx, _solve_backward(wanted, *ctx.saved_tensors, gradient, *ctx.settings))


_solve.register_autograd(_backward, setup_context=_save)
_solve_backward.register_fake(fake_gradients)
