"""Prepares Φ for a single batch, with only what that batch repays."""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from pylca._activation.base import Activation
from pylca._core import arrays, gram_cost, planner, tuning
from pylca._core.arrays import Array
from pylca._core.device import Device
from pylca._core.errors import TooLargeError
from pylca._core.scalars import count
from pylca._dictionary.prepared import is_dense
from pylca._lca import back_end
from pylca._lca.batch import signal_rows
from pylca._lca.calls import solve_batch
from pylca._lca.problem import Problem
from pylca.activations import ElasticNet, Hard, Soft

# Takes Φ, `copy` and `gram_limit`.
Prepare = Callable[[Any, bool, int], Problem]


def prepare_for_batch(
    prepare: Prepare,
    Phi: Any,
    activation: Activation,
    dtype: DTypeLike | None,
    Y: Array,
    mask: ArrayLike | None,
    threads: int | None,
    trial_lam: ArrayLike | None,
    k: int | None,
    joint: bool,
    gpu: "Device | None" = None,
) -> Problem:
    """With `trial_lam`, a few signals may be solved at that λ, to see how active they are.

    Φ goes to the `gpu` only if that has a kernel for the call.
    """
    if not is_dense(Phi):
        return prepare(Phi, False, 0)
    on_disk, Phi = isinstance(Phi, np.memmap), arrays.complex_array(Phi, "Phi")
    if Phi.ndim != 2 or not Phi.size:
        return prepare(Phi, False, 0)
    parts = 2 if arrays.is_complex(Phi) or arrays.is_complex(dtype) else 1
    (length, atoms), signals = (parts * size for size in Phi.shape), math.prod(Y.shape[:-1])
    plain = parts == 1 and not (arrays.is_complex(Y) or joint) and mask is None
    if gpu is not None and plain and (k is not None or back_end.has_solver(activation)):
        problem = prepare(Phi, False, 0)
        back_end.place(problem.dictionary, gpu, None)
        return problem
    if mask is None and planner.is_worth_reducing(length, atoms):
        return prepare(Phi, False, tuning.GRAM_LIMIT)

    borrowed: Problem | None = None
    sharing = planner.signals_sharing_gram(signals, atoms, None if mask is None else np.ndim(mask))
    dtype = arrays.part_type(dtype, Phi.dtype)
    size = length * atoms * dtype.itemsize
    large = planner.is_worth_borrowing(size)
    # A joint problem forms the Gram matrices of its working sets, and reads no other.
    if (joint and k is None) or atoms * atoms * dtype.itemsize >= tuning.GRAM_LIMIT:
        gram = False
    elif k is not None:
        gram = sharing * count(k, "k", 0) >= tuning.SELECTIONS_PER_ATOM_FOR_GRAM * atoms
    elif isinstance(activation, Hard) or (
        Phi.size <= tuning.MAX_ENTRIES_SOLVED_WHOLE
        and not isinstance(activation, Soft | ElasticNet)
    ):
        gram = tuning.ATOMS_PER_SIGNAL_FOR_GRAM * sharing >= atoms
    elif (
        trial_lam is not None
        and parts == 1
        and not arrays.is_complex(Y)
        and (trials := gram_cost.trial_signals(length, atoms, sharing))
    ):
        borrowed = prepare(Phi, False, 0)
        activity = _activity(borrowed.with_arguments(trial_lam), Y, mask, trials, threads)
        gram = gram_cost.pays(length, atoms, sharing, activity)
    else:
        gram = gram_cost.pays(length, atoms, sharing, gram_cost.assumed(length, atoms))

    by_columns = large and Phi.flags.c_contiguous and Phi.real.dtype == dtype
    transposes = by_columns and planner.is_worth_transposing(signals, atoms)
    transposes |= parts == 2 and size <= tuning.ONE_SHOT_COMPLEX_COPY_BYTES
    may_copy = not large or (size <= tuning.ONE_SHOT_COPY_BYTES and not on_disk)
    if may_copy and (gram or transposes):
        # A copy only saves time, so the call goes on without one that does not fit.
        with suppress(TooLargeError):
            return prepare(Phi, True, tuning.GRAM_LIMIT if gram else 0)
    return borrowed or prepare(Phi, False, 0)


def _activity(
    problem: Problem, Y: Array, mask: ArrayLike | None, trials: int, threads: int | None
) -> gram_cost.Activity:
    """Solves a few signals from all over the batch."""
    signals = signal_rows(problem, Y, mask).signals
    some = signals[(2 * np.arange(trials) + 1) * len(signals) // (2 * trials)]
    # An entry that is not finite is reported later, with its row in the whole batch.
    some[~np.isfinite(some)] = 0
    trial = solve_batch(
        problem, some, None, mask, None, 1e-3, tuning.TRIAL_MAX_ITERATIONS, threads, False
    )
    return gram_cost.measured(len(trial.sparse[2]) / trials, trial.reports["iterations"].mean())
