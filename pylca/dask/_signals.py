"""`solve` and `simulate` over the chunks of a Dask array of signals."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import dask
import dask.array as da
import distributed
import numpy as np
import scipy.sparse

from pylca import _lca_outcomes
from pylca._arrays import Array, check_shape, is_sparse
from pylca._errors import ConvergenceWarning
from pylca._lca import LCA
from pylca._lca_calls import simulate_batch, solve_batch
from pylca._lca_results import Simulation, Solution, stacked

_CALLS: dict[str, Callable[..., Any]] = {"solve": solve_batch, "simulate": simulate_batch}
_PER_SIGNAL = ("mask", "init", "u0")


class Lazy:
    """A result that is yet to be computed.

    Its attributes are those of a `Solution` or a `Simulation`, as Dask arrays; the chunks of
    `sparse` are SciPy CSR arrays. Compute those that you need together, to share the work.
    """

    def __init__(self, network: Any, blocks: list[Any], sizes: tuple[int, ...], empty: Any) -> None:
        self._network, self._blocks, self._sizes, self._empty = network, blocks, sizes, empty
        self._checked = [dask.delayed(_checked)(block) for block in blocks]

    def compute(self, **options: Any) -> Solution | Simulation:
        """The ordinary result, on this machine. The options are those of `dask.compute`."""
        parts = dask.compute(*self._blocks, **options)
        fields = {**self._empty._fields(), **stacked(parts)}
        result: Solution | Simulation = type(self._empty)(**fields)
        _lca_outcomes.report(result)
        return result

    def _array(self, read: Callable[[Any], Any], axis: int = 0) -> Any:
        meta = read(self._empty)
        if not hasattr(meta, "shape"):
            return meta
        # Only a solution's states need the network again.
        network = self._network if isinstance(self._empty, Solution) and read is _STATES else None
        chunks = [
            da.from_delayed(
                dask.delayed(_read)(block, read, network),
                (*meta.shape[:axis], size, *meta.shape[axis + 1 :]),
                meta=meta[(slice(0, 0),) * meta.ndim],
            )
            for block, size in zip(self._checked, self._sizes, strict=True)
        ]
        return da.concatenate(chunks, axis)

    @property
    def history(self) -> dict[str, da.Array]:
        return {name: self._array(partial(_history, name), 1) for name in self._empty.history}

    @property
    def states(self) -> da.Array:
        states: da.Array = self._array(_STATES)
        return states

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return self._empty.times if name == "times" else self._array(partial(_attribute, name))

    def __repr__(self) -> str:
        kind = type(self._empty).__name__
        return f"Lazy({kind}, signals={sum(self._sizes)}, chunks={len(self._sizes)})"


def solve(net: LCA, Y: da.Array, *, threads: int = 1, **options: Any) -> Lazy:
    """`net.solve` on each chunk of rows of `Y`, (B, M), lazily.

    The network is one node of the graph, so each worker gets it once. `mask` and `init` may be Dask
    arrays too. `threads` is for each task; Dask already runs one on every core that it was given.
    """
    return _map(net, "solve", Y, {"threads": threads, **options})


def simulate(net: LCA, Y: da.Array, steps: int, *, threads: int = 1, **options: Any) -> Lazy:
    """`net.simulate` on each chunk of rows of `Y`, (B, M), lazily; otherwise as `solve`."""
    return _map(net, "simulate", Y, {"steps": steps, "threads": threads, **options})


def _map(net: LCA, method: str, Y: da.Array, options: dict[str, Any]) -> Lazy:
    if not isinstance(net, LCA):
        raise TypeError(f"net must be a pylca.LCA, not {type(net).__name__}")
    if not isinstance(Y, da.Array):
        raise TypeError(f"Y must be a Dask array, not {type(Y).__name__}")
    if Y.ndim != 2 or np.isnan(Y.shape).any():
        raise ValueError(f"Y must be a matrix of known shape, not {Y.shape}")
    check_shape(Y.shape, net.shape[0], "Y")
    Y = Y.rechunk({1: -1})
    sizes, starts = Y.chunks[0], np.cumsum([0, *Y.chunks[0]]).tolist()
    call = inspect.signature(getattr(net, method)).bind(None, **options)
    call.apply_defaults()
    shared = {**call.arguments, "progress": False}

    split = {"Y": Y}
    for name in _PER_SIGNAL:
        if np.ndim(shared.get(name, 0)) == 2:
            split[name], shared[name] = shared[name], None
            if np.shape(split[name])[0] != len(Y):
                raise ValueError(f"{name} has {np.shape(split[name])[0]} rows, but Y has {len(Y)}")
        elif isinstance(shared.get(name), da.Array):
            shared[name] = shared[name].compute()
    # An empty batch checks the other arguments now, and gives the shape of every result.
    empty = _CALLS[method](net, **{**shared, "Y": np.empty((0, net.shape[0]))})
    if isinstance(empty, Simulation):
        shared["dt"] = empty.dt

    chunks = {name: _row_chunks(value, sizes, starts) for name, value in split.items()}
    network, settings = (dask.delayed(value, traverse=False) for value in (net, shared))
    blocks = [
        dask.delayed(_run_block)(
            network, method, settings, start, **{name: chunks[name][i] for name in chunks}
        )
        for i, start in enumerate(starts[:-1])
    ]
    return Lazy(network, blocks, sizes, empty)


def _row_chunks(value: Any, sizes: tuple[int, ...], starts: list[int]) -> list[Any]:
    if is_sparse(value):
        rows = scipy.sparse.csr_array(value)
        return [rows[start : start + size] for start, size in zip(starts, sizes, strict=False)]
    return list(da.asarray(value).rechunk((sizes, -1)).to_delayed()[:, 0])


def _run_block(net: LCA, method: str, settings: dict[str, Any], start: int, **rows: Array) -> Any:
    try:
        result = _CALLS[method](net, **{**settings, **rows})
        _lca_outcomes.refuse_failures(result)
    except ValueError as error:
        raise ValueError(f"{error}, in the chunk that starts at row {start}") from None
    # A result travels without the network.
    return type(result)(**{**result._fields(), "_dictionary": None})


def _checked(result: Solution | Simulation) -> Solution | Simulation:
    if complaint := _lca_outcomes.complaint(result):
        distributed.warn(f"In one chunk, {complaint}", ConvergenceWarning)
    return result


def _read(result: Any, read: Callable[[Any], Any], net: LCA | None) -> Any:
    return read(type(result)(**{**result._fields(), "_dictionary": net and net._dictionary}))


def _attribute(name: str, result: Any) -> Any:
    return getattr(result, name)


def _history(name: str, result: Simulation) -> Array:
    return result.history[name]


_STATES = partial(_attribute, "states")
