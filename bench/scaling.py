"""Time and peak memory against N, on a borrowed float32 dictionary: python -m bench.scaling."""

import resource
import timeit
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor

import numpy as np

import pylca

LENGTH = 256


def peak_bytes() -> int:
    return 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def measure(atoms: int) -> str:
    rng, interpreter = np.random.default_rng(0), peak_bytes()
    Phi = rng.standard_normal((LENGTH, atoms), np.float32)
    Phi /= np.sqrt(LENGTH, dtype=np.float32)
    y = Phi[:, :8].sum(axis=1) + 0.01 * rng.standard_normal(LENGTH, np.float32)

    def best(call: Callable[[], object]) -> str:
        return f"{1e3 * min(timeit.repeat(call, number=1, repeat=5)):.1f} ms"

    times = [best(lambda: pylca.LCA(Phi, 0.6, copy=False, gram_limit=0))]
    net = pylca.LCA(Phi, 0.6, copy=False, gram_limit=0)
    times.append(best(lambda: net.solve(y)))
    memory = (peak_bytes() - interpreter) / Phi.nbytes
    times.append(best(lambda: net.simulate(y, 500, dt=0.1)))
    return f"| {atoms:,} | {' | '.join(times)} | {memory:.2f}× |"


if __name__ == "__main__":
    print("| N | Prepare | `solve` | `simulate` | Peak memory over Φ, up to `solve` |")
    print("|---|---|---|---|---|")
    for size in 10**4, 10**5, 10**6:
        # A process of its own, so that its peak is its own.
        with ProcessPoolExecutor(1) as pool:
            print(pool.submit(measure, size).result())
