"""`Hopfield(device="cuda")`: on a GPU if there is one, and otherwise on CPU tensors."""

import gc
import pickle
import signal
import time
import weakref

import numpy as np
import pytest

import pylca
from pylca._core import device, tuning
from pylca._core.wrapper import unwrap
from tests import gpu, reference
from tests import real_memories as real
from tests.gpu import torch
from tests.real_memories import ERROR, KINDS, assert_near, houses, real_memory

attention = pytest.importorskip("pylca._hopfield.tensors.attention")
pytestmark = pytest.mark.usefixtures("cuda")


def noisy(rng, dtype=np.float32, count=40, length=11, queries=50):
    X = rng.standard_normal((count, length))
    Q = X[rng.integers(count, size=queries)] + 0.5 * rng.standard_normal((queries, length))
    return X.astype(dtype), Q.astype(dtype)


def ran_on_gpu(result):
    return all(name.startswith("gpu-") for name in result.method.split("+"))


@pytest.mark.parametrize("rows", [None, 1, 50], ids=["plain", "shared", "by query"])
def test_an_update_is_the_reference(rng, dtype, alpha, similarity, rows):
    (X, Q), values = noisy(rng, dtype), rng.standard_normal((40, 2, 3)).astype(dtype)
    X[:, 0], Q[:, 0] = X[:, 0] + 9, Q[:, 0] + 9  # a column that gets a centre
    mode, given = {"alpha": alpha, "similarity": similarity}, {}
    if rows:
        given = {"mask": rng.random((rows, 11)) < 0.7, "exclude": rng.random((rows, 40)) < 0.3}
    memory = pylca.Hopfield(X, 0.3, values=values, device="cuda", **mode)
    filled = np.where(given.get("mask", True), Q, 0)
    result = memory.retrieve(Q, tol=1e9, **given)
    assert ran_on_gpu(result)
    for states in memory.step(Q, **given), result.states:
        assert states.dtype == dtype
        expected = reference.hopfield_step(X, filled, 0.3, **mode, **given)
        assert_near(states, expected, 100 * np.finfo(dtype).eps)
    weights = reference.hopfield_weights(X, filled, 0.3, **mode, **given)
    expected = np.tensordot(weights, values, 1)
    assert_near(memory.associate(Q, **given), expected, 100 * np.finfo(dtype).eps)


@pytest.mark.parametrize("hides", [False, True], ids=["plain", "mask and exclude"])
def test_each_query_stops_as_on_the_cpu(rng, dtype, alpha, similarity, hides):
    X, Q = noisy(rng, dtype)
    given = (
        {"mask": rng.random(Q.shape) < 0.6, "exclude": rng.random((50, 40)) < 0.3} if hides else {}
    )
    mode = {"beta": 9 if similarity == "cosine" else 0.8, "alpha": alpha, "similarity": similarity}
    found, expected = (
        pylca.Hopfield(X, device=name, **mode).retrieve(Q, **given) for name in ("cuda", None)
    )
    assert ran_on_gpu(found)
    assert found.converged.all()
    assert np.abs(found.iterations - expected.iterations).mean() < 0.5
    assert np.array_equal(found.index, expected.index)
    assert_near(found.states, expected.states, ERROR[dtype])
    assert_near(found.energy, expected.energy, ERROR[dtype])


def test_a_query_that_has_stopped_costs_nothing(rng, monkeypatch):
    X, Q = noisy(rng)
    updated, means = [], attention.means
    monkeypatch.setattr(attention, "means", lambda job: updated.append(job.queries) or means(job))
    result = pylca.Hopfield(X, 0.8, device="cuda").retrieve(Q)
    assert result.method == "gpu-attention+gpu-full-list"
    assert result.iterations.max() > 2 * result.iterations.min()
    assert sum(queries.shape[1] for queries in updated) == result.iterations.sum()


def test_a_table_of_houses_recalls_its_own_rows(dtype, alpha):
    X = houses(np.random.default_rng(0), 100).astype(dtype)
    result = pylca.Hopfield(X, 30, alpha=alpha, similarity="euclidean", device="cuda").retrieve(X)
    assert np.array_equal(result.index, np.arange(len(X)))
    assert_near(result.states, X, 1e-5)


