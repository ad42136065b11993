"""Keeps what has been prepared from a weight, for as long as the weight lives and is unchanged."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from pylca._core import tuning

_Value = TypeVar("_Value")

# A storage is the key, since the tensors that reach an operator are often temporary views of it.
_KEPT: WeakKeyDictionary[torch.UntypedStorage, dict[Hashable, tuple[Tensor, Any]]] = (
    WeakKeyDictionary()
)


def prepared(
    owner: Tensor, key: Hashable, weight: Tensor, build: Callable[[Tensor], _Value]
) -> _Value:
    """`build` of a private copy of `weight`, which is `owner` or was computed from it.

    The entries are compared, since a tensor's version misses writes through `.data` or NumPy.
    """
    kept = _KEPT.setdefault(owner.untyped_storage(), {})
    key = key, owner.storage_offset(), weight.dtype, weight.device
    entry = kept.pop(key, None)
    if entry is None or not torch.equal(entry[0], weight):
        del entry  # frees the old value before the new one takes memory
        copy = weight.detach().clone()
        entry = copy, build(copy)
    kept[key] = entry
    for oldest in list(kept)[: -tuning.PREPARED_FORMS_PER_WEIGHT]:
        kept.pop(oldest, None)
    value: _Value = entry[1]
    return value
