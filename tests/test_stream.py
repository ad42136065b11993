import pickle
import threading
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
from scipy.sparse.linalg import aslinearoperator

import pylca
from tests import reference
from tests.support import (
    ACTIVATIONS,
    activations,
    assert_close,
    drifting,
    huber,
    needs,
    problem,
    run_program,
    run_python,
    uneven,
    unsettled,
)


def euler_frames(Phi, Y, lam, steps, rate, warm=True, **options):
    """The last states, and the codes of each frame."""
    u, codes = None, []
    for y in Y:
        states, outputs = reference.euler(
            Phi, y, lam, steps, rate, u0=u if warm else None, **options
        )
        u = states[-1]
        codes.append(outputs[-1])
    return u, np.array(codes)


@pytest.fixture
def frames(rng, dtype):
    Phi = pylca.dictionaries.gaussian(24, 50, seed=rng, dtype=dtype)
    return Phi, drifting(rng, Phi, 12)


@pytest.mark.usefixtures("isa")
@pytest.mark.parametrize("name", ACTIVATIONS)
@pytest.mark.parametrize("falls", [False, True], ids=["steady", "falling"])
def test_a_stream_is_euler_from_frame_to_frame(frames, rng, name, nonneg, falls):
    (Phi, Y), kind = frames, activations(50)[name]
    for lam in 0.1, uneven(rng, 0.1, kind, 50):
        start = 5 * lam if falls else None
        stream = pylca.LCA(Phi, lam, kind, nonneg=nonneg).stream(9, dt=0.3, tau=2, lam_start=start)

        def T(u, lam):
            return reference.activation(kind, u, lam, nonneg)

        states, codes = euler_frames(Phi, Y, lam, 9, 0.15, lam_start=start, T=T)
        assert_close([stream.push(y) for y in Y], codes, 300)
        assert_close(stream.states, states, 300)
        speed = np.abs(reference.velocity(Phi, Y[-1], states, codes[-1])).max()
        assert stream.residual == pytest.approx(speed / np.abs(Y[-1] @ Phi).max(), abs=1e-4)


@pytest.mark.usefixtures("isa")
@pytest.mark.parametrize("lam", [0, 0.3])
def test_every_shape_and_either_route(rng, dtype, lam):
    for length, atoms in (1, 1), (3, 17), (17, 3), (5, 130), (33, 65):
        Phi, Y, _ = problem(rng, length, atoms, 3, dtype)
        for limit in None, 0:
            stream = pylca.LCA(Phi, lam, gram_limit=limit).stream(7, warm=limit is None)
            expected = euler_frames(Phi, Y, lam, 7, stream.dt, warm=limit is None)[1]
            assert_close(stream.run(Y), expected)


@pytest.mark.parametrize("form", [scipy.sparse.csr_array, aslinearoperator])
def test_other_kinds_of_dictionary(frames, form):
    Phi, Y = frames
    streams = (pylca.LCA(given, 0.1).stream(5, dt=0.1) for given in (form(Phi), Phi))
    assert_close(*(stream.run(Y) for stream in streams))


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_codes_scale_with_the_frames(frames, dtype, scale):
    Phi, Y = frames
    scaled = pylca.LCA(Phi, 0.1 * scale).stream(10).run(Y * dtype(scale))
    assert_close(scaled / dtype(scale), pylca.LCA(Phi, 0.1).stream(10).run(Y))


def test_any_frame_and_any_out(frames, dtype):
    Phi, Y = frames
    stream = pylca.LCA(Phi, 0.1).stream(10, warm=False)
    expected, wide = stream.push(Y[0]), np.ones((50, 2), dtype)
    for y in Y[0].tolist(), np.asfortranarray(Y)[0], Y[0].astype(">f8"), np.ma.array(Y[0]):
        assert np.array_equal(stream.push(y), expected)
    for out in np.ones(50, dtype), wide[:, 0]:
        assert stream.push(Y[0], out=out) is out
        assert np.array_equal(out, expected)
    both = np.resize(Y[0], 50)
    assert np.array_equal(stream.push(both[:24], both), expected)
    assert np.array_equal(stream.run(Y[0]), expected)
    assert stream.run(Y[:0]).shape == (0, 50)


