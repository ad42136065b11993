"""The Numba kernels, against the C++ ones."""

import os
import re

import numba
import numpy as np
import pytest

import pylca
from pylca.jit import hopfield_step, lca_active_step, lca_step, soft_threshold
from tests.support import assert_close, in_ci_only, noisy_memory, problem, run_python


@pytest.mark.parametrize("per_atom", [False, True])
def test_both_steps_are_simulate(rng, dtype, nonneg, per_atom):
    for length, atoms in (1, 1), (6, 11), (33, 130), (64, 259):
        Phi, (y,), lam = problem(rng, length, atoms, 1, dtype)
        lam = (lam * rng.uniform(0.5, 1.5, atoms)).astype(dtype) if per_atom else lam
        u0 = rng.standard_normal(atoms).astype(dtype)
        sim = pylca.LCA(Phi, lam, nonneg=nonneg).simulate(y, 60, u0=u0)

        u, a, active = u0.copy(), np.empty_like(u0), np.empty(atoms, np.int32)
        count = soft_threshold(u, lam, a, active, nonneg)
        v, b, gram, drive = u.copy(), a.copy(), Phi.T @ Phi, y @ Phi
        for _ in range(60):
            count = lca_active_step(gram, drive, lam, sim.dt, u, a, active, count, nonneg)
            lca_step(Phi, y, lam, sim.dt, v, b, nonneg)
        for states, codes in (u, a), (v, b):
            assert_close(states, sim.states)
            assert_close(codes + u0, sim.codes + u0)
        assert np.array_equal(active[:count], np.flatnonzero(a))


@pytest.mark.parametrize("beta", [1e-6, 0.3, 8, 1e37])
def test_hopfield_step_is_step(rng, dtype, beta):
    for patterns, length, room in (
        (1, 1, 1),
        (7, 3, 2),
        (333, 17, 50),
        (1001, 64, 256),
        (50, 900, 999),
    ):
        X, (query,) = noisy_memory(rng, patterns, length, 1, dtype)
        out, work = np.full_like(query, np.nan), np.full(room, np.nan, dtype)
        hopfield_step(X[::-1].copy(), beta, query, out, work)
        assert_close(out + X[0], pylca.Hopfield(X, beta).step(query) + X[0])


def test_wrong_shapes_are_refused_before_anything_is_written():
    eye, active = np.eye(3), np.array([0, 3, 0], np.int32)
    u, a, short = np.ones(3), np.ones(3), np.ones(2)
    calls = {
        "a, and lam": lambda: soft_threshold(u, short, a, active, False),
        "active must have": lambda: soft_threshold(u, 0.1, a, active[:2], False),
        "Phi must have": lambda: lca_step(eye, short, 0.1, 0.1, u, a, False),
        "gram, drive": lambda: lca_active_step(eye, short, 0.1, 0.1, u, a, active, 0, False),
        "be neurons": lambda: lca_active_step(eye, u, 0.1, 0.1, u, a, active, 2, False),
        "first count": lambda: lca_active_step(eye, u, 0.1, 0.1, u, a, active, 9, False),
        "length of a pattern": lambda: hopfield_step(eye, 1.0, short, u, a),
        "not overlap": lambda: hopfield_step(eye, 1.0, u, u, a),
        "beta must": lambda: hopfield_step(eye, 0.0, u, a, short),
    }
    for message, call in calls.items():
        with pytest.raises(ValueError, match=message):
            call()
    assert u.tolist() == a.tolist() == [1, 1, 1]


CALLER = """
import numba, numpy as np
from pylca import jit

@numba.njit(cache=True)
def loop(Phi, y, u, a, active, out, work):
    count = jit.soft_threshold(u, 0.1, a, active)
    for _ in range(100):
        count = jit.lca_active_step(Phi, y, 0.1, 0.1, u, a, active, count)
        jit.lca_step(Phi, y, 0.1, 0.1, u, a)
        jit.hopfield_step(Phi, 2.0, a, out, work)

vectors = np.ones((5, 64), np.float32)
arguments = np.eye(64, dtype=np.float32), *vectors[:3], np.zeros(64, np.int32), *vectors[3:]
"""


@in_ci_only
def test_a_users_loop_vectorises_allocates_nothing_and_is_cached(tmp_path):
    (tmp_path / "caller.py").write_text(CALLER)
    environment = {**os.environ, "NUMBA_CACHE_DIR": str(tmp_path), "NUMBA_NRT_STATS": "1"}
    options = {"env": environment, "preamble": f"import sys; sys.path.append({str(tmp_path)!r})"}
    first = run_python(
        """
        from caller import *
        from numba.core.runtime import rtsys
        loop(*arguments)
        before = rtsys.get_allocation_stats().alloc
        loop(*arguments)
        # Numba wraps each array that comes from Python.
        assert rtsys.get_allocation_stats().alloc - before == len(arguments)
        for kernel in jit.lca_step, jit.lca_active_step, jit.hopfield_step:
            print("KERNEL", kernel.inspect_llvm(kernel.signatures[0]))
        """,
        **options,
    )
    dense, sparse, hopfield = first.stdout.split("KERNEL")[1:]
    vector = r"<\d+ x float>"
    for code in dense, sparse, hopfield:
        assert len(re.findall(rf"fmul contract {vector}", code)) >= 4  # the rows that are added
    for code in dense, hopfield:
        assert re.search(rf"fmul reassoc contract {vector}", code)  # the dot products
    for code in dense, sparse:
        assert re.search(rf"fcmp (contract )?une {vector}|select .* {vector}", code)  # threshold
    assert re.search(r"shl (nuw |nsw )*<\d+ x i(32|64)>", hopfield)  # exp
    cached = "from caller import *; loop(*arguments); assert loop.stats.cache_hits"
    run_python(cached, **options)


def test_strided_arrays_give_the_same_result(rng):
    Phi, (y,), lam = problem(rng, 9, 20, 1, np.float64)

    @numba.njit
    def run(Phi, y, u, a):
        for _ in range(20):
            lca_step(Phi, y, lam, 0.1, u, a)
        return u

    expected = pylca.LCA(Phi, lam).simulate(y, 20, dt=0.1).states
    assert_close(run(np.asfortranarray(Phi), y, np.zeros(40)[::2], np.zeros(20)), expected)
