"""Ordinary inputs on which softmax retrieval tends to go wrong, all with default settings."""

import numpy as np
import pytest

import pylca
from tests import reference
from tests.support import assert_close, noisy_memory

pytestmark = pytest.mark.usefixtures("isa")


@pytest.fixture(params=[2, 128], ids=["rows", "panels"])
def data(request, rng, dtype):
    return noisy_memory(rng, 960, 64, request.param, dtype)


@pytest.mark.parametrize("beta", [1e37, 1e308])
def test_a_huge_beta_gives_the_best_pattern(data, beta):
    X, Q = data
    memory = pylca.Hopfield(X, beta)
    assert np.array_equal(memory.step(Q), X[: len(Q)])
    result = memory.retrieve(Q)
    assert np.array_equal(result.index, np.arange(len(Q)))
    assert (result.weight == 1).all()
    assert not result.entropy.any()
    squares = np.sum(X.astype(float) ** 2, axis=1)
    assert_close(result.energy, (squares.max() - squares[: len(Q)]) / 2)


def test_all_scores_negative(data):
    X, Q = np.abs(data[0]), -np.abs(data[1])
    assert np.array_equal(pylca.Hopfield(X, 1e30).step(Q), X[np.argmax(Q @ X.T, axis=1)])


def test_a_large_common_offset(data):
    X, Q = (array - array.mean(axis=1, keepdims=True) + 1000 for array in data)
    assert_close(pylca.Hopfield(X, 0.1).step(Q), reference.hopfield_step(X, Q, 0.1), 4)
    result = pylca.Hopfield(X, 0.7).retrieve(Q)
    assert_close(result.states, reference.hopfield_iterate(X, Q, 0.7, 30)[-1], 4)
    assert np.array_equal(result.index, np.arange(len(Q)))
    np.testing.assert_allclose(
        pylca.Hopfield(X, 0.1).energy(Q), reference.hopfield_energy(X, Q, 0.1), rtol=1e-5
    )


def test_a_slow_retrieval_around_an_offset_does_not_stall(rng):
    X = np.float32([[1, -1], [-1, 1]]) + np.float32(4096)
    Q = np.float32([[4096.25, 4095.75]])
    result = pylca.Hopfield(X, 0.49).retrieve(Q)
    assert_close(result.states, [[4096, 4096]], 1)


def test_queries_far_from_an_offset_memory(data):
    X, Q = data[0] + 1000, data[1]
    assert_close(pylca.Hopfield(X, 0.1).step(Q), reference.hopfield_step(X, Q, 0.1), 20)


def test_duplicates_share_the_weight(data):
    X, Q = data
    result = pylca.Hopfield(np.vstack([X, X[::-1]]), 1e6).retrieve(Q)
    assert np.array_equal(result.states, X[: len(Q)])
    assert np.array_equal(result.index, np.arange(len(Q)))
    assert (result.weight == 0.5).all()
    assert_close(result.entropy, np.full(len(Q), np.log(2)))


@pytest.mark.parametrize("copies", [1, 5])
def test_one_pattern(data, copies):
    X, Q = data
    memory = pylca.Hopfield(np.repeat(X[:1], copies, axis=0), 2)
    assert np.array_equal(memory.retrieve(Q).states, np.broadcast_to(X[0], Q.shape))
    near = X[:1] + Q * X.dtype.type(1e-5)
    for queries in Q, near:
        distance = np.sum((queries.astype(float) - X[0]) ** 2, axis=1)
        np.testing.assert_allclose(memory.energy(queries), distance / 2, rtol=1e-12)


@pytest.mark.parametrize("beta", [1e-6, 1e-20, 1e-300])
def test_energy_at_a_tiny_beta(data, beta):
    X, Q = reference.f64(*data)
    scores = Q @ X.T
    # The cumulant series of ln(mean exp(βs))/β; the next term is below 1e-10.
    mean = scores.mean(axis=1) + beta * scores.var(axis=1) / 2
    expected = np.sum(Q**2, axis=1) / 2 + np.sum(X**2, axis=1).max() / 2 - mean
    rtol = 1e-6 if data[0].dtype == np.float32 else 1e-11
    np.testing.assert_allclose(pylca.Hopfield(data[0], beta).energy(data[1]), expected, rtol=rtol)


@pytest.mark.parametrize(
    ("of_x", "of_q"), [(1e3, 1e3), (1e30, 1e30), (1e-30, 1e-30), (1e30, 1e-30)]
)
def test_any_scale(data, dtype, of_x, of_q):
    X, Q, beta = data[0] * dtype(of_x), data[1] * dtype(of_q), 0.1 / of_x / of_q
    memory = pylca.Hopfield(X, beta)
    assert_close(memory.step(Q), reference.hopfield_step(X, Q, beta))
    assert_close(memory.energy(Q), reference.hopfield_energy(X, Q, beta), dtype=dtype)


def test_large_scores(data):
    X, Q = data
    assert np.array_equal(pylca.Hopfield(1000 * X, 1).step(1000 * Q), 1000 * X[: len(Q)])


