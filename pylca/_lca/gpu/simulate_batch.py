"""`simulate` for NumPy's arrays: the batch goes through `Euler` in pieces."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from pylca import _native
from pylca._core import device, methods, run_options
from pylca._core.arrays import Array
from pylca._core.run_options import RunOptions
from pylca._lca import cpu
from pylca._lca.batch import Batch
from pylca._lca.gpu import euler, transfer
from pylca._lca.problem import Problem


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
) -> cpu.Output:
    """See `cpu.simulate`, which takes the calls that have no kernel."""
    arguments = problem, batch, steps, rate, lam_start, tol, history, neurons, every, run
    Phi, penalty, count = problem.dictionary.on_device, problem.penalty, len(batch.signals)
    if not (count and euler.has_kernel(penalty.activation, rate)):
        return cpu.simulate(*arguments)
    states, codes, parts = np.empty((count, Phi.shape[1]), batch.signals.dtype), [], []
    with device.running(Phi.device), run_options.progress(run) as show:
        picked = None if neurons is None else device.upload(neurons, Phi.device)
        for rows in euler.pieces(Phi, count):

            def show_step(step: int, rows: slice = rows) -> None:
                show((rows.start + (rows.stop - rows.start) * step / steps) / count)

            piece = _start(problem, batch, rows, steps, rate, lam_start, tol)
            own = {name: array[:, rows] for name, array in history.items()}
            _record(piece, own, picked, every, show_step)
            piece.advance(steps, show_step)
            torch.from_numpy(states[rows]).copy_(transfer.flat(piece.states))
            codes.append(transfer.sparse(piece.codes))
            parts.append(_reports(piece, tol))
            del piece  # before the next one takes its memory
    reports = np.concatenate(parts)
    # After safe steps, it may be only Φᵀy that overflowed. The engine rescales, and so avoids that.
    overflowed = (reports["outcome"] == _native.OVERFLOWED).any()
    if overflowed and rate <= problem.safe_rate(penalty.slope):
        return cpu.simulate(*arguments)
    unconverged = int(np.count_nonzero(reports["outcome"] != _native.CONVERGED))
    return transfer.joined(codes), reports, unconverged, states


def _start(
    problem: Problem,
    batch: Batch,
    rows: slice,
    steps: int,
    rate: float,
    lam_start: Array | None,
    tol: float | None,
) -> euler.Euler:
    Phi, penalty, mask = problem.dictionary.on_device, problem.penalty, None
    if batch.mask is not None:
        observed = batch.mask if len(batch.mask) == 1 else batch.mask[rows]
        mask = device.upload(observed, Phi.device).view(-1, *Phi.signal_shape)
    return euler.Euler(
        Phi,
        transfer.signals(Phi, batch, rows),
        transfer.lam(Phi, penalty, batch, rows),
        penalty.activation,
        penalty.nonneg,
        steps,
        rate,
        u0=transfer.codes(Phi, batch, rows, "u0"),
        ridges=transfer.ridges(Phi, penalty),
        lam_start=None if lam_start is None else transfer.by_atom(Phi, lam_start),
        mask=mask,
        tol=tol,
    )


def _record(
    run: euler.Euler,
    history: dict[str, Array],
    neurons: Tensor | None,
    every: int,
    show: Callable[[int], None],
) -> None:
    """Runs up to the last snapshot."""
    for snapshot in range(max(map(len, history.values()), default=0)):
        run.advance(snapshot * every, show)
        values = {}
        for name, whole in ("states", run.states), ("codes", run.codes):
            if name in history:
                values[name] = transfer.flat(whole)[:, slice(None) if neurons is None else neurons]
        if "objective" in history or "error" in history:
            values["objective"], values["error"] = run.fit()
        if "active" in history:
            values["active"] = transfer.flat(run.codes).count_nonzero(1)
        if "residual" in history:
            values["residual"] = run.residual()
        for name, array in history.items():
            array[snapshot : None if run.has_settled else snapshot + 1] = device.download(
                values[name]
            )
        if run.has_settled:
            return


def _reports(run: euler.Euler, tol: float | None) -> Array:
    objective, (first, *others) = run.fit()[0], run.methods or [euler.PRODUCTS]
    reports = transfer.reports(
        "simulate",
        first,
        objective=objective,
        residual=run.residual(),
        iterations=run.taken,
        outcome=run.outcomes(objective),
    )
    for name in others:
        reports["methods"] |= methods.bit("simulate", name)
    if tol is not None:
        late = (reports["residual"] > tol) & (reports["outcome"] == _native.CONVERGED)
        reports["outcome"][late] = _native.OUT_OF_ITERATIONS
    return reports
