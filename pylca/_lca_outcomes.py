"""Turns the kernels' outcomes into errors and warnings that say what to change."""

import warnings

import numpy as np

from pylca import _native
from pylca._activation import not_a_number
from pylca._arrays import FLOAT32, Array, DType
from pylca._errors import ConvergenceWarning

# These are called by a method of LCA, which the user called.
_USER = 3


def _refuse_failures(reports: Array, dtype: DType, what: str) -> None:
    for report in reports[reports["outcome"] == _native.NOT_A_NUMBER]:
        raise not_a_number(report["objective"], report["gap"])
    overflowed = reports["outcome"] == _native.OVERFLOWED
    if overflowed.any():
        wider = ", or use dtype=float64" if dtype == FLOAT32 else ""
        raise ValueError(
            f"the {what} for row {overflowed.argmax()} of Y are too large for {dtype}; "
            f"rescale Phi or Y{wider}"
        )


def report_solve(reports: Array, dtype: DType, tol: float, max_iter: int) -> None:
    _refuse_failures(reports, dtype, "codes")
    outcomes = reports["outcome"]
    failed = outcomes != _native.CONVERGED
    advice = []
    if (outcomes == _native.OUT_OF_ITERATIONS).any():
        advice.append(f"raise max_iter (now {max_iter})")
    if (outcomes == _native.OUT_OF_PRECISION).any():
        wider = "use dtype=float64, or " if dtype == FLOAT32 else ""
        advice.append(f"{dtype} cannot resolve the optimum, so {wider}raise tol or lam")
    if (outcomes == _native.NO_FIXED_POINT).any():
        advice.append(
            "neurons keep switching where the activation jumps, so use atoms of norm at most 1 or "
            "a continuous activation"
        )
    measure = "residual" if np.isnan(reports["gap"][0]) else "gap"
    warnings.warn(
        f"{failed.sum()} of {len(reports)} signals did not reach a {measure} of {tol:g} (the first "
        f"is row {failed.argmax()}, and the worst {measure} is "
        f"{reports[measure][failed].max():.1e}); " + "; ".join(advice),
        ConvergenceWarning,
        stacklevel=_USER,
    )


def blow_up_error(reports: Array, dt: float, tau: float, max_step: float) -> ValueError:
    row = np.argmax(reports["outcome"] >= _native.OVERFLOWED)
    return ValueError(
        f"the simulation of row {row} blew up at dt = {dt:.6g}; the safe step is "
        f"dt <= max_step * tau = {max_step * tau:.6g}"
    )


def report_simulate(reports: Array, dtype: DType, tol: float | None, steps: int) -> None:
    _refuse_failures(reports, dtype, "states")
    if tol is not None and (failed := reports["residual"] > tol).any():
        warnings.warn(
            f"{failed.sum()} of {len(reports)} signals did not reach a residual of {tol:g} in "
            f"{steps} steps (the worst is {reports['residual'].max():.1e}); raise steps or tol, "
            "or call solve for the fixed point",
            ConvergenceWarning,
            stacklevel=_USER,
        )
