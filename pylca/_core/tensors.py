"""What all code on PyTorch's tensors shares. Importing this module loads PyTorch."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import reduce
from typing import Any

import torch
from torch import Tensor

_backends: Any = torch.backends
_EXACT = ("ieee", "none")
# Each setting, and the values under which products are exact and the same from run to run.
_SETTINGS = (
    (_backends.cuda.matmul, "fp32_precision", _EXACT),
    (_backends.cudnn.conv, "fp32_precision", _EXACT),
    (_backends.mkldnn.matmul, "fp32_precision", _EXACT),
    (_backends.mkldnn.conv, "fp32_precision", _EXACT),
    (_backends.cudnn, "deterministic", (True,)),
    (_backends.cudnn, "benchmark", (False,)),
)


class _ExactProducts:
    """Applies `_SETTINGS`. They are global, so their users are counted."""

    def __init__(self) -> None:
        self._lock, self._users = threading.Lock(), 0
        self._saved: list[tuple[Any, str, Any]] = []

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                for owner, name, allowed in _SETTINGS:
                    if (value := getattr(owner, name)) not in allowed:
                        self._saved.append((owner, name, value))
                        setattr(owner, name, allowed[0])
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            while self._saved and not self._users:
                setattr(*self._saved.pop())


_EXACT_PRODUCTS = _ExactProducts()


@contextmanager
def full_precision(device: torch.device) -> Iterator[None]:
    """Inside, products on `device` are computed in their operands' type: no autocast or TF32."""
    with _EXACT_PRODUCTS, torch.autocast(device.type, enabled=False):
        yield


def common_dtype(**tensors: Tensor | None) -> torch.dtype:
    """float64 if one of the tensors is, and else float32. They must be real and on one device."""
    given = {name: tensor for name, tensor in tensors.items() if tensor is not None}
    for name, tensor in given.items():
        if not isinstance(tensor, Tensor):
            raise TypeError(f"{name} must be a tensor, not {type(tensor).__name__}")
        if tensor.is_complex() or tensor.layout != torch.strided:
            kind = tensor.dtype if tensor.is_complex() else tensor.layout
            raise TypeError(f"{name} must be a dense, real tensor, not {kind}")
    (first_name, first), *others = given.items()
    for name, tensor in others:
        if tensor.device != first.device:
            raise ValueError(
                f"{first_name} is on {first.device}, but {name} is on {tensor.device}; "
                "move them to one device with .to()"
            )
    return reduce(torch.promote_types, (tensor.dtype for tensor in given.values()), torch.float32)
