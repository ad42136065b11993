"""`solve` and `select` for NumPy's arrays. Rows that the GPU leaves finish on the CPU."""

import math
from collections.abc import Callable

import numpy as np
import scipy

from pylca import _native
from pylca._core import device, run_options, tuning
from pylca._core.arrays import Array
from pylca._core.run_options import RunOptions
from pylca._core.sparse import SparseRows
from pylca._lca import cpu
from pylca._lca.back_end import has_solver
from pylca._lca.batch import Batch
from pylca._lca.gpu import selection, transfer, working_sets
from pylca._lca.gpu.certificate import Weights
from pylca._lca.gpu.solved import Solved
from pylca._lca.problem import Callback, Problem


def solve(
    problem: Problem, batch: Batch, run: RunOptions, callback: Callback | None = None
) -> cpu.Output:
    """See `cpu.solve`, which takes the calls that have no kernel."""
    Phi, penalty, (tol, max_iter) = problem.dictionary.on_device, problem.penalty, problem.stop
    if not (_is_plain(problem, batch, callback) and has_solver(penalty.activation)):
        return cpu.solve(problem, batch, run, callback)

    def on_gpu(rows: slice) -> Solved:
        lam = transfer.lam(Phi, penalty, batch, rows)
        weights = Weights(lam, transfer.ridges(Phi, penalty), penalty.nonneg)
        signals, init = transfer.signals(Phi, batch, rows), transfer.codes(Phi, batch, rows, "init")
        return working_sets.solve(Phi, signals, weights, tol, max_iter, init)

    def on_cpu(rest: Batch, taken: int, gram: bool) -> cpu.Output:
        left = problem.with_arguments(None, None, max_iter - taken)
        return cpu.solve(left, rest, run, None, gram)

    pieces = working_sets.pieces(Phi, len(batch.signals))
    return _in_pieces(problem, batch, run, pieces, working_sets.METHOD, on_gpu, on_cpu)


def select(
    problem: Problem, batch: Batch, k: int | None, run: RunOptions, callback: Callback | None
) -> cpu.Output:
    """See `cpu.select`, which takes the calls that have no kernel."""
    Phi, penalty, (tol, max_iter) = problem.dictionary.on_device, problem.penalty, problem.stop
    most = min(*Phi.shape, max_iter, tuning.GPU_MAX_WORKING_SET)
    if not (_is_plain(problem, batch, callback) and batch.errors is None and k and k <= most):
        return cpu.select(problem, batch, k, run, callback)

    def on_gpu(rows: slice) -> Solved:
        signals, lam = transfer.signals(Phi, batch, rows), transfer.lam(Phi, penalty, batch, rows)
        solved = selection.select(Phi, signals, lam < math.inf, penalty.nonneg, k, tol)
        solved.reports["iterations"] *= solved.finished  # the CPU starts those rows afresh
        return solved

    def on_cpu(rest: Batch, _: int, gram: bool) -> cpu.Output:
        return cpu.select(problem, rest._replace(codes=None), k, run, None, gram)

    pieces = selection.pieces(Phi, len(batch.signals), k)
    return _in_pieces(problem, batch, run, pieces, selection.METHOD, on_gpu, on_cpu)


def _is_plain(problem: Problem, batch: Batch, callback: Callback | None) -> bool:
    is_matrix = len(problem.dictionary.on_device.code_shape) == 1
    return is_matrix and len(batch.signals) > 0 and batch.mask is None and callback is None


def _in_pieces(
    problem: Problem,
    batch: Batch,
    run: RunOptions,
    pieces: list[slice],
    method: str,
    on_gpu: Callable[[slice], Solved],
    on_cpu: Callable[[Batch, int, bool], cpu.Output],
) -> cpu.Output:
    """`on_cpu` gets the unfinished rows, their most iterations, and whether they repay ΦᵀΦ."""
    count, atoms, parts = len(batch.signals), problem.dictionary.shape[1], []
    with device.running(problem.dictionary.on_device.device), run_options.progress(run) as show:
        for rows in pieces:
            dense, finished, fields = on_gpu(rows)
            own = transfer.reports("solve", method, **fields)
            parts.append((transfer.sparse(dense), own, device.download(finished)))
            del dense  # before the next piece takes its memory
            show(rows.stop / count)
    sparse, records, flags = zip(*parts, strict=True)
    codes, reports = transfer.joined(sparse), np.concatenate(records)
    if len(left := np.flatnonzero(~np.concatenate(flags))):
        weights = batch.weights and batch.weights.of_rows(left)
        rest = Batch((len(left),), batch.signals[left], None, _taken(codes, left, atoms), weights)
        taken = reports["iterations"][left]
        repays = tuning.ATOMS_PER_SIGNAL_FOR_GRAM * len(left) >= atoms
        more, later, _, _ = on_cpu(rest, int(taken.max()), repays)
        later["iterations"] += taken
        later["methods"] |= reports["methods"][left]
        reports[left], order = later, np.arange(count)
        order[left] = count + np.arange(len(left))
        codes = _taken(transfer.joined([codes, SparseRows(*more)]), order, atoms)
    unconverged = int(np.count_nonzero(reports["outcome"] != _native.CONVERGED))
    return codes, reports, unconverged, batch.signals.copy()


def _taken(codes: SparseRows, rows: Array, atoms: int) -> SparseRows:
    shape = len(codes.indptr) - 1, atoms
    own = scipy.sparse.csr_array((codes.data, codes.indices, codes.indptr), shape)[rows]
    return SparseRows(own.indptr.astype(np.int64), own.indices.astype(np.int32), own.data)
