"""`Hopfield.step` against the faster of NumPy and PyTorch, over β, pattern length and batch size.

python -m bench.hopfield_sweep
"""

import time
from collections.abc import Callable
from typing import Any

import numpy as np

import pylca
from bench import peers, workloads
from bench.table import relative_error

BETAS = (0.1, 4.0, 16.0, 32.0, 64.0, 128.0, 1e4)
MEMORIES = ((4096, 8), (300, 24), (16_384, 64), (3000, 500), (1000, 4096))
BATCHES = (1, 3, 10, 100, 1000, 10_000)


def best_time(call: Callable[[], Any], seconds: float = 0.12) -> float:
    time.sleep(0.12)  # the previous contender's threads are still spinning
    times: list[float] = []
    while sum(times) < seconds or len(times) < 2:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def ratio(X: Any, Q: Any, beta: float) -> float:
    memory = pylca.Hopfield(X, beta)
    exact = peers.numpy_step(X.astype(float), Q[:20].astype(float), beta)()
    assert relative_error(memory.step(Q)[:20], exact) < 1e-5 + 1e-6 * beta
    theirs = min(best_time(step(X, Q, beta)) for step in (peers.numpy_step, peers.torch_step))
    return theirs / best_time(lambda: memory.step(Q))


def main() -> None:
    print(f"{'memory':>14}{'queries':>9}" + "".join(f"{f'β={beta:g}':>9}" for beta in BETAS))
    for shape in MEMORIES:
        for batch in BATCHES:
            X, Q = workloads.memory(*shape, batch, np.dtype(np.float32))
            ratios = "".join(f"{ratio(X, Q, beta):8.2f}x" for beta in BETAS)
            print(f"{shape!s:>14}{batch:>9}{ratios}", flush=True)


if __name__ == "__main__":
    main()
