"""On a cluster of worker processes, which the tests start on loopback."""

import os
import pickle
import signal
import time

import dask
import dask.array as da
import numpy as np
import pytest
import scipy.sparse
from distributed import Client, LocalCluster

import pylca
import pylca.dask
from pylca._learn.chunks import WorkerBatch
from pylca._learn.shard import Reply
from tests import real_memories
from tests.on_workers import Counted, die_once
from tests.support import (
    assert_certified,
    assert_close,
    assert_fixed_point,
    in_ci_only,
    noisy_memory,
    problem,
)
from tests.test_real_data_lca import exact_objective, least_objective, table
from tests.test_real_data_learn import planted


@pytest.fixture(scope="module")
def client():
    # Without a limit from the environment, the threads that the tests count are pylca's choice.
    settings = {"distributed.nanny.pre-spawn-environ.OMP_NUM_THREADS": 4}
    settings["distributed.worker.profile.enabled"] = False
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1"}
    with (
        dask.config.set(settings),
        LocalCluster(dashboard_address="127.0.0.1:0", **options) as cluster,
        Client(cluster) as client,
    ):
        yield client


@pytest.fixture
def coding(rng):
    Phi, Y, lam = problem(rng, 30, 90, 50, np.float32)
    return pylca.LCA(Phi, lam), Y


def test_solve_is_lazy_and_its_chunks_are_sparse(client, coding, rng):
    net, Y = coding
    mask = rng.random(Y.shape) < 0.8
    expected = net.solve(Y, mask=mask)
    lazy = pylca.dask.solve(net, da.from_array(Y, (12, 7)), mask=da.from_array(mask, 20))
    assert not client.cluster.scheduler.tasks
    assert (lazy.sparse.shape, lazy.sparse.dtype, lazy.gap.chunks) == (
        (50, 90),
        np.float32,
        ((12, 12, 12, 12, 2),),
    )
    sparse, codes, states, gap = dask.compute(lazy.sparse, lazy.codes, lazy.states, lazy.gap)
    assert sparse.indices.dtype == sparse.indptr.dtype == np.int32
    solution = lazy.compute()
    for actual in sparse.toarray(), codes, solution.codes:
        assert_close(actual, expected.codes)
    assert np.array_equal(gap, solution.gap)
    assert gap.max() <= 1e-4
    assert_close(states, expected.states)
    assert_close(solution.states, expected.states)


def test_simulate(client, coding, rng):
    net, Y = coding
    options = {"u0": rng.standard_normal((50, 90)), "record": ["error", "codes"], "every": 5}
    expected = net.simulate(Y, 20, **options)
    lazy = pylca.dask.simulate(net, da.from_array(Y, 20), 20, **options)
    assert np.array_equal(lazy.times, expected.times)
    sim = lazy.compute()
    for states, codes in (sim.states, sim.history["codes"]), (lazy.states, lazy.history["codes"]):
        assert_close(states, expected.states)
        assert_close(codes, expected.history["codes"])


def test_masked_entries_are_refused_unless_mask_hides_them(client, coding):
    net, Y = coding
    hidden = np.ma.masked_less(Y, -1)
    chunks, memory = da.from_array(hidden, (20, 7)), pylca.Hopfield(Y, 1)
    for call in (
        lambda: net.solve(chunks),
        lambda: pylca.dask.solve(net, chunks).compute(),
        lambda: pylca.dask.solve(net, da.from_array(Y), init=np.ma.masked_all((50, 90))).compute(),
        lambda: pylca.dask.step(memory, chunks).compute(),
        lambda: pylca.dask.Sharded(chunks),
        lambda: pylca.dask.ShardedHopfield(chunks, 1),
        lambda: pylca.dask.ShardedHopfield(da.from_array(Y), 1, values=hidden),
    ):
        with pytest.raises(ValueError, match="has masked entries"):
            call()
    lazy = pylca.dask.solve(net, chunks, mask=~hidden.mask, threads=-1)
    assert_close(lazy.codes.compute(), net.solve(Y, mask=~hidden.mask).codes)


def test_shards_take_negative_threads(client, coding):
    net, Y = coding
    shards = pylca.dask.Sharded(da.from_array(net.dictionary, 45), threads=-1)
    assert_close(pylca.LCA(shards, 1).lam_max(Y), net.lam_max(Y), dtype=np.float32)
    memory = pylca.dask.ShardedHopfield(da.from_array(Y, 30), 1, threads=-1)
    assert_close(memory.step(Y), pylca.Hopfield(Y, 1).step(Y))


