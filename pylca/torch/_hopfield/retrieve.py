"""Hopfield retrieval as a differentiable function, and the custom operators behind it."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from pylca._core import device
from pylca._core.scalars import count, number
from pylca._core.tensors import common_dtype, full_precision
from pylca.torch._hopfield import cpu, gpu
from pylca.torch._hopfield.fixed_point import Backend, adjoint, fixed_points
from pylca.torch._hopfield.layout import Arguments, Layout
from pylca.torch._ops import once
from pylca.torch._threads import pytorch_threads


def retrieve(
    patterns: Tensor,
    Q: Tensor,
    beta: float | Tensor,
    *,
    alpha: float = 1.0,
    values: Tensor | None = None,
    exclude: Tensor | None = None,
    steps: int | None = None,
) -> Tensor:
    """Update each query by ξ ← Σ pᵢxᵢ, where p is the softmax or entmax of β·ξ·xᵢ.

    The leading axes of all arguments broadcast, so there may be heads, a memory for each sample, or
    both. The result has gradients for `patterns`, `Q`, `beta` and `values`.

    Parameters
    ----------
    patterns : Tensor, (..., N, d)
    Q : Tensor, (..., B, d) or (d,)
    beta : float or Tensor
        The inverse temperature β > 0. A tensor broadcasts against the scores (..., B, N), with 1
        for N: shape (H, 1, 1) has one β for each of H heads.
    alpha : 1, 1.5 or 2
        Softmax, entmax or sparsemax. Above 1, most weights are exactly 0.
    values : Tensor, (..., N, e), optional
        What the last weights average, in place of the patterns.
    exclude : Tensor, optional
        Patterns to leave out: flags (..., B, N) that are True for those, or their indices
        (..., B, k). B may be 1 or missing.
    steps : int, optional
        The number of updates, the one that reads the values included, so 1 is attention. By default
        each query runs to its fixed point, as in `pylca.Hopfield.retrieve`. The gradients are then
        those of the fixed point, by implicit differentiation, and that for `Q` is 0.

    Returns
    -------
    Tensor, (..., B, d), or (..., B, e) with `values`

    Warns
    -----
    ConvergenceWarning
        If a query is still moving after 10,000 updates, or its fixed point has no gradient.
    """
    dtype = common_dtype(patterns=patterns, Q=Q, values=values)
    if not isinstance(beta, Tensor):
        # The operator checks a plain number, so that `torch.compile` need not trace the check.
        beta = beta if isinstance(beta, int | float) else number(beta, "beta", positive=True)
        beta = torch.full((), beta, dtype=torch.float64, device=Q.device)
    elif beta.ndim == 0 and beta.device.type == "cpu":
        beta = beta.to(Q.device)  # as PyTorch's own operations allow
    common_dtype(Q=Q, beta=beta, exclude=exclude)
    if exclude is not None:
        if exclude.is_floating_point():
            raise TypeError(
                f"exclude must hold booleans or integers, not {exclude.dtype}; for an additive "
                "mask, pass mask.isneginf()"
            )
        exclude = torch.atleast_1d(exclude if exclude.dtype == torch.bool else exclude.long())
    keys, states = patterns.to(dtype), (Q[None] if Q.ndim == 1 else Q).to(dtype)
    if steps is None:
        states = _fixed_point(keys, states, None, beta, exclude, alpha)
    else:
        for _ in range(count(steps, "steps") - (values is not None)):
            states = _step(keys, states, None, beta, exclude, alpha)
    given = torch.promote_types(patterns.dtype, Q.dtype)
    if values is not None:
        states = _step(keys, states, values.to(dtype), beta, exclude, alpha)
        given = torch.promote_types(given, values.dtype)
    # Half precision is computed in float32, but comes back as it was given.
    states = states.to(given) if given.is_floating_point else states
    return states.squeeze(-2) if Q.ndim == 1 else states


@contextmanager
def _opened(given: Arguments) -> Iterator[tuple[Layout, Backend]]:
    """The folded arguments and their back end. Devices other than a CUDA GPU use the CPU's."""
    on_gpu = device.is_gpu(where := given.Q.device)
    if not on_gpu and where.type != "cpu":
        given = Arguments(*(x.cpu() if isinstance(x, Tensor) else x for x in given))  # type: ignore[arg-type]
    with device.running(where) if on_gpu else pytorch_threads():
        layout = Layout(given)
        try:
            yield layout, gpu if on_gpu else cpu
        except ValueError as error:
            given.refuse(error)


