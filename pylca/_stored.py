"""Opens what earlier releases pickled. No other module knows about their formats.

Releases 0.1.0 and 0.2.0 pickled private attributes, and named the private modules of their time.
`register_old_names` makes those names resolve: a public class to today's class, and a private one
to a stand-in that yields plain data. `upgrade` then converts each state to today's form, which
`pylca._core.state` describes. Here the states of those two releases count as format 0.
"""

import math
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

State = dict[str, Any]

# ---- Old names ----

# The public names, by the module that held them.
_PUBLIC = {
    "_config": ("get_include", "show_config"),
    "_convolution": ("Convolution",),
    "_errors": ("ConvergenceWarning", "TooLargeError"),
    "_export._sources": ("Budget",),
    "_fixed_stream": ("FixedStream",),
    "_group": ("Group",),
    "_hopfield": ("Hopfield",),
    "_hopfield_results": ("Retrieval",),
    "_lca": ("LCA",),
    "_lca_results": ("Simulation", "Solution"),
    "_one_shot": ("solve",),
    "_path": ("Path",),
    "_stream": ("Stream",),
}


def _dictionary(Phi: Any, dtype: Any, copy: bool, gram_limit: int, run: Any = None) -> State:
    dtype = getattr(dtype, "name", dtype)
    return {"Phi": Phi, "csc": None, "shape": Phi.shape, "dtype": dtype, "gram_limit": gram_limit}


def _penalty(activation: Any, lam: Any, atoms: int, nonneg: bool, layout: Any = None) -> State:
    return {"activation": activation, "lam": lam, "nonneg": nonneg}


def _grid(signal_shape: tuple[int, ...], code_shape: tuple[int, ...]) -> State:
    return {"signal_shape": signal_shape, "code_shape": code_shape}


class _Run(NamedTuple):
    threads: int
    open_bar: str | None
    open_at_once: bool


class _Learner:
    """It only holds the attributes, until the estimator's state is upgraded."""


def _compiled(f: Any, slope: float, cost: Any) -> Any:
    return sys.modules["pylca"].jit.activation(f, slope=slope, cost=cost)


# The stand-ins for private names, by the module that held them.
_PRIVATE: dict[str, dict[str, Any]] = {
    "_dictionary": {"Dictionary": _dictionary},
    "_layout": {"FLAT": None, "Grid": _grid},
    "_learn._learner": {"Learner": _Learner},
    "_penalty": {"Penalty": _penalty},
    "_run": {"Run": _Run, "_bar_if_watched": "automatic", "ProgressBar": "always"},
    "jit._activation": {"Compiled": _compiled},
}


def register_old_names() -> None:
    """Call this once `pylca` has its public names."""
    package = sys.modules["pylca"]
    public = {
        old: {name: getattr(package, name) for name in names} for old, names in _PUBLIC.items()
    }
    for old, names in (public | _PRIVATE).items():
        # Some old modules are now packages of the same name.
        module = sys.modules.setdefault(f"pylca.{old}", ModuleType(f"pylca.{old}"))
        vars(module).update(names)


# ---- Old states ----

_OUTCOME_NUMBERS = {
    "converged": 0,
    "out_of_iterations": 1,
    "out_of_precision": 2,
    "no_fixed_point": 3,
    "overflowed": 4,
    "diverged": 5,
    "not_a_number": 6,
}


def _without_underscores(old: State) -> State:
    return {name.lstrip("_"): value for name, value in old.items()}


def _network(old: State) -> State:
    return {
        "dictionary": _dictionary(old["Phi"], old["dtype"], old["copy"], old["gram_limit"]),
        "penalty": {name: old[name] for name in ("activation", "lam", "nonneg")},
        "sparsity": None,
    }


def _coding(old: State) -> State:
    """What solutions and simulations share. In 0.1.0 every dictionary was a matrix."""
    return {
        **{name: old[f"_{name}"] for name in ("unconverged", "atoms")},
        "batch": (len(old["_reports"]),) if old["_batched"] else (),
        "codes": dict(zip(("indptr", "indices", "data"), old["_sparse"], strict=True)),
        "reports": {name: old["_reports"][name] for name in old["_reports"].dtype.names},
        "outcome_numbers": _OUTCOME_NUMBERS,
        "layout": old.get("_layout"),
        "method": "unknown",
    }


def _solution(old: State) -> State:
    threads, open_bar, open_at_once = old["_run"]
    progress = None if open_bar == "automatic" else open_at_once
    return _coding(old) | {
        **{name: old[f"_{name}"] for name in ("dictionary", "penalty", "signals", "mask")},
        "run": {"threads": threads or None, "progress": progress},
        "stop": {"tol": old["_tol"], "max_iter": old["_max_iter"]},
        "by_signal": None,
        "sought": "lam",
        "states": old.get("_dense_states"),
    }