def test_zero_queries_and_zero_patterns(data):
    X, Q = data
    assert_close(pylca.Hopfield(X, 1e9).step(0 * Q), reference.hopfield_step(X, 0 * Q, 1))
    result = pylca.Hopfield(0 * X, 1).retrieve(Q)
    assert not result.states.any()
    assert not result.energy.any()


def test_weights_below_the_smallest_normal_number(data):
    X, Q = data
    beta = -np.log(float(np.finfo(X.dtype).smallest_normal)) / 64
    assert_close(pylca.Hopfield(X, beta).step(Q), reference.hopfield_step(X, Q, beta))


def test_a_nan_query_is_named(data):
    X, Q = data
    Q[1, 5] = np.nan
    memory = pylca.Hopfield(X, 1)
    for call in memory.step, memory.energy, memory.retrieve:
        with pytest.raises(ValueError, match="Q has NaN or inf in row 1"):
            call(Q)


def test_raw_digits_go_to_their_best_match(mnist, dtype):
    result = pylca.Hopfield(mnist, 1, dtype=dtype).retrieve(mnist[:40])
    assert_close(result.states, reference.hopfield_iterate(mnist, mnist[:40], 1, 12)[-1])


def test_every_pattern_excluded_is_named(data):
    X, Q = data
    exclude = np.zeros((len(Q), len(X)), bool)
    exclude[1] = True
    with pytest.raises(ValueError, match="exclude leaves no pattern for row 1"):
        pylca.Hopfield(X, 1).retrieve(Q, exclude=exclude)


@pytest.mark.parametrize("beta", [0.15, 5])
@pytest.mark.parametrize("scale", [1, 1e6])
def test_excluded_patterns_are_as_if_not_stored(data, dtype, alpha, beta, scale):
    X, Q = data
    X[:600] *= dtype(scale)
    whole, rest = (pylca.Hopfield(rows, beta, alpha=alpha) for rows in (X, X[600:]))
    result, expected = whole.retrieve(Q, exclude=range(600), tol=1e-3), rest.retrieve(Q, tol=1e-3)
    assert np.array_equal(result.iterations, expected.iterations)
    assert np.array_equal(result.index, expected.index + 600)
    assert_close(result.states, expected.states, 10_000)
    assert_close(whole.energy(Q, exclude=range(600)), rest.energy(Q), dtype=dtype)


@pytest.mark.parametrize("top", [None, 960])
def test_weights_of_huge_scores_sum_to_one(data, dtype, alpha, top):
    X, Q = data
    X[1::2] = X[::2]
    weights = pylca.Hopfield(1000 * X, 1, alpha=alpha).weights(1000 * Q, top)
    assert_close(weights.sum(axis=1), np.ones(len(Q)), 2)
    assert_close(weights.max(), 0.5, 2)


@pytest.mark.parametrize("beta", [1e-6, 1e-20, 1e-300])
@pytest.mark.parametrize("alpha", [1.5, 2])
def test_sparse_energy_at_a_tiny_beta(data, dtype, alpha, beta):
    X, Q = reference.f64(*data)
    scores = Q @ X.T
    # To first order in β, while every pattern has weight.
    mean = scores.mean(axis=1) + beta * len(X) ** (alpha - 1) * scores.var(axis=1) / 2
    expected = np.sum(Q**2, axis=1) / 2 + np.sum(X**2, axis=1).max() / 2 - mean
    energy = pylca.Hopfield(data[0], beta, alpha=alpha).energy(data[1])
    np.testing.assert_allclose(energy, expected, rtol=1e-6 if dtype == np.float32 else 1e-8)


@pytest.mark.parametrize("beta", [1e30, 1e308])
def test_every_mode_at_a_huge_beta_and_any_scale(data, dtype, alpha, similarity, beta):
    for scale in 1e-10, 1, 1e30:
        X, Q = (array * dtype(scale) for array in data)
        result = pylca.Hopfield(X, beta, alpha=alpha, similarity=similarity).retrieve(Q)
        assert np.array_equal(result.states, X[: len(Q)])
        assert np.isfinite(result.energy).all()


def test_distances_around_a_large_offset(data, alpha):
    X, Q = (array + 1000 for array in data)
    mode = {"alpha": alpha, "similarity": "euclidean"}
    memory = pylca.Hopfield(X, 0.05, **mode)
    assert_close(memory.step(Q), reference.hopfield_step(X, Q, 0.05, **mode), 4)
    assert_close(memory.energy(Q), reference.hopfield_energy(X, Q, 0.05, **mode), dtype=X.dtype)


def test_a_faint_weight_on_a_long_pattern_is_kept(data, dtype):
    X, Q = data
    X[:, 0] = Q[:, 0] = 0
    X[500] = 0.5 * X[0]
    X[500, 0] = 1e9
    state = pylca.Hopfield(X, 1).step(Q)[0]
    np.testing.assert_allclose(
        state[0], 1e9 * reference.hopfield_weights(X, Q, 1)[0, 500], rtol=1e-4
    )
    assert state[0] > 1e-9
