import pickle

import numpy as np
import pytest
import scipy.signal

import pylca
from tests import reference
from tests.support import (
    ACTIVATIONS,
    CONTINUOUS,
    DEFAULT_TOL,
    activations,
    assert_close,
    assert_fixed_point,
    in_ci_only,
)

PADDINGS = ["same", "valid", "circular", "causal"]
# Filters, signal and stride.
SHAPES = [
    ((3, 1, 5), (1, 40), 1),
    ((17, 2, 20), (2, 61), 3),
    ((2, 1, 1), (1, 9), 2),
    ((5, 3, 3, 4), (3, 7, 19), (2, 1)),
    ((9, 1, 8, 8), (1, 8, 21), 2),
    ((1, 1, 2, 9), (1, 13, 9), (5, 4)),
    ((4, 2, 2, 3, 2), (2, 5, 4, 11), (1, 2, 3)),
]
# Only "same" and "causal" padding allow filters that are longer than the signal.
LONGER = [
    ((2, 1, 7, 7, 7), (1, 5, 8, 9), 1),
    ((3, 2, 40), (2, 17), 1),
    ((3, 1, 9), (1, 1), 1),
    ((5, 1, 4, 21), (1, 40, 3), (1, 2)),
    ((4, 2, 6, 3), (2, 2, 50), (3, 1)),
]
CASES = [(shapes, padding) for shapes in SHAPES for padding in PADDINGS]
CASES += [(shapes, padding) for shapes in LONGER for padding in ("same", "causal")]


def bank(rng, shape, dtype):
    filters = rng.standard_normal(shape)
    return (
        filters / np.sqrt(np.square(filters).sum(tuple(range(1, len(shape))), keepdims=True))
    ).astype(dtype)


def pair(rng, shapes, padding, dtype):
    """A convolution, and its matrix."""
    filters, (_, signal, stride) = bank(rng, shapes[0], dtype), shapes
    own = pylca.Convolution(filters, signal, stride=stride, padding=padding)
    return own, reference.convolution_matrix(filters, signal, stride, padding)


def flat(array):
    return np.reshape(array, (len(array), -1))


def planted(rng, own, signals=2, density=0.01):
    codes = rng.standard_normal((signals, *own.code_shape)) * (
        rng.random((signals, *own.code_shape)) < density
    )
    clean = pylca.LCA(own, 1).reconstruct(codes)
    return clean + 0.03 * rng.standard_normal(clean.shape, own.dtype)


