"""The calls on the `Contents` of a memory: they check the user's arguments, and run the engine."""

import math
from collections.abc import Iterable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from pylca import _native
from pylca._core import arrays, run_options
from pylca._core.arrays import FLOAT32, Array, DType, Shape, common_batch, is_sparse, spread
from pylca._core.exclusions import Excluded, read_exclusions
from pylca._core.masks import masked_rows, observed_entries
from pylca._core.memory_limit import require_memory
from pylca._core.scalars import count, number, recorded
from pylca._hopfield.history import NAMES, Recorder
from pylca._hopfield.inputs import Engine, Request
from pylca._hopfield.renumbered import Renumbered
from pylca._hopfield.results import RetrievalData
from pylca._hopfield.store import Store


class Contents(NamedTuple):
    """A snapshot of a memory. A call takes it once, so it never sees half of an edit."""

    engine: Engine
    patterns: int  # how many there are
    size: int  # how many indices have been given out, to removed patterns too
    length: int
    dtype: DType
    beta: float
    alpha: float
    similarity: str
    value_shape: tuple[int, ...] | None  # of one value, if the patterns have values
    store: Store | None  # None if the patterns are on other machines


def require_patterns(contents: Contents) -> None:
    if contents.patterns == 0:
        when = "any more" if contents.size else "yet"
        raise ValueError(f"the memory holds no patterns {when}; add some first")


def _excluded(contents: Contents, exclude: Any, batch: Shape) -> tuple[Excluded, Shape]:
    """The argument `exclude`, less any removed patterns, and the batch that it makes with Q's."""
    own: Shape
    if isinstance(exclude, Excluded):  # of an earlier request
        excluded, own = exclude, (len(exclude.indptr) - 1,)
    else:
        excluded, own = read_exclusions(exclude, contents.size, "patterns")
    lists = len(excluded.indptr) - 1
    # A sparse matrix has one row for each query, whatever the leading axes are.
    flat = (isinstance(exclude, Excluded) or is_sparse(exclude)) and lists == math.prod(batch)
    if lists != 1 and not flat:
        batch = common_batch(batch, "Q", own, "exclude")
        if lists != math.prod(batch):
            rows = spread(np.arange(lists), own, batch)
            excluded = Excluded.of(excluded.matrix(contents.size)[rows])
    if contents.store and (numbering := contents.store.numbering):
        held = numbering.rows_of(excluded.indices.astype(np.int64)) >= 0
        excluded = Excluded(np.append(0, held.cumsum())[excluded.indptr], excluded.indices[held])
    if math.prod(batch) and (full := np.diff(excluded.indptr) == contents.patterns).any():
        raise ValueError(f"exclude leaves no pattern for row {full.argmax()}")
    return excluded, batch


def energies(engine: Engine, request: Request) -> Array:
    # `read` also finds the best pattern, which may take a renumbered memory a second pass.
    if isinstance(engine, Renumbered):
        return engine.energies(request)
    return engine.read(request)["energy"]


def make_request(
    contents: Contents,
    Q: ArrayLike,
    beta: float | None,
    mask: ArrayLike | None,
    exclude: Any,
    threads: int | None,
    progress: bool | None,
) -> tuple[Request, Shape]:
    """The checked arguments, and the leading axes. The queries are a matrix, or one vector."""
    length, dtype = contents.length, contents.dtype
    if not contents.patterns:
        require_patterns(contents)
    hints = {contents.size: "; patterns are rows, so did you mean patterns.T?"}
    observed = None
    if mask is None:
        queries = arrays.vectors(Q, length, dtype, "Q", hints, True)
        batch = queries.shape[:-1]
    else:
        queries, observed, batch = masked_rows(Q, mask, length, dtype, "Q", hints)
    beta = contents.beta if beta is None else number(beta, "beta", positive=True)
    if exclude is not None:
        own, (exclude, batch) = batch, _excluded(contents, exclude, batch)
        queries = np.ascontiguousarray(spread(queries.reshape(-1, length), own, batch))
        if observed is not None and len(observed) != 1:
            observed = spread(observed, own, batch)
    if queries.ndim != (2 if batch else 1):
        queries = queries.reshape(-1, length) if batch else queries[0]
    # The constructors of named tuples are slow enough to show in a small call.
    fields = queries, beta, observed, exclude, run_options.run(threads, progress)
    return tuple.__new__(Request, fields), batch


def request_at_states(
    contents: Contents,
    states: ArrayLike,
    name: str,
    beta: float | None,
    mask: ArrayLike | None,
    exclude: Any,
    threads: int | None,
) -> tuple[Request, Shape]:
    """A request for a matrix of completed states, whose hidden entries are not set to 0."""
    length = contents.length
    rows, own = arrays.rows(states, length, contents.dtype, name, None, True)
    arrays.require_finite(rows, name)
    request, batch = make_request(
        contents, rows.reshape(*own, length), beta, None, exclude, threads, False
    )
    request = request._replace(queries=np.atleast_2d(request.queries))
    if mask is None:
        return request, batch
    observed = observed_entries(mask, length, True)
    own, observed = observed.shape[:-1], observed.reshape(-1, length)
    if len(observed) != 1:
        if common_batch(batch, name, own, "mask") != batch:
            raise ValueError(f"mask has {len(observed)} rows, but {name} has {len(rows)}")
        observed = spread(observed, own, batch)
    return request._replace(mask=observed), batch


def retrieve_batch(
    contents: Contents,
    Q: ArrayLike,
    beta: float | None = None,
    mask: ArrayLike | None = None,
    exclude: Any = None,
    tol: float | None = None,
    max_iter: int | None = None,
    record: str | Iterable[str] = (),
    threads: int | None = None,
    progress: bool | None = None,
) -> RetrievalData:
    """`Hopfield.retrieve` without its warning."""
    request, batch = make_request(contents, Q, beta, mask, exclude, threads, progress)
    engine, queries = contents.engine, request.queries
    default_tol, default_max_iter = _native.retrieve_defaults(contents.dtype == FLOAT32)
    tol = default_tol if tol is None else number(tol, "tol")
    max_iter = default_max_iter if max_iter is None else count(max_iter, "max_iter")
    require_memory(2 * queries.nbytes + 96 * (queries.size // contents.length), "The states")
    names = recorded(record, NAMES)
    recorder = Recorder(names, request, partial(energies, engine)) if names else None
    states, iterations, converged, unconverged, used = engine.retrieve(
        request, tol, max_iter, recorder
    )
    history = recorder.history() if recorder else {}
    # The statistics come from the host's patterns, so a result keeps no copy on a GPU alive.
    engine = contents.store.engine if contents.store else engine
    return RetrievalData(
        batch, states, iterations, converged, unconverged, history, tol, used,
        engine, Request(states, *request[1:]),
    )  # fmt: skip
