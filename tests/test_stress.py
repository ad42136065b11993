"""Every entry point under many callers, across fork, over many calls, and short of memory."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import pylca
from tests.entry_points import entry_points
from tests.support import run_python

ROOT = Path(__file__).parents[1]
without_asan = pytest.mark.skipif(
    "asan" in os.environ.get("LD_PRELOAD", ""), reason="ASan holds and reserves memory"
)


def test_many_threads_may_make_every_call_at_once(rng):
    calls = entry_points()
    # Whatever is prepared on first use is then prepared by several threads.
    names = rng.permutation(np.repeat(list(calls), 4))
    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(lambda name: calls[name]().tobytes(), names))
    expected = {name: call().tobytes() for name, call in calls.items()}
    assert [n for n, result in zip(names, results, strict=True) if result != expected[n]] == []


def test_every_call_works_in_a_child_that_is_forked_after_it():
    code = """
        import os, signal
        from tests.entry_points import entry_points
        for name, call in entry_points().items():
            expected = call().tobytes()
            if not (child := os.fork()):
                signal.alarm(60)
                os._exit(call().tobytes() != expected)
            assert os.waitpid(child, 0)[1] == 0, name
            assert call().tobytes() == expected, name
    """
    run_python(code, cwd=ROOT, env={**os.environ, "OMP_NUM_THREADS": "2"})


@without_asan
def test_no_call_leaks():
    code = """
        import ctypes, gc, sys
        from tests.entry_points import entry_points

        class Heap(ctypes.Structure):
            _fields_ = [("counts", ctypes.c_size_t * 10)]

        libc = ctypes.CDLL(None)
        libc.mallinfo2.restype = Heap

        def held():
            gc.collect()
            sys._clear_type_cache()  # it holds on to thousands of attribute names
            counts = libc.mallinfo2().counts
            return counts[4] + counts[7]  # mapped, and in the heap

        def growth(call, times):
            before = held()
            for _ in range(times):
                call()
            return (held() - before) / times

        assert growth(lambda kept=[]: kept.append(bytearray(16)), 100) > 16
        for name, call in entry_points(0.05).items():
            # Caches fill up and stop, but a leak shows in every round.
            assert any(growth(call, 100) < 16 for _ in range(5)), name
    """
    run_python(code, cwd=ROOT, env={**os.environ, "PYTHONMALLOC": "malloc"})


@without_asan
def test_oversized_requests_are_refused_under_a_cap_on_memory():
    done = run_python("""
        import resource, psutil
        big = lambda *shape: np.broadcast_to(np.float32(1), shape)
        Phi, X = np.ones((4, 2000), "f"), np.ones((30_000, 4), "f")
        net, memory, y = pylca.LCA(Phi, 9), pylca.Hopfield(X, 1, values=X), X[0]
        sparse, tall = net.solve(np.ones((100_000, 4))), pylca.LCA(X, 1)
        bank = pylca.Convolution(np.ones((64, 1, 3), "f"), (1, 30_000))
        image = pylca.LCA(bank, 1)
        cap = psutil.Process().memory_info().vms + 300_000_000
        resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
        for call in (
            lambda: pylca.LCA(big(1000, 200_000), 1),
            lambda: pylca.LCA(big(4, 20_000), 1, gram_limit=10**10),
            lambda: pylca.LCA(pylca.Convolution(bank.filters, (1, 10**6)), 1),
            lambda: net.solve(big(10**8, 4)),
            lambda: sparse.codes,
            lambda: sparse.states,
            lambda: net.simulate(big(100_000, 4), 1),
            lambda: net.simulate(y, 100_000, record="states"),
            lambda: image.simulate(big(100, 1, 30_000), 1),
            lambda: tall.reconstruct(big(10_000, 4)),
            lambda: net.stream(1).run(big(100_000, 4)),
            lambda: pylca.Hopfield(big(10**6, 200), 1),
            lambda: memory.add(big(10**8, 4), big(10**8, 4)),
            lambda: memory.weights(X),
            lambda: memory.retrieve(big(10**8, 4)),
            lambda: pylca.Hopfield(X.T, 1).jacobian(X[:, 0]),
            lambda: pylca.learn_dictionary(X, 20_000, 1),
        ):
            try:
                call()
                print("ran")
            except pylca.TooLargeError:
                print("refused")
        assert memory.shape == X.shape and np.array_equal(memory.step(y), y)
        assert not net.solve(y).codes.any()
    """)
    assert done.stdout.split() == 17 * ["refused"]


def test_a_containers_limit_counts(tmp_path, monkeypatch):
    monkeypatch.setattr("pylca._budget.CGROUP", tmp_path)
    (tmp_path / "memory.stat").write_text("anon 900000000\nfile 5000000000\n")
    net, Y = pylca.LCA(np.ones((1, 1000)), 9), np.ones((20_000, 1))
    (tmp_path / "memory.max").write_text("1000000000\n")
    with pytest.raises(pylca.TooLargeError, match=r"0\.2 GB, and 0\.1 GB of memory"):
        net.solve(Y).codes  # noqa: B018
    (tmp_path / "memory.max").write_text("max\n")
    assert not net.solve(Y).codes.any()
