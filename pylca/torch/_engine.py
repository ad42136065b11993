"""The CPU engine's objects for a network of tensors."""

from typing import Any

import torch
from torch import Tensor

from pylca import _native
from pylca._core import run_options
from pylca._core.arrays import Array
from pylca._core.run_options import RunOptions
from pylca._dictionary.convolution import Convolution
from pylca._dictionary.prepared import Dictionary
from pylca._lca.one_shot import prepare_for_batch
from pylca._lca.problem import Problem, on_dictionary, prepare
from pylca.torch._network import Network
from pylca.torch._prepared import prepared


def run() -> RunOptions:
    """PyTorch's number of threads, which is 1 in a `DataLoader`'s worker, and no progress bar."""
    return run_options.run(torch.get_num_threads(), False)


def to_array(tensor: Tensor) -> Array:
    return tensor.numpy(force=True)


def lam_of(lam: Tensor) -> float | Array:
    """λ in the simplest of the forms that the engine takes."""
    return lam.item() if lam.numel() == 1 else to_array(lam[0] if len(lam) == 1 else lam)


def problem_of(net: Network, batch: Tensor | None = None, lam: Any = None) -> Problem:
    """The network, with a λ yet to be given. It prepares Φ if that is new or has changed.

    A matrix that is being trained gets only the preparation that solving `batch` at `lam` repays.
    """
    own, is_matrix, threads = net.settings, net.weight.ndim == 2, torch.get_num_threads()
    batch = batch if is_matrix and own.changing else None

    def prepare_as(Phi: Any, copy: bool, gram_limit: int | None) -> Problem:
        return prepare(
            Phi, None, net.activation, own.nonneg, None, copy, gram_limit, threads, False
        )

    def build(weight: Tensor) -> Dictionary:
        Phi: Any = to_array(weight)
        if not is_matrix:
            Phi = Convolution(Phi, net.signal_shape, stride=own.stride, padding=own.padding)
        if batch is None:
            return prepare_as(Phi, True, None).dictionary
        trial_lam = lam if getattr(lam, "ndim", 0) < 2 else None
        return prepare_for_batch(
            prepare_as, Phi, net.activation, None, to_array(batch), None, threads, trial_lam,
            k=None, joint=False,
        ).dictionary  # fmt: skip

    batch_size = None if batch is None else len(batch).bit_length()
    key = "engine", net.signal_shape, tuple(own.stride), own.padding, batch_size
    dictionary = prepared(own.owner, key, net.weight, build)
    return on_dictionary(dictionary, 1.0, net.activation, own.nonneg)


def patches_of(net: Network, dtype: torch.dtype) -> "_native.Patches":
    """Φ, laid out for the gradient kernels."""
    kind = _native.Patches32 if dtype == torch.float32 else _native.Patches64
    return kind(net.geometry, to_array(net.filters.to(dtype).contiguous()))
