"""The two networks as PyTorch functions and layers, with exact gradients."""

from pylca._core.optional import require as _require

_require("torch", "torch")

__all__: list[str] = []
