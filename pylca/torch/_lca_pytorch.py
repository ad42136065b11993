"""Converts a layer of the package lca-pytorch."""

from collections import OrderedDict
from typing import Any

import torch
from torch import Tensor, nn

from pylca.activations import Hard, Soft
from pylca.torch._layers import LCAConv1d, LCAConv2d, LCAConv3d

_ACTIVATIONS = {"soft_threshold": Soft(), "hard_threshold": Hard()}
_LAYERS: dict[int, tuple[Any, Any]] = {
    1: (nn.ZeroPad1d, LCAConv1d),
    2: (nn.ZeroPad2d, LCAConv2d),
    3: (nn.ZeroPad3d, LCAConv3d),
}


class Standardise(nn.Module):
    """Gives each sample of a batch the mean 0, the unbiased variance 1, or both."""

    def __init__(self, mean: bool, variance: bool) -> None:
        super().__init__()
        self.mean, self.variance = mean, variance

    def forward(self, batch: Tensor) -> Tensor:
        axes = tuple(range(1, batch.ndim))
        if self.mean:
            batch = batch - batch.mean(axes, keepdim=True)
        return batch / (batch.std(axes, keepdim=True) + 1e-12) if self.variance else batch

    def extra_repr(self) -> str:
        return f"mean={self.mean}, variance={self.variance}"


def from_lca_pytorch(layer: Any) -> nn.Sequential:
    """A model that returns the `acts` of an `LCAConv1D`, `LCAConv2D` or `LCAConv3D` of lca-pytorch.

    Its parts are `standardise`, `pad` and `lca`, which has a copy of the weights. Only the layer's
    attributes are read, so any object will do that has `weights` and the entries of `params.yaml`.
    """
    weights, name = layer.weights.detach(), layer.transfer_func
    if name not in _ACTIVATIONS:
        raise ValueError(f"transfer_func must be {' or '.join(_ACTIVATIONS)}, not {name!r}")
    # Its neurons do not inhibit themselves, which is the LCA only for filters of norm 1 or 0.
    norms = weights.flatten(1).double().norm(dim=1)
    slack = max(1e-4, 4 * torch.finfo(weights.dtype).eps)  # it adds a constant before it divides
    if (bad := ~((norms - 1).abs() <= slack) & (norms != 0)).any():
        raise ValueError(
            f"filter {bad.nonzero()[0].item()} has norm {norms[bad][0]:.6g}, but the two libraries "
            "agree only at norm 1; call layer.normalize_weights() first"
        )
    filters, channels, *size = weights.shape
    margins = [extent // 2 * (layer.pad == "same") for extent in size]
    margins[0] *= not (len(size) == 3 and layer.no_time_pad)  # its 2D layers all set that flag
    pad, convolution = _LAYERS[len(size)]
    lca = convolution(
        channels, filters, size, layer.lambda_, _ACTIVATIONS[name],
        stride=layer.stride, padding="valid", nonneg=layer.nonneg,
        steps=layer.lca_iters - 1, dt=1.0, tau=layer.tau, device="meta", dtype=weights.dtype,
    )  # fmt: skip
    lca.weight = nn.Parameter(weights.clone(), requires_grad=layer.req_grad)
    parts = OrderedDict(
        standardise=Standardise(layer.input_zero_mean, layer.input_unit_var),
        pad=pad(tuple(margin for margin in margins[::-1] for _ in range(2))),
        lca=lca,
    )
    return nn.Sequential(parts)
