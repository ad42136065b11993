"""On a cluster of worker processes, which the tests start on loopback."""

import os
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
from tests.support import assert_certified, assert_close, problem


@pytest.fixture(scope="module")
def client():
    # Without a limit from the environment, the threads that the tests count are pylca's choice.
    settings = {"distributed.nanny.pre-spawn-environ.OMP_NUM_THREADS": 4}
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
    assert scipy.sparse.issparse(sparse)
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


class Counted(pylca.LCA):
    """Notes each process in which it is unpickled."""

    def __getstate__(self):
        return super().__getstate__(), self.log

    def __setstate__(self, state):
        super().__setstate__(state[0])
        self.log = state[1]
        with open(self.log, "a") as log:
            print(os.getpid(), file=log)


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
    np.testing.assert_allclose(solution.states, local.solve(Y).states, atol=1e-2)
    assert_close(net.simulate(Y[0], 30, dt=0.03).states, local.simulate(Y[0], 30, dt=0.03).states)


def die_once(block, marker):
    if not marker.exists():
        marker.touch()
        os.kill(os.getpid(), signal.SIGKILL)
    return block


def test_a_worker_may_be_killed_among_the_signals(client, coding, tmp_path):
    net, Y = coding
    signals = da.from_array(Y, (5, -1))
    fatal = signals[25:30].map_blocks(die_once, tmp_path / "died", meta=Y[:0])
    solution = pylca.dask.solve(net, da.vstack([signals[:25], fatal, signals[30:]])).compute()
    assert (tmp_path / "died").exists()
    assert_certified(net.dictionary, Y, net.lam, solution)


def test_a_worker_may_be_killed_with_its_shards(client, rng, monkeypatch):
    Phi, Y, lam = problem(rng, 40, 1500, 2, np.float32, 0.3)
    client.wait_for_workers(2)
    sharded = pylca.dask.Sharded(da.from_array(Phi, (40, 300)))
    holder = client.who_has(sharded._shards[0])[sharded._shards[0].key][0]
    victims, scan = [None, client.run(os.getpid)[holder]], sharded.scan

    def fatal_scan(vectors):
        if victims and (victim := victims.pop(0)):
            os.kill(victim, signal.SIGKILL)
            time.sleep(0.1)
        return scan(vectors)

    monkeypatch.setattr(sharded, "scan", fatal_scan)
    assert_certified(Phi, Y, lam, pylca.LCA(sharded, lam).solve(Y))
    assert not victims