@pytest.mark.usefixtures("isa")
@pytest.mark.parametrize(("shapes", "padding"), CASES, ids=str)
def test_every_shape_against_its_matrix(rng, dtype, shapes, padding):
    own, Phi = pair(rng, shapes, padding, dtype)
    Y = rng.standard_normal((3, *own.signal_shape)).astype(dtype)
    lam = rng.uniform(0.5, 1, len(own.filters))
    net, dense = pylca.LCA(own, lam), pylca.LCA(Phi, np.repeat(lam, Phi.shape[1] // len(lam)))
    assert net.shape == Phi.shape
    correlations = np.abs(flat(Y) @ Phi) * lam.max() / dense.lam
    assert_close(net.lam_max(Y), correlations.max(axis=1), dtype=dtype)
    assert 0.7 * dense.max_step <= net.max_step <= dense.max_step * (1 + 1e-5)

    solution, expected = net.solve(Y), dense.solve(flat(Y))
    assert solution.codes.shape == solution.states.shape == (3, *own.code_shape)
    assert np.array_equal(solution.sparse.toarray(), flat(solution.codes))
    np.testing.assert_allclose(solution.objective, expected.objective, rtol=DEFAULT_TOL[dtype])
    np.testing.assert_allclose(
        net.objective(Y, solution.codes), dense.objective(flat(Y), solution.sparse)
    )
    assert_close(flat(net.reconstruct(solution.sparse)), flat(solution.codes) @ Phi.T)
    assert_close(flat(solution.codes), reference.soft(flat(solution.states), dense.lam))

    simulation = net.simulate(Y, 40, dt=0.05)
    assert_close(flat(simulation.states), reference.euler(Phi, flat(Y), dense.lam, 40, 0.05)[0][-1])


@pytest.mark.parametrize(("shapes", "padding"), CASES, ids=str)
def test_the_adjoint_is_pytorchs_convolution(rng, shapes, padding):
    torch = pytest.importorskip("torch")
    filters, (_, signal, stride) = bank(rng, shapes[0], float), shapes
    Y = rng.standard_normal((2, *signal))
    mode = {"padding": "valid"} if padding in ("valid", "causal") else {"padding": "same"}
    zeros = [(0, 0), (0, 0), *(((w - 1) * (padding == "causal"), 0) for w in filters.shape[2:])]
    layer = getattr(torch.nn, f"Conv{len(signal) - 1}d")(
        signal[0],
        len(filters),
        filters.shape[2:],
        bias=False,
        dtype=torch.float64,
        padding_mode="circular" if padding == "circular" else "zeros",
        **mode,
    )
    layer.weight.data = torch.from_numpy(filters)
    steps = np.broadcast_to(stride, len(signal) - 1)
    expected = (
        layer(torch.from_numpy(np.pad(Y, zeros)))
        .detach()
        .numpy()[(..., *(slice(None, None, s) for s in steps))]
    )
    net = pylca.LCA(pylca.Convolution(filters, signal, stride=stride, padding=padding), 1e9)
    assert_close(net.simulate(Y, 1, dt=1).states, expected)


@pytest.mark.usefixtures("isa")
@pytest.mark.parametrize("name", ACTIVATIONS)
def test_every_activation_with_a_mask_and_a_history(rng, dtype, name, nonneg):
    own, Phi = pair(rng, ((7, 2, 3, 5), (2, 26, 14), 1), "circular" if nonneg else "same", dtype)
    Y, kind = planted(rng, own), activations(Phi.shape[1])[name]
    mask = rng.random(Y.shape) < 0.8
    net = pylca.LCA(own, 0.25, kind, nonneg=nonneg)
    dense = pylca.LCA(Phi, 0.25, kind, nonneg=nonneg, gram_limit=0)
    record = ["codes", "objective", "active", "error"]
    for options in {"lam_start": 1.0}, {"record": record, "every": 7}:
        hidden = np.where(mask, Y, np.nan)
        found = net.simulate(hidden, 60, dt=0.1, mask=mask, **options)
        expected = dense.simulate(flat(Y), 60, dt=0.1, mask=flat(mask), **options)
        assert_close(flat(found.states), expected.states, 1000)
        for key, history in expected.history.items():
            assert_close(found.history[key].reshape(history.shape), history, 1000, dtype)
    if name in CONTINUOUS:
        solution = net.solve(hidden, mask=mask)
        assert_fixed_point(Phi, flat(Y), 0.25, kind, solution, nonneg, mask=flat(mask))


@pytest.mark.usefixtures("isa")
@pytest.mark.parametrize("padding", PADDINGS[:3])
def test_screened_neurons_are_exact(rng, dtype, padding):
    own, Phi = pair(rng, ((19, 1, 4, 4), (1, 46, 14), 2), padding, dtype)
    Y, u0 = planted(rng, own), 0.1 * rng.standard_normal(own.code_shape).astype(dtype)
    neurons = rng.choice(Phi.shape[1], 30, replace=False)
    found = pylca.LCA(own, 0.2).simulate(Y, 200, dt=0.1, u0=u0, record="states", neurons=neurons)
    states, codes = reference.euler(Phi, flat(Y), 0.2, 200, 0.1, u0=u0.ravel())
    assert 0 < np.mean(codes[-1] != 0) < 0.03
    assert_close(flat(found.states), states[-1])
    assert_close(found.history["states"], states[..., neurons])
    speeds = np.abs(np.diff(states, axis=0)).max(axis=2) / 0.1 / np.abs(flat(Y) @ Phi).max(axis=1)
    stopped = pylca.LCA(own, 0.2).simulate(Y, 200, dt=0.1, u0=u0, tol=0.02)
    assert np.array_equal(stopped.steps, np.argmax(speeds <= 0.02, axis=0))
    assert stopped.steps.min() > 20


@pytest.mark.parametrize("masked", [False, True], ids=["whole", "masked"])
@in_ci_only
def test_a_large_image_is_certified_on_any_number_of_threads(rng, dtype, masked):
    filters = bank(rng, (12, 1, 6, 6), dtype)
    own = pylca.Convolution(filters, (1, 150, 131), padding="valid")
    (y,), net = planted(rng, own, 1, 0.02), pylca.LCA(own, 0.1)
    mask = rng.random(y.shape[1:]) < 0.7 if masked else None
    solution = net.solve(y, mask=mask, threads=2)
    assert np.array_equal(solution.codes, net.solve(y, mask=mask, threads=1).codes)
    assert np.array_equal(*(net.simulate(y, 30, threads=threads).states for threads in (1, 2)))
    codes, taps = reference.f64(solution.codes, filters[:, 0])
    residual = (y[0] - sum(map(scipy.signal.convolve, codes, taps))) * (mask if masked else 1)
    theta = residual / max(
        1, *(np.abs(scipy.signal.correlate(residual, f, "valid")).max() / 0.1 for f in taps)
    )
    primal = np.sum(residual**2) / 2 + 0.1 * np.abs(codes).sum()
    assert solution.objective == pytest.approx(primal, rel=1e-9)
    assert primal - np.sum(theta * y[0] - theta**2 / 2) <= DEFAULT_TOL[dtype] * primal
    assert net.solve(y, mask=mask, init=solution.sparse).iterations < solution.iterations


@pytest.mark.parametrize("padding", PADDINGS[:3])
@pytest.mark.parametrize(("name", "density"), [("soft", 0.001), ("soft", 0.03), ("mcp", 0.003)])
def test_a_long_signal_of_nearly_parallel_filters(rng, dtype, padding, name, density):
    t = np.linspace(-2, 2, 21)
    filters = np.exp(-t * t) * np.cos(rng.uniform(1, 3, (5, 2, 1)) * t) / 3
    own = pylca.Convolution(filters.astype(dtype), (2, 1201), stride=2, padding=padding)
    Phi, kind = reference.convolution_matrix(own.filters, (2, 1201), 2, padding), activations(1)
    net, Y = pylca.LCA(own, 0.15, kind[name]), planted(rng, own, 1, density)
    Y[..., :4] = Y[..., -4:] = 1
    for mask in np.ones(Y.shape, bool), rng.random(Y.shape) < 0.8:
        solution = net.solve(Y, mask=mask, threads=2)
        assert np.array_equal(solution.codes, net.solve(Y, mask=mask, threads=1).codes)
        codes = flat(solution.codes).astype(float)
        states = codes + (flat(mask) * (flat(Y) - codes @ Phi.T)) @ Phi
        assert np.abs(reference.activation(kind[name], states, 0.15) - codes).max() < 1e-3


@pytest.mark.usefixtures("isa")
@pytest.mark.parametrize(
    "shapes", [((4, 2, 3, 17), (2, 1, 500), 1), ((9, 1, 4, 7), (1, 150, 3), 1)], ids=str
)
def test_a_thin_signal_under_wider_filters(rng, dtype, shapes):
    own, Phi = pair(rng, shapes, "same", dtype)
    Y, net = planted(rng, own, 1, 0.03), pylca.LCA(own, 0.1)
    mask = rng.random(Y.shape) < 0.9
    expected = pylca.solve(Phi, flat(Y), 0.1, mask=flat(mask)).objective
    np.testing.assert_allclose(net.solve(Y, mask=mask).objective, expected, rtol=DEFAULT_TOL[dtype])
    states, _ = reference.euler(Phi, flat(Y), 0.1, 100, 0.1)
    assert_close(flat(net.simulate(Y, 100, dt=0.1).states), states[-1])


@pytest.mark.parametrize("stride", [1, 3])
def test_the_safe_step_of_a_long_signal(rng, stride, monkeypatch):
    # At this size the filters' spectra are computed in many slices.
    monkeypatch.setattr("pylca._dictionary.spectral_norm._POINTS", 1 << 13)
    monkeypatch.setattr("pylca._dictionary.spectral_norm._PRODUCTS", 1 << 15)
    filters = bank(rng, (8, 2, 7, 4), float)
    own = pylca.Convolution(filters, (2, 150, 150), stride=stride, padding="circular")
    net = pylca.LCA(own, 1e9)
    x = rng.standard_normal(own.signal_shape)
    for _ in range(60):
        x = net.reconstruct(net.simulate(x / np.linalg.norm(x), 1, dt=1).states)
    assert 1 <= 2 / net.max_step / np.linalg.norm(x) < 1.1


def test_groups_by_filter_paths_pickles_and_scales(rng):
    own, Phi = pair(rng, ((4, 1, 5), (1, 30), 1), "same", np.float64)
    (y,), labels = planted(rng, own, 1, 0.1), np.array([0, 1, 0, 1])
    net = pylca.LCA(own, [0.1, 0.2, 0.1, 0.2], pylca.Group(labels))
    dense = pylca.LCA(
        Phi, np.repeat(net.lam, 30), pylca.Group((labels[:, None] * 30 + np.arange(30)).ravel())
    )
    solution = pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(net)).solve(y)))
    np.testing.assert_allclose(solution.states.ravel(), dense.solve(y[0]).states, atol=1e-3)
    path = pylca.LCA(own, 1).path(y, [0.1, 0.3])
    assert path.states.shape == (2, 4, 30)
    assert_close(flat(path.codes), pylca.LCA(Phi, 1).path(y[0], [0.1, 0.3]).codes)
    assert pylca.analysis.solution_set(pylca.solve(own, y, 0.1)).unique
    tiny = pylca.Convolution(own.filters * 1e-25, (1, 30))
    assert_close(pylca.solve(tiny, y, 1e-26).codes * 1e-25, path.codes[0], 1e4)
    assert pylca.solve(own, np.empty((0, 1, 30)), 0.1).codes.shape == (0, 4, 30)


