"""pylca among other code: threads, signals, fork, the floating-point unit and memory."""

import ctypes
import ctypes.util
import gc
import io
import os
import platform
import signal
import threading
import time
from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.sparse import random_array
from scipy.sparse.linalg import LinearOperator, aslinearoperator
from threadpoolctl import threadpool_limits

import pylca
import pylca.analysis
import pylca.sklearn
from pylca import _native
from tests.support import in_ci_only, noisy_memory, problem, run_python

needs_openmp = pytest.mark.skipif(not _native.OPENMP, reason="built without OpenMP")


def everything(dtype, threads=None):
    rng = np.random.default_rng(5)
    Phi, Y, lam = problem(rng, 100, 200, 150, dtype, 0.3)
    net = pylca.LCA(Phi, lam, threads=threads)
    solution = net.solve(Y, threads=threads)
    results = [solution.codes, solution.states, solution.gap, net.lam_max(Y, threads=threads)]
    results += [net.simulate(Y, 60, lam=share * lam, threads=threads).states for share in (0.05, 1)]
    results.append(net.reconstruct(solution.sparse, threads=threads))
    for patterns, queries, offset in (60_000, 1, 0), (9_000, 20, 50), (300, 900, 0):
        X, Q = (array + offset for array in noisy_memory(rng, patterns, 12, queries, dtype))
        memory = pylca.Hopfield(X, 3, threads=threads)
        result = memory.retrieve(Q, tol=1e-2, threads=threads)
        results += [memory.step(Q, threads=threads), result.states, result.energy]
    X, Q = noisy_memory(rng, 9000, 50, 100, dtype)
    for alpha in 1, 1.5:
        memory = pylca.Hopfield(X, 1, alpha=alpha, threads=threads)
        results += [memory.retrieve(Q, threads=threads).states, memory.step(Q[0], threads=threads)]
        results += [memory.weights(Q, 5, threads=threads).data]
    return [result.tobytes() for result in results]


def test_any_number_of_threads_gives_the_same_bits(isa, dtype):
    alone = everything(dtype, 1)
    for threads in 2, -1, 3, 10**9:
        assert everything(dtype, threads) == alone


