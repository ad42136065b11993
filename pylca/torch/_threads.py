"""Runs the engine on PyTorch's threads.

Those spin for milliseconds after each of its operations. Inside a model, the engine's own threads
would have to share the cores with them, and a short call would run at half its speed.
"""

import ctypes
import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from pylca import _native

# The entry point of the OpenMP runtime that PyTorch is linked with, if it has one.
_ENTRY = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)  # noqa: SLF001
# It is for this process alone, since that runtime would hang after a fork.
_REGIONS = {os.getpid(): _ENTRY and ctypes.cast(_ENTRY, ctypes.c_void_p).value}


@contextmanager
def pytorch_threads() -> Iterator[None]:
    """Inside, this thread's calls of the engine take their helpers from PyTorch."""
    previous = _native.borrow_threads(_REGIONS.get(os.getpid()) or 0)
    try:
        yield
    finally:
        _native.borrow_threads(previous)
