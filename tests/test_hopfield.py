import pickle

import numpy as np
import pytest
from scipy.stats import entropy

import pylca
from tests import reference
from tests.support import assert_close, noisy_memory

pytestmark = pytest.mark.usefixtures("isa")


def assert_matches_numpy(X, Q, beta):
    memory = pylca.Hopfield(X, beta)
    states = memory.step(Q)
    atol = 50 * np.finfo(X.dtype).eps * np.abs(X).max()
    np.testing.assert_allclose(states, reference.hopfield_step(X, Q, beta), rtol=0, atol=atol)
    assert states.dtype == X.dtype
    assert_close(memory.energy(Q), reference.hopfield_energy(X, Q, beta), 1000, X.dtype)


@pytest.mark.parametrize("queries", [1, 3, 37])
def test_every_length(rng, dtype, queries):
    for size in [*range(1, 36), 63, 65, 95, 97, 127, 193, 257]:
        assert_matches_numpy(*noisy_memory(rng, size, 11, queries, dtype), 0.5)
        assert_matches_numpy(*noisy_memory(rng, 23, size, queries, dtype), 2 / size)


def test_every_batch_size(rng, dtype):
    for queries in [*range(1, 70), 300, 2500]:
        assert_matches_numpy(*noisy_memory(rng, 101, 7, queries, dtype), 1.0)


@pytest.mark.parametrize(("patterns", "queries"), [(300_001, 1), (20_011, 3), (9_001, 600)])
@pytest.mark.parametrize("beta", [0.01, 1.0])
def test_memories_that_are_cut_into_parts(rng, dtype, patterns, queries, beta):
    assert_matches_numpy(*noisy_memory(rng, patterns, 9, queries, dtype), beta)


@pytest.mark.parametrize("queries", [1, 32])
def test_weights_are_exact_to_rounding_over_the_whole_range(dtype, queries):
    # With unit patterns the updated state is the softmax of the query itself.
    Q = np.tile(-np.linspace(0, 40, 201, dtype=dtype), (queries, 1))
    states = pylca.Hopfield(np.eye(201, dtype=dtype), 1).step(Q)
    expected = np.exp(Q.astype(float)) / np.exp(Q[0].astype(float)).sum()
    assert (np.abs(states / expected - 1) <= (6 - 2 * Q) * np.finfo(dtype).eps).all()


def test_retrieve_is_the_plain_iteration_stopped_query_by_query(rng, dtype):
    X, Q = noisy_memory(rng, 200, 24, 90, dtype, noise=1)
    result = pylca.Hopfield(X, 0.3).retrieve(Q, tol=1e-3, record=["states", "energy", "change"])
    states = reference.hopfield_iterate(X, Q, 0.3, result.iterations.max())
    change = np.linalg.norm(np.diff(states, axis=0), axis=-1)
    spread = np.sqrt(X.var(axis=0).sum())
    assert np.array_equal(result.iterations, 1 + np.argmax(change <= 1e-3 * spread, axis=0))
    assert len(set(result.iterations)) > 3
    assert result.converged.all()

    held, rows = np.minimum(np.arange(len(states))[:, None], result.iterations), np.arange(90)
    history = result.history
    assert_close(history["states"], states[held, rows], 1000)
    energy = reference.hopfield_energy(X, states[held, rows], 0.3)
    assert_close(history["energy"], energy, 1000, dtype)
    assert_close(history["change"][1:], change[held[1:] - 1, rows], 1000, dtype)
    assert np.isnan(history["change"][0]).all()
    assert np.array_equal(history["states"][-1], result.states)
    assert np.diff(history["energy"], axis=0).max() <= 100 * np.finfo(dtype).eps * energy.max()


@pytest.mark.parametrize("beta", [0.01, 0.2, 5])
@pytest.mark.parametrize("patterns", [50, 3000])
def test_a_retrieval_describes_its_states(rng, dtype, beta, patterns):
    X, Q = noisy_memory(rng, patterns, 24, 40, dtype)
    result = pylca.Hopfield(X, 99).retrieve(Q, beta=beta)
    weights = reference.hopfield_weights(X, result.states, beta)
    assert np.array_equal(result.index, weights.argmax(axis=1))
    assert_close(result.weight, weights.max(axis=1), dtype=dtype)
    np.testing.assert_allclose(result.entropy, entropy(weights, axis=1), atol=1e-5)
    assert_close(result.energy, reference.hopfield_energy(X, result.states, beta), 1000, dtype)
    assert np.abs(reference.hopfield_step(X, result.states, beta) - result.states).max() < 1e-4


def test_running_out_of_updates_warns(rng, dtype):
    X, Q = noisy_memory(rng, 50, 8, 5, dtype)
    memory = pylca.Hopfield(X, 0.5)
    with pytest.warns(pylca.ConvergenceWarning, match="5 of 5.*raise max_iter") as caught:
        result = memory.retrieve(Q, max_iter=1)
    assert [warning.filename for warning in caught] == [__file__]
    assert not result.converged.any()
    assert np.array_equal(result.states, memory.step(Q))


def test_one_query_and_none(rng, dtype):
    X, Q = noisy_memory(rng, 50, 8, 1, dtype)
    memory = pylca.Hopfield(X, 4)
    one = memory.retrieve(Q[0], record="states")
    assert memory.step(Q[0]).shape == one.states.shape == (8,)
    assert one.history["states"].shape == (one.iterations + 1, 8)
    scalars = [one.energy, one.iterations, one.converged, one.index, one.weight, one.entropy]
    assert all(map(np.isscalar, [*scalars, memory.energy(Q[0])]))
    none = memory.retrieve(Q[:0], record="energy")
    assert memory.step(Q[:0]).shape == none.states.shape == (0, 8)
    assert memory.energy(Q[:0]).shape == none.index.shape == (0,)
    assert none.history["energy"].shape == (1, 0)


@pytest.mark.parametrize("offset", [0, 1000])
def test_memories_and_results_pickle(rng, dtype, offset):
    X, Q = (array + offset for array in noisy_memory(rng, 500, 8, 5, dtype))
    memory = pylca.Hopfield(X, 4)
    copy = pickle.loads(pickle.dumps(memory))
    assert repr(copy) == repr(memory)
    assert np.array_equal(copy.patterns, X)
    X[:] = 0
    assert np.array_equal(copy.step(Q), memory.step(Q))
    result = memory.retrieve(Q)
    stored = pickle.dumps(result)
    assert len(stored) < X.nbytes / 4
    assert np.array_equal(pickle.loads(stored).energy, result.energy)
    assert repr(pickle.loads(stored)) == repr(result)