@pytest.mark.parametrize("fixed", [False, True], ids=["float", "fixed"])
@unsettled
def test_a_refused_frame_changes_nothing(frames, dtype, fixed):
    Phi, Y = frames
    stream = pylca.LCA(Phi, 0.1).stream(10)
    stream = stream.quantize(Y) if fixed else stream
    out, twin = stream.push(Y[0]), pickle.loads(pickle.dumps(stream))
    before, bad = out.copy(), Y.copy()
    bad[7, 3] = np.nan
    failures = {
        "y has NaN or inf": lambda: stream.push(bad[7], out),
        "frames has NaN or inf in row 7": lambda: stream.run(bad),
        r"y must have shape \(24,\).*run takes many": lambda: stream.push(Y, out),
        r"out must be writeable and of shape \(50,\)": lambda: stream.push(Y[0], out[:9]),
        "out must be a NumPy array of float": lambda: stream.push(Y[0], np.zeros(50, int)),
        "y must be real": lambda: stream.push(Y[0] * 1j, out),
    }
    for message, call in failures.items():
        with pytest.raises((ValueError, TypeError), match=message):
            call()
    assert np.array_equal(out, before)
    assert stream.residual == twin.residual
    assert np.array_equal(stream.run(Y), twin.run(Y))
    assert repr(stream) == repr(twin)
    stream.reset()
    assert not stream.states.any()
    assert stream.residual == 0
    assert np.array_equal(stream.push(Y[0]), before)


def test_a_blow_up_names_the_safe_step_and_keeps_the_state(frames):
    Phi, Y = frames
    stream = pylca.LCA(10 * Phi, 0.1).stream(50, dt=1)
    with pytest.raises(ValueError, match=r"blew up on frames in row 0.*the safe step is dt <= "):
        stream.run(Y)
    assert not stream.states.any()


def unstable_when_loud(fixed):
    """A stream at an unsafe dt, frames too quiet to blow it up, and one loud enough."""
    Phi = pylca.dictionaries.gaussian(24, 50, seed=0, dtype=np.float32)
    stream, quiet = pylca.LCA(Phi, 0.5).stream(30, dt=0.8), 0.8 * Phi.T[:4]
    return stream.quantize(quiet, headroom=40) if fixed else stream, quiet, 30 * Phi[:, 0]


@pytest.mark.parametrize("fixed", [False, True], ids=["float", "fixed"])
def test_an_unsafe_step_is_allowed_until_a_frame_blows_up(fixed):
    stream, quiet, loud = unstable_when_loud(fixed)
    out = stream.run(quiet)[-1].copy()
    assert out[3] == pytest.approx(0.3, abs=0.01)
    before, codes = pickle.dumps(stream), out.copy()
    for own in stream, pickle.loads(before):
        with pytest.raises(ValueError, match=r"blew up on y at dt = 0.8; the safe step is dt <= "):
            own.push(loud, out)
    assert pickle.dumps(stream) == before
    assert np.array_equal(out, codes)


@pytest.mark.usefixtures("isa")
@pytest.mark.parametrize("name", ["soft", "elastic-net", "mcp", "group"])
def test_a_push_blows_up_when_a_simulation_does(frames, name, nonneg):
    def blows_up(call, *arguments, **options):
        try:
            call(*arguments, **options)
        except ValueError as error:
            return "the safe step is" in str(error)
        return False

    (Phi, Y), found = frames, []
    net = pylca.LCA(3 * Phi, 0.01, activations(50)[name], nonneg=nonneg)
    for dt in net.max_step * np.geomspace(0.9, 30, 25):
        for steps in 1, 5, 20:
            expected = blows_up(net.simulate, Y[0], steps, dt=dt)
            found.append((blows_up(net.stream(steps, dt=dt).push, Y[0]), expected))
    assert set(found) == {(False, False), (True, True)}


@pytest.mark.parametrize("outlier", [1, 1e6])
def test_a_slow_blow_up_is_found_across_frames(dtype, outlier):
    """Only the two similar atoms are unstable, and a loud frame does not activate them."""
    Phi = np.array([[1, 1, 0], [0, 0.1, 0], [0, 0, 1]], dtype)
    stream = pylca.LCA(Phi, 0.01).stream(2, dt=1.05)
    stream.run([[0, 0, outlier]] + [[0, 0, 1]] * 20)
    largest = []
    with pytest.raises(ValueError, match="blew up"):
        largest.extend(np.abs(stream.push([1, 0, 0])).max() for _ in range(1000))
    assert 10 < max(largest) < 100


def test_bad_settings():
    net = pylca.LCA(np.eye(2), 0.1)
    with pytest.raises(ValueError, match="steps must be at least 1"):
        net.stream(0)
    with pytest.raises(ValueError, match="lam_start must be at least lam"):
        net.stream(4, lam_start=0.01)
    with pytest.raises(pylca.TooLargeError, match="The schedule"):
        net.stream(10**15, lam_start=1)


