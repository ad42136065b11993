import numpy as np
import pytest
from scipy.optimize import brentq

import pylca
from pylca import analysis
from tests import reference
from tests.support import assert_close, noisy_memory


def test_separation_against_all_pairs(rng, alpha, similarity):
    X = rng.standard_normal((80, 10))
    mode, beta = (
        {"alpha": alpha, "similarity": similarity},
        (20 if similarity == "cosine" else 1.5) / alpha**3,
    )
    found = analysis.separation(pylca.Hopfield(X, 99, **mode), beta=beta)
    scores = reference.similarities(X, X, similarity)
    others = np.where(np.eye(80, dtype=bool), -np.inf, scores)
    assert_close(found.margin, scores.diagonal() - others.max(axis=1))
    assert np.array_equal(found.rival, others.argmax(axis=1))
    ends = reference.hopfield_iterate(X, X, beta, 150, **mode)[-1]
    held = reference.hopfield_weights(X, ends, beta, **mode).diagonal() >= 0.95
    assert np.array_equal(found.retrievable, held)
    assert 0 < held.sum() < 80


@pytest.mark.parametrize("radius", [0, 0.1, 0.5])
def test_one_step_stays_within_the_error_bound(rng, alpha, similarity, radius):
    X = rng.standard_normal((30, 40))
    shifts = X[rng.permutation(30)] - X + 0.01
    Q = X + radius * shifts / np.linalg.norm(shifts, axis=1, keepdims=True)
    for beta in np.array([0.01, 0.1, 1]) * (40 if similarity == "cosine" else 1):
        memory = pylca.Hopfield(X, beta, alpha=alpha, similarity=similarity)
        bound = analysis.separation(memory).error_bound(radius)
        assert np.all(np.linalg.norm(memory.step(Q) - X, axis=1) <= bound + 1e-12)
    assert np.median(bound) < 0.05


def test_the_error_bound_is_exact_for_two_patterns():
    memory = pylca.Hopfield([[1.0], [-1.0]], 1.5)
    assert_close(analysis.separation(memory).error_bound(0.25), [1 - np.tanh(1.5 * 0.75)] * 2)


def test_least_beta_in_closed_form():
    # Two opposite patterns rest at ξ = tanh(βξ), with the weight (1 + ξ)/2.
    exact = brentq(lambda beta: np.tanh(0.9 * beta) - 0.9, 1, 5)
    assert exact <= analysis.least_beta(pylca.Hopfield([[1.0], [-1.0]], 7)) <= 1.01 * exact


@pytest.mark.parametrize("fraction", [0.5, 1])
def test_least_beta_is_where_recall_begins(rng, alpha, fraction):
    memory = pylca.Hopfield(rng.standard_normal((200, 12)), 1, alpha=alpha, similarity="euclidean")
    beta = analysis.least_beta(memory, fraction=fraction)
    below, at = (
        analysis.separation(memory, beta=b).retrievable.mean() for b in (beta / 1.011, beta)
    )
    assert below < fraction <= at


def test_duplicates_and_a_lone_pattern():
    twins, lone = pylca.Hopfield([[1, 0], [1, 0], [0, 1]], 50), pylca.Hopfield([[1, 2]], 1)
    assert analysis.separation(twins).margin.tolist() == [0, 0, 1]
    assert analysis.least_beta(twins) == np.inf
    assert analysis.fixed_points(twins, twins.retrieve([1, 0.1])).kind == "pattern"
    alone = analysis.separation(lone)
    assert (alone.margin[0], alone.rival[0], alone.retrievable[0]) == (np.inf, -1, True)
    assert alone.error_bound(1) == analysis.least_beta(lone) == 0


def test_raw_digits_need_distances(mnist):
    by_dot = analysis.separation(pylca.Hopfield(mnist, 1, dtype="float32"))
    themselves = np.argmax(mnist @ mnist.T, axis=1) == np.arange(5000)
    assert np.array_equal(by_dot.margin > 0, themselves)
    assert themselves.mean() < 1 / 3
    assert f"best_match_themselves={themselves.sum()}/5000" in repr(by_dot)
    memory = pylca.Hopfield(mnist, 1, similarity="euclidean", dtype="float32")
    assert analysis.separation(memory).retrievable.all()
    assert np.array_equal(memory.retrieve(mnist[:300]).states, mnist[:300])


