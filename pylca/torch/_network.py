"""An LCA network as the custom operators take it, which is as tensors, numbers and strings."""

import math
from dataclasses import fields
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pylca import activations
from pylca._activation.base import Activation, checked_activation
from pylca._core.cached import cached_property
from pylca._dictionary.convolution import Geometry, placed, placed_axes
from pylca._dictionary.layout import FLAT, Flat, Grid
from pylca._dictionary.tensors import TensorDictionary, TensorFilters, TensorMatrix
from pylca.activations import ElasticNet, Group

# The name of the parameter of each entrywise activation, if it has one.
_PARAMETERS = {
    name: [field.name for field in fields(getattr(activations, name))]
    for name in activations.__all__
    if name not in ("Activation", "Group")
}


class Settings(NamedTuple):
    """The last arguments of every LCA operator. None of them has a gradient."""

    owner: Tensor  # the tensor that Φ was computed from, with which the prepared Φ is kept
    changing: bool  # whether Φ is being trained, so that it will serve only one batch
    stride: list[int]
    padding: str
    nonneg: bool
    activation: str
    parameter: float
    per_atom: Tensor | None  # the labels of a `Group`, or an `ElasticNet`'s l2; on the CPU


SETTINGS = (
    "Tensor owner, bool changing, int[] stride, str padding, bool nonneg, "
    "str activation, float parameter, Tensor? per_atom"
)


def encoded(activation: Activation | None) -> tuple[str, float, Tensor | None]:
    """An activation as the last three `Settings`."""
    if activation is None:
        return "Soft", 0.0, None
    if isinstance(checked_activation(activation), Group):
        return "Group", 0.0, torch.as_tensor(activation._inner.labels, device="cpu")  # noqa: SLF001
    if isinstance(activation, ElasticNet) and not isinstance(activation.l2, float):
        return "ElasticNet", 0.0, torch.as_tensor(activation.l2.copy(), device="cpu")
    for name, parameter in _PARAMETERS.items():
        if isinstance(activation, getattr(activations, name)):
            return name, getattr(activation, parameter[0]) if parameter else 0.0, None
    raise TypeError(
        f"pylca.torch needs a built-in activation, since the derivative of {activation} is unknown"
    )


def code_shape(Phi: Tensor, Y: Tensor, stride: list[int], padding: str) -> tuple[int, ...]:
    """The shape of one signal's codes."""
    if Phi.ndim == 2:
        return (Phi.shape[1],)
    axes = placed_axes(Y.shape[2 - Phi.ndim :], Phi.shape[2:], stride, padding)
    return Phi.shape[0], *(axis.positions for axis in axes)


class Network:
    """Φ and T inside an operator, for signals like those of the batch `Y`."""

    def __init__(self, Phi: Tensor, Y: Tensor, *settings: Any) -> None:
        self.settings = own = Settings(*settings)
        self.weight, self.device, self.dtype = Phi.detach(), Phi.device, Phi.dtype
        self.signal_shape = tuple(Y.shape[1:])
        self.code_shape = code_shape(Phi, Y, own.stride, own.padding)
        self.atoms = math.prod(self.code_shape)
        self.Phi: TensorDictionary = TensorMatrix(self.weight)
        self.layout: Flat = FLAT
        if Phi.ndim > 2:
            axes = placed_axes(Y.shape[2:], Phi.shape[2:], own.stride, own.padding)
            self.Phi = TensorFilters(self.weight, axes, own.padding == "circular")
            self.layout = Grid(self.signal_shape, self.code_shape)

    @cached_property
    def activation(self) -> Activation:
        name, parameter, per_atom = self.settings[-3:]
        given = [parameter] * len(_PARAMETERS[name]) if per_atom is None else [per_atom.numpy()]
        activation: Activation = getattr(activations, name)(*given)
        return activation

    @property
    def filters(self) -> Tensor:
        """Φ with one filter to a row. A matrix is the case of filters that have one position."""
        return self.weight.T if self.weight.ndim == 2 else self.weight.flatten(1)

    @property
    def geometry(self) -> Geometry:
        """Where `filters` lie."""
        if isinstance(self.Phi, TensorFilters):
            filters, channels = self.weight.shape[:2]
            return Geometry.of(self.Phi.axes, channels, filters, self.Phi.circular)
        length, atoms = self.weight.shape
        return Geometry.of([placed(length, length, 1, "valid")], 1, atoms, False)

    def rows(self, codes: Tensor) -> Tensor:
        """Codes, or what broadcasts against them, as rows (B, N) in the kernels' order of atoms."""
        return codes.expand(-1, *self.code_shape).movedim(1, -1).reshape(len(codes), self.atoms)

    def codes(self, rows: Tensor) -> Tensor:
        """The inverse of `rows`."""
        return torch.unflatten(rows, 1, (*self.code_shape[1:], self.code_shape[0])).movedim(-1, 1)