@pytest.mark.parametrize(
    ("size", "shape"), [((5,), (5500,)), ((3, 4), (9, 11)), ((2, 2, 3), (5, 4, 6))], ids=str
)
def test_one_channel_needs_no_axis(rng, size, shape):
    filters, Y = bank(rng, (3, *size), float), rng.standard_normal((2, *shape))
    mask = rng.random(shape) < 0.9
    full = pylca.LCA(pylca.Convolution(filters[:, None], (1, *shape), padding="causal"), 1)
    expected = full.solve(Y[:, None], mask=mask)
    for given, signal_shape in (filters, shape), (filters[:, None], shape), (filters, (1, *shape)):
        own = pylca.Convolution(given, signal_shape, padding="causal")
        net = pickle.loads(pickle.dumps(pylca.LCA(own, 1)))
        assert (net.dictionary.filters.shape, net.max_step) == (given.shape, full.max_step)
        solution = net.solve(Y.reshape(2, *signal_shape), mask=mask)
        assert np.array_equal(solution.codes, expected.codes)
        assert net.reconstruct(solution.sparse).shape == (2, *signal_shape)


def test_first_sizes_that_agree_are_channels():
    assert pylca.Convolution(np.ones((2, 8, 8)), (8, 30)).code_shape == (2, 30)
    assert pylca.Convolution(np.ones((2, 8, 8)), (9, 30)).code_shape == (2, 9, 30)


