"""Checks the arguments of `solve` and `simulate`, and gives them one batch axis and one dtype.

All of this is plain PyTorch, so autograd differentiates it and `torch.compile` traces it.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from pylca._activation.base import Activation
from pylca._core.scalars import count, flag
from pylca._core.tensors import common_dtype
from pylca.activations import Group
from pylca.torch._network import Settings, code_shape, encoded

Stride = int | Sequence[int]


class Call(NamedTuple):
    Phi: Tensor
    Y: Tensor  # (B, M) or (B, C, *shape)
    lam: Tensor  # in float64; it has as many axes as the codes, and broadcasts against them
    u0: Tensor | None
    settings: Settings
    batch: tuple[int, ...]  # the leading axes that the user sees
    dtype: torch.dtype  # of the results

    def result(self, codes: Tensor) -> Tensor:
        return codes.reshape(*self.batch, *codes.shape[1:]).to(self.dtype)


def per_dimension(value: Stride, dimensions: int, name: str) -> list[int]:
    given = value if isinstance(value, Sequence) else [value] * dimensions
    if len(given) != dimensions:
        raise ValueError(f"{name} must be one number or {dimensions}, not {tuple(given)}")
    return [count(size, name) for size in given]


def checked_call(
    Phi: Tensor,
    Y: Tensor,
    lam: float | Tensor,
    activation: Activation | None,
    nonneg: bool,
    stride: Stride,
    padding: str,
    u0: Tensor | None = None,
    owner: Tensor | None = None,
    training: bool = True,
) -> Call:
    """A layer passes its parameter as `owner`, since Φ may be a new tensor in each call."""
    dtype = common_dtype(Phi=Phi, Y=Y)
    if not isinstance(lam, Tensor):
        lam = torch.as_tensor(lam, dtype=torch.float64, device=Phi.device)
    # As elsewhere in PyTorch, one number on the CPU goes with tensors on any device.
    lam = lam.to(Phi.device) if lam.ndim == 0 else lam
    common_dtype(Phi=Phi, lam=lam, u0=u0)
    axes = _signal_axes(Phi, Y)
    if axes == 1 and (stride != 1 or padding != "same"):
        raise ValueError("stride and padding need filters, but Phi is a matrix")
    strides = per_dimension(stride, axes - 1, "stride")
    kind = encoded(activation)
    codes = code_shape(Phi, Y, strides, padding)
    if isinstance(activation, Group) and axes == 1:
        lam, kind = _group_weights(lam, activation, kind)
    lam = _lam_like_codes(lam.double(), codes)
    batches = {"lam": lam.shape[:-axes]}
    if u0 is not None:
        if u0.shape[-axes:] != codes:
            raise ValueError(f"u0 must end in the shape of the codes, {codes}, not {_shape(u0)}")
        batches["u0"] = u0.shape[:-axes]
    batch = _common_batch(Y.shape[:-axes], batches)

    def flat(tensor: Tensor) -> Tensor:
        each = tensor.shape[-axes:]
        return tensor.expand(*batch, *each).reshape(math.prod(batch), *each)

    given, owner = torch.promote_types(Phi.dtype, Y.dtype), Phi if owner is None else owner
    changing = training and owner.requires_grad
    return Call(
        Phi.to(dtype),
        flat(Y.to(dtype)),
        flat(lam) if lam.ndim > axes else lam[None],
        None if u0 is None else flat(u0.to(dtype)),
        Settings(owner.detach(), changing, strides, padding, flag(nonneg, "nonneg"), *kind),
        batch,
        given if given.is_floating_point else dtype,
    )


def _shape(tensor: Tensor) -> tuple[int, ...]:
    return tuple(tensor.shape)


def _signal_axes(Phi: Tensor, Y: Tensor) -> int:
    if not 2 <= Phi.ndim <= 5 or not Phi.numel():
        raise ValueError(
            "Phi must be a matrix, (M, N), or filters, (K, C, *size) in 1 to 3 dimensions, with no "
            f"empty axis, not of shape {_shape(Phi)}"
        )
    axes, first = Phi.ndim - 1, Phi.shape[0 if Phi.ndim == 2 else 1]
    if Y.ndim < axes or Y.shape[-axes] != first or any(size == 0 for size in Y.shape[-axes:]):
        expected = f"(..., {first}{', length' * (axes == 2)}{', depth' * (axes == 4)}"
        expected += ", height, width)" if axes > 2 else ")"
        transposed = axes == 1 and Y.shape[-1:] == Phi.shape[1:]
        hint = "; Phi holds atoms as columns, so did you mean Phi.T?" * transposed
        raise ValueError(f"Y must have shape {expected}, not {_shape(Y)}{hint}")
    return axes


def _group_weights(
    lam: Tensor, activation: Group, kind: tuple[str, float, Tensor | None]
) -> tuple[Tensor, tuple[str, float, Tensor | None]]:
    """Spreads a weight for each group over its atoms."""
    labels, groups = kind[2], len(activation._inner.first)  # noqa: SLF001
    assert labels is not None
    if lam.shape[-1:] == (groups,):
        lam = lam[..., labels]
    if len(labels) == groups:  # the weights are now in the order of the atoms
        kind = "Group", 0.0, torch.arange(groups, device="cpu")
    return lam, kind


def _lam_like_codes(lam: Tensor, codes: tuple[int, ...]) -> Tensor:
    """λ with all the axes of one signal's codes. One axis alone is that of the atoms or filters."""
    axes = len(codes)
    shaped = lam.reshape(lam.numel(), *[1] * (axes - 1)) if lam.ndim < 2 else lam
    sizes = zip(shaped.shape[-axes:], codes, strict=False)
    if shaped.ndim < axes or any(size != 1 and size != full for size, full in sizes):
        raise ValueError(
            f"lam must be a number, one per {'atom' if axes == 1 else 'filter'}, ({codes[0]},), or "
            f"broadcast against the codes, (..., {', '.join(map(str, codes))}), not {_shape(lam)}"
        )
    return shaped


def _common_batch(signals: torch.Size, others: dict[str, torch.Size]) -> tuple[int, ...]:
    batch = signals
    for name, other in others.items():
        sizes = zip(batch[::-1], other[::-1], strict=False)
        if any(size != own and size != 1 and own != 1 for size, own in sizes):
            raise ValueError(
                f"the batch of {name}, {tuple(other)}, does not broadcast against {tuple(batch)}"
            )
        batch = torch.broadcast_shapes(batch, other)
    return tuple(batch)
