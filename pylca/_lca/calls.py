"""The calls on a `Problem`: they check the user's arguments, and run the back end.

They give no warnings. The public function that called them does, through `outcomes.report`.
"""

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pylca import _native
from pylca._activation.base import regularity
from pylca._core.arrays import Array
from pylca._core.memory_limit import require_memory
from pylca._core.scalars import count, flag, number, recorded
from pylca._core.sparse import SparseRows, densify
from pylca._dictionary.layout import Grid
from pylca._lca import back_end, cpu, elimination, outcomes
from pylca._lca.batch import Batch, code_rows, gather, problem_for, read, read_signals
from pylca._lca.data import SimulationData, SolutionData, Sought
from pylca._lca.history import NAMES, empty_history
from pylca._lca.penalty import Penalty
from pylca._lca.problem import HARD, SOFT, Callback, Problem, chosen_activation
from pylca._lca.signal_weights import SignalWeights
from pylca.activations import Hard

# The default `max_iter` of a search for an error is that of so many lassos.
_LASSOS_PER_SEARCH = 8


def solve_batch(
    problem: Problem,
    Y: Any,
    lam: ArrayLike | None = None,
    mask: ArrayLike | None = None,
    init: Any = None,
    tol: float | None = None,
    max_iter: int | None = None,
    threads: int | None = None,
    progress: bool | None = None,
    callback: Callback | None = None,
    k: int | None = None,
    error: ArrayLike | None = None,
    exclude: Any = None,
    joint: bool = False,
    refit: bool = False,
) -> SolutionData:
    if callback is not None and not callable(callback):
        raise TypeError(f"callback must be a function of (iteration, gap), not {callback!r}")
    refit = refit is not False and flag(refit, "refit")
    # A solve of one small signal takes microseconds, so the usual case skips these steps.
    if not (type(Y) is np.ndarray and Y.dtype.kind == "f" and init is None and joint is False):
        Y, init = read_signals(Y), read(init, "init")
        problem = problem_for(problem, Y, init, joint)
    sought: Sought = "lam"
    if k is not None or error is not None or (lam is None and problem.sparsity is not None):
        problem, sought, k, error = _without_lam(problem, lam, k, error, init)
    if sought == "error" and max_iter is None:
        max_iter = _LASSOS_PER_SEARCH * problem.stop.max_iter
    problem, batch = gather(problem, Y, mask, init, "init", lam, exclude, error)
    dictionary, penalty, layout, stop, _ = problem = problem.with_arguments(None, tol, max_iter)
    run, weights = dictionary.run(threads, progress), batch.weights
    require_memory(batch.signals.nbytes + 64 * len(batch.signals), "The solution")
    if sought == "lam":
        output = back_end.of(dictionary).solve(problem, batch, run, callback)
    elif sought == "atoms":
        output = back_end.of(dictionary).select(problem, batch, k, run, callback)
    else:
        output, found = cpu.solve_within(problem, batch, run, callback)
        weights = (weights or SignalWeights())._replace(lam=found)
    sparse, reports, unconverged, kept = output
    solution = SolutionData(
        batch.shape, sparse, reports, unconverged, dictionary.shape[1], layout, None,
        dictionary, penalty, stop, kept, batch.mask, run, weights, sought,
    )  # fmt: skip
    if sought == "lam" and (weights is not None or penalty.has_zeros):
        solution = elimination.improve(solution)
    return _refitted(problem, batch, solution) if refit and sought != "atoms" else solution


def _without_lam(
    problem: Problem, lam: Any, k: Any, error: Any, init: Any
) -> tuple[Problem, Sought, Any, Any]:
    """The problem for `k` or `error`, each of which is the call's or else the network's."""
    penalty = problem.penalty
    if lam is None and problem.sparsity is not None:
        k = problem.sparsity.k if k is None else k
        error = problem.sparsity.error if error is None else error
    if k is None and error is None:
        raise TypeError("pass one of lam, k and error, to say how sparse the codes should be")
    # A network with the default activation can be asked for k atoms too.
    given = None if penalty.activation == SOFT else penalty.activation
    if not isinstance(chosen_activation(given, lam, k, error), Hard):
        return problem.with_arguments(1.0), "error", None, error
    name = "error with Hard" if k is None else "k"
    if isinstance(problem.layout.base, Grid):
        raise ValueError(f"{name} does not go with a Convolution; use lam, or error with Soft")
    if init is not None:
        raise ValueError(f"init does not go with {name}, which selects atoms from none")
    # Selection takes nothing from the weights but the atoms that they switch off.
    weights = 0.0 if penalty.shares is None else np.where(penalty.shares < math.inf, 0, math.inf)
    problem = problem._replace(penalty=penalty.with_activation(HARD, weights), sparsity=None)
    return problem, "atoms", None if k is None else count(k, "k", 0), error


def _refitted(problem: Problem, batch: Batch, solution: SolutionData) -> SolutionData:
    outcomes.refuse_failures(solution)
    batch = batch._replace(codes=SparseRows(*solution.sparse), weights=solution.weights)
    sparse, fits, _, _ = cpu.refit(problem, batch, solution.run)
    reports = solution.reports.copy()
    reports["objective"] = fits["objective"]
    reports["methods"] |= fits["methods"]
    reports["outcome"] = np.where(
        fits["outcome"] == _native.CONVERGED, reports["outcome"], fits["outcome"]
    )
    unconverged = int(np.count_nonzero(reports["outcome"] != _native.CONVERGED))
    return replace(solution, sparse=sparse, reports=reports, unconverged=unconverged)


