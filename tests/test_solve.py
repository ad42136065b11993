import numpy as np
import pytest
import scipy.sparse
from sklearn.linear_model import lars_path

import pylca
from tests import reference
from tests.support import DEFAULT_TOL, assert_certified, assert_close, problem

pytestmark = pytest.mark.usefixtures("isa")


@pytest.mark.parametrize("nonneg", [False, True])
def test_matches_lars(rng, dtype, nonneg):
    Phi, Y, lam = problem(rng, 40, 100, 5, dtype)
    codes = pylca.LCA(Phi, lam, nonneg=nonneg).solve(Y, tol=DEFAULT_TOL[dtype] / 10).codes
    for y, code in zip(Y, codes, strict=True):
        *_, path = lars_path(
            *reference.f64(Phi, y), alpha_min=lam / 40, method="lasso", positive=nonneg
        )
        np.testing.assert_allclose(code, path[:, -1], atol=1e-4)


def test_orthonormal_atoms_are_thresholded(rng, dtype):
    Phi = pylca.dictionaries.dct(37, 37, dtype=dtype)
    Y = rng.standard_normal((3, 37)).astype(dtype)
    lam = rng.uniform(0, 1, 37)
    assert_close(pylca.LCA(Phi, lam).solve(Y).codes, reference.soft(Y @ Phi, lam))


@pytest.mark.parametrize("gram_limit", [None, 0], ids=["gram", "no-gram"])
def test_every_length(rng, dtype, gram_limit):
    for size in [*range(1, 36), 63, 65, 97, 127, 129, 193, 257]:
        for shape in (size, 23), (11, size):
            Phi, Y, lam = problem(rng, *shape, 2, dtype)
            solution = pylca.LCA(Phi, lam, gram_limit=gram_limit).solve(Y)
            assert_certified(Phi, Y, lam, solution)


def test_a_row_does_not_depend_on_its_batch(rng, dtype):
    Phi, Y, lam = problem(rng, 19, 101, 1100, dtype)
    net = pylca.LCA(Phi, lam)
    whole = net.solve(Y)
    assert whole.converged.all()
    for count in 1, 2, 7, 33, 37, 70, 77, 131:
        part = net.solve(Y[-count:])
        np.testing.assert_allclose(part.objective, whole.objective[-count:], DEFAULT_TOL[dtype])
        np.testing.assert_allclose(part.codes, whole.codes[-count:], atol=1e-3)


def test_random_problems(rng, dtype):
    for _ in range(60):
        length, atoms = rng.integers(1, 50), rng.integers(1, 120)
        Phi, Y, lam = problem(rng, length, atoms, 2, dtype, 10 ** rng.uniform(-4, 0))
        Phi += rng.choice([0, 1]) * Phi[:, :1]
        Phi *= 10 ** rng.uniform(-1, 1, atoms)
        lam, nonneg = lam * rng.uniform(0.1, 2, atoms), rng.random() < 0.5
        init = rng.standard_normal(atoms) if rng.random() < 0.5 else None
        solution = pylca.LCA(Phi, lam, nonneg=nonneg).solve(Y, init=init)
        assert_certified(Phi, Y, lam, solution, nonneg)


@pytest.mark.parametrize("nonneg", [False, True])
@pytest.mark.parametrize("max_iter", [None, 2])
@pytest.mark.filterwarnings("ignore::pylca.ConvergenceWarning")
def test_states_activate_to_the_codes_and_move_at_the_residual(rng, dtype, nonneg, max_iter):
    Phi, Y, lam = problem(rng, 30, 70, 40, dtype)
    solution = pylca.LCA(Phi, lam, nonneg=nonneg).solve(Y, max_iter=max_iter)
    assert_close(reference.soft(solution.states, dtype(lam), nonneg), solution.codes, 10)
    speed = np.abs(reference.velocity(Phi, Y, solution.states, solution.codes)).max(axis=1)
    np.testing.assert_allclose(
        solution.residual, speed / np.abs(Y @ Phi).max(axis=1), atol=20 * np.finfo(dtype).eps
    )


