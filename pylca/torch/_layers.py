"""LCA networks as layers."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from pylca._activation.base import Activation
from pylca._core.scalars import count, flag, number
from pylca._dictionary.convolution import placed_axes
from pylca._dictionary.tensors import TensorFilters
from pylca.torch._arguments import checked_call, per_dimension
from pylca.torch._network import encoded
from pylca.torch._simulate import simulated
from pylca.torch._solve import solved


class _Layer(nn.Module):
    """What matrices and filters share. `weight` has one atom or filter along its first axis."""

    log_lam: nn.Parameter | None
    stride: int | tuple[int, ...] = 1
    padding = "same"

    def __init__(
        self,
        shape: tuple[int, ...],
        lam: float,
        activation: Activation | None,
        *,
        nonneg: bool = False,
        steps: int | None = None,
        dt: float | None = None,
        tau: float = 1.0,
        tol: float | None = None,
        max_iter: int | None = None,
        unit_norm: bool = True,
        learn_lam: bool = False,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        if steps is None and (dt is not None or tau != 1):
            raise ValueError("dt and tau need steps, without which the layer finds the fixed point")
        if steps is not None and (tol is not None or max_iter is not None):
            raise ValueError("tol and max_iter do not go with steps, which are all taken")
        self.activation, self.nonneg = activation, flag(nonneg, "nonneg")
        self.steps = None if steps is None else count(steps, "steps", 0)
        self.dt, self.tau, self.tol, self.max_iter = dt, tau, tol, max_iter
        self.unit_norm = flag(unit_norm, "unit_norm")
        self.weight = nn.Parameter(torch.empty(shape, device=device, dtype=dtype))
        lams = () if encoded(activation)[0] == "Group" else shape[:1]
        learned = nn.Parameter(self.weight.new_empty(lams))
        self.register_parameter("log_lam", learned if flag(learn_lam, "learn_lam") else None)
        self.lam = lam
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draws random atoms of unit norm, and resets a learned λ."""
        with torch.no_grad():
            self.weight.copy_(_normalised(nn.init.normal_(self.weight)))
        self.lam = self._lam

    @property
    def lam(self) -> float | Tensor:
        """A number, which may be set, or if it is learned a tensor."""
        return self._lam if self.log_lam is None else self.log_lam.exp()

    @lam.setter
    def lam(self, lam: float) -> None:
        self._lam = number(lam, "lam", positive=self.log_lam is not None)
        if self.log_lam is not None:
            nn.init.constant_(self.log_lam, math.log(self._lam))

    @property
    def dictionary(self) -> Tensor:
        """Φ as `pylca.torch.solve` takes it: (M, N), or filters (K, C, *size)."""
        atoms = _normalised(self.weight) if self.unit_norm else self.weight
        return atoms.T if atoms.ndim == 2 else atoms

    def forward(self, Y: Tensor, lam: float | Tensor | None = None) -> Tensor:
        """The dense codes. `lam` replaces the layer's for this call, and may be a tensor."""
        call = checked_call(
            self.dictionary, Y, self.lam if lam is None else lam, self.activation, self.nonneg,
            self.stride, self.padding, None, self.weight, self.training,
        )  # fmt: skip
        if self.steps is None:
            return solved(call, self.tol, self.max_iter)
        return simulated(call, self.steps, self.dt, self.tau)[0]

    def extra_repr(self) -> str:
        defaults = {"activation": None, "nonneg": False, "steps": None, "dt": None, "tau": 1.0}
        defaults |= {"tol": None, "max_iter": None, "unit_norm": True}
        given = [
            f"{name}={value}"
            for name, default in defaults.items()
            if (value := getattr(self, name)) != default
        ]
        return ", ".join(
            [f"lam={self._lam:g}" if self.log_lam is None else "learn_lam=True", *given]
        )


def _normalised(weight: Tensor) -> Tensor:
    """An atom that is 0 stays so."""
    norms = torch.linalg.vector_norm(weight, dim=tuple(range(1, weight.ndim)), keepdim=True)
    return weight / torch.where(norms > 0, norms, 1)


