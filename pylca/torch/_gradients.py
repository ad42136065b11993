"""What the backward operators of `solve` and `simulate` share.

Each takes flags for the gradients that are wanted, and then the tensors that they are of. It
returns a list of only the wanted ones.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from pylca._core import device
from pylca._core.tensors import full_precision
from pylca.torch._threads import pytorch_threads


def gradients_of(
    wanted: list[bool], inputs: Sequence[Any], compute: Callable[[], list[Tensor | None]]
) -> list[Tensor]:
    """Calls `compute` unless the batch is empty, and lays its results out as `fake_gradients`."""
    results, (Phi, Y, *_) = fake_gradients(wanted, *inputs), inputs
    if not len(Y):
        return [result.zero_() for result in results]
    running = device.running if device.is_gpu(Phi.device) else full_precision
    with running(Phi.device), torch.no_grad(), pytorch_threads():
        found = [own for own, flag in zip(compute(), wanted, strict=True) if flag]
    return [
        result.copy_(own) for result, own in zip(results, found, strict=True) if own is not None
    ]


def fake_gradients(wanted: list[bool], *arguments: Any) -> list[Tensor]:
    return [own.new_empty(own.shape) for own, flag in zip(arguments, wanted, strict=False) if flag]


def placed(ctx: Any, gradients: list[Tensor]) -> tuple[Tensor | None, ...]:
    """The wanted gradients, each in the place of its argument."""
    found = iter(gradients)
    return tuple(next(found) if flag is True else None for flag in ctx.needs_input_grad)
