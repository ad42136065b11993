"""A dictionary that is a PyTorch tensor, and its products with batches on any device.

Signals are (B, M) or (B, C, *shape), and codes are (B, N) or (B, K, *out). Callers choose the
precision, with `full_precision`.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from pylca._dictionary.convolution import Axis


@dataclass(frozen=True)
class TensorMatrix:
    weight: Tensor  # (M, N)

    def forward(self, codes: Tensor) -> Tensor:
        """Φa."""
        return codes @ self.weight.T

    def adjoint(self, signals: Tensor) -> Tensor:
        """Φᵀr."""
        return signals @ self.weight

    def outer(self, signals: Tensor, codes: Tensor) -> Tensor:
        """The gradient of Σ rᵀΦa with respect to `weight`."""
        return signals.T @ codes

    def squared_norms(self) -> Tensor:
        """Of the atoms, in the shape of one code."""
        return self.weight.square().sum(0)


@dataclass(frozen=True)
class TensorFilters:
    """The same for a convolution."""

    weight: Tensor  # (K, C, *size)
    axes: Sequence[Axis]
    circular: bool

    def forward(self, codes: Tensor) -> Tensor:
        settings = self._settings(transposed=True)
        return self.unpadded(torch.convolution(codes, self.weight, None, *settings))

    def adjoint(self, signals: Tensor) -> Tensor:
        return torch.convolution(self.padded(signals), self.weight, None, *self._settings())

    def outer(self, signals: Tensor, codes: Tensor) -> Tensor:
        wanted = [False, True, False]  # the gradients of the input, the weight and the bias
        gradient: Tensor = torch.ops.aten.convolution_backward(
            codes, self.padded(signals), self.weight, None, *self._settings(), wanted
        )[1]
        return gradient

    def squared_norms(self) -> Tensor:
        inside = self.weight.new_ones(1, self.weight.shape[1], *(a.extent for a in self.axes))
        return TensorFilters(self.weight.square(), self.axes, self.circular).adjoint(inside)[0]

    def _settings(
        self, transposed: bool = False
    ) -> tuple[list[int], list[int], list[int], bool, list[int], int]:
        zeros, ones = [0] * len(self.axes), [1] * len(self.axes)
        return [axis.stride for axis in self.axes], zeros, ones, transposed, zeros, 1

    def _widths(self) -> list[int]:
        return [width for axis in self.axes[::-1] for width in (axis.before, axis.after)]

    def padded(self, signals: Tensor) -> Tensor:
        """The signals, extended or cut to just what the filters cover."""
        if not self.circular:
            return torch.nn.functional.pad(signals, self._widths())
        for dim, axis in enumerate(self.axes, 2):
            places = torch.arange(-axis.before, axis.extent + axis.after, device=signals.device)
            signals = signals.index_select(dim, places % axis.extent)
        return signals

    def unpadded(self, padded: Tensor) -> Tensor:
        """The adjoint of `padded`."""
        if not self.circular:
            return torch.nn.functional.pad(padded, [-width for width in self._widths()])
        for dim, axis in enumerate(self.axes, 2):
            padded = _wrapped_around(padded, dim, axis)
        return padded


TensorDictionary = TensorMatrix | TensorFilters


def _wrapped_around(padded: Tensor, dim: int, axis: Axis) -> Tensor:
    """The adjoint of circular padding. It has no scattered sums, whose order varies on a GPU."""
    before, length = -axis.before % axis.extent, padded.shape[dim]
    widths = [0, 0] * (padded.ndim - 1 - dim) + [before, -(before + length) % axis.extent]
    periods = torch.nn.functional.pad(padded, widths)
    return periods.reshape(
        *padded.shape[:dim],
        periods.shape[dim] // axis.extent,
        axis.extent,
        *padded.shape[dim + 1 :],
    ).sum(dim)