@pytest.mark.parametrize("kind", KINDS)
def test_raw_data(rng, dtype, similarity, kind):
    X, Q = real_memory(rng, kind, 60, 5, 20, dtype)
    values = rng.standard_normal((60, 2)).astype(dtype)
    size = float(np.median(np.abs(X).max(axis=1))) if similarity == "cosine" else 1
    beta = 2 * min(size, 1e5) ** 2
    memory = pylca.Hopfield(X, beta, similarity=similarity, values=values, device="cuda")
    assert_near(
        memory.associate(Q), real.weights(X, Q, beta, similarity) @ values, 4 * ERROR[dtype]
    )
    if similarity == "euclidean":
        expected = pylca.Hopfield(X, beta, similarity=similarity).retrieve(Q).states
        assert_near(memory.retrieve(Q).states, expected, 5 * ERROR[dtype])


def test_an_offset_stays_on_the_gpu_and_a_fill_value_does_not(rng, dtype):
    X, Q = (rows + dtype(1e5) for rows in noisy(rng, dtype))
    memory = pylca.Hopfield(X, 3, alpha=2, similarity="euclidean", device="cuda")
    result = memory.retrieve(Q)
    assert ran_on_gpu(result)
    assert np.array_equal(result.states, X[result.index])
    memory.add(np.full(11, 1e20))
    later = memory.retrieve(Q)
    assert "gpu" not in later.method
    assert np.array_equal(later.index, result.index)


@pytest.mark.parametrize("scale", [1e-30, 1e-15, 1e15, 1e30])
def test_units_do_not_matter(rng, similarity, scale):
    X, Q = noisy(rng)
    beta, factor = (20, 1) if similarity == "cosine" else (1, scale**-2)
    expected = pylca.Hopfield(X, beta, similarity=similarity).retrieve(Q)
    memory = pylca.Hopfield(X * scale, beta * factor, similarity=similarity, device="cuda")
    result = memory.retrieve(Q * scale)
    assert ran_on_gpu(result)
    assert_near(result.states / scale, expected.states, ERROR[np.float32])


def test_what_has_no_gpu_path_runs_on_the_cpu(rng):
    X, Q = noisy(rng)
    memory, on_cpu = (pylca.Hopfield(X, 2, device=name) for name in ("cuda", None))
    result, expected = (own.retrieve(Q, record="energy") for own in (memory, on_cpu))
    assert result.method == expected.method
    assert np.array_equal(result.history["energy"], expected.history["energy"])
    for name in "energy", "weights", "jacobian":
        assert np.array_equal(getattr(memory, name)(Q), getattr(on_cpu, name)(Q))
    assert np.array_equal(memory.search(Q, 3), on_cpu.search(Q, 3))


def test_shapes_and_odd_arrays(rng):
    X, Q = noisy(rng)
    memory = pylca.Hopfield(np.asfortranarray(X), 2, values=np.arange(40), device="cuda")
    on_cpu = pylca.Hopfield(X, 2, values=np.arange(40))
    for given in (
        Q[0],
        Q[:0],
        Q[::-2],
        Q.reshape(5, 10, 11),
        Q.tolist(),
        np.broadcast_to(Q[0], (3, 11)),
    ):
        for call in (
            pylca.Hopfield.step,
            pylca.Hopfield.associate,
            lambda m, Q: m.retrieve(Q).states,
        ):
            found, expected = call(memory, given), call(on_cpu, given)
            assert (type(found), found.shape, found.dtype) == (
                type(expected),
                expected.shape,
                X.dtype,
            )
            assert_near(found, expected, ERROR[np.float32])
    assert np.array_equal(memory.patterns, X)


def test_edits_reach_the_gpu(rng):
    X, Q = noisy(rng, count=100)
    memories = [pylca.Hopfield(X[:0], 1, values=X[:0, 0], device=name) for name in ("cuda", None)]
    for edit in (
        lambda memory: memory.add(X, X[:, 0]),
        lambda memory: memory.remove([3, 20]),
        lambda memory: memory.update([1, 5], Q[:2]),
        lambda memory: memory.add(Q[7], 4.0),
    ):
        for memory in memories:
            edit(memory)
        exclude = [[3, 5, 21], [], *np.arange(48)[:, None]]
        found, expected = (memory.retrieve(Q, exclude=exclude) for memory in memories)
        assert ran_on_gpu(found)
        assert np.array_equal(found.index, expected.index)
        assert_near(*(memory.associate(Q, exclude=exclude) for memory in memories), 1e-4)


