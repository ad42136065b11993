"""Runs the GPU back end on a GPU if there is one, and otherwise on CPU tensors.

Without a GPU, "cuda" means the CPU, and the kernels run in Triton's interpreter. Import this module
before anything that loads Triton, and take the fixture `cuda` of conftest.py.
"""

import os
import pickle
import re
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest

from pylca._core import device

torch = pytest.importorskip("torch")
ON_GPU = torch.cuda.is_available()
if not ON_GPU and __name__ != "__main__":
    os.environ["TRITON_INTERPRET"] = "1"
triton = pytest.importorskip("triton")

ARCHITECTURES = 80, 90


def emulate(patch):
    """Makes the CPU pass for a GPU, with a `pytest.MonkeyPatch`."""
    running = device.running

    @contextmanager
    def strictly(gpu):
        # A tensor that is made without a device would be on the host of a real GPU. Here it has no
        # data, so that its use fails too. Unlike the interpreter, a GPU does not warn of overflow.
        with running(gpu), torch.device("meta"), np.errstate(all="ignore"):
            yield

    patch.setattr(device, "find_gpu", lambda name, index: torch.device("cpu"))
    patch.setattr(device, "is_gpu", lambda where: True)
    patch.setattr(device, "free_memory", lambda gpu: 1 << 33)
    patch.setattr(device, "running", strictly)


@contextmanager
def coarse_products(where):
    """Inside, PyTorch's own products are rounded to TF32 or less. That setting must survive."""
    precision = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("medium")
    try:
        with torch.autocast(where.type):
            yield
        assert torch.get_float32_matmul_precision() == "medium"
    finally:
        torch.set_float32_matmul_precision(precision)


@contextmanager
def launches(run=True):
    """Lists the kernels that are launched, with their arguments. Tensors are kept as dtypes."""
    found, interface = [], triton.runtime.KernelInterface
    launcher = interface.__getitem__

    def recording(kernel, grid):
        def launch(*arguments, **options):
            def plain(value):
                return value.dtype if isinstance(value, torch.Tensor) else value

            given = [*map(plain, arguments)], {key: plain(own) for key, own in options.items()}
            found.append((kernel.fn.__module__, kernel.fn.__name__, *given))
            return launcher(kernel, grid)(*arguments, **options) if run else None

        return launch

    with mock.patch.object(interface, "__getitem__", recording):
        yield found


def compiled(launched):
    """Compiles these `launches` for each architecture, as Triton would for those arguments.

    It returns a record for each distinct binary: `name`, `arch`, `options`, `ptx`, and from ptxas
    the `registers` of a thread, the bytes that it `spills`, and the `shared` bytes.
    """
    with tempfile.TemporaryDirectory() as folder:
        # Triton's own functions are either interpreted or compiled, so this needs a new process.
        env = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": folder}
        (file := Path(folder, "launches")).write_bytes(pickle.dumps(launched))
        command = [sys.executable, "-m", "tests.gpu", file]
        subprocess.run(command, env=env, cwd=Path(__file__).parents[1], check=True)
        return pickle.loads(file.read_bytes())


def _compile(launched, arch, cubin):
    driver = SimpleNamespace(
        get_current_device=lambda: arch,
        get_current_stream=lambda index: 0,
        get_current_target=lambda: triton.backends.compiler.GPUTarget("cuda", arch, 32),
    )
    triton.runtime.driver.set_active(driver)
    binaries = {}
    for module, name, arguments, options in launched:
        kernel = getattr(import_module(module), name)
        options = {key: triton.MockTensor.wrap_dtype(own) for key, own in options.items()}
        binary = kernel.warmup(*arguments, grid=(1,), **options)
        binaries[binary.hash] = binary, options
    for binary, options in binaries.values():
        cubin.write_bytes(binary.asm["cubin"])
        tool = triton.knobs.nvidia.cuobjdump.path
        usage = subprocess.check_output([tool, "-res-usage", cubin], text=True)
        used = {key: int(size) for key, size in re.findall(r"(\w+):(\d+)", usage)}
        yield SimpleNamespace(
            name=binary.name,
            arch=arch,
            options={key: own for key, own in options.items() if isinstance(own, int | str)},
            ptx=binary.asm["ptx"],
            registers=used["REG"],
            spills=used["STACK"] + used["LOCAL"],
            shared=binary.metadata.shared,
        )


if __name__ == "__main__":
    path = Path(sys.argv[1])
    asked, scratch = pickle.loads(path.read_bytes()), path.with_suffix(".cubin")
    done = [binary for arch in ARCHITECTURES for binary in _compile(asked, arch, scratch)]
    path.write_bytes(pickle.dumps(done))
