"""The two networks as PyTorch functions and layers, with exact gradients."""

from pylca._core.optional import require as _require

_require("torch", "torch")

from pylca._core.state import publish as _publish
from pylca.torch._hopfield.layer import Hopfield
from pylca.torch._hopfield.retrieve import retrieve
from pylca.torch._layers import LCA, LCAConv1d, LCAConv2d, LCAConv3d
from pylca.torch._lca_pytorch import from_lca_pytorch
from pylca.torch._simulate import simulate
from pylca.torch._solve import solve

__all__ = [
    "LCA",
    "Hopfield",
    "LCAConv1d",
    "LCAConv2d",
    "LCAConv3d",
    "from_lca_pytorch",
    "retrieve",
    "simulate",
    "solve",
]

_publish(globals(), __all__)