def test_a_result_keeps_no_old_copy_on_the_gpu(rng):
    X, Q = noisy(rng)
    memory = pylca.Hopfield(X, 5, device="cuda")
    result, copy = memory.retrieve(Q), weakref.ref(unwrap(memory).engine.resident.patterns)
    gc.disable()
    try:
        memory.remove(slice(1, None))
        assert copy() is None
    finally:
        gc.enable()
    assert result.index.max() > 0


@pytest.mark.parametrize("piece_bytes", [300, 20_000])
def test_a_large_batch_goes_in_pieces(rng, monkeypatch, capsys, piece_bytes):
    X, Q = noisy(rng, count=400, queries=20)
    memory = pylca.Hopfield(X, 3, similarity="euclidean", device="cuda")
    given = {"mask": rng.random(Q.shape) < 0.8, "exclude": rng.integers(400, size=(20, 3))}
    expected = memory.retrieve(Q, **given)
    monkeypatch.setattr(tuning, "GPU_PIECE_BYTES", piece_bytes)
    found = memory.retrieve(Q, progress=True, **given)
    assert "100%" in capsys.readouterr().err
    assert np.array_equal(found.iterations, expected.iterations)
    assert_near(found.states, expected.states, ERROR[np.float32])


def test_settings_of_pytorch_change_no_bit(rng, cuda, alpha):
    X, Q = noisy(rng, count=300, length=64, queries=100)
    memory = pylca.Hopfield(X, 0.05, alpha=alpha, device="cuda")
    expected = memory.step(Q)
    with gpu.coarse_products(cuda):
        assert np.array_equal(memory.step(Q), expected)


def test_a_slow_retrieval_warns_and_answers_ctrl_c():
    memory = pylca.Hopfield([[1.0], [-1.0]], 1, device="cuda")
    with pytest.warns(pylca.ConvergenceWarning, match="1 of 2 queries"):
        assert memory.retrieve([[0], [1]], max_iter=5).converged.tolist() == [True, False]
    handler = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        start = time.perf_counter()
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        with pytest.raises(KeyboardInterrupt):
            memory.retrieve([1], tol=0, max_iter=10**9)
    finally:
        signal.signal(signal.SIGALRM, handler)
    assert time.perf_counter() - start < 5
    assert torch.is_grad_enabled()
    assert memory.step([1]) == pytest.approx(np.tanh(1))


def test_errors_name_their_cause(rng, monkeypatch):
    X, Q = noisy(rng)
    Q[7, 2] = np.nan
    with pytest.raises(ValueError, match="Q has NaN or inf in row 7"):
        pylca.Hopfield(X, 1, device="cuda").retrieve(Q)
    monkeypatch.setattr(tuning, "GPU_ALWAYS_FITS", 0)
    monkeypatch.setattr(device, "free_memory", lambda gpu: 1000)
    with pytest.raises(pylca.TooLargeError, match=r"The patterns would take .* run on the CPU"):
        pylca.Hopfield(X, 1, device="cuda").step(X)


def test_a_pickle_keeps_the_device_if_it_is_there(rng, monkeypatch):
    X, Q = noisy(rng)
    memory = pylca.Hopfield(X, 2, device="cuda")
    memory.remove(4)
    result, stored = memory.retrieve(Q), pickle.dumps(memory)
    assert pickle.loads(pickle.dumps(result)).method == result.method
    assert pickle.loads(stored).device == memory.device == "cuda:0"
    assert np.array_equal(pickle.loads(stored).retrieve(Q).states, result.states)
    monkeypatch.undo()
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.warns(UserWarning, match="will run on the CPU"):
        opened = pickle.loads(stored)
    assert opened.device == "cpu"
    assert np.array_equal(opened.retrieve(Q).index, result.index)
    with pytest.raises(ValueError, match="needs a GPU"):
        pylca.Hopfield(X, 2, device="cuda")
