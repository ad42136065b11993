"""Codes an estimator's samples: dense ones at once, and sparse ones a chunk at a time."""

from dataclasses import replace
from typing import Any

import numpy as np
import scipy

from pylca._core import device, tuning
from pylca._core.arrays import is_sparse, real_array
from pylca._core.exclusions import read_exclusions
from pylca._core.scalars import count, flag, number
from pylca._lca import back_end, outcomes
from pylca._lca.calls import solve_batch
from pylca._lca.data import stacked
from pylca._lca.functional import solve
from pylca._lca.penalty import Penalty
from pylca._lca.problem import chosen_activation, prepare
from pylca._lca.results import Solution

_OF_NETWORK = "lam", "activation", "k", "error", "nonneg"


def check_settings(
    atoms: int, lam: Any, activation: Any, k: Any, error: Any, refit: Any, nonneg: Any
) -> None:
    """What `LCA` would check, without preparing a dictionary."""
    activation = chosen_activation(activation, lam, k, error)
    _refuse_rows(lam, error)
    flag(refit, "refit")
    if k is not None:
        count(k, "k", 0)
    if error is not None:
        number(error, "error")
    Penalty(activation, 1.0 if lam is None else lam, atoms, flag(nonneg, "nonneg"))


def _refuse_rows(lam: Any, error: Any) -> None:
    """A parameter must suit any samples, since a search or a pipeline passes other ones."""
    if np.ndim(lam) > 1 or np.ndim(error):
        name = "error" if np.ndim(error) else "lam"
        raise ValueError(
            f"an estimator's {name} is for all samples; pass one for each to transform"
        )


def solve_samples(atoms: Any, samples: Any, settings: dict[str, Any], **own: Any) -> Solution:
    """`settings` are the estimator's, and `own` the call's options, which may have rows."""
    _refuse_rows(settings["lam"], settings["error"])
    total, length = samples.shape
    own = {
        name: _by_sample(name, value, total, atoms.shape[0])
        for name, value in own.items()
        if value is not None
    }
    step = max(tuning.DENSE_CHUNK_ENTRIES // length, 1) if is_sparse(samples) else total
    common: dict[str, Any] = {"dtype": samples.dtype, "progress": False}
    if total <= step and own.keys() <= {"exclude", "mask"} and not is_sparse(own.get("mask")):
        return solve(atoms.T, samples, **settings, **own, **common)

    network = {name: settings[name] for name in _OF_NETWORK}
    options = {name: value for name, value in settings.items() if name not in _OF_NETWORK}
    gpu = device.parse(options.pop("device"))
    problem, parts = prepare(atoms.T, threads=settings["threads"], **network, **common), []
    back_end.place(problem.dictionary, gpu, None)
    for first in range(0, total, step):
        rows = slice(first, first + step)
        cut = {
            name: value[rows] if _has_rows(name, value) else value for name, value in own.items()
        }
        if is_sparse(cut.get("mask")):
            cut["mask"] = cut["mask"].toarray()
        part = solve_batch(problem, samples[rows], progress=False, **options, **cut)
        # A solution keeps its signals, which must not all be dense at once.
        parts.append(replace(part, signals=np.empty((0, length)), weights=None, mask=None))
    data = stacked(parts)
    outcomes.report(data)
    return Solution(data)


def _by_sample(name: str, value: Any, samples: int, atoms: int) -> Any:
    """The argument as an array or a sparse matrix, once it is known to suit the samples."""
    if name == "exclude":
        excluded, batch = read_exclusions(value, atoms, "atoms")
        value = excluded.matrix(atoms)
    elif name == "mask" and is_sparse(value):
        value, batch = scipy.sparse.csr_array(value), value.shape[:-1]
    else:
        value = real_array(value, name)
        value = value[:, 0] if name == "error" and value.shape[1:] == (1,) else value
        batch = value.shape if name == "error" else value.shape[:-1]
    if batch not in ((), (1,), (samples,)):
        raise ValueError(f"{name} has {' × '.join(map(str, batch))} rows, but X has {samples}")
    return value


def _has_rows(name: str, value: Any) -> bool:
    return bool(value.ndim == (1 if name == "error" else 2) and value.shape[0] > 1)