@cache
def long_calls():
    rng = np.random.default_rng(6)
    Phi, Y, lam = problem(rng, 64, 128, 64, np.float32)
    net = pylca.LCA(Phi, lam)
    X = rng.standard_normal((200_000, 16), np.float32)
    large = rng.standard_normal((1500, 8000), np.float32)
    sparse = random_array((1500, 8000), density=0.01, rng=rng)
    bank = pylca.Convolution(X[:40, None].reshape(-1, 1, 8, 16), (1, *X.shape), stride=(2, 16))
    sound = pylca.Convolution(np.cos(np.arange(300) / (9 + X[:40, :1, None])), (1, 400_000))
    tall, some = pylca.LCA(large.reshape(6000, 2000), 1, gram_limit=0), large.reshape(-1, 2000)

    def again(call):
        # One call ends too soon, so repeat it. Nearly all the time is then spent inside it.
        return lambda: [call() is None for _ in range(10**4)]

    return {
        "path": lambda: net.path(Y[0], np.linspace(0.01, lam, 10**6)),
        "reconstruct": again(lambda: tall.reconstruct(some)),
        "objective": again(lambda: tall.objective(large.reshape(-1, 6000)[0], some)),
        "lam_max": again(lambda: tall.lam_max(large.reshape(-1, 6000))),
        "max_step": again(lambda: pylca.LCA(large, 1, gram_limit=0).max_step),
        "solve by windows": lambda: pylca.solve(sound, X.reshape(8, -1)[:1], 20),
        "quantize": lambda: net.stream(3000).quantize(np.tile(Y, (1000, 1))),
        "transform": lambda: pylca.sklearn.SparseCoder(large.T, 1e-3).transform(large.T[:2] + 1),
        "fit": lambda: pylca.sklearn.DictionaryLearning(max_iter=10**9).fit(Y),
        "associate": lambda: pylca.Hopfield(X, 1, values=X).associate(X),
        "add": again(lambda: pylca.Hopfield(large[:1], 1).add(large)),
        "jacobian": lambda: pylca.Hopfield(X, 0.1).jacobian(X),
        "separation": lambda: pylca.analysis.separation(pylca.Hopfield(X, 1)),
        "gram": lambda: pylca.LCA(np.zeros((20_000, 4000), np.float32).T, 1, gram_limit=10**10),
        "solve": lambda: pylca.LCA(large, 1e-3, gram_limit=0).solve(large[:, :2].T + 1),
        "solve k": lambda: pylca.solve(large, large.T + 1, k=700),
        "solve error": lambda: pylca.solve(large[:, :3000], large.T + 1, error=1),
        "solve joint": lambda: pylca.solve(large, large[:, :200].T + 1, 1, joint=True),
        "solve complex": lambda: pylca.solve(large.view(np.complex64), large[:, :9].T + 1, 1e-3),
        "refit": again(lambda: pylca.solve(large[:, :900], large.T, 1, tol=0.9, refit=True)),
        "solve sparse": lambda: pylca.LCA(sparse, 1e-3).solve(large.T),
        "solve operator": lambda: pylca.LCA(aslinearoperator(large[:300]), 1e-3).solve(
            large[:300].T
        ),
        "simulate large": lambda: pylca.LCA(large, 300, gram_limit=0).simulate(
            large[:, 0], 10**12, dt=1e-6
        ),
        "simulate": lambda: net.simulate(Y[0], 10**12),
        "simulate dense": lambda: net.simulate(Y, 10**12, lam=0),
        # The calling thread finishes the first row at once, and then only waits.
        "simulate elsewhere": lambda: net.simulate(Y[:2] * [[0], [1]], 10**12, dt=1e-9, tol=0),
        "solve convolved": lambda: pylca.solve(bank, X[None, :, :], 0.01, tol=0),
        "simulate convolved": lambda: pylca.LCA(bank, 3).simulate(X[None], 10**12, dt=1e-3),
        "push": lambda: net.stream(10**12).push(Y[0]),
        "push implicit": lambda: net.stream(10**12, method="implicit").push(Y[0]),
        "run": lambda: net.stream(3000).run(np.tile(Y, (1000, 1))),
        "step": lambda: pylca.Hopfield(X, 1).step(X),
        "energy": lambda: pylca.Hopfield(X, 1).energy(X),
        "entmax": lambda: pylca.Hopfield(X, 1e-9, alpha=1.5).step(X),
        "top": lambda: pylca.Hopfield(X, 100).weights(np.vstack([X, X]), 3),
        "retrieve": lambda: pylca.Hopfield([[1.0], [-1.0]], 1).retrieve(
            [1.0], tol=0, max_iter=10**12
        ),
    }


def interrupt_after(seconds, cancelled):
    """It counts processor time, so a call gets as far on a busy machine as on an idle one."""
    deadline = time.process_time() + seconds
    while not cancelled.wait(0.01):
        if time.process_time() > deadline:
            return os.kill(os.getpid(), signal.SIGINT)


@pytest.mark.parametrize("name", list(long_calls()))
@in_ci_only
def test_ctrl_c_ends_a_long_call(name):
    # Each would take from many seconds to days. The timer also needs the GIL to fire at all.
    call, cancelled = long_calls()[name], threading.Event()
    # A solve must first get past its set-up.
    seconds = 0.45 if name.startswith(("solve", "transform")) else 0.15
    # A shell starts background jobs with Ctrl-C ignored.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    timer = threading.Thread(target=interrupt_after, args=(seconds, cancelled))
    # A finalizer of some earlier test's garbage would swallow the exception.
    gc.disable()
    timer.start()
    try:
        with pytest.raises(KeyboardInterrupt) as caught:
            call()
    finally:
        cancelled.set()
        gc.enable()
        signal.signal(signal.SIGINT, previous)
    assert any("pylca" in frame.path.parts[-3:-1] for frame in caught.traceback[1:])
    assert pylca.LCA([[1.0]], 1).solve([3.0]).codes == 2


