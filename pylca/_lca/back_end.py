"""Chooses between the CPU engine and the GPU. The GPU back end is loaded only if it is used."""

from importlib import import_module
from typing import Any

from pylca._core import device
from pylca._dictionary.prepared import Dictionary
from pylca._lca import cpu


def place(dictionary: Dictionary, gpu: "device.Device | None", gram_limit: int | None) -> None:
    """Lets the calls on this dictionary run on `gpu`."""
    dictionary.device = gpu
    if gpu is not None and dictionary.suits_gpu:
        import_module("pylca._lca.gpu.transfer").place(dictionary, gpu, gram_limit)


def of(dictionary: Dictionary) -> Any:
    """The module whose `solve`, `select` and `simulate` serve this dictionary."""
    if dictionary.on_device is None or not device.is_gpu(dictionary.on_device.device):
        return cpu
    return import_module("pylca._lca.gpu")
