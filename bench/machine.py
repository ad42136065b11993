"""What this machine can do, as NumPy's BLAS shows it."""

import ctypes
import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from threadpoolctl import threadpool_info

from pylca._core.arrays import DType

THREADS = 2
MATMUL, READ = "matmul rate", "read bandwidth"


def blas() -> str:
    """The BLAS and its kernels. Narrower vectors than ours would flatter every ratio."""
    loaded = (pool for pool in threadpool_info() if pool["user_api"] == "blas")
    names = {f"{pool['internal_api']} {pool.get('architecture', '')}".strip() for pool in loaded}
    return " and ".join(sorted(names))


def best_time(call: Callable[[], Any], seconds: float = 0.1) -> float:
    """The best of as many calls as fit in the time. Only a very slow call runs just once."""
    times: list[float] = []
    while sum(times) < (seconds if len(times) > 1 else 10 * seconds):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def let_threads_rest() -> None:
    """Waits, since the previous implementation's BLAS or OpenMP threads are still spinning."""
    time.sleep(0.2)


def matmul(side: int, dtype: DType) -> tuple[Callable[[], Any], int]:
    """A call that makes a large matrix product, and its number of multiply-adds."""
    A, B, out = np.random.default_rng(0).standard_normal((3, side, side)).astype(dtype)
    return lambda: np.matmul(A, B, out=out), side**3


def limits(dtype: DType, tiny: bool) -> dict[str, float]:
    product, multiply_adds = matmul(64 if tiny else 2048, dtype)
    X = np.ones((1000 if tiny else 100_000, 1000), dtype)
    return {
        "GFLOP/s": 2e-9 * multiply_adds / best_time(product, 0.01 if tiny else 1),
        "GB/s": 1e-9 * X.nbytes / best_time(lambda: X @ X[0], 0.01 if tiny else 1),
    }


def peak_from_now() -> Callable[[], int]:
    """A function that gives the most bytes that this process has since taken. Linux only."""
    ctypes.CDLL(None).malloc_trim(0)  # or memory that is free but resident would not count
    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
    before, status = psutil.Process().memory_info().rss, Path("/proc/self/status")
    return lambda: 1024 * int(re.findall(r"VmHWM:\s*(\d+)", status.read_text())[0]) - before