def test_signals_are_handled_while_the_safe_step_of_a_convolution_is_found(rng):
    net = pylca.LCA(pylca.Convolution(rng.standard_normal((128, 64, 5, 5)), (64, 32, 32)), 1)
    # The thread's own processor time does not depend on what else the machine is doing.
    handled = [time.thread_time()]
    previous = signal.signal(signal.SIGALRM, lambda *_: handled.append(time.thread_time()))
    signal.setitimer(signal.ITIMER_REAL, 0.01, 0.01)
    gc.disable()
    try:
        assert net.max_step < 1
    finally:
        gc.enable()
        signal.alarm(0)
        signal.signal(signal.SIGALRM, previous)
    waits = np.diff([*handled, time.thread_time()])
    assert waits.max() < waits.sum() / 5


def test_python_can_exit_while_a_daemon_thread_computes():
    run_python("""
        import threading, time
        net = pylca.LCA(np.eye(64), 0.1)
        forever = lambda: net.simulate(np.ones((4, 64)), 10**12)
        threading.Thread(target=forever, daemon=True).start()

        class SlowExit:
            def __del__(self, sleep=time.sleep):
                sleep(0.3)

        import sys
        sys.slow_exit = SlowExit()
        time.sleep(0.2)
    """)


@needs_openmp
@pytest.mark.parametrize("threads", [1, 3])
def test_thread_limits_are_obeyed(threads):
    with threadpool_limits(threads, user_api="openmp"):
        assert _native.default_threads() == threads
    done = run_python(
        """
        import psutil
        X = np.ones((3000, 16))
        before = psutil.Process().num_threads()
        pylca.Hopfield(X, 1).step(X)
        print(1 + psutil.Process().num_threads() - before)
        """,
        env={**os.environ, "OMP_NUM_THREADS": str(threads)},
    )
    assert int(done.stdout) == threads


def run_with_helpers(code, **variables):
    """`helpers()` lists the threads that pylca has started, and `step(threads)` is a call."""
    preamble = """
import os, threading, time, numpy as np, pylca
X, known = np.ones((3000, 16)), set(os.listdir("/proc/self/task"))
helpers = lambda: [int(task) for task in set(os.listdir("/proc/self/task")) - known]
step = lambda threads: np.testing.assert_allclose(pylca.Hopfield(X, 1).step(X, threads=threads), 1)
"""
    if not (_native.OPENMP and hasattr(os, "sched_getaffinity")):
        pytest.skip("needs threads, on Linux")
    environment = {name: value for name, value in os.environ.items() if "OMP_" not in name}
    run_python(code, preamble=preamble, env=environment | {"OMP_NUM_THREADS": "1"} | variables)


def test_helpers_sleep_after_a_call_and_end_with_their_caller():
    run_with_helpers("""
        def eventually(condition):
            assert any(condition() or time.sleep(0.01) for _ in range(3000))

        def call():
            step(3)
            state = lambda task: open(f"/proc/self/task/{task}/stat").read().rpartition(") ")[2][0]
            eventually(lambda: sorted(map(state, helpers())) == ["R", "S", "S"])
            slept.append(True)

        slept, caller = [], threading.Thread(target=call)
        caller.start()
        caller.join()
        assert slept
        eventually(lambda: not helpers())
    """)


def test_helpers_may_leave_the_place_to_which_openmp_binds_the_caller():
    allowed = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set()
    code = f"""
        step(2)
        (helper,) = helpers()
        assert len(os.sched_getaffinity(0)) == 1
        assert any(os.sched_getaffinity(helper) == {allowed} or time.sleep(0.01) for _ in X)
    """
    run_with_helpers(code, OMP_PROC_BIND="true", OMP_PLACES="threads")


