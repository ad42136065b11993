"""Implicit streams, against Douglas–Rachford steps that solve their linear systems directly."""

import copy
import pickle

import numpy as np
import pytest
import scipy.sparse

import pylca
from tests import reference
from tests.support import CONVEX, activations, assert_close, drifting, problem, uneven


def douglas_rachford(Phi, Y, lam, dts, kind=None, nonneg=False, warm=True):
    """The last states of the network, and the codes of each frame. It factors nothing."""
    Phi, Y = (np.asarray(x, np.result_type(x, np.float64)) for x in (Phi, Y))
    gram, codes, last = Phi.conj().T @ Phi, [], dts[-1]
    z = w = np.zeros(len(gram))
    for y in Y:
        fit = Phi @ z
        damping = np.clip(np.vdot(fit, y).real / np.vdot(fit, fit).real, 0, 1) if z.any() else 1
        z, w = (warm * damping * x for x in (z, w))
        for t in dts:
            w, last = w * t / last, t
            x = np.linalg.solve(np.eye(len(z)) + t * gram, z - w + t * Phi.conj().T @ y)
            u = 1.75 * x - 0.75 * z + w
            if isinstance(kind, pylca.Group):
                z = reference.activation(kind, u, t * lam, nonneg)
            else:
                v = np.maximum(u, 0) if nonneg else u
                z = v * np.maximum(1 - t * lam / np.maximum(np.abs(v), 1e-300), 0)
                z = z / (1 + t * getattr(kind, "l2", 0))
            w = u - z
        codes.append(z)
    return z + w / last, np.array(codes)


def implicit(net, steps=6, **options):
    return net.stream(steps, method="implicit", **({"dt": 1, "dt_start": 5} | options))


DTS = np.geomspace(5, 1, 6)


@pytest.fixture
def frames(rng, dtype):
    Phi = pylca.dictionaries.gaussian(24, 50, seed=rng, dtype=dtype)
    return Phi, np.r_[drifting(rng, Phi, 4), drifting(rng, Phi, 2)]


@pytest.mark.usefixtures("isa")
@pytest.mark.parametrize("name", CONVEX)
def test_it_takes_the_documented_steps(frames, rng, name, nonneg):
    (Phi, Y), kind = frames, activations(50)[name]
    for lam, warm in (0.05, True), (uneven(rng, 0.05, kind, 50), False):
        net = pylca.LCA(Phi, lam, kind, nonneg=nonneg)
        stream = implicit(net, dt=2, dt_start=10, tau=2, warm=warm)
        states, codes = douglas_rachford(Phi, Y, lam, DTS, kind, nonneg, warm)
        assert_close([stream.push(y) for y in Y], codes, 300)
        assert_close(stream.states, states, 300)
        assert_close(
            reference.activation(kind, stream.states, lam, nonneg), codes[-1], 300, Y.dtype
        )
        speed = np.abs(reference.velocity(Phi, Y[-1], states, codes[-1])).max()
        assert stream.residual == pytest.approx(speed / np.abs(Y[-1] @ Phi).max(), abs=1e-4)


@pytest.mark.usefixtures("isa")
def test_every_shape_and_rank(rng, dtype):
    shapes = (1, 1), (1, 5), (5, 1), (3, 17), (17, 3), (33, 33), (70, 35)
    matrices = [problem(rng, *shape, 1, dtype)[0] for shape in shapes]
    blurs = np.exp(-((np.arange(30)[:, None] - np.linspace(0, 30, 45)) ** 2) / 50)
    twice = np.tile(matrices[3], (2, 2))
    for Phi in *matrices, blurs, blurs.T, twice, twice.T, np.eye(9), np.zeros((4, 6)):
        Phi = (Phi / np.maximum(np.linalg.norm(Phi, axis=0), 1e-9)).astype(dtype)
        Y = rng.standard_normal((2, len(Phi))).astype(dtype)
        found = implicit(pylca.LCA(Phi, 0.02)).run(Y)
        assert_close(found, douglas_rachford(Phi, Y, 0.02, DTS)[1], 3000)


@pytest.mark.parametrize("name", CONVEX)
def test_it_settles_on_the_codes_of_solve_in_any_units(rng, name, nonneg):
    Phi, Y, _ = problem(rng, 20, 30, 3, np.float64)
    kind, lam = activations(30)[name], np.full(30, 0.3)
    if name != "group":
        norms = 10 ** rng.uniform(-2, 2, 30)
        Phi, lam = Phi * norms, lam * norms
        Phi[:, 2], lam[:2] = 0, (0, np.inf)
    net = pylca.LCA(scipy.sparse.csr_array(1e3 * Phi), 1e3 * lam, kind, nonneg=nonneg)
    stream = net.stream(600, method="implicit")
    solution = net.solve(Y + 3, tol=1e-13)
    assert_close(stream.run(Y + 3), solution.codes, 1e9)
    assert_close(stream.states, solution.states[-1], 1e9)
    assert stream.residual < 1e-7


@pytest.mark.parametrize("name", CONVEX)
@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_codes_scale_with_the_frames(frames, dtype, name, scale):
    (Phi, Y), kind = frames, activations(50)[name]
    scaled = implicit(pylca.LCA(Phi, 0.05 * scale, kind)).run(Y * dtype(scale))
    assert_close(scaled / dtype(scale), implicit(pylca.LCA(Phi, 0.05, kind)).run(Y))


