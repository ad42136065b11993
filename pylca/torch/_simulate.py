"""`pylca.torch.simulate`, and its custom operators."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from pylca._activation.base import Activation
from pylca._core.scalars import count, flag, number
from pylca.torch import _forward
from pylca.torch._adjoint import EulerAdjoint, Trajectory, checkpoint_interval, keeps_supports
from pylca.torch._arguments import Call, checked_call
from pylca.torch._gradients import fake_gradients, gradients_of, placed
from pylca.torch._network import SETTINGS, Network, Settings, code_shape
from pylca.torch._ops import once


def simulate(
    Phi: Tensor,
    Y: Tensor,
    lam: float | Tensor,
    steps: int,
    *,
    activation: Activation | None = None,
    dt: float | None = None,
    tau: float = 1.0,
    u0: Tensor | None = None,
    nonneg: bool = False,
    stride: int | Sequence[int] = 1,
    padding: str = "same",
    return_states: bool = False,
) -> Any:
    """The dense codes of `pylca.LCA.simulate`, differentiable in `Phi`, `Y`, `lam` and `u0`.

    The gradient is exactly that of the Euler steps, in memory that grows as the square root of
    their number.

    Parameters
    ----------
    Phi, Y, lam, activation, nonneg, stride, padding
        As in `pylca.torch.solve`.
    steps : int
    dt, tau : float
        The step and the time constant. By default dt/τ is min(0.1, 0.9·`max_step`), which is found
        again whenever `Phi` changes, and counts as a constant in the gradient.
    u0 : Tensor, (..., N) or (..., K, *out), optional
        The starting states, by default 0.
    return_states : bool
        Return the last states as well, which can be the `u0` of a later call.

    Returns
    -------
    Tensor, (..., N) or (..., K, *out), or with `return_states` a pair of them
    """
    call = checked_call(Phi, Y, lam, activation, nonneg, stride, padding, u0)
    codes, states = simulated(call, steps, dt, tau)
    return (codes, states) if flag(return_states, "return_states") else codes


def simulated(call: Call, steps: int, dt: float | None, tau: float) -> tuple[Tensor, Tensor]:
    inputs = call.Phi, call.Y, call.lam, call.u0
    keep = torch.is_grad_enabled() and any(own is not None and own.requires_grad for own in inputs)
    dt = None if dt is None else number(dt, "dt", positive=True)
    schedule = count(steps, "steps", 0), dt, number(tau, "tau", positive=True)
    codes, states, *_ = _simulate(*inputs, *schedule, keep, *call.settings)
    return call.result(codes), call.result(states)


def _checkpoints(steps: int, keep: bool, settings: Settings) -> int:
    return max(steps - 1, 0) // checkpoint_interval(settings, steps) if keep else 0


@torch.library.custom_op(
    "pylca::simulate",
    mutates_args=(),
    schema="(Tensor Phi, Tensor Y, Tensor lam, Tensor? u0, int steps, float? dt, float tau, "
    f"bool keep, {SETTINGS}) -> (Tensor, Tensor, Tensor, Tensor, Tensor)",
)
def _simulate(
    Phi: Tensor,
    Y: Tensor,
    lam: Tensor,
    u0: Tensor | None,
    steps: int,
    dt: float | None,
    tau: float,
    keep: bool,
    *settings: Any,
) -> tuple[Tensor, ...]:
    """The codes, the states, the checkpoints and supports if it is to `keep` them, and dt/τ."""
    net = Network(Phi, Y, *settings)
    kept, every = _checkpoints(steps, keep, net.settings), checkpoint_interval(net.settings, steps)
    record = "states" if kept else None
    if keep and keeps_supports(net.settings, steps):
        record, every = "supports", 1
    run = _forward.simulate(net, Y, lam, u0, steps, dt, tau, record, every)
    checkpoints, supports = (
        Y.new_empty(0, *run.codes.shape),
        _forward.empty_supports(Y, 0, net.atoms),
    )
    if run.history is not None and kept:
        checkpoints = run.history[1 : 1 + kept].clone()
    elif run.history is not None:
        supports = run.history
    rate = torch.tensor(run.rate, dtype=torch.float64, device="cpu")
    return run.codes, run.states, checkpoints, supports, rate


@_simulate.register_fake
def _(Phi: Tensor, Y: Tensor, *arguments: Any) -> tuple[Tensor, ...]:
    _, _, steps, _, _, keep, *settings = arguments
    own = Settings(*settings)
    shape = Y.shape[0], *code_shape(Phi, Y, own.stride, own.padding)
    checkpoints = Y.new_empty(_checkpoints(steps, keep, own), *shape)
    rate = torch.empty((), dtype=torch.float64, device="cpu")
    snapshots = steps + 1 if keep and keeps_supports(own, steps) else 0
    supports = _forward.empty_supports(Y, snapshots, math.prod(shape[1:]))
    return Y.new_empty(shape), Y.new_empty(shape), checkpoints, supports, rate


@once
@torch.library.custom_op(
    "pylca::simulate_backward",
    mutates_args=(),
    schema="(bool[] wanted, Tensor Phi, Tensor Y, Tensor lam, Tensor? u0, Tensor checkpoints, "
    "Tensor supports, Tensor codes, Tensor rate, int steps, Tensor? by_codes, Tensor? by_states, "
    f"{SETTINGS}) -> Tensor[]",
)
def _simulate_backward(wanted: list[bool], Phi: Tensor, *arguments: Any) -> list[Tensor]:
    Y, lam, u0, checkpoints, supports, codes, rate, steps = arguments[:8]
    by_codes, by_states, *settings = arguments[8:]
    net = Network(Phi, Y, *settings)
    trajectory = Trajectory(Y, lam, u0, checkpoints, supports, codes, steps, rate.item())
    return gradients_of(
        wanted,
        (Phi, Y, lam, u0),
        lambda: EulerAdjoint(net, trajectory, wanted).gradients(by_codes, by_states),
    )


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    codes, _, checkpoints, supports, rate = output
    ctx.save_for_backward(*inputs[:4], checkpoints, supports, codes, rate)
    ctx.mark_non_differentiable(checkpoints, supports, rate)
    ctx.set_materialize_grads(False)
    ctx.steps, ctx.settings = inputs[4], inputs[8:]


def _backward(
    ctx: Any, by_codes: Tensor | None, by_states: Tensor | None, *_: Any
) -> tuple[Tensor | None, ...]:
    wanted, given = list(ctx.needs_input_grad[:4]), (ctx.steps, by_codes, by_states)
    return placed(ctx, _simulate_backward(wanted, *ctx.saved_tensors, *given, *ctx.settings))


_simulate.register_autograd(_backward, setup_context=_save)
_simulate_backward.register_fake(fake_gradients)