@pytest.mark.skipif("asan" in os.environ.get("LD_PRELOAD", ""), reason="ASan reserves memory")
def test_a_call_goes_on_if_no_thread_can_be_started():
    run_with_helpers("""
        import psutil, resource
        step(1)
        cap = psutil.Process().memory_info().vms + 1_900_000  # less than a thread's stack
        resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
        pylca._core.memory_limit._ALWAYS_FITS = np.inf
        step(2)
        assert not helpers()
    """)


@needs_openmp
def test_negative_threads_count_back_from_all():
    with threadpool_limits(5, user_api="openmp"):
        assert [pylca._core.run_options.run(threads, None).threads for threads in (-1, -2, -9)] == [
            5,
            4,
            1,
        ]


def test_the_rounding_mode_is_kept_and_does_not_matter(rng):
    libm = ctypes.CDLL(ctypes.util.find_library("m"))
    toward_zero = {"x86_64": 0xC00}.get(platform.machine(), 0xC00000)
    Phi, Y, lam = problem(rng, 30, 90, 50, np.float32)
    net, memory = pylca.LCA(Phi, lam), pylca.Hopfield(Y, 0.1)

    def results():
        arrays = net.solve(Y).codes, net.simulate(Y, 50, dt=0.125).states, memory.step(Y)
        return [array.tobytes() for array in arrays]

    expected = results()
    one, small, tiny = 1.0, 0.75 * 2.0**-52, 2.0**-1022
    assert tiny / 4 > 0  # subnormal numbers are not flushed
    assert libm.fesetround(toward_zero) == 0
    try:
        actual = results()
        assert one + small == one
    finally:
        libm.fesetround(0)
    assert one + small > one
    assert actual == expected


def test_progress_shows_when_asked_for_and_otherwise_only_to_a_person(capsys, monkeypatch):
    net = pylca.LCA(np.eye(4), 0.1)
    net.solve(np.ones(4), progress=True)
    assert "100%" in capsys.readouterr().err
    assert pylca._core.run_options.DEFAULT.open_bar() is None
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    net.solve(np.ones(4), progress=False)
    bar = pylca._core.run_options.DEFAULT.open_bar()
    bar.show(0.25)
    assert not capsys.readouterr().err
    later = time.time() + 3
    monkeypatch.setattr(bar._bar, "_time", lambda: later)
    bar.show(0.5)
    assert "50%" in capsys.readouterr().err
    bar.close(False)


def test_progress_rises_within_a_single_long_signal(monkeypatch):
    seen = []

    def show(self, done):
        seen.append(done)
        if len(seen) == 3:
            raise RuntimeError("enough")

    monkeypatch.setattr(pylca._core.run_options.ProgressBar, "show", show)
    with pytest.raises(RuntimeError, match="enough"):
        pylca.LCA(np.eye(4), 0.1).simulate(np.ones(4), 10**12, progress=True)
    assert 0 < seen[0] < seen[1] < seen[2] < 1


def closed_file():
    file = io.StringIO()
    file.close()
    return file


@pytest.mark.parametrize("progress", [None, True])
@pytest.mark.parametrize(
    "stderr", [None, closed_file(), SimpleNamespace(write=len)], ids=["none", "closed", "bare"]
)
@in_ci_only
def test_a_long_call_survives_any_stderr(monkeypatch, stderr, progress):
    def slow(x):
        time.sleep(0.02)  # so that the call lasts until it looks for a terminal
        return x

    net = pylca.LCA(LinearOperator((2, 2), slow, lambda x: x, dtype=float), 1)
    monkeypatch.setattr("sys.stderr", stderr)
    assert net.simulate([3, 0], 20, dt=1, progress=progress).codes.tolist() == [2, 0]
