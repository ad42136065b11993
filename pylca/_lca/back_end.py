"""Chooses between the CPU engine and the GPU. The GPU back end is loaded only if it is used."""

from importlib import import_module
from typing import Any

from pylca._core import device
from pylca._core.state import State
from pylca._dictionary.prepared import Dictionary
from pylca._lca import cpu
from pylca.activations import Activation, ElasticNet, Soft


def place(dictionary: Dictionary, gpu: "device.Device | None", gram_limit: int | None) -> None:
    """Lets the calls on this dictionary run on `gpu`."""
    dictionary.device, dictionary.device_gram_limit = gpu, gram_limit
    if gpu is not None and dictionary.suits_gpu:
        import_module("pylca._lca.gpu.transfer").place(dictionary, gpu, gram_limit)


def state(dictionary: Dictionary) -> State:
    """What `place` was given, if that was a GPU."""
    placed = {"name": device.name_of(dictionary.device), "gram_limit": dictionary.device_gram_limit}
    return {} if dictionary.device is None else {"device": placed}


def restore(dictionary: Dictionary, stored: State) -> None:
    if placed := stored.get("device"):
        place(dictionary, device.restored(placed["name"]), placed["gram_limit"])


def has_solver(activation: Activation) -> bool:
    """Whether the GPU has a kernel that solves for a λ."""
    return isinstance(activation, Soft | ElasticNet)


def of(dictionary: Dictionary) -> Any:
    """The module whose `solve`, `select` and `simulate` serve this dictionary."""
    if dictionary.on_device is None or not device.is_gpu(dictionary.on_device.device):
        return cpu
    return import_module("pylca._lca.gpu")
