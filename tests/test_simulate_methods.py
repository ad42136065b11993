"""Each method of `simulate` equals the dense loop, and the planner picks each for its own job."""

from functools import partial

import numpy as np
import pytest

import pylca
from pylca import _native
from pylca._core.methods import override
from tests import reference
from tests.support import SOURCES, assert_close, in_ci_only, needs, problem, run_program

METHODS = _native.METHODS["simulate"]
SCREENINGS = [name for name in METHODS if name.endswith("screening")]
STEPS, DT = 80, 0.05


def ran(sim):
    return set(sim.method.split("+"))


def job(method, rng, dtype, activation=None, nonneg=False, signals=3):
    """A network that the method applies to, with its Φ, signals and λ. Few neurons are active."""
    if method.startswith("convolution"):
        filters = (rng.standard_normal((61, 1, 15)) / 12).astype(dtype)
        given = pylca.Convolution(filters, (1, 90))
        Phi = reference.convolution_matrix(filters, (1, 90))
        Y = (rng.standard_normal((signals, 1, 90)) * np.geomspace(1e-3, 1, 90)).astype(dtype)
        lam = 0.6 * np.abs(Y @ Phi).max()
    else:
        Phi, Y, lam = problem(rng, 40, 603, signals, dtype, 0.6)
        given = Phi
    options = {"gram_limit": 0} if method == "gram-free-screening" else {}
    net = pylca.LCA(given, lam, activation or pylca.Soft(), nonneg=nonneg, **options)
    return net, Phi, Y, lam


def assert_is_euler(sim, Phi, Y, lam, **options):
    states, codes = reference.euler(Phi, Y.reshape(len(Y), -1), lam, STEPS, DT, **options)
    assert codes[-1].any()
    assert_close(sim.states.reshape(len(Y), -1), states[-1])
    assert_close(sim.codes.reshape(len(Y), -1), codes[-1], 1000)
    return states


@pytest.mark.parametrize("method", METHODS)
def test_a_forced_method_is_forward_euler(isa, rng, dtype, nonneg, method):
    net, Phi, Y, lam = job(method, rng, dtype, nonneg=nonneg)
    with override("simulate", force=[method], disable=set(SCREENINGS) - {method}):
        sim = net.simulate(Y, STEPS, dt=DT)
    # The step that measures the last residual is never screened or dense.
    last = "gram-rows" if method in ("gram-rows", "gram-screening") else "panel"
    host = "convolution-tiles" if method == "convolution-screening" else method
    assert ran(sim) == {method, host, last}
    assert_is_euler(sim, Phi, Y, lam, nonneg=nonneg)


@pytest.mark.parametrize("method", METHODS)
def test_a_forced_method_records_from_a_start_with_a_falling_lam(rng, method):
    activation = pylca.Soft() if method == "dense" else pylca.MCP(2.5)
    net, Phi, Y, lam = job(method, rng, np.float64, activation)
    u0, neurons = lam * rng.uniform(-1, 1, Phi.shape[1]), [500, 3, 41]
    shape = (61, 90) if method.startswith("convolution") else -1
    options = {"record": "states", "neurons": neurons, "every": 10, "lam_start": 1.5 * lam}
    with override("simulate", force=[method]):
        sim = net.simulate(Y, STEPS, dt=DT, u0=u0.reshape(shape), **options)
    assert method in ran(sim)
    T = partial(reference.activation, activation)
    states = assert_is_euler(sim, Phi, Y, lam, u0=u0, lam_start=1.5 * lam, T=T)
    assert_close(sim.history["states"], states[::10, :, neurons])


@pytest.mark.parametrize("method", SCREENINGS)
def test_a_sparse_job_is_screened_unless_that_is_disabled(rng, dtype, method):
    net, Phi, Y, lam = job(method, rng, dtype)
    screened = net.simulate(Y, STEPS, dt=DT)
    with override("simulate", disable=[method]):
        plain = net.simulate(Y, STEPS, dt=DT)
    assert ran(screened) & set(SCREENINGS) == {method}
    assert not ran(plain) & set(SCREENINGS)
    assert_is_euler(screened, Phi, Y, lam)
    assert_is_euler(plain, Phi, Y, lam)


@pytest.mark.parametrize("method", SCREENINGS)
def test_a_screening_that_takes_no_step_is_not_reported(rng, method):
    net, _, Y, _ = job(method, rng, np.float64)
    with override("simulate", force=[method]):
        assert method not in ran(net.simulate(Y, STEPS, dt=DT, record="residual"))


def test_groups_are_never_screened(rng):
    net, _, Y, _ = job("gram-screening", rng, np.float64, pylca.Group(np.arange(603) // 3))
    with override("simulate", force=SCREENINGS):
        assert not ran(net.simulate(Y, STEPS, dt=DT)) & set(SCREENINGS)


@pytest.mark.parametrize(
    ("atoms", "fraction", "activation", "wanted", "unwanted"),
    [
        (60, 0.7, pylca.Soft(), "gram-rows", "panel"),
        (200, 0.001, pylca.ElasticNet(0.3), "panel", "dense"),
        (200, 0.001, pylca.Soft(), "dense", "gram-screening"),
        (6, 0.7, pylca.Soft(), "dense", "gram-screening"),
    ],
    ids=["few active", "most active, not soft", "most active", "tiny"],
)
def test_the_planner_follows_the_activity(isa, rng, atoms, fraction, activation, wanted, unwanted):
    Phi, Y, lam = problem(rng, 30, atoms, 64, np.float32, fraction)
    sim = pylca.LCA(Phi, lam, activation).simulate(Y, 12, dt=DT)
    assert wanted in ran(sim)
    assert unwanted not in ran(sim)


@needs("c++")
@in_ci_only
def test_the_screening_bounds_hold_and_are_tight(tmp_path):
    flags = ["-std=c++20", "-fno-access-control", "-DPYLCA_ISA=test", "-DPYLCA_VECTOR_BYTES=16"]
    source, include = SOURCES / "screening_test.cpp", f"-I{pylca.get_include()}/csrc"
    run_program("c++", *flags, include, source, "-o", tmp_path / "test")
    run_program(tmp_path / "test")
