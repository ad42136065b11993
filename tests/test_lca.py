"""The LCA's smaller methods, and its results as objects."""

import pickle

import numpy as np
import pytest
import scipy.sparse

import pylca
from tests import reference
from tests.support import assert_close, problem


@pytest.mark.parametrize("density", [0, 0.1, 1])
@pytest.mark.parametrize("form", [np.array, scipy.sparse.csr_array, scipy.sparse.csc_matrix])
def test_reconstruct_and_objective(isa, rng, dtype, density, form):
    for length, atoms, count in (1, 1, 1), (7, 33, 5), (37, 205, 70), (259, 97, 33):
        Phi, Y, lam = problem(rng, length, atoms, count, dtype)
        lam = lam * rng.random(atoms)
        codes = rng.standard_normal((count, atoms)) * (rng.random((count, atoms)) < density)
        codes = codes.astype(dtype)
        net = pylca.LCA(3 * Phi, lam)
        assert_close(net.reconstruct(form(codes)), codes.astype(float) @ (3 * Phi).T)
        assert_close(net.objective(Y, form(codes)), reference.objective(3 * Phi, Y, codes, lam))


def test_objective_broadcasts_either_way(rng, dtype):
    Phi, Y, lam = problem(rng, 9, 21, 5, dtype)
    net = pylca.LCA(Phi, lam)
    codes = net.solve(Y).codes
    assert_close(net.objective(Y[0], codes), reference.objective(Phi, Y[0], codes, lam))
    one = net.solve(Y[0])
    assert_close(net.objective(Y, one.sparse), reference.objective(Phi, Y, one.codes, lam))


def test_sparse_codes_may_be_unsorted_and_repeated():
    codes = scipy.sparse.csr_array(([1.0, 2.0, -4.0], [2, 0, 2], [0, 3]), shape=(1, 3))
    net = pylca.LCA(np.eye(3), 1)
    assert net.reconstruct(codes).tolist() == [[2, 0, -3]]
    assert net.objective([[2, 0, -3]], codes).tolist() == [5]
    assert codes.indices.tolist() == [2, 0, 2]


@pytest.mark.parametrize("count", [1, 70, 1100])
def test_lam_max(isa, rng, dtype, count):
    Phi, Y, _ = problem(rng, 21, 107, count, dtype)
    drive = Y.astype(float) @ Phi
    assert_close(pylca.LCA(Phi, 1).lam_max(Y), np.abs(drive).max(axis=1), dtype=dtype)
    assert_close(pylca.LCA(Phi, 1, nonneg=True).lam_max(Y), drive.max(axis=1), dtype=dtype)


@pytest.mark.parametrize("shape", [(1, 1), (5, 40), (300, 7), (200, 500), (400, 150)])
@pytest.mark.parametrize("scale", [0, 1e-3, 1, 30])
def test_max_step_is_never_too_large(rng, dtype, shape, scale):
    Phi = (scale * rng.standard_normal(shape)).astype(dtype)
    exact = min(1, 2 / max(np.linalg.norm(Phi.astype(float), 2) ** 2, 1))
    assert exact * (1 - 1e-5) <= pylca.LCA(Phi, 1).max_step <= exact


def test_one_signal_gives_unbatched_results(rng, dtype):
    Phi, Y, lam = problem(rng, 9, 21, 1, dtype)
    net = pylca.LCA(Phi, lam)
    solution, sim = net.solve(Y[0]), net.simulate(Y[0], 40, record=["codes", "error"])
    for result in solution, sim:
        assert result.codes.shape == result.states.shape == result.sparse.shape == (21,)
        assert result.codes.dtype == result.states.dtype == result.sparse.dtype == dtype
        assert np.array_equal(result.sparse.toarray(), result.codes)
    scalars = [solution.objective, solution.gap, solution.residual, solution.iterations]
    scalars += [solution.converged, sim.objective, sim.residual, sim.steps, net.lam_max(Y[0])]
    assert all(map(np.isscalar, [*scalars, net.objective(Y[0], solution.sparse)]))
    assert (sim.history["codes"].shape, sim.history["error"].shape) == ((41, 21), (41,))
    assert net.reconstruct(solution.sparse).shape == (9,)
    assert net.solve(Y).codes.shape == (1, 21)


@pytest.mark.parametrize("empty", [np.empty((0, 9)), []], ids=["array", "list"])
def test_an_empty_batch_gives_empty_results(rng, dtype, empty):
    net = pylca.LCA(problem(rng, 9, 21, 1, dtype)[0], 0.1)
    solution, sim = net.solve(empty), net.simulate(empty, 5, tol=0.1, record="states")
    for result in solution, sim:
        assert result.codes.shape == result.states.shape == result.sparse.shape == (0, 21)
        assert result.objective.shape == result.converged.shape == (0,)
        assert "signals=0" in repr(result)
    assert sim.history["states"].shape == (6, 0, 21)
    assert net.reconstruct(solution.sparse).shape == (0, 9)
    assert net.objective(empty, solution.codes).shape == net.lam_max(empty).shape == (0,)


def test_sparse_results_are_canonical(rng, dtype):
    Phi, Y, lam = problem(rng, 30, 90, 70, dtype)
    net = pylca.LCA(Phi, lam)
    for result in net.solve(Y), net.simulate(Y, 50):
        assert isinstance(result.sparse, scipy.sparse.csr_array)
        assert result.sparse.has_canonical_format
        assert result.sparse.data.all()
        assert result.sparse.indices.dtype == np.int32
        assert np.array_equal(result.sparse.toarray(), result.codes)


def test_results_are_read_only(rng):
    Phi, Y, lam = problem(rng, 9, 21, 3, np.float64)
    solution = pylca.LCA(Phi, lam).solve(Y)
    with pytest.raises(AttributeError, match="read-only"):
        solution.gap = 0
    for array in solution.codes, solution.states, solution.objective:
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 0


def test_later_changes_to_inputs_reach_nothing(rng, dtype):
    Phi, Y, lam = problem(rng, 9, 21, 3, dtype)
    Phi, lam = np.asfortranarray(Phi), np.full(21, lam)
    expected = pylca.LCA(Phi, lam).solve(Y).states
    net, signals = pylca.LCA(Phi, lam), Y.copy()
    solution = net.solve(signals)
    Phi[:] = lam[:] = signals[:] = 7
    net.dictionary[:] = 7
    assert np.array_equal(solution.states, expected)
    assert np.array_equal(net.solve(Y).states, expected)


def test_networks_and_results_pickle(rng, dtype):
    Phi, Y, lam = problem(rng, 9, 21, 3, dtype)
    net = pylca.LCA(5 * Phi, lam * rng.random(21), nonneg=True)
    copy = pickle.loads(pickle.dumps(net))
    assert repr(copy) == repr(net)
    assert np.array_equal(copy.dictionary, 5 * Phi)
    assert np.array_equal(copy.solve(Y).codes, net.solve(Y).codes)
    for result in net.solve(Y), net.simulate(Y, 9, record="error"):
        restored = pickle.loads(pickle.dumps(result))
        assert repr(restored) == repr(result)
        assert np.array_equal(restored.states, result.states)


def test_reprs():
    net = pylca.LCA(np.eye(2, dtype=np.float32), 0.5)
    assert repr(net) == "LCA(shape=(2, 2), lam=0.5, activation=Soft(), nonneg=False, dtype=float32)"
    assert repr(net.solve([2, 0])) == (
        "Solution(signals=1, atoms=2, active=1, converged=1/1, worst_gap=0.0e+00)"
    )
