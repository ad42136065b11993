"""`solve` by working sets, on every kind of dictionary: the same answers as with a Gram matrix."""

import warnings

import numpy as np
import pytest

import pylca
from tests import reference
from tests.support import (
    ACTIVATIONS,
    CONVEX,
    DEFAULT_TOL,
    activations,
    assert_certified,
    assert_close,
    assert_fixed_point,
    huber,
    in_ci_only,
    problem,
    uneven,
)
from tests.test_solve_hard_cases import CASES, SIGNALS, G


def test_is_certified(isa, network, rng, dtype, nonneg):
    for length, atoms, count in (1, 1, 1), (7, 5, 2), (50, 1301, 19), (131, 1100, 2):
        Phi, Y, lam = problem(rng, length, atoms, count, dtype, 0.5)
        lam = lam * rng.uniform(0.8, 1.2, atoms)
        solution = network(Phi, lam, nonneg=nonneg).solve(Y)
        assert_certified(Phi, Y, lam, solution, nonneg)
        assert_fixed_point(Phi, Y, lam, pylca.Soft(), solution, nonneg)


@pytest.mark.parametrize("case", CASES)
def test_hard_cases_are_certified(network, dtype, case):
    Phi, Y, fraction = CASES[case]
    Phi, y = Phi.astype(dtype), Y[0].astype(dtype)
    lam = fraction * np.abs(y @ Phi).max()
    assert_certified(Phi, y, lam, network(Phi, lam).solve(y))


def screened(name, rng):
    Phi = rng.standard_normal((64, 1500))
    if name == "coherent":
        return Phi[:, :3] @ rng.random((3, 1500)) + 0.02 * Phi
    if name == "uneven norms":
        return Phi * np.logspace(-4, 2, 1500)
    if name == "outlying entries":
        # The int8 copy keeps only the outlying entry, at which the signals are 0.
        Phi[0] *= 1e4
    return np.hstack([Phi[:, :750], Phi[:, :750]]) if name == "duplicates" else Phi


@pytest.mark.parametrize("name", ["coherent", "uneven norms", "outlying entries", "duplicates"])
@pytest.mark.parametrize("fraction", [0.5, 0.02])
def test_screening_never_changes_an_answer(isa, monkeypatch, rng, dtype, name, fraction):
    Phi, Y = screened(name, rng).astype(dtype), rng.standard_normal((7, 64)).astype(dtype)
    Y[:, 0] = 0
    lam = fraction * np.abs(Y @ Phi).max(axis=1).min()
    expected = pylca.LCA(Phi, lam).solve(Y)
    monkeypatch.setattr("pylca._core.tuning.SMALL_BYTES", 0)
    net = pylca.LCA(Phi, lam, gram_limit=0)
    for rows in slice(None), slice(1):
        solution = net.solve(Y[rows])
        assert_certified(Phi, Y[rows], lam, solution)
        np.testing.assert_allclose(solution.objective, expected.objective[rows], DEFAULT_TOL[dtype])


@pytest.mark.parametrize("name", ["random", "uneven norms", "outlying entries", "duplicates"])
def test_a_large_batch_is_screened_in_bytes_and_stays_certified(isa, monkeypatch, rng, dtype, name):
    monkeypatch.setattr("pylca._core.tuning.SMALL_BYTES", 0)
    Phi, Y = screened(name, rng)[:61, :1403].astype(dtype), rng.standard_normal((257, 61))
    Y = (Y / np.linalg.norm(Y, axis=1, keepdims=True)).astype(dtype)
    Y[5], Phi[:, 7] = 0, 0
    lam = 0.65 * np.abs(Y @ Phi).max(axis=1).mean()
    solution = pylca.LCA(Phi, lam, gram_limit=0).solve(Y, threads=1)
    assert_certified(Phi, Y, lam, solution)


@pytest.mark.parametrize("name", ACTIVATIONS[1:])
def test_every_activation_finds_a_fixed_point(network, rng, dtype, name):
    activation = activations(1200)[name]
    Phi, Y, lam = problem(rng, 300, 1200, 2, dtype, 0.45)
    lam = uneven(rng, lam, activation, 1200)
    solution = network(Phi, lam, activation).solve(Y)
    assert_fixed_point(Phi, Y, lam, activation, solution)
    if name in CONVEX:
        expected = pylca.LCA(Phi, lam, activation).solve(Y).objective
        np.testing.assert_allclose(solution.objective, expected, DEFAULT_TOL[dtype])


def test_a_jump_on_coherent_atoms_finds_a_fixed_point(network, rng):
    Phi, Y = 2 + rng.random((12, 300)), rng.standard_normal((4, 12))
    Phi /= np.linalg.norm(Phi, axis=0)
    assert_fixed_point(Phi, Y, 0.05, pylca.Hard(), network(Phi, 0.05, pylca.Hard()).solve(Y))


def test_an_activation_without_a_dead_zone(network, rng):
    Phi, Y, lam = problem(rng, 50, 1100, 1, np.float64)
    expected = pylca.LCA(Phi, lam, huber()).solve(Y).objective
    np.testing.assert_allclose(network(Phi, lam, huber()).solve(Y).objective, expected, 1e-8)


@in_ci_only
def test_a_large_active_set(network, rng, dtype):
    Phi, (y,), lam = problem(rng, 1000, 2000, 1, dtype, 0.1)
    solution = network(Phi, lam).solve(y)
    assert solution.sparse.nnz > 600
    assert_certified(Phi, y, lam, solution)