def test_the_gap_of_an_unfinished_solve_is_true(rng, dtype):
    Phi, Y, lam = problem(rng, 30, 70, 8, dtype, 0.05)
    net = pylca.LCA(Phi, lam)
    optimum = net.solve(Y).objective
    for max_iter in 1, 2, 4:
        with pytest.warns(pylca.ConvergenceWarning, match="raise max_iter") as caught:
            solution = net.solve(Y, max_iter=max_iter)
        assert [warning.filename for warning in caught] == [__file__]
        assert not solution.converged.any()
        assert (solution.iterations == max_iter).all()
        primal = reference.objective(Phi, Y, solution.codes, lam)
        np.testing.assert_allclose(solution.objective, primal, rtol=1e-12)
        assert (primal * (1 - solution.gap) <= optimum).all()


def test_a_tolerance_beyond_the_dtype_is_reported(rng):
    Phi, Y, lam = problem(rng, 30, 70, 3, np.float32)
    with pytest.warns(pylca.ConvergenceWarning, match="dtype=float64"):
        solution = pylca.LCA(Phi, lam).solve(Y, tol=1e-20)
    assert not solution.converged.any()
    assert (solution.gap < 1e-6).all()


def test_a_loose_tolerance_stops_sooner(rng, dtype):
    Phi, Y, lam = problem(rng, 30, 70, 20, dtype)
    net = pylca.LCA(Phi, lam)
    loose = net.solve(Y, tol=0.5)
    assert (loose.gap <= 0.5).all()
    assert loose.iterations.sum() < net.solve(Y).iterations.sum()


@pytest.mark.parametrize("form", [np.array, scipy.sparse.csr_array, scipy.sparse.coo_matrix])
def test_warm_starts_save_iterations(rng, dtype, form):
    Phi, Y, lam = problem(rng, 40, 100, 40, dtype)
    net = pylca.LCA(Phi, lam)
    cold = net.solve(Y)
    again = net.solve(Y, init=form(cold.codes))
    assert_certified(Phi, Y, lam, again)
    assert not again.iterations.any()
    nearby = net.solve(Y, lam=0.9 * lam, init=form(cold.codes))
    assert_certified(Phi, Y, 0.9 * lam, nearby)
    assert nearby.iterations.sum() < cold.iterations.sum() / 2


@pytest.mark.parametrize("scale", [1e-30, 1, 1e30])
def test_any_start_reaches_the_optimum(rng, dtype, scale):
    Phi, Y, lam = problem(rng, 20, 50, 1, dtype)
    starts = scale * rng.standard_normal((4, 50))
    solution = pylca.LCA(Phi, lam).solve(Y[0], init=starts)
    assert_certified(Phi, np.repeat(Y, 4, axis=0), lam, solution)


def test_lam_of_one_call_leaves_the_network_alone(rng, dtype):
    Phi, Y, lam = problem(rng, 20, 50, 3, dtype)
    net = pylca.LCA(Phi, lam)
    other = lam * rng.uniform(0.5, 2, 50)
    assert_certified(Phi, Y, other, net.solve(Y, lam=other))
    assert_certified(Phi, Y, lam, net.solve(Y))


@pytest.mark.parametrize("nonneg", [False, True])
@pytest.mark.parametrize("shape", [(96, 97), (131, 301), (257, 420)])
def test_screening_in_16_bits_changes_no_answer(rng, dtype, shape, nonneg):
    Phi, Y, lam = problem(rng, *shape, 45, dtype, 0.4)
    Phi[:, :4] = np.eye(shape[0], 4) * [1, -1, 0, 1e-20]
    Y[:2] = 5 * np.eye(2, shape[0])
    norms = 10 ** rng.uniform(-2, 2, shape[1])
    Phi, lam = Phi * norms.astype(dtype), lam * norms
    for signals in Y, Y[-1]:
        assert_certified(
            Phi, signals, lam, pylca.LCA(Phi, lam, nonneg=nonneg).solve(signals), nonneg
        )


def test_atoms_closer_to_the_threshold_than_16_bits_resolve(rng):
    Phi = np.linalg.qr(rng.standard_normal((128, 128)))[0]
    drive = rng.choice([-1, 1], (40, 128)) * (1 + 1e-6 * rng.choice([-1, 1], (40, 128)))
    solution = pylca.LCA(Phi, 1).solve(drive @ Phi.T, tol=1e-14)
    np.testing.assert_allclose(solution.codes, reference.soft(drive, 1), rtol=0, atol=1e-13)
