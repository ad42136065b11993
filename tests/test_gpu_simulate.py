"""`simulate` with `device="cuda"`, against the plain loop."""

import signal

import numpy as np
import pytest

import pylca
from pylca._core import tuning
from tests import reference
from tests.support import activations, problem

pytestmark = pytest.mark.usefixtures("cuda")
KINDS = {name: activations(21)[name] for name in ("soft", "elastic-net", "scad", "mcp", "hard")}
# The filters' shape, a signal's shape, the stride and the padding.
CONVOLUTIONS = [
    ((3, 2, 5), (2, 12), 1, "same"),
    ((3, 1, 4), (1, 13), 3, "causal"),
    ((4, 3, 3, 2), (3, 4, 5), (2, 1), "circular"),
    ((3, 2, 2, 3), (2, 7, 8), 3, "valid"),
    ((2, 2, 2, 3, 2), (2, 2, 4, 3), (1, 2, 2), "same"),
]


@pytest.fixture(params=["gpu-gram-rows", "gpu-products"])
def method(request, monkeypatch):
    if request.param == "gpu-products":
        monkeypatch.setattr(tuning, "GPU_GRAM_ROWS_MAX_ATOMS", 0)
    return request.param


def assert_rounding(found, expected):
    bound = 30 * np.finfo(found.dtype).eps * np.abs(expected).max()
    np.testing.assert_allclose(found.reshape(expected.shape), expected, rtol=0, atol=bound)


@pytest.mark.parametrize("name", KINDS)
@pytest.mark.parametrize(("dtype", "nonneg"), [(np.float32, False), (np.float64, True)])
def test_euler_steps_are_the_plain_loop(rng, method, name, dtype, nonneg):
    Phi, Y, lam = problem(rng, 12, 21, 2, dtype, 0.3)
    kind, lams = KINDS[name], lam * rng.uniform(0.8, 1.2, 21)
    found = pylca.LCA(Phi, lams, kind, nonneg=nonneg, device="cuda").simulate(Y, 18, dt=0.1)
    T = lambda u, lam: reference.activation(kind, u, lam, nonneg)  # noqa: E731
    states, codes = reference.euler(Phi, Y, lams, 18, 0.1, T=T)
    assert found.method == method
    assert codes[-1].any()
    assert_rounding(found.states, states[-1])
    assert_rounding(found.codes, codes[-1])
    objective = reference.objective(Phi, Y, found.codes, lams, kind)
    np.testing.assert_allclose(found.objective, objective, rtol=1e-9)


@pytest.mark.parametrize("case", CONVOLUTIONS, ids=str)
@pytest.mark.parametrize("sparse", [True, False])
def test_convolutions(rng, monkeypatch, dtype, case, sparse):
    monkeypatch.setattr(tuning, "GPU_SPARSE_MAX_SHARE", 1 if sparse else -1)
    shape, signal_shape, stride, padding = case
    filters = (rng.normal(size=shape) / np.sqrt(np.prod(shape[1:]))).astype(dtype)
    Y = rng.normal(size=(2, *signal_shape)).astype(dtype)
    bank = pylca.Convolution(filters, signal_shape, stride=stride, padding=padding)
    lam = rng.uniform(0.2, 0.4, shape[0])
    found = pylca.LCA(bank, lam, device="cuda").simulate(Y, 4, dt=0.15)
    Phi = reference.convolution_matrix(filters, signal_shape, stride, padding)
    lams = lam.repeat(Phi.shape[1] // shape[0])
    states, codes = reference.euler(Phi, Y.reshape(2, -1), lams, 4, 0.15)
    assert found.method == ("gpu-sparse-convolution" if sparse else "gpu-products")
    assert codes[-2].any()
    assert_rounding(found.states, states[-1])
    assert_rounding(found.codes, codes[-1])


@pytest.mark.parametrize("convolved", [False, True])
def test_every_option_is_as_on_the_cpu(rng, method, monkeypatch, convolved):
    monkeypatch.setattr(tuning, "GPU_PIECE_BYTES", 1 << 12)
    Phi, Y, lam = problem(rng, 9, 18, 3, np.float64, 0.4)
    codes = (18,)
    if convolved:
        Phi, Y, codes = pylca.Convolution(Phi.T[:2, None, :4], (1, 9)), Y[:, None], (2, 9)
    record = ["states", "codes", "objective", "error", "active", "residual"]
    kind = pylca.ElasticNet(np.arange(codes[0]) % 2)
    for options in [
        {"lam_start": 3 * lam, "record": record, "every": 4, "u0": rng.normal(size=(3, *codes))},
        {"lam": lam * rng.uniform(0.5, 1, (3, *codes)), "record": "codes", "neurons": [7, 2]},
        {"mask": Y > -0.5, "tau": 2},
        {"tol": 0.3, "record": record},
    ]:
        found, expected = (
            pylca.LCA(Phi, lam, kind, device=own).simulate(Y, 11, dt=0.2, **options)
            for own in ("cuda", "cpu")
        )
        assert found.method.startswith("gpu-")
        for name in "states", "codes", "objective", "residual", "steps":
            np.testing.assert_allclose(getattr(found, name), getattr(expected, name), atol=1e-12)
        for name, values in expected.history.items():
            np.testing.assert_allclose(found.history[name], values, atol=1e-12)


def test_tiny_steps_are_not_lost_to_rounding(rng, method):
    Phi, Y, _ = problem(rng, 6, 8, 1, np.float32)
    u0 = np.full(8, 1000, np.float32)
    found = pylca.LCA(Phi, 2000.0, device="cuda").simulate(Y, 40, dt=1e-8, u0=u0).states
    expected = reference.euler(Phi, Y, 2000.0, 40, 1e-8, u0=u0)[0][-1]
    assert np.abs(found - expected).max() < 0.1 * np.abs(u0 - expected).min()


def test_a_step_that_is_too_large_is_named(rng, method):
    Phi, Y, lam = problem(rng, 6, 12, 1, np.float32)
    with pytest.raises(ValueError, match="blew up at dt = 3"):
        pylca.LCA(Phi, lam, device="cuda").simulate(Y, 12, dt=3)


def test_an_activation_without_a_kernel_runs_on_the_cpu(rng):
    Phi, Y, lam = problem(rng, 6, 12, 2, np.float32)
    runs = [
        pylca.LCA(Phi, lam, pylca.Garrote(), device=own).simulate(Y, 9) for own in ("cuda", None)
    ]
    assert runs[0].method == runs[1].method
    assert np.array_equal(runs[0].states, runs[1].states)


def test_ctrl_c_ends_a_long_run(rng, method):
    Phi, Y, lam = problem(rng, 6, 12, 2, np.float32)
    net = pylca.LCA(Phi, lam, device="cuda")
    net.simulate(Y, 2)  # compiles the kernels
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, 0.2)
    try:
        with pytest.raises(KeyboardInterrupt):
            net.simulate(Y, 10**9)
    finally:
        signal.signal(signal.SIGALRM, previous)
