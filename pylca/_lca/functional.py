"""`pylca.solve`: sparse coding without keeping a network."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from pylca._activation.base import Activation
from pylca._core.device import DeviceLike, parse
from pylca._lca import outcomes
from pylca._lca.batch import read_signals
from pylca._lca.calls import solve_batch
from pylca._lca.one_shot import prepare_for_batch
from pylca._lca.problem import Callback, Problem, chosen_activation, prepare
from pylca._lca.results import Solution


def solve(
    Phi: Any,
    Y: Any,
    lam: ArrayLike | None = None,
    activation: Activation | None = None,
    *,
    k: int | None = None,
    error: ArrayLike | None = None,
    exclude: Any = None,
    joint: bool = False,
    refit: bool = False,
    nonneg: bool = False,
    dtype: DTypeLike | None = None,
    mask: ArrayLike | None = None,
    init: Any = None,
    tol: float | None = None,
    max_iter: int | None = None,
    callback: Callback | None = None,
    device: DeviceLike = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> Solution:
    """`LCA(Phi, lam, ...).solve(Y, ...)`, preparing only what this call needs.

    A large `Phi` is borrowed unless the batch repays a copy. The solution's `states` then raise an
    error if they are first read after it has changed.
    """
    gpu = parse(device)
    signals, activation = read_signals(Y), chosen_activation(activation, lam, k, error)

    def prepare_as(given: Any, copy: bool, gram_limit: int) -> Problem:
        return prepare(given, None, activation, nonneg, dtype, copy, gram_limit, threads, progress)

    # A few signals can show how active a batch is only if they all have the same problem.
    alike = lam is not None and np.ndim(lam) < 2 and exclude is None and joint is False
    trial_lam = lam if alike else None
    gpu = gpu if error is None and callback is None else None
    problem = prepare_for_batch(
        prepare_as, Phi, activation, dtype, signals, mask, threads, trial_lam, k,
        joint is not False, gpu,
    )  # fmt: skip
    data = solve_batch(
        problem, signals, lam, mask, init, tol, max_iter, threads, progress, callback,
        k, error, exclude, joint, refit,
    )  # fmt: skip
    outcomes.report(data)
    return Solution(data)