class LCA(_Layer):
    """Turns signals (..., in_features) into sparse codes (..., out_features).

    Parameters
    ----------
    in_features, out_features : int
        The length of a signal, and the number of atoms.
    lam : float
    activation, nonneg, tol, max_iter
        As in `pylca.torch.solve`, which the layer calls by default.
    steps, dt, tau
        With `steps`, the layer calls `pylca.torch.simulate` instead.
    unit_norm : bool
        Divide each atom by its norm in every call, so that no optimiser can evade λ by scaling it.
    learn_lam : bool
        Whether each atom learns its own λ, starting from `lam`. With `Group`, all share one.
    device, dtype
        Of the parameters.

    Attributes
    ----------
    weight : Parameter, (out_features, in_features)
        One atom to a row, as in `nn.Linear`. `dictionary` is the Φ that the layer makes of it.
    log_lam : Parameter, (out_features,), or None
        λ is learned through its logarithm, so it stays positive.
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        lam: float,
        activation: Activation | None = None,
        **options: Any,
    ) -> None:
        shape = count(out_features, "out_features"), count(in_features, "in_features")
        super().__init__(shape, lam, activation, **options)
        self.out_features, self.in_features = shape

    def reconstruct(self, codes: Tensor) -> Tensor:
        """Φa, which is differentiable in the weight and in the codes."""
        return nn.functional.linear(codes, self.dictionary)

    def extra_repr(self) -> str:
        return f"{self.in_features}, {self.out_features}, {super().extra_repr()}"


class _ConvolutionalLayer(_Layer):
    _dimensions: ClassVar[int]
    stride: tuple[int, ...]

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int | Sequence[int],
        lam: float,
        activation: Activation | None = None,
        *,
        stride: int | Sequence[int] = 1,
        padding: str = "same",
        **options: Any,
    ) -> None:
        """The rest is as in `pylca.torch.LCA`, with filters in place of atoms.

        Parameters
        ----------
        in_channels, out_channels : int
            The channels of a signal, and the number of filters.
        kernel_size, stride : int, or one for each dimension
        padding : "same", "valid", "circular" or "causal"
            As in `pylca.Convolution`.
        """
        channels = count(out_channels, "out_channels"), count(in_channels, "in_channels")
        size = tuple(per_dimension(kernel_size, self._dimensions, "kernel_size"))
        super().__init__((*channels, *size), lam, activation, **options)
        (self.out_channels, self.in_channels), self.kernel_size = channels, size
        self.stride = tuple(per_dimension(stride, self._dimensions, "stride"))
        placed_axes(size, size, self.stride, padding)
        self.padding = padding

    def reconstruct(self, codes: Tensor, size: Sequence[int] | None = None) -> Tensor:
        """Φa, which is differentiable in the weight and in the codes.

        With a stride, signals of several sizes have codes of one shape, so `size` may say which it
        was: the last entries of the signal's shape. By default it is the one that the stride fits.
        """
        dimensions, positions = self._dimensions, tuple(codes.shape[-self._dimensions :])
        if codes.ndim <= dimensions or codes.shape[-1 - dimensions] != self.out_channels:
            raise ValueError(
                f"codes must have {self.out_channels} channels before their last {dimensions} "
                f"axes, not the shape {tuple(codes.shape)}"
            )
        if size is None:
            last = self.kernel_size if self.padding == "valid" else self.stride
            size = [(n - 1) * s + k for n, s, k in zip(positions, self.stride, last, strict=True)]
        extents = per_dimension(tuple(size)[-dimensions:], dimensions, "size")
        axes = placed_axes(extents, self.kernel_size, self.stride, self.padding)
        if tuple(axis.positions for axis in axes) != positions:
            raise ValueError(f"signals of size {tuple(extents)} have no codes of size {positions}")
        batch = codes.shape[: -1 - dimensions]
        Phi = TensorFilters(self.dictionary, axes, self.padding == "circular")
        signals = Phi.forward(codes.reshape(math.prod(batch), *codes.shape[len(batch) :]))
        return signals.reshape(*batch, *signals.shape[1:])

    def extra_repr(self) -> str:
        return (
            f"{self.in_channels}, {self.out_channels}, kernel_size={self.kernel_size}, "
            f"stride={self.stride}, padding={self.padding!r}, {super().extra_repr()}"
        )


class LCAConv1d(_ConvolutionalLayer):
    """Turns signals (..., in_channels, L) into sparse codes (..., out_channels, L′)."""

    _dimensions = 1


class LCAConv2d(_ConvolutionalLayer):
    """Turns images (..., in_channels, H, W) into sparse codes (..., out_channels, H′, W′)."""

    _dimensions = 2


class LCAConv3d(_ConvolutionalLayer):
    """Turns volumes (..., in_channels, D, H, W) into codes (..., out_channels, D′, H′, W′)."""

    _dimensions = 3