def test_converged_does_not_mean_stable():
    memory = pylca.Hopfield([[1.0, 0], [-1, 0]], 3)
    result = memory.retrieve([[0, 1], [0.1, 1]])
    found = analysis.fixed_points(memory, result)
    assert result.converged.all()
    assert found.stable.tolist() == [False, True]
    assert_close(found.eigenvalue, 3 * (1 - result.states[:, 0] ** 2), 1e6)


def test_kinds_of_fixed_point(rng):
    X = np.repeat(np.eye(3, 20), 10, axis=0) + 0.05 * rng.standard_normal((30, 20))
    memory = pylca.Hopfield(X, 1, similarity="euclidean")
    for beta, kind, mixed in (0.3, "global", 30), (15, "mixture", 10), (2000, "pattern", 1):
        result = memory.retrieve(X, beta=beta)
        found, groups = analysis.fixed_points(memory, result), analysis.attractors(memory, result)
        assert set(found.kind) == {kind}
        assert found.stable.all()
        np.testing.assert_allclose(found.mixed, mixed, rtol=0.05)
        assert groups.sizes.tolist() == [mixed] * (30 // mixed)
        assert np.array_equal(groups.labels, np.arange(30) // mixed)
        np.testing.assert_allclose(groups.states[groups.labels], result.states, atol=1e-8)


@pytest.mark.parametrize(("patterns", "length"), [(300, 20), (20, 300), (200, 150)])
def test_the_largest_eigenvalue_by_each_route(rng, alpha, similarity, patterns, length):
    X, Q = noisy_memory(rng, patterns, length, 2, float, noise=2)
    beta = 0.1 if similarity == "cosine" else 0.1 / length
    memory = pylca.Hopfield(X, beta, alpha=alpha, similarity=similarity)
    expected = np.abs(np.linalg.eigvals(memory.jacobian(Q))).max(axis=1)
    np.testing.assert_allclose(analysis.fixed_points(memory, Q).eigenvalue, expected, rtol=1e-6)


def test_stability_where_no_jacobian_would_fit(rng):
    X = rng.choice([-1.0, 1], (2, 300_000))
    found = analysis.fixed_points(pylca.Hopfield(X, 1e-4), X.mean(axis=0))
    assert found.eigenvalue == pytest.approx(1e-4 * np.sum((X[0] - X[1]) ** 2) / 4)


def test_a_retrieval_brings_its_mask_and_exclusions(rng):
    X, Q = noisy_memory(rng, 30, 6, 4, float)
    memory, options = (
        pylca.Hopfield(X, 9),
        {"beta": 0.3, "mask": Q > 0, "exclude": [[0], [1], [2], [3]]},
    )
    result = memory.retrieve(Q, **options)
    expected = np.abs(np.linalg.eigvals(memory.jacobian(result.states, **options))).max(axis=1)
    assert_close(analysis.fixed_points(memory, result).eigenvalue, expected)


def test_attractors_come_largest_first():
    memory = pylca.Hopfield(np.eye(3), 1)
    groups = analysis.attractors(
        memory, np.eye(3)[[0, 2, 2, 1, 2, 1]] + np.arange(6)[:, None] * 1e-4
    )
    assert (groups.sizes.tolist(), groups.labels.tolist()) == ([3, 2, 1], [2, 0, 0, 1, 0, 1])
    assert len(analysis.attractors(memory, np.empty((0, 3)))) == 0


def test_bad_arguments():
    memory = pylca.Hopfield(np.eye(3), 1)
    with pytest.raises(TypeError, match=r"mem must be a pylca\.Hopfield"):
        analysis.separation(np.eye(3))
    with pytest.raises(ValueError, match=r"share must be above 0\.5"):
        analysis.fixed_points(memory, np.eye(3), share=0.2)
    with pytest.raises(ValueError, match="fraction must be at most 1"):
        analysis.least_beta(memory, fraction=90)
    with pytest.raises(ValueError, match="states has NaN or inf in row 0"):
        analysis.attractors(memory, [[np.nan, 0, 0]])