def test_each_worker_gets_the_network_once(client, coding, tmp_path):
    net = Counted(coding[0].dictionary, coding[0].lam)
    net.log = tmp_path / "log"
    pylca.dask.solve(net, da.from_array(coding[1], (2, -1))).compute()
    arrivals, workers = net.log.read_text().split(), client.run(os.getpid).values()
    assert sorted(arrivals.count(str(worker)) for worker in workers) in ([0, 1], [1, 1])


def test_workers_start_no_threads_of_their_own(client, rng):
    def threads():
        import psutil

        return psutil.Process().num_threads()

    Phi, Y, lam = problem(rng, 128, 512, 4000, np.float32, 0.5)
    client.gather([client.submit(abs, 1, workers=one, pure=False) for one in client.nthreads()])
    before = client.run(threads)
    pylca.dask.solve(pylca.LCA(Phi, lam), da.from_array(Y, (500, -1))).compute()
    # Dask may start one more to unpickle; OpenMP would start three.
    assert all(now <= before[worker] + 1 for worker, now in client.run(threads).items())


def test_errors_and_warnings_reach_the_caller(client, coding):
    net, Y = coding
    lazy = pylca.dask.solve(net, da.from_array(Y, 20), max_iter=1)
    with pytest.warns(pylca.ConvergenceWarning, match="of 50 signals"):
        assert not lazy.compute().converged.all()
    Y[27, 3] = np.nan
    with pytest.raises(ValueError, match="row 7, in the chunk that starts at row 20"):
        pylca.dask.solve(net, da.from_array(Y, 20)).codes.compute()
    calls = {
        "must be a Dask array": lambda: pylca.dask.solve(net, Y),
        "did you mean Y.T": lambda: pylca.dask.solve(net, da.from_array(Y.T)),
        "tol must be": lambda: pylca.dask.solve(net, da.from_array(Y), tol=-1),
        "unexpected keyword": lambda: pylca.dask.solve(net, da.from_array(Y), steps=3),
        "mask has 2 rows": lambda: pylca.dask.solve(net, da.from_array(Y), mask=Y[:2] > 0),
        "column 3, in the chunk that starts at column 0": lambda: pylca.dask.Sharded(
            da.from_array(Y, 20)
        ),
    }
    for message, call in calls.items():
        with pytest.raises((TypeError, ValueError), match=message):
            call()


def test_a_lazy_attribute_warns_too(coding):
    lazy = pylca.dask.solve(coding[0], da.from_array(coding[1]), max_iter=1)
    with pytest.warns(pylca.ConvergenceWarning, match="In one chunk"):
        lazy.codes.compute(scheduler="sync")


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csc_array])
def test_a_sharded_dictionary(client, rng, dtype, form):
    Phi, Y, lam = problem(rng, 40, 1500, 3, dtype, 0.6)
    chunks = da.from_array(Phi, (40, 400)).map_blocks(form, dtype=dtype)
    net, local = pylca.LCA(pylca.dask.Sharded(chunks), lam), pylca.LCA(Phi, lam)
    solution = net.solve(Y)
    assert_certified(Phi, Y, lam, solution)
    assert_fixed_point(Phi, Y, lam, pylca.Soft(), solution)
    assert_close(net.simulate(Y[0], 30, dt=0.03).states, local.simulate(Y[0], 30, dt=0.03).states)


def test_workers_learn_from_their_own_chunks(client, rng, monkeypatch):
    Phi, Y = planted(rng)
    sizes, send = [], WorkerBatch.map

    def measured(batch, work):
        replies = send(batch, work)
        sizes.extend(len(pickle.dumps(own)) for own in replies if isinstance(own, Reply))
        return replies

    monkeypatch.setattr(WorkerBatch, "map", measured)
    chunks = da.from_array(Y, (1300, 10)).map_blocks(np.positive)
    learned = pylca.learn_dictionary(chunks, 24, 0.1, steps=50, seed=0)
    assert len(sizes) == 100
    assert max(sizes) < Y[:512].nbytes / 3
    local = pylca.learn_dictionary(Y, 24, 0.1, steps=50, batch_size=900, seed=0)
    found, expected = (pylca.solve(own, Y, 0.1).objective.mean() for own in (learned, local))
    assert found < 1.03 * expected < 1.1 * pylca.solve(Phi, Y, 0.1).objective.mean()