@pytest.mark.parametrize("options", [{"tol": 0.2}, {"max_iter": 1}, {"max_iter": 3}], ids=str)
@pytest.mark.filterwarnings("ignore::pylca.ConvergenceWarning")
def test_the_gap_is_true_when_it_stops_early(network, rng, options):
    Phi, Y, lam = problem(rng, 60, 1500, 3, np.float64, 0.1)
    least = pylca.LCA(Phi, lam).solve(Y).objective
    solution = network(Phi, lam).solve(Y, **options)
    assert np.all(solution.objective * (1 - solution.gap) <= least)
    assert_close(solution.objective, reference.objective(Phi, Y, solution.codes, lam))
    assert np.array_equal(solution.converged, solution.gap <= options.get("tol", 1e-8))


def test_zeros_and_free_atoms(network, dtype):
    Phi = np.hstack([G, np.zeros((64, 900))]).astype(dtype)
    net = network(Phi, 0.5)
    assert net.solve(np.zeros(64), init=np.ones(1156)).sparse.nnz == 0
    assert net.solve(SIGNALS, lam=99).sparse.nnz == 0
    assert_close(net.reconstruct(net.solve(SIGNALS, lam=0).sparse), SIGNALS, 1000)
    lam = np.r_[np.zeros(5), np.full(1151, 0.5)]
    assert_certified(Phi, SIGNALS, lam, net.solve(SIGNALS, lam=lam))
    tall = network(Phi[:, :20], 0).solve(SIGNALS)
    assert_close(tall.codes, np.linalg.lstsq(G[:, :20], SIGNALS.T, rcond=None)[0].T, 1e5)
    assert network(0 * Phi, 0.5).solve(SIGNALS).sparse.nnz == 0


@pytest.mark.parametrize(("of_atoms", "of_signals"), [(1e-25, 1), (1e20, 1), (1, 1e30), (1, 1e-30)])
def test_codes_scale_to_match(network, rng, dtype, of_atoms, of_signals):
    Phi, Y, lam = problem(rng, 64, 1100, 2, dtype, 0.5)
    expected = pylca.LCA(Phi, lam).solve(Y).codes
    net = network(Phi * dtype(of_atoms), lam * of_atoms * of_signals)
    codes = net.solve(Y * dtype(of_signals)).codes.astype(float) * (of_atoms / of_signals)
    np.testing.assert_allclose(codes, expected, atol=1e-3)


def test_warm_starts(network, rng, dtype):
    Phi, Y, lam = problem(rng, 50, 1200, 2, dtype, 0.4)
    net = network(Phi, lam)
    cold = net.solve(Y)
    for init in cold.sparse, cold.codes[::-1], rng.standard_normal(1200):
        assert_certified(Phi, Y, lam, net.solve(Y, init=init))


def test_the_other_methods(isa, network, rng, dtype):
    for length, atoms, count in (3, 2, 1), (70, 1003, 2), (17, 333, 37):
        Phi, Y, lam = problem(rng, length, atoms, count, dtype)
        Phi *= 3
        net, codes = network(Phi, lam), rng.standard_normal((count, atoms)).astype(dtype)
        assert_close(net.reconstruct(codes), codes.astype(float) @ Phi.T)
        assert_close(net.objective(Y, codes), reference.objective(Phi, Y, codes, lam))
        assert_close(net.lam_max(Y), np.abs(Y.astype(float) @ Phi).max(axis=1), dtype=dtype)
        exact = 2 / np.linalg.norm(Phi.astype(float), 2) ** 2
        assert 0.98 * exact <= net.max_step <= exact
        assert net.solve(Y[:0]).codes.shape == net.simulate(Y[:0], 3).codes.shape == (0, atoms)


def test_any_number_of_threads_gives_the_same_bits(network, rng):
    Phi, Y, lam = problem(rng, 200, 4000, 3, np.float32, 0.6)
    net = network(Phi, lam)

    def results(threads):
        one, many = net.solve(Y[0], threads=threads), net.solve(Y, threads=threads)
        sim = net.simulate(Y[0], 30, dt=0.03, threads=threads)
        return [array.tobytes() for array in (one.states, many.codes, many.gap, sim.states)]

    assert results(1) == results(2) == results(3)


@pytest.mark.parametrize("max_iter", [1, 3, None])
@pytest.mark.parametrize("spread", [0, 1], ids=["equal", "unlike"])
def test_a_scan_that_skips_most_violators_keeps_the_gap_true(rng, nonneg, spread, max_iter):
    """Thousands of similar atoms violate at first, with equal or unlike norms and weights."""
    atoms = rng.standard_normal((8, 40))[rng.integers(8, size=6000)]
    Phi = (atoms + 0.5 * rng.standard_normal(atoms.shape)).T * 10 ** rng.uniform(-spread, 0, 6000)
    y, lam = Phi[:, :9].sum(axis=1), 2 * 10 ** rng.uniform(-spread, 0, 6000)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", pylca.ConvergenceWarning)
        solution = pylca.LCA(Phi, lam, nonneg=nonneg, gram_limit=0).solve(y, max_iter=max_iter)
    correlations = (y - Phi @ solution.codes) @ Phi
    excess = np.max((correlations if nonneg else np.abs(correlations)) / lam)
    assert solution.converged == (max_iter is None)
    assert solution.gap >= 1 - 1 / excess - 1e-9
