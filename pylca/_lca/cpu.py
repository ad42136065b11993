"""The CPU back end: it hands a whole batch to the extension.

The public functions here are the seam between the calls and a back end. Their arguments are already
checked. They return the sparse codes, a report for each signal, the number of signals that did not
converge, and one more array: a copy of the signals, or the last states.
"""

from typing import Any

import numpy as np

from pylca import _native
from pylca._core import planner
from pylca._core.arrays import Array
from pylca._core.memory_limit import require_memory
from pylca._core.run_options import RunOptions
from pylca._dictionary.layout import Grid
from pylca._dictionary.prepared import Dictionary
from pylca._lca.batch import Batch
from pylca._lca.penalty import Penalty
from pylca._lca.problem import Callback, Problem
from pylca.activations import ElasticNet, Soft

Output = tuple[tuple[Array, Array, Array], Array, int, Array]

_ADVICE = "use smaller or fewer signals, fewer filters or threads, or a larger stride"


def solve(
    problem: Problem,
    batch: Batch,
    run: RunOptions,
    callback: Callback | None = None,
    gram: bool = True,
) -> Output:
    """Without `gram`, a Gram matrix that the dictionary has deferred stays so."""
    dictionary, arguments = _for_solver(problem, batch, len(batch.signals), run, gram)
    return dictionary.native.solve(*arguments, batch.codes, *problem.stop, callback, run)


def solve_within(
    problem: Problem, batch: Batch, run: RunOptions, callback: Callback | None
) -> tuple[Output, Array]:
    """Basis pursuit denoising, to the batch's errors. It also returns each signal's λ."""
    assert batch.errors is not None
    dictionary, arguments = _for_solver(problem, batch, len(batch.signals), run)
    return dictionary.native.solve_within(
        *arguments, batch.codes, batch.errors, *problem.stop, callback, run
    )


def select(
    problem: Problem,
    batch: Batch,
    k: int | None,
    run: RunOptions,
    callback: Callback | None,
    gram: bool = True,
) -> Output:
    """Greedy least squares, up to `k` atoms or down to the batch's errors."""
    dictionary, arguments = _for_solver(problem, batch, len(batch.signals), run, gram)
    return dictionary.native.select(*arguments, k, batch.errors, *problem.stop, callback, run)


def refit(problem: Problem, batch: Batch, run: RunOptions) -> Output:
    """Least squares on the support of the batch's codes."""
    assert batch.codes is not None
    dictionary, arguments = _for_solver(problem, batch, 0, run)
    return dictionary.native.refit(*arguments, batch.codes, run)


def path(problem: Problem, penalties: list[Penalty], batch: Batch, run: RunOptions) -> Output:
    """Solves one signal for each penalty in turn, from the codes of the one before."""
    # Only the lasso and the elastic net may go without, as every method gives them the same answer.
    gram = not isinstance(problem.penalty.activation, Soft | ElasticNet) or planner.path_needs_gram(
        *problem.dictionary.shape, len(penalties)
    )
    dictionary, (signal, mask, _, _) = _for_solver(problem, batch, len(penalties), run, gram)
    natives = [penalty.native for penalty in penalties]
    return dictionary.native.path(signal, mask, natives, *problem.stop, run)


def simulate(
    problem: Problem,
    batch: Batch,
    steps: int,
    rate: float,
    lam_start: Array | None,
    tol: float | None,
    history: dict[str, Array],
    neurons: Array | None,
    every: int,
    run: RunOptions,
) -> Output:
    """`rate` is dt/τ. The snapshots of `neurons`, or of all if it is None, go into `history`."""
    dictionary, penalty, (_, signals, mask, u0, weights, _) = (
        problem.dictionary,
        problem.penalty,
        batch,
    )
    assert not isinstance(u0, tuple)
    if mask is not None:
        dictionary, mask = _masked(dictionary, mask, signals, len(signals), steps, run)
    return dictionary.with_gram(run).native.simulate(
        signals, mask, penalty.native, weights and weights.native(penalty), lam_start, u0,
        steps, rate, tol, history, neurons, every, run,
    )  # fmt: skip


def _for_solver(
    problem: Problem, batch: Batch, solves: int, run: RunOptions, gram: bool = True
) -> tuple[Dictionary, tuple[Array, Array | None, _native.Penalty, Any]]:
    """The dictionary to run on, and the arguments with which every solver starts."""
    dictionary, penalty, (_, signals, mask, _, weights, _) = (
        problem.dictionary,
        problem.penalty,
        batch,
    )
    if type(problem.layout.base) is Grid:
        _require_solve_workspace(signals, dictionary.shape[1], run)
    if mask is not None:
        dictionary, mask = _masked(dictionary, mask, signals, solves, None, run)
    if dictionary.defers_gram and gram and mask is None:
        dictionary = dictionary.with_gram(run)
    return dictionary, (signals, mask, penalty.native, weights and weights.native(penalty))


def _masked(
    dictionary: Dictionary,
    mask: Array,
    signals: Array,
    runs: int,
    steps: int | None,
    run: RunOptions,
) -> tuple[Dictionary, Array | None]:
    """The dictionary and the mask to run on. A shared mask may be folded into the dictionary."""
    shared = len(mask) == 1 and dictionary.has_gram
    if shared and planner.shared_mask_gets_gram(dictionary.shape[1], runs, steps):
        return dictionary.restricted(mask[0], run), None
    return dictionary, np.broadcast_to(mask, signals.shape)


# On a convolution, a call's working memory far exceeds its results. The coefficients of these
# estimates are bytes, fitted to the peak address space of the kernels.


def _require_solve_workspace(signals: Array, atoms: int, run: RunOptions) -> None:
    """This assumes sparse codes, since their number is not known before they are found."""
    (count, length), itemsize = signals.shape, signals.itemsize
    active = min(length, atoms // 8)
    # Signals are correlated in groups of 128 bytes, and each thread solves one signal at a time.
    scanned, solved = min(count, 128 // itemsize), _busy_threads(count, run)
    size = scanned * (itemsize * atoms + 26 * length + 20 * active)
    size += solved * (8 * atoms + 50 * length + 650 * active)
    require_memory(signals.nbytes + size, "The solver's workspace", _ADVICE)


def require_simulate_workspace(signals: Array, atoms: int, run: RunOptions) -> None:
    (count, length), itemsize = signals.shape, signals.itemsize
    each = (48 + 28 * itemsize) * atoms + (50 + 8 * itemsize) * length
    size = count * atoms * itemsize + _busy_threads(count, run) * each
    require_memory(size, "The simulation's workspace", _ADVICE)


def _busy_threads(signals: int, run: RunOptions) -> int:
    return min(signals, run.threads or _native.default_threads())