FILTERS = np.ones((2, 3, 4, 4))
NET = pylca.LCA(pylca.Convolution(FILTERS, (3, 8, 9)), 0.1)
ERRORS = {
    r"\(4, 4\) are larger than the signal, \(3, 9\)": lambda: pylca.Convolution(
        FILTERS, (3, 3, 9), padding="valid"
    ),
    'only padding="same" and "causal" allow': lambda: pylca.Convolution(
        FILTERS, (3, 9, 3), padding="circular"
    ),
    "3 channels, but signal_shape has 8; channels come first": lambda: pylca.Convolution(
        FILTERS, (8, 9, 3)
    ),
    r"has 4; for one channel, pass signal_shape=\(1, 4, 8, 9\)": lambda: pylca.Convolution(
        FILTERS, (4, 8, 9)
    ),
    "1 channels, but signal_shape has 12": lambda: pylca.Convolution(np.ones((2, 1, 5)), (12, 99)),
    r"not \(2, 4, 4\) for signals of shape \(3, 8, 9\)": lambda: pylca.Convolution(
        FILTERS[:, 0], (3, 8, 9)
    ),
    r"not \(5,\) for signals of shape \(9,\)": lambda: pylca.Convolution(np.ones(5), (9,)),
    "1 to 3 dimensions": lambda: pylca.Convolution(FILTERS[..., None, None], (3, 8, 9, 2, 2)),
    "signal_shape must be a sequence": lambda: pylca.Convolution(FILTERS, 8),
    "each of stride must be at least 1": lambda: pylca.Convolution(FILTERS, (3, 8, 9), stride=0),
    "stride must be one number or 2": lambda: pylca.Convolution(FILTERS, (3, 8, 9), stride=[1]),
    "padding must be one of": lambda: pylca.Convolution(FILTERS, (3, 8, 9), padding=1),
    "NaN or inf in filter 0": lambda: pylca.Convolution(FILTERS * np.nan, (3, 8, 9)),
    r"did you mean np.moveaxis\(Y, -1, -3\)": lambda: NET.solve(np.ones((8, 9, 3))),
    r"init must have shape \(2, 8, 9\)": lambda: NET.solve(np.ones((3, 8, 9)), init=np.ones(144)),
    "mask must have shape": lambda: NET.solve(np.ones((3, 8, 9)), mask=np.ones(9)),
    r"one per filter, \(2,\)": lambda: NET.solve(np.ones((3, 8, 9)), lam=np.ones(144)),
    "Y has NaN or inf in row 0": lambda: NET.simulate(np.full((3, 8, 9), np.nan), 1),
    "a stream needs a matrix": lambda: NET.stream(3),
    r"at most 2\*\*31": lambda: pylca.LCA(pylca.Convolution(FILTERS, (3, 10**5, 10**5)), 1),
}


@pytest.mark.parametrize("message", ERRORS)
def test_bad_input_is_named(message):
    with pytest.raises((ValueError, TypeError), match=message):
        ERRORS[message]()