def _path(old: State) -> State:
    # The parts are solutions that have been opened already.
    parts = [part.__getstate__() for part in old["_parts"]]
    lams = np.array([part["penalty"]["lam"] for part in parts])
    return _solution(old) | {"lams": old["_lams"], "by_signal": {"lam": lams}}


def _simulation(old: State) -> State:
    return _coding(old) | {
        **{name: old[f"_{name}"] for name in ("states", "history", "steps", "every", "tol")},
        "all_neurons": old.get("_all_neurons", True),
        "dt": old["dt"],
    }


def _stream(old: State) -> State:
    net, *arguments = old["arguments"]
    return {
        **net.__getstate__(),
        **{name: old[name] for name in ("states", "frame", "largest_drive")},
        "arguments": dict(zip(("steps", "dt", "tau", "lam_start", "warm"), arguments, strict=True)),
        "states_lo": old["low_parts"],
    }


def _fixed_stream(old: State) -> State:
    # Release 0.2.0 had one scale for all atoms, and did not record an unsafe step.
    added = {"shifts": None, "output_shift": old["tables"]["code_shift"], "unsafe_step": None}
    tables = added | old["tables"]
    return old | {"method": "euler", "tables": tables, "problem": _rounded(tables), "tuning": None}


def _rounded(tables: State) -> State:
    """The problem that the integer tables solve, since that release did not keep the exact one."""
    kinds = sys.modules["pylca"].activations
    slope, relief = (math.ldexp(tables[name][0], -tables[name][1]) for name in ("slope", "relief"))
    activation = kinds.ElasticNet(1 / slope - 1) if 0 < slope < 1 else kinds.Soft()
    if relief:
        activation = kinds.SCAD(2 + 1 / relief) if tables["knee"] else kinds.MCP(1 + 1 / relief)
    state_exponent = tables["code_exponent"] - tables["code_shift"]
    lam = np.ldexp(tables["lam"][-1].astype(np.float64), state_exponent).squeeze()
    Phi = tables["atoms"].T * tables["weight_scale"]
    return {
        "dictionary": _dictionary(Phi, tables["dtype"], True, 0),
        "penalty": _penalty(activation, lam, Phi.shape[1], tables["nonneg"]),
        "sparsity": None,
    }


def _retrieval(old: State) -> State:
    statistics = old["_readings"]
    return {
        **{name: old[f"_{name}"] for name in ("batched", "states", "iterations", "converged")},
        "history": old["_history"],
        "statistics": {name: statistics[name] for name in ("energy", "weight", "entropy", "index")},
        "tol": old.get("_tol", float("nan")),  # 0.1.0 did not record it
        "method": "unknown",
    }


def _estimator(old: State) -> State:
    attributes = dict(old)
    if learner := attributes.pop("_learner", None):
        attributes["learner"] = _learner(_without_underscores(vars(learner)))
    return {"attributes": attributes}


def _learner(old: State) -> State:
    """That release summed all products of codes, over a tenth of the steps of about 512 signals.

    Only their diagonal sets today's step sizes.
    """
    atoms, signals = old["atoms"], 512 * old["steps"]
    squares = old["overlaps"][:, 0].diagonal().astype(np.float64)
    return {
        "atoms": {
            **dict.fromkeys(("filters", "average"), old["filters"]),
            "use": (old["unit"] or 0) * np.sqrt(squares / (512 + signals / 11)),
            "age": 512.0 * old["ages"],
            "idle": np.zeros(atoms),
            "convolved": False,
        },
        "was_given": old["was_given"],
        "rng": old["rng"].bit_generator.state,
        "steps": old["steps"],
        "signals": signals,
        "trial": None,
    }


_UPGRADES: dict[str, Callable[[State], State]] = {
    "activation": dict,
    "Convolution": dict,
    "estimator": _estimator,
    "FixedStream": _fixed_stream,
    "Group": lambda old: {"groups": old["_groups"]},
    "LCA": _network,
    "Path": _path,
    "record": _without_underscores,
    "Retrieval": _retrieval,
    "Simulation": _simulation,
    "Solution": _solution,
    "Stream": _stream,
}


def upgrade(kind: str, old: State) -> State:
    """Today's fields for a state of an earlier format.

    A memory needs no upgrade: those releases pickled it as a call of the public constructor.
    """
    return _UPGRADES[kind](old)