@pytest.mark.parametrize("name", ["soft", "elastic-net"])
def test_complex_frames(rng, dtype, name):
    kind, wide = activations(15)[name], np.result_type(dtype, np.complex64)
    Phi, Y = (rng.standard_normal((*shape, 2)) @ [1, 1j] for shape in ((9, 15), (3, 9)))
    for own in Phi, Phi.real:
        own = (own / np.linalg.norm(own, axis=0)).astype(wide if own is Phi else dtype)
        stream = implicit(pylca.LCA(own, 0.3, kind, dtype=wide))
        states, codes = douglas_rachford(own, Y, 0.3, DTS, kind)
        first = stream.push(Y[0])
        stream = pickle.loads(pickle.dumps(stream))
        assert_close(np.r_[[first], stream.run(Y[1:])], codes, 300)
        assert_close(stream.states, states, 300)
        velocity = (Y[-1] - own @ codes[-1]) @ own.conj() - states + codes[-1]
        expected = np.abs(velocity).max() / np.abs(Y[-1] @ own.conj()).max()
        assert stream.residual == pytest.approx(expected, abs=1e-4)
        assert stream.distance(Y).shape == (3,)


def test_the_states_are_right_after_a_very_long_fall():
    stream = pylca.LCA(np.eye(2, dtype=np.float32), 1).stream(300_000, method="implicit")
    assert_close(stream.push([3, 0.5]), [2, 0])
    assert_close(stream.states, [3, 0.5])


def test_a_steep_fall_does_not_blow_up_a_warm_stream(rng, nonneg):
    Phi, Y, _ = problem(rng, 32, 64, 1, np.float32)
    codes = implicit(pylca.LCA(Phi, 0.02, nonneg=nonneg), 2, dt_start=100).run(Y.repeat(300, 0))
    assert np.abs(codes).max() < 100 * np.abs(Y).max()


def test_a_refused_frame_changes_nothing(frames, dtype):
    Phi, Y = frames
    stream = implicit(pylca.LCA(Phi / 8, 0.01), dt=64, dt_start=64)
    out = stream.push(Y[0])
    before, twin = out.copy(), copy.copy(stream)
    for value, message in (np.nan, "y has NaN or inf"), (np.finfo(dtype).max, "y is too large"):
        with pytest.raises(ValueError, match=message):
            stream.push(np.full(24, value, dtype), out)
    assert np.array_equal(out, before)
    assert np.array_equal(stream.run(Y), twin.run(Y))
    assert not stream.push(0 * Y[0]).any()
    assert stream.residual == 0


def test_a_pickle_goes_on_even_with_other_singular_vectors(frames):
    Phi, Y = frames
    stream = pylca.LCA(Phi, 0.05).stream(3, method="implicit")
    stream.run(Y[:2])
    same, state = pickle.loads(pickle.dumps(stream)), stream.__getstate__()
    other = object.__new__(pylca.Stream)
    other.__setstate__(state | {"projected": -state["projected"][::-1]})
    expected = stream.run(Y[2:])
    assert np.array_equal(same.run(Y[2:]), expected)
    assert_close(other.run(Y[2:]), expected)


def test_numba_pushes_it(frames):
    Phi, Y = frames
    stream, out = implicit(pylca.LCA(Phi, 0.05)), np.empty(50, Y.dtype)
    assert pylca.jit.push(stream.address, Y[0], out) == 0
    assert_close(out, douglas_rachford(Phi, Y[:1], 0.05, DTS)[1][0], 300)


def test_the_default_schedule():
    net = pylca.LCA(2 * np.eye(3), 0.1)
    for steps, given, expected in [
        (1, {}, (0.25, 0.25)),
        (4, {}, (0.25 / 2 ** (1 / 3), 1 / 2 ** (1 / 3))),
        (99, {"tau": 2}, (0.25, 16)),
        (9, {"dt": 3}, (3, 3)),
        (9, {"dt_start": 3}, (0.25, 3)),
    ]:
        settings = net.stream(steps, method="implicit", **given).settings
        assert (settings["dt"], settings["dt_start"]) == pytest.approx(expected)
    assert net.stream(4).method == "euler"


@pytest.mark.parametrize("fraction", [0.01, 0.1, 0.3, 0.6])
def test_the_default_schedule_suits_low_and_high_lams(rng, fraction):
    Phi = pylca.dictionaries.gaussian(48, 100, seed=rng)
    frames = drifting(rng, Phi, 30)
    net = pylca.LCA(Phi, fraction * np.median(np.abs(frames @ Phi).max(axis=1)))
    assert np.median(net.stream(12, method="implicit", warm=False).distance(frames)) < 0.1


def test_bad_settings():
    net = pylca.LCA(np.eye(2), 0.1)
    failures = {
        "method must be 'euler' or 'implicit'": lambda: net.stream(3, method="admm"),
        "dt_start needs method='implicit'": lambda: net.stream(3, dt_start=1),
        "lam_start does not go with": lambda: implicit(net, lam_start=1),
        "dt_start must be at least dt": lambda: implicit(net, dt=9),
        "dt must be finite and above 0": lambda: implicit(net, dt=0),
        "within a factor of 1e9": lambda: implicit(net, dt=1e-30),
        "rescale it": lambda: implicit(pylca.LCA(1e-200 * np.eye(2), 0.1)),
        "needs Soft, ElasticNet or Group": lambda: implicit(pylca.LCA(np.eye(2), 1, pylca.MCP())),
    }
    for message, call in failures.items():
        with pytest.raises(ValueError, match=message):
            call()