def simulate_batch(
    problem: Problem,
    Y: ArrayLike,
    steps: int,
    dt: float | None = None,
    tau: float = 1.0,
    lam: ArrayLike | None = None,
    lam_start: ArrayLike | None = None,
    mask: ArrayLike | None = None,
    u0: Any = None,
    tol: float | None = None,
    record: str | Iterable[str] = (),
    every: int = 1,
    neurons: ArrayLike | slice | None = None,
    threads: int | None = None,
    progress: bool | None = None,
    supports: Array | None = None,
) -> SimulationData:
    """`supports`, (snapshots, B, ⌈N/64⌉), receives a bit for each active neuron, on the CPU."""
    if not (type(Y) is np.ndarray and Y.dtype.kind == "f" and u0 is None):
        Y, u0 = read_signals(Y), read(u0, "u0")
        problem = problem_for(problem, Y, u0)
    problem, batch = gather(problem, Y, mask, u0, "u0", lam)
    problem.require_lam("simulate")
    steps, every = count(steps, "steps", 0), count(every, "every")
    dictionary, penalty, layout, _, _ = problem
    signals, atoms, dtype = batch.signals, dictionary.shape[1], dictionary.dtype
    falling, slope = falling_lam(penalty, lam_start, batch.weights)
    tol = None if tol is None else number(tol, "tol")
    picked = None if neurons is None else layout.neurons(neurons, atoms)
    run = dictionary.run(threads, progress)
    advice = "pass fewer rows at a time, or call solve, whose codes are sparse"
    require_memory(len(signals) * (atoms * dtype.itemsize + 64), "The states", advice)
    if isinstance(layout.base, Grid):  # checked now, since finding the default step can take long
        cpu.require_simulate_workspace(signals, atoms, run)
    if isinstance(batch.codes, SparseRows):
        batch = batch._replace(codes=densify(batch.codes, atoms))
    snapshots = steps // every + 1
    history: dict[str, Array] = {}
    if names := recorded(record, NAMES):
        width = atoms if picked is None else len(picked)
        history = empty_history(names, snapshots, len(signals), width, dtype)
    if supports is not None:
        history["supports"] = supports
    tau = number(tau, "tau", positive=True)
    dt, rate = step_size(problem, dt, tau, slope)

    sparse, reports, unconverged, states = back_end.of(dictionary).simulate(
        problem, batch, steps, rate, falling, tol, history, picked, every, run
    )
    blown_up = unconverged and reports["outcome"].max() in (_native.OVERFLOWED, _native.DIVERGED)
    if blown_up and rate > problem.safe_rate(slope):
        raise outcomes.blow_up_error(reports, dt, tau, problem.safe_rate(slope))
    return SimulationData(
        batch.shape, sparse, reports, unconverged, atoms, layout, None,
        states, history, picked is None, steps, every, dt, tol,
    )  # fmt: skip


def reconstruct(problem: Problem, codes: Any, threads: int | None, progress: bool | None) -> Array:
    codes = read(codes, "codes")
    dictionary, _, layout, _, _ = problem = problem_for(problem, None, codes)
    given, shape = code_rows(problem, codes, "codes")
    length, rows = dictionary.shape[0], math.prod(shape)
    require_memory(rows * length * dictionary.dtype.itemsize, "The reconstruction")
    signals = dictionary.native.reconstruct(given, rows, dictionary.run(threads, progress))
    return layout.user_signals(signals.reshape(*shape, length))


def objective(
    problem: Problem, Y: Any, codes: Any, joint: bool, threads: int | None, progress: bool | None
) -> Any:
    problem.require_lam("objective")
    if codes is None:
        raise TypeError("codes must be an array or a sparse matrix, not None")
    Y, codes = read_signals(Y), read(codes, "codes")
    problem, batch = gather(problem_for(problem, Y, codes, joint), Y, None, codes, "codes")
    assert batch.codes is not None
    run = problem.dictionary.run(threads, progress)
    values = problem.dictionary.native.objective(
        batch.signals, batch.codes, problem.penalty.native, run
    )
    if (bad := np.isnan(values)).any():
        raise ValueError(f"the activation or its cost returned NaN for row {bad.argmax()}")
    return values.reshape(batch.shape)[()]


def falling_lam(
    penalty: Penalty, lam_start: ArrayLike | None, weights: SignalWeights | None = None
) -> tuple[Array | None, float]:
    """The weights that λ falls from, and the largest slope of T on the way."""
    if lam_start is None:
        return None, penalty.slope
    start = penalty.per_atom(penalty.in_proportion(lam_start, "lam_start"), "lam_start")
    falls = penalty.weights < math.inf
    if (start[falls] == math.inf).any():
        raise ValueError("lam_start must be finite wherever lam is")
    # Allow for a float32 copy of the same number.
    if (start < penalty.weights * (1 - 1e-6))[falls].any():
        raise ValueError("lam_start must be at least lam, since λ falls from one to the other")
    lams = penalty.weights[None] if weights is None or weights.lam is None else weights.lam
    if start[falls].any() and not lams.any(axis=tuple(range(1, lams.ndim))).all():
        raise ValueError("lam_start needs lam > 0: a geometric fall never reaches 0")
    slope = regularity(penalty.activation, np.where(falls, start, 0), penalty.nonneg)[0]
    return np.where(falls, start, math.inf), max(penalty.slope, slope)


def step_size(problem: Problem, dt: float | None, tau: float, slope: float) -> tuple[float, float]:
    """dt and dt/τ."""
    if dt is None:
        rate = min(0.1, 0.9 * problem.safe_rate(slope))
        if rate < 1e-300:
            raise ValueError("Phi is so large that no safe dt exists in float64; rescale it")
        return rate * tau, rate
    dt = number(dt, "dt", positive=True)
    if not 1e-300 <= dt / tau < math.inf:
        raise ValueError(f"dt / tau must be finite and at least 1e-300, not {dt / tau}")
    return dt, dt / tau