@torch.library.custom_op("pylca::hopfield_step", mutates_args=())
def _step(
    patterns: Tensor,
    Q: Tensor,
    values: Tensor | None,
    beta: Tensor,
    exclude: Tensor | None,
    alpha: float,
) -> Tensor:
    given = Arguments(patterns, Q, values, beta, exclude, alpha)
    with _opened(given) as (layout, backend):
        if not math.prod(layout.batch):
            return _empty_result(*given)
        return layout.unfolded(backend.means(layout.job)).contiguous().to(Q.device)


@torch.library.custom_op("pylca::hopfield_fixed_point", mutates_args=())
def _fixed_point(
    patterns: Tensor,
    Q: Tensor,
    values: Tensor | None,
    beta: Tensor,
    exclude: Tensor | None,
    alpha: float,
) -> Tensor:
    given = Arguments(patterns, Q, values, beta, exclude, alpha)
    with _opened(given) as (layout, backend):
        if not math.prod(layout.batch):
            return _empty_result(*given)
        return layout.unfolded(fixed_points(backend, layout.job)).contiguous().to(Q.device)


@once
@torch.library.custom_op("pylca::hopfield_gradients", mutates_args=())
def _gradients(
    patterns: Tensor,
    Q: Tensor,
    values: Tensor | None,
    beta: Tensor,
    exclude: Tensor | None,
    alpha: float,
    incoming: Tensor,
    wanted: list[bool],
    is_fixed_point: bool,
) -> list[Tensor]:
    """For those of the first four arguments that are `wanted`. Q may be a fixed point."""
    given = Arguments(patterns, Q, values, beta, exclude, alpha)
    with _opened(given) as (layout, backend):
        if not incoming.numel():
            return [own.zero_() for own in _empty_gradients(*given, incoming, wanted)]
        job = layout.job
        incoming = layout.folded(incoming.to(job.keys.device))
        if is_fixed_point:
            with full_precision(incoming.device):
                incoming = adjoint(backend, job, incoming)
        found = backend.gradients(job, incoming, wanted)
        unfolds = 2 * (layout.unfolded_memories, layout.unfolded)
        return [
            unfold(gradient).sum_to_size(own.shape).to(own).contiguous()
            for own, gradient, unfold in zip(
                (patterns, Q, values, beta), found, unfolds, strict=True
            )
            if own is not None and gradient is not None
        ]


def _empty_result(*arguments: Any) -> Tensor:
    given = Arguments(*arguments)
    read = given.patterns if given.values is None else given.values
    return given.Q.new_empty((*given.shapes()[0], read.shape[-1]))


@_gradients.register_fake
def _empty_gradients(*arguments: Any) -> list[Tensor]:
    inputs, wanted = arguments[:4], arguments[7]
    return [own.new_empty(own.shape) for own, needed in zip(inputs, wanted, strict=True) if needed]


def _save_inputs(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:5])
    ctx.alpha = inputs[5]


def _save_fixed_point(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    _save_inputs(ctx, (inputs[0], output, *inputs[2:]), output)
    ctx.query_shape = inputs[1].shape


def _backward(
    ctx: Any, incoming: Tensor, wanted: list[bool], is_fixed_point: bool
) -> list[Tensor | None]:
    arguments = *ctx.saved_tensors, ctx.alpha, incoming, wanted, is_fixed_point
    found = iter(_gradients(*arguments) if any(wanted) else ())
    return [*(next(found) if own else None for own in wanted), None, None]


def _step_backward(ctx: Any, incoming: Tensor) -> tuple[Tensor | None, ...]:
    return tuple(_backward(ctx, incoming, list(ctx.needs_input_grad[:4]), False))


def _fixed_point_backward(ctx: Any, incoming: Tensor) -> tuple[Tensor | None, ...]:
    patterns, queries, _, beta = ctx.needs_input_grad[:4]
    found = _backward(ctx, incoming, [patterns, False, False, beta], True)
    # An isolated fixed point does not move with the start of the iteration.
    found[1] = incoming.new_zeros(ctx.query_shape) if queries else None
    return tuple(found)


_step.register_fake(_empty_result)
_fixed_point.register_fake(_empty_result)
_step.register_autograd(_step_backward, setup_context=_save_inputs)
_fixed_point.register_autograd(_fixed_point_backward, setup_context=_save_fixed_point)