def test_workers_learn_with_a_mask_and_name_a_bad_row(client, rng):
    Y, mask = rng.standard_normal((3000, 6)), rng.random((3000, 6)) < 0.8
    holes = da.from_array(np.where(mask, Y, np.nan), (700, 6))
    stop = {"callback": lambda step, _: step == 6, "seed": 0}
    expected = pylca.learn_dictionary(da.from_array(Y, (700, 6)), 5, k=2, mask=mask, **stop)
    assert np.array_equal(pylca.learn_dictionary(holes, 5, k=2, mask=mask, **stop), expected)
    with pytest.raises(ValueError, match=r"NaN or inf in row \d+ of chunk \d"):
        pylca.learn_dictionary(holes, 5, 0.1)


def test_a_worker_may_be_killed_among_the_signals(client, coding, tmp_path):
    net, Y = coding
    signals = da.from_array(Y, (5, -1))
    fatal = signals[25:30].map_blocks(die_once, tmp_path / "died", meta=Y[:0])
    solution = pylca.dask.solve(net, da.vstack([signals[:25], fatal, signals[30:]])).compute()
    assert (tmp_path / "died").exists()
    assert_certified(net.dictionary, Y, net.lam, solution)


def test_a_sharded_table_with_offsets_and_unlike_units(client, dtype):
    (Phi, y, lam), twin = table(np.random.default_rng(1), dtype)
    solution = pylca.LCA(pylca.dask.Sharded(da.from_array(Phi, (60, 5))), lam).solve(y)
    reached = exact_objective(Phi, y, solution.codes, lam, pylca.Soft())
    assert reached * (1 - solution.gap) <= least_objective(*twin, pylca.Soft()) * (1 + 1e-11)


def test_a_worker_may_be_killed_with_its_shards(client, rng, monkeypatch):
    Phi, Y, lam = problem(rng, 40, 1500, 2, np.float32, 0.3)
    client.wait_for_workers(2)
    sharded = pylca.dask.Sharded(da.from_array(Phi, (40, 300)))
    holder = client.who_has(sharded._shards[0])[sharded._shards[0].key][0]
    victims, adjoint = [None, client.run(os.getpid)[holder]], sharded.adjoint

    def fatal_adjoint(vectors):
        if victims and (victim := victims.pop(0)):
            os.kill(victim, signal.SIGKILL)
            time.sleep(0.1)
        return adjoint(vectors)

    monkeypatch.setattr(sharded, "adjoint", fatal_adjoint)
    assert_certified(Phi, Y, lam, pylca.LCA(sharded, lam).solve(Y))
    assert not victims


def assert_same_retrieval(result, expected):
    assert np.array_equal(result.index, expected.index)
    assert np.array_equal(result.iterations, expected.iterations)
    for name in "states", "energy", "weight", "entropy":
        np.testing.assert_allclose(getattr(result, name), getattr(expected, name), atol=1e-8)
    np.testing.assert_allclose(result.history["energy"], expected.history["energy"], atol=1e-8)


def test_queries_spread_over_workers(client, rng):
    X, Q = noisy_memory(rng, 80, 12, 25, float)
    memory = pylca.Hopfield(X, 0.4, alpha=1.5, values=np.arange(80))
    options = {"mask": rng.random(Q.shape) < 0.8, "exclude": np.arange(25)[:, None]}
    lazy_options = {name: da.from_array(value, 10) for name, value in options.items()}
    queries, expected = da.from_array(Q, (7, 5)), memory.retrieve(Q, record="energy", **options)
    for name in "step", "energy", "associate":
        lazy = getattr(pylca.dask, name)(memory, queries, **lazy_options)
        assert_close(lazy.compute(), getattr(memory, name)(Q, **options))
    assert_close(
        pylca.dask.step(memory, queries, exclude=[3]).compute(), memory.step(Q, exclude=[3])
    )
    lazy = pylca.dask.retrieve(memory, queries, record="energy", **options)
    memory.add(100 * X, np.arange(80))
    assert np.array_equal(lazy.index.compute(), expected.index)
    assert_same_retrieval(lazy.compute(), expected)
    with pytest.warns(pylca.ConvergenceWarning, match="25 of 25"):
        pylca.dask.retrieve(memory, queries, max_iter=1).compute()
    Q[15] = np.nan
    with pytest.raises(ValueError, match="row 1, in the chunk that starts at row 14"):
        pylca.dask.step(memory, da.from_array(Q, 7)).compute()


