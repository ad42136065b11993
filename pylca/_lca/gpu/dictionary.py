"""A dictionary on a GPU, and what is computed from it once."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

from torch import Tensor

from pylca._core import device, tuning
from pylca._dictionary.tensors import TensorDictionary, TensorFilters, TensorMatrix

_Value = TypeVar("_Value")


class DeviceDictionary:
    """Φ in float32 or float64, with any strides. Use it inside `device.running`."""

    def __init__(self, Phi: TensorDictionary, gram_limit: int | None = None) -> None:
        self.Phi, weight = Phi, Phi.weight
        self.device, self.dtype, self.itemsize = weight.device, weight.dtype, weight.element_size()
        self.signal_shape: tuple[int, ...] = weight.shape[:1]
        self.code_shape: tuple[int, ...] = weight.shape[1:]
        if isinstance(Phi, TensorFilters):
            self.signal_shape = (weight.shape[1], *(axis.extent for axis in Phi.axes))
            self.code_shape = (weight.shape[0], *(axis.positions for axis in Phi.axes))
        self.shape = math.prod(self.signal_shape), math.prod(self.code_shape)
        self._gram_limit = tuning.GPU_GRAM_LIMIT if gram_limit is None else gram_limit
        self._kept: dict[str, Any] = {}

    def kept(self, name: str, build: Callable[[], _Value]) -> _Value:
        """What `build` returns, which is computed on first use."""
        if name not in self._kept:
            built = build()
            # Another thread may read it from another stream.
            device.wait(self.device)
            self._kept.setdefault(name, built)
        value: _Value = self._kept[name]
        return value

    @property
    def wide(self) -> TensorDictionary:
        """Φ in float64."""
        return self.kept("wide", lambda: replace(self.Phi, weight=self.Phi.weight.double()))

    @property
    def norms(self) -> Tensor:
        """Those of the atoms, in float64."""
        return self.kept("norms", lambda: self.wide.squared_norms().sqrt())

    def gram(self, products_saved: float) -> Tensor | None:
        """ΦᵀΦ, (N, N) and contiguous, if it fits and saves this call more than it costs.

        `products_saved` counts inner products of two atoms. A call that would not repay the matrix
        goes without it even if it exists, so that no result depends on earlier calls.
        """
        Phi, entries = self.Phi, self.shape[1] ** 2
        size = entries * self.itemsize
        if not isinstance(Phi, TensorMatrix) or size > self._gram_limit:
            return None
        if size > tuning.SMALL_BYTES and products_saved < entries:
            return None
        if "gram" not in self._kept and not device.fits(size, self.device):
            return None
        return self.kept("gram", lambda: Phi.weight.T @ Phi.weight)
