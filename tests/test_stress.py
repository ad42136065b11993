"""Every entry point under many callers, across fork, over many calls, and short of memory."""

import ctypes.util
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import pylca
from tests.entry_points import entry_points
from tests.support import in_ci_only, run_python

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


def with_two_threads(llvm):
    """Environment variables. With `llvm`, LLVM's OpenMP replaces GCC's, as on conda-forge."""
    # scikit-learn turns off the fork handlers of LLVM's runtime, by a variable that is inherited.
    environment = {name: value for name, value in os.environ.items() if "KMP_" not in name}
    if llvm:
        library = ctypes.util.find_library("omp")
        if not library and not os.environ.get("PYLCA_ALL_TOOLS"):
            pytest.skip("needs libomp")
        environment["LD_PRELOAD"] = library
    return environment | {"OMP_NUM_THREADS": "2"}


@pytest.mark.parametrize("llvm", [False, pytest.param(True, marks=without_asan)])
def test_every_call_works_in_a_child_that_is_forked_after_it(llvm):
    code = """
        import ctypes, os, signal
        from tests.entry_points import entry_points
        for name, call in entry_points().items():
            expected = call().tobytes()
            if not (child := os.fork()):
                signal.alarm(60)
                ctypes.CDLL(None).exit(call().tobytes() != expected)  # OpenMP's destructors run
            assert os.waitpid(child, 0)[1] == 0, name
            assert call().tobytes() == expected, name
    """
    run_python(code, cwd=ROOT, env=with_two_threads(llvm))


@without_asan
@pytest.mark.parametrize(
    "before", ["", "ctypes.CDLL(None).omp_get_max_threads()"], ids=["imported", "started"]
)
def test_a_child_is_forked_under_llvms_openmp_after_scikit_learn(before):
    code = f"""
        os.environ["KMP_INIT_AT_FORK"] = "FALSE"  # as importing scikit-learn does
        {before}
        import numpy as np, pylca
        X = np.ones((3000, 16))
        pylca.Hopfield(X, 1).step(X)
        if not (child := os.fork()):
            signal.alarm(30)
            sys.exit(not np.allclose(pylca.Hopfield(X, 1).step(X), 1))
        assert os.waitpid(child, 0)[1] == 0
    """
    preamble = "import ctypes, os, signal, sys"
    run_python(code, preamble=preamble, env=with_two_threads(llvm=True))


def test_a_child_that_is_forked_during_another_threads_call_can_make_that_call():
    run_python("""
        import os, signal, threading
        from scipy.sparse.linalg import LinearOperator
        inside, forked = threading.Event(), threading.Event()

        def product(x):
            if threading.current_thread() is not threading.main_thread():
                inside.set()
                forked.wait()
            return 2 * x

        net = pylca.LCA(LinearOperator((2, 2), product, product, dtype=float), 1)
        threading.Thread(target=lambda: net.max_step).start()
        inside.wait()
        if not (child := os.fork()):
            signal.alarm(30)
            os._exit(not 0.49 < net.max_step <= 0.5)
        forked.set()
        assert os.waitpid(child, 0)[1] == 0
    """)


@without_asan
@in_ci_only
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

        gc.freeze()  # which makes each collection quick
        assert growth(lambda kept=[]: kept.append(bytearray(16)), 100) > 16
        for name, call in entry_points(0.05).items():
            # Caches fill up and stop, but a leak shows in every round. Python 3.10 makes a cache
            # for each function at its 1,024th call, so the rounds must reach beyond that.
            assert any(growth(call, 100) < 16 for _ in range(15)), name
    """
    # glibc counts the freed blocks in its thread cache as held, and aligned arrays fill it slowly.
    exact = {"PYTHONMALLOC": "malloc", "GLIBC_TUNABLES": "glibc.malloc.tcache_count=0"}
    run_python(code, cwd=ROOT, env={**os.environ, **exact})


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
            lambda: pylca.learn_dictionary(X, 10**6, 1),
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


@without_asan
def test_a_convolution_that_cannot_fit_is_refused_before_it_starts():
    done = run_python("""
        import resource, psutil
        rng = np.random.default_rng(0)
        filters, Y = rng.standard_normal((8, 1, 4, 4)), rng.standard_normal((16, 1, 512, 512))
        net = pylca.LCA(pylca.Convolution(filters, Y.shape[1:]), 0.1)
        cap = psutil.Process().memory_info().vms + 100_000_000
        resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
        calls = lambda: net.solve(Y[0]), lambda: net.solve(Y), lambda: net.simulate(Y[0], 9, dt=0.1)
        for guarded in True, False:
            pylca._core.memory_limit._ALWAYS_FITS = 0 if guarded else np.inf
            for call in calls if guarded else calls[1:]:
                try:
                    call()
                except pylca.TooLargeError as error:
                    print(error)
    """)
    messages = done.stdout.splitlines()
    assert ["workspace would take" in message for message in messages[:3]] == 3 * [True]
    # Where an estimate is too low, the failed allocation raises the same error.
    assert ["ran out of memory" in message for message in messages[3:]] == 2 * [True]


V2 = "anon 600000000\nfile 5000000000\nshmem 300000000\n"
V1 = "total_cache 5000000000\ntotal_rss 600000000\ntotal_shmem 300000000\n"
# What /proc/self/cgroup says, the file that has the limit, and the memory.stat beside it.
CGROUPS = {
    "container": ("0::/", "memory.max", V2),
    "container that sees the host's path": ("0::/docker/1f", "memory.max", V2),
    "own": ("0::/slurm/job/step", "slurm/job/step/memory.max", V2),
    "above": ("0::/slurm/job/step", "slurm/job/memory.max", V2),
    "v1": ("5:cpu,cpuacct:/\n4:memory:/job/step\n0::/", "memory/job/memory.limit_in_bytes", V1),
}


@pytest.mark.parametrize("name", CGROUPS)
def test_a_cgroups_limit_counts(tmp_path, monkeypatch, name):
    membership, limit, stat = CGROUPS[name]
    monkeypatch.setattr("pylca._core.memory_limit.CGROUP", tmp_path)
    monkeypatch.setattr("pylca._core.memory_limit.MEMBERSHIP", tmp_path / "cgroup")
    (tmp_path / "cgroup").write_text(membership + "\n")
    for folder, size in ("slurm/job/step", "max"), ("slurm", 10**12), ("other", 0):
        (tmp_path / folder).mkdir(parents=True, exist_ok=True)
        (tmp_path / folder / "memory.max").write_text(f"{size}\n")
    net, Y = pylca.LCA(np.ones((1, 1000)), 9), np.ones((20_000, 1))
    assert not net.solve(Y).codes.any()
    (tmp_path / limit).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / limit).write_text("1000000000\n")
    (tmp_path / limit).with_name("memory.stat").write_text(stat)
    with pytest.raises(pylca.TooLargeError, match=r"0\.2 GB, and 0\.1 GB of memory"):
        net.solve(Y).codes  # noqa: B018
