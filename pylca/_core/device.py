"""The `device` argument, and what all code on a GPU shares. PyTorch is loaded only if one is named.

Call these functions as `device.name`, since tests without a GPU replace some of them.
"""

import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from pylca._core import tuning
from pylca._core.arrays import Array
from pylca._core.errors import TooLargeError

if TYPE_CHECKING:
    import torch

Device: TypeAlias = "torch.device"
DeviceLike: TypeAlias = "str | torch.device | None"


def parse(given: DeviceLike, kernels: bool = True) -> "Device | None":
    """The GPU that a `device` argument names, or None for the CPU engine.

    `kernels` says whether the caller needs Triton as well as PyTorch.
    """
    if given is None:
        return None
    expected = 'device must be None, "cpu", "cuda", a name like "cuda:1" or a torch.device'
    if not isinstance(given, str | getattr(sys.modules.get("torch"), "device", str)):
        raise TypeError(f"{expected}, not {given!r}")
    if not (match := re.fullmatch(r"(cpu|cuda)(?::([0-9]+))?", name := str(given))):
        raise ValueError(f"{expected}, not {name!r}")
    if match[1] == "cpu":
        return None
    if not find_spec("torch"):
        raise ModuleNotFoundError(
            f"device={name!r} needs PyTorch, and pylca's 'torch' extra installs it", name="torch"
        )
    gpu = find_gpu(name, None if match[2] is None else int(match[2]))
    if kernels and not find_spec("triton"):
        raise ModuleNotFoundError(
            f"device={name!r} needs Triton, which comes with PyTorch's CUDA builds for Linux; "
            "install one of those, or the package triton",
            name="triton",
        )
    return gpu


def find_gpu(name: str, index: int | None) -> Device:
    import torch

    if not (count := torch.cuda.device_count() if torch.cuda.is_available() else 0):
        cause = "finds none" if torch.backends.cuda.is_built() else "was built without CUDA"
        raise ValueError(
            f"device={name!r} needs a GPU, but PyTorch {torch.__version__} {cause}; "
            "pass device=None to run on the CPU"
        )
    if index is not None and index >= count:
        raise ValueError(f"device={name!r} does not exist; the last GPU is 'cuda:{count - 1}'")
    return torch.device("cuda", torch.cuda.current_device() if index is None else index)


def name_of(gpu: "Device | None") -> str:
    """What a `device` attribute shows, and what a pickle holds."""
    return "cpu" if gpu is None else f"cuda:{gpu.index or 0}"


def restored(name: str, kernels: bool = True) -> "Device | None":
    """`parse` for unpickling. Without that GPU the object opens on the CPU, with a warning."""
    try:
        return parse(name, kernels)
    except (ImportError, ValueError, RuntimeError) as error:
        warnings.warn(f"this object will run on the CPU: {error}", stacklevel=3)
        return None


def is_gpu(where: Device) -> bool:
    """Whether this process can compute on `where` as a GPU. CUDA does not survive `fork`."""
    return where.type == "cuda" and not sys.modules["torch"].cuda._is_in_bad_fork()  # noqa: SLF001


def has_kernels(where: Device) -> bool:
    """Whether the Triton kernels can run on tensors that are there."""
    return is_gpu(where) and find_spec("triton") is not None


@contextmanager
def running(gpu: Device) -> Iterator[None]:
    """Wraps all work on a GPU: no autograd, TF32 or autocast, and pylca's error for memory.

    Triton launches on the current device, whichever device its tensors are on, so that is set too.
    """
    import torch

    from pylca._core.tensors import full_precision

    current = torch.cuda.device(gpu if gpu.type == "cuda" else -1)
    try:
        with current, torch.no_grad(), full_precision(gpu):
            yield
    except torch.OutOfMemoryError as error:
        raise TooLargeError(
            f"{name_of(gpu)} ran out of memory; free some of it, or run on the CPU"
        ) from error


def upload(array: Any, gpu: Device) -> "torch.Tensor":
    """A contiguous copy of an array on the GPU."""
    import torch

    return torch.tensor(np.require(array, None, ("C", "A", "E")), device=gpu).contiguous()


def download(tensor: "torch.Tensor") -> Array:
    """A copy of a tensor on the host. This waits for the GPU."""
    return tensor.detach().to("cpu", copy=True).numpy()


def wait(gpu: Device) -> None:
    """Waits for the current stream. A loop that only launches must, or Ctrl-C comes too late."""
    if gpu.type == "cuda":
        sys.modules["torch"].cuda.current_stream(gpu).synchronize()


def free_memory(gpu: Device) -> int:
    """The bytes that are free, or that PyTorch has cached for reuse."""
    cuda = sys.modules["torch"].cuda
    return int(cuda.mem_get_info(gpu)[0] + cuda.memory_reserved(gpu) - cuda.memory_allocated(gpu))


def fits(size: float, gpu: Device) -> bool:
    """Whether so many bytes can be taken, and as many stay free."""
    return size <= tuning.GPU_ALWAYS_FITS or 2 * size <= free_memory(gpu)


def require_memory(size: float, gpu: Device, what: str, advice: str = "run on the CPU") -> None:
    if size > tuning.GPU_ALWAYS_FITS and size > (free := free_memory(gpu)):
        raise TooLargeError(
            f"{what} would take {size / 1e9:,.1f} GB, and {name_of(gpu)} has {free / 1e9:,.1f} GB "
            f"of memory free; {advice}"
        )


def pieces(count: int, row_bytes: float, gpu: Device) -> list[slice]:
    """Cuts a batch into pieces that fit, if the work on one row takes `row_bytes`.

    The rounding of a product depends on its number of rows. So that runs agree bit for bit, the
    cuts depend on the free memory only when that is short.
    """
    rows = max(min(count, int(tuning.GPU_PIECE_BYTES // row_bytes)), 1)
    while rows > 1 and not fits(rows * row_bytes, gpu):
        rows = (rows + 1) // 2
    if rows == 1 and count:
        require_memory(row_bytes, gpu, "The work on one row")
    return [slice(first, min(first + rows, count)) for first in range(0, count, rows)]