def test_patterns_sharded_over_workers(client, rng, similarity):
    X, Q = noisy_memory(rng, 90, 12, 6, float)
    mode = {"similarity": similarity, "values": rng.random((90, 2))}
    beta = 20 if similarity == "cosine" else 2
    memory = pylca.Hopfield(X, beta, **mode)
    sharded = pylca.dask.ShardedHopfield(da.from_array(X, (40, 5)), beta, **mode)
    exclude = rng.random((6, 90)) < 0.3
    exclude[0, :40] = exclude[:, 80:] = True
    for options in (
        {},
        {"mask": rng.random(Q.shape) < 0.8, "exclude": exclude},
        {"exclude": range(50)},
    ):
        for name in "step", "energy", "associate":
            for other in 1e-12, beta, 1e300:
                results = (getattr(m, name)(Q, beta=other, **options) for m in (sharded, memory))
                assert_close(*results, 1000)
        assert_same_retrieval(
            *(m.retrieve(Q, record="energy", tol=1e-3, **options) for m in (sharded, memory))
        )
        found, expected = (m.search(Q, 15, **options) for m in (sharded, memory))
        assert_close(found[0], expected[0])
        assert np.array_equal(found[1], expected[1])
    assert sharded.step(Q[0]).shape == sharded.search(Q[0], 12)[1].shape == (12,)
    assert sharded.retrieve(Q[:0]).energy.shape == (0,)


def test_sharded_patterns_around_an_offset_outlive_a_worker(client, rng):
    X, Q = (a - a.mean(axis=1, keepdims=True) + 1000 for a in noisy_memory(rng, 300, 64, 9, "f4"))
    client.wait_for_workers(2)
    sharded = pylca.dask.ShardedHopfield(da.from_array(X, 100), 0.7)
    assert_close(sharded.step(Q, beta=0.1), pylca.Hopfield(X, 0.1).step(Q), 4)
    shard = sharded._inner.engine._shards[0]
    os.kill(client.run(os.getpid)[client.who_has(shard)[shard.key][0]], signal.SIGKILL)
    assert np.array_equal(sharded.retrieve(Q).states, X[:9])


@pytest.mark.parametrize("kind", ["far clusters", "unlike units", "dates", "fill of 1e20"])
@in_ci_only
def test_shards_of_real_data_agree_with_one_memory(client, rng, dtype, kind):
    X, Q = real_memories.real_memory(rng, kind, 120, 3, 12, dtype)
    sharded = pylca.dask.ShardedHopfield(da.from_array(X, 50), 12, similarity="euclidean")
    expected = pylca.Hopfield(X, 12, similarity="euclidean").retrieve(Q, tol=1e-3)
    result = sharded.retrieve(Q, tol=1e-3)
    real_memories.assert_near(sharded.step(Q), real_memories.step(X, Q, 12, "euclidean"), 1e-4)
    real_memories.assert_near(result.states, expected.states, 1e-3)
    assert np.abs(result.iterations - expected.iterations).max() <= 1
    assert np.array_equal(result.index, expected.index)


def test_the_options_of_solve_on_a_cluster_and_on_shards(client, rng):
    Phi, Y, lam = problem(rng, 12, 16, 2, float, 0.5)
    local, sharded = (
        pylca.LCA(own) for own in (Phi, pylca.dask.Sharded(da.from_array(Phi, (12, 8))))
    )
    for signals, options in (
        (Y, {"k": 2, "exclude": [[0], [1]]}),
        (Y, {"error": 0.9 * np.linalg.norm(Y, axis=1), "refit": True}),
        (Y + 1j, {"lam": 0.9 * local.lam_max(Y + 1j, joint=True), "joint": True}),
    ):
        expected = local.solve(signals, **options)
        lazy = pylca.dask.solve(local, da.from_array(signals, 1), **options)
        for found in lazy.compute(), sharded.solve(signals, **options):
            np.testing.assert_allclose(found.codes, expected.codes, atol=1e-3)
            np.testing.assert_allclose(found.lam, expected.lam, rtol=1e-3)
    with pytest.raises(TypeError, match="on the workers already"):
        pylca.dask.solve(sharded, da.from_array(Y), lam=lam)