@pytest.mark.usefixtures("isa")
def test_silence_leaves_no_subnormal_numbers(frames, dtype):
    Phi, Y = frames
    stream, tiny = pylca.LCA(Phi, 0.1).stream(100), np.finfo(dtype).tiny
    stream.run(Y)
    for _ in range(100):
        stream.push(np.zeros(24, dtype))
        memory = np.abs(stream._read())
        assert not np.any((memory > 0) & (memory < tiny))
    assert np.abs(stream._read()[:50]).max() < 100 * tiny


def test_a_second_thread_is_refused(frames):
    Phi, Y = frames
    stream, refusals = pylca.LCA(Phi, 0.1).stream(20_000), []

    def work():
        for _ in range(200):
            try:
                stream.push(Y[0])
            except RuntimeError as error:
                refusals.append(str(error))
            if refusals:
                return

    threads = [threading.Thread(target=work) for _ in range(2)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert "another thread is using this stream" in refusals[0]


def test_a_users_activation_and_numba(frames, dtype):
    import numba

    (Phi, Y), push = frames, pylca.jit.push
    stream = pylca.LCA(Phi, 0.1, huber()).stream(6, dt=0.1)

    @numba.njit
    def run(address, frames, codes):
        return sum([push(address, frames[t], codes[t]) for t in range(len(frames))])

    codes = np.empty((len(Y), 50), dtype)
    assert run(stream.address, Y, codes) == 0
    assert_close(codes, euler_frames(Phi, Y, 0.1, 6, 0.1, T=np.vectorize(reference.huber))[1], 300)
    assert push(stream.address, Y[0], codes[0, :9]) == 4


def test_numba_takes_rows_of_any_strides(frames):
    import numba

    (Phi, Y), push = frames, pylca.jit.push
    stream = pylca.LCA(Phi, 0.1).stream(6)
    expected = stream.run(Y)

    @numba.njit
    def run(address, frames, codes):
        status = 0
        for t, y in enumerate(frames):
            status += push(address, y, codes[t])
        return status

    # One compiled version serves all of these.
    wide = np.zeros((len(Y), 101), Y.dtype)
    for given in np.c_[Y, Y][:, :24], np.repeat(Y, 2, axis=1)[:, ::2], Y[:, ::-1].copy()[:, ::-1]:
        for codes in wide[:, :50], wide[:, 1::2]:
            stream.reset(), wide.fill(0)
            assert run(stream.address, given, codes) == 0
            assert np.array_equal(codes, expected)
            assert np.count_nonzero(wide) == np.count_nonzero(expected)
    assert run(stream.address, np.full_like(wide, np.nan)[:2, :48:2], codes) == 4
    assert np.array_equal(codes, expected)


@needs("cc")
def test_push_allocates_nothing_and_starts_no_thread(tmp_path, monkeypatch):
    counter = tmp_path / "counter.so"
    source = Path(__file__).parent / "c" / "count_allocations.c"
    run_program("cc", "-shared", "-fPIC", source, "-o", counter)
    monkeypatch.setenv("LD_PRELOAD", str(counter))
    done = run_python(f"""
        import ctypes, itertools, psutil, tracemalloc
        calls = ctypes.c_long.in_dll(ctypes.CDLL({str(counter)!r}), "allocations")
        Phi = pylca.dictionaries.gaussian(256, 512, seed=0, dtype="f4")
        y, out = Phi[:, 0].copy(), np.empty(512, "f4")
        stream = pylca.LCA(Phi, 0.1, threads=1).stream(10, dt=0.1)
        implicit = pylca.LCA(Phi[:64, :], 0.1, threads=1).stream(2, method="implicit")
        for own, y in (stream, y), (stream.quantize([y]), y), (implicit, y[:64]):
            threads = psutil.Process().num_threads()
            assert calls.value > 0
            for _ in "the interpreter warms up", "it counts":
                before = calls.value
                for _ in itertools.repeat(None, 1000):
                    own.push(y, out=out)
            print(calls.value - before, psutil.Process().num_threads() - threads)
            push = own.push  # Python 3.10 would allocate the bound method
            tracemalloc.start()
            push(y, out=out)
            print(tracemalloc.get_traced_memory()[1])
            tracemalloc.stop()
    """)
    assert done.stdout.split() == ["0"] * 9
