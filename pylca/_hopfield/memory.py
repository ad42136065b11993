"""The modern Hopfield network."""

import os
import threading
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from pylca._core import arrays, run_options
from pylca._core import device as devices
from pylca._core.arrays import Array
from pylca._core.device import DeviceLike
from pylca._core.memory_limit import require_memory
from pylca._core.scalars import count, flag, number
from pylca._core.sparse import csr
from pylca._core.state import State, current, versioned
from pylca._core.wrapper import unwrap
from pylca._hopfield.base import HopfieldBase
from pylca._hopfield.calls import Contents, make_request, request_at_states
from pylca._hopfield.inputs import Request, checked_alpha, checked_similarity, pattern_indices
from pylca._hopfield.jacobian import Jacobian
from pylca._hopfield.numbering import Numbering
from pylca._hopfield.store import Rows, Store


class Hopfield(HopfieldBase):
    """A memory ξ ← Σ pᵢxᵢ, whose weights p are the softmax or entmax of β·similarity(ξ, xᵢ).

    Parameters
    ----------
    patterns : array_like, (N, d)
        One pattern to a row. To start empty, pass `np.empty((0, d))`.
    beta : float
        The inverse temperature β > 0.
    alpha : 1, 1.5 or 2
        Softmax, entmax or sparsemax. Above 1, most weights are exactly 0.
    similarity : "dot", "cosine" or "euclidean"
        ξ·x, ξ·x/(‖ξ‖‖x‖) or −½‖ξ − x‖². With the dot product a pattern of large norm can attract
        the queries of a smaller one, so choose another similarity if the norms differ.
    values : array_like, (N, ...), optional
        What `associate` returns for each pattern.
    dtype : float32 or float64, optional
        The type of every state. By default float32 if `patterns` is, and otherwise float64.
    copy : bool
        False lets the memory read large arrays and memmaps where they are. They must then not
        change, and are never written to.
    device : str or torch.device, optional
        "cuda" or "cuda:1" runs `step`, `associate` and `retrieve` on that GPU, which needs the
        `torch` extra. Arguments and results stay NumPy's. The other calls run on the CPU, and so
        does a retrieval that the GPU has no path for, as its `method` shows.
    threads, progress
        For storing the patterns, as in `retrieve`.
    """

    def __init__(
        self,
        patterns: ArrayLike,
        beta: float,
        *,
        alpha: float = 1.0,
        similarity: str = "dot",
        values: ArrayLike | None = None,
        dtype: DTypeLike | None = None,
        copy: bool = True,
        device: DeviceLike = None,
        threads: int | None = None,
        progress: bool | None = None,
    ) -> None:
        flag(copy, "copy")
        self._gpu = devices.parse(device, kernels=False)
        given = arrays.real_array(patterns, "patterns")
        if given.ndim != 2 or given.shape[1] == 0:
            raise ValueError(
                "patterns must be a non-empty matrix, (patterns, length), or np.empty((0, length)) "
                f"to start with none, not of shape {given.shape}"
            )
        length, beta = given.shape[1], number(beta, "beta", positive=True)
        alpha, similarity = checked_alpha(alpha), checked_similarity(similarity)
        dtype = arrays.float_type(dtype, given.dtype)
        # A lock for each process, since a fork can copy one that another thread holds.
        self._edit_locks: dict[int, threading.Lock] = {}
        value_rows = None if values is None else arrays.real_array(values, "values")
        empty = Store.empty(length, dtype, alpha, similarity)
        self._inner = Contents(
            empty.native, 0, 0, length, dtype, beta, alpha, similarity, None, empty
        )
        self._hold(
            empty.extended(given, value_rows, run_options.run(threads, progress), borrow=not copy)
        )

    def _hold(self, store: Store) -> None:
        shape, engine = store.value_shape if store.values else None, store.engine
        if self._gpu is not None:
            on_gpu = import_module("pylca._hopfield.tensors.engine").DeviceEngine
            engine = on_gpu(store, self._gpu, self.alpha, self.similarity)
        # This is one assignment, which neither another thread nor Ctrl-C can split.
        self._inner = self._inner._replace(
            engine=engine,
            patterns=store.held,
            size=store.size,
            value_shape=shape,
            store=store,
        )

    def _editing(self) -> threading.Lock:
        return self._edit_locks.setdefault(os.getpid(), threading.Lock())

    @property
    def _store(self) -> Store:
        return store_of(self._inner)

    @property
    def device(self) -> str:
        """Where it runs: "cpu", or a GPU such as "cuda:0"."""
        return devices.name_of(self._gpu)

    @property
    def indices(self) -> Array:
        """The indices of the patterns that it holds, ascending."""
        return np.array(self._store.remaining()[0])

    @property
    def patterns(self) -> Array:
        """A read-only copy of the patterns by index, (N, d). A removed one is NaN."""
        store = self._store
        return _by_index(store, store.patterns)

    @property
    def values(self) -> Array | None:
        """A read-only copy of the values by index, if there are any. A removed one is NaN."""
        store = self._store
        return store.values and _by_index(store, store.values).reshape(-1, *store.value_shape)

    def add(
        self,
        patterns: ArrayLike,
        values: ArrayLike | None = None,
        *,
        threads: int | None = None,
        progress: bool | None = None,
    ) -> Any:
        """Store more patterns, (n, d) or (d,), and return their indices. No index changes.

        It takes time in proportion to n on average, and if it fails the memory is as it was.
        Calls that are under way, and earlier results, do not see the new patterns. Patterns that
        were read in place are copied first.
        """
        given = arrays.real_array(patterns, "patterns")
        given = given.reshape(0, self._inner.length) if given.shape == (0,) else given
        arrays.check_shape(given.shape, self._inner.length, "patterns")
        value_rows = None if values is None else arrays.real_array(values, "values")
        if given.ndim == 1 and value_rows is not None:
            value_rows = value_rows[None]
        run = run_options.run(threads, progress)
        with self._editing():
            first = self._store.size
            self._hold(self._store.extended(np.atleast_2d(given), value_rows, run))
        return first if given.ndim == 1 else np.arange(first, first + len(given))

    def remove(
        self, indices: Any, *, threads: int | None = None, progress: bool | None = None
    ) -> None:
        """Forget some patterns and their values. No other index changes, and none is used again.

        `indices` is one index, an array of them, a slice, or flags (N,). An index that has already
        been removed is an error. Calls then answer as a memory of the remaining patterns would.
        Time, failures and other threads are as for `add`.
        """
        run = run_options.run(threads, progress)
        with self._editing():
            store = self._store
            self._hold(store.without(np.unique(pattern_indices(indices, store.size)), run))

    def update(
        self,
        indices: Any,
        patterns: ArrayLike | None,
        values: ArrayLike | None = None,
        *,
        threads: int | None = None,
        progress: bool | None = None,
    ) -> None:
        """Replace the patterns of some indices, and their values.

        Time, failures, other threads and patterns that were read in place are as for `add`.

        Parameters
        ----------
        indices : int, array_like of int (n,), slice, or flags (N,)
            None may have been removed, or be named twice.
        patterns : array_like, (n, d), or (d,) for an int
            None keeps the patterns, and replaces only their values.
        values : array_like, (n, ...), or (...) for an int, optional
            By default the values stay as they are.
        """
        if patterns is None and values is None:
            raise ValueError("update needs patterns, values or both")
        given = None if patterns is None else arrays.real_array(patterns, "patterns")
        value_rows = None if values is None else arrays.real_array(values, "values")
        run = run_options.run(threads, progress)
        with self._editing():
            store = self._store
            places = pattern_indices(indices, store.size)
            if places.ndim > 1:
                raise ValueError(f"indices must be one index or a vector, not {places.shape}")
            if len(twice := (ordered := np.sort(places, None))[1:][np.diff(ordered) == 0]):
                raise ValueError(f"indices has {twice[0]} more than once")
            if given is not None:
                shape = (*places.shape, self._inner.length)
                if given.shape != shape and (given.size or places.size):
                    raise ValueError(
                        f"patterns must have shape {shape} for these indices, not {given.shape}"
                    )
                given = given.reshape(-1, shape[-1])
            if places.ndim == 0 and value_rows is not None:
                value_rows = value_rows[None]
            self._hold(store.updated(places.ravel(), given, value_rows, run))

    def weights(
        self,
        Q: ArrayLike,
        top: int | None = None,
        *,
        beta: float | None = None,
        mask: ArrayLike | None = None,
        exclude: Any = None,
        threads: int | None = None,
        progress: bool | None = None,
    ) -> Any:
        """The weight of each pattern at each query, (..., N). The rest is as in `retrieve`.

        With `top`, a SciPy CSR array of each query's `top` largest weights, which are not
        normalised again. Ties go to the first patterns, and an α above 1 may leave fewer. It has
        one row for each query of any batch.
        """
        contents = self._inner
        engine, size = store_of(contents).engine, contents.size
        request, batch = make_request(contents, Q, beta, mask, exclude, threads, progress)
        queries = request.queries.size // self._inner.length
        if top is None:
            copies = 2 if store_of(contents).numbering else 1
            needed = copies * queries * size * contents.dtype.itemsize
            require_memory(needed, "The weights", "pass top=, or fewer rows at a time")
            return engine.weights(request).reshape(*batch, size)
        top = min(count(top, "top"), contents.patterns)
        require_memory(28 * queries * top, "The weights", "lower top")
        counts, index, weights = engine.top_weights(request, top)
        shape = (*request.queries.shape[:-1], size)
        if counts.sum() == index.size:
            return csr(np.arange(0, index.size + 1, top), index.ravel(), weights.ravel(), shape)
        kept = np.arange(top) < counts[:, None]
        return csr(np.append(0, counts.cumsum()), index[kept], weights[kept], shape)

    def jacobian(
        self,
        q: ArrayLike,
        *,
        beta: float | None = None,
        mask: ArrayLike | None = None,
        exclude: Any = None,
    ) -> Array:
        """∂step/∂ξ at a state, (d, d), or at each of a batch, (..., d, d), in float64.

        With a `mask`, `q` is a completed state, whose hidden entries count as they stand. The rows
        and columns of the clamped entries are 0.
        """
        contents = self._inner
        request, batch = request_at_states(contents, q, "q", beta, mask, exclude, None)
        store, states = store_of(contents), request.queries
        require_memory(
            8 * (len(states) + 2) * self._inner.length**2, "The Jacobian", "use analysis"
        )

        def at(row: int) -> Array:
            one = request.pick(slice(row, row + 1))
            return Jacobian(store, one, self._inner.alpha, self._inner.similarity).matrix()

        if not batch:
            return at(0)
        matrix = np.dtype((float, (self._inner.length, self._inner.length)))
        return np.fromiter(map(at, range(len(states))), matrix, len(states)).reshape(
            batch + matrix.shape
        )

    def __sizeof__(self) -> int:
        store = self._store
        return store.patterns.room.nbytes + (store.values.room.nbytes if store.values else 0)

    def __getstate__(self) -> State:
        store, numbers = self._store, {}
        indices, rows = store.remaining()
        if store.held < store.size:
            numbers = {"indices": indices, "size": store.size}
        return versioned(
            patterns=store.patterns.array[rows],
            values=store.values and store.values.array[rows].reshape(-1, *store.value_shape),
            **numbers,
            **({} if self._gpu is None else {"device": self.device}),
            **{name: getattr(self, name) for name in ("beta", "alpha", "similarity")},
        )

    def __setstate__(self, state: State) -> None:
        fields = current("Hopfield", state)
        indices, size = fields.pop("indices", None), fields.pop("size", None)
        gpu = devices.restored(fields.pop("device", "cpu"), kernels=False)
        Hopfield.__init__(self, **fields, device=None if gpu is None else devices.name_of(gpu))
        if indices is not None:
            numbering = Numbering.of(np.array(indices, np.int64), size)
            self._hold(self._store._replace(numbering=numbering))


def _by_index(store: Store, table: Rows) -> Array:
    """A read-only copy of the patterns or the values, with NaN for those that were removed."""
    if not store.numbering:
        return arrays.read_only(np.array(table.array, order="C"))
    shape, dtype = (store.size, table.room.shape[1]), table.room.dtype
    require_memory((store.size + store.held) * shape[1] * dtype.itemsize, "A row for every index")
    (indices, rows), spread = store.remaining(), np.full(shape, np.nan, dtype)
    spread[indices] = table.array[rows]
    return arrays.read_only(spread)


def store_of(memory: Hopfield | Contents) -> Store:
    store = (memory if isinstance(memory, Contents) else unwrap(memory)).store
    assert store is not None
    return store


def snapshot(memory: Hopfield) -> Hopfield:
    """A view of the memory that later edits do not reach. The view must not be edited."""
    view = object.__new__(type(memory))
    vars(view).update(vars(memory))
    return view


def compacted(memory: Hopfield) -> tuple[Hopfield, Array]:
    """A snapshot whose patterns are numbered 0, 1, 2 and so on, and their indices in `memory`."""
    view = snapshot(memory)
    store = store_of(view)
    indices, _ = store.remaining()
    if store.numbering:
        store = store.rebuilt(run_options.DEFAULT) if store.numbering.disorder else store
        view._hold(store._replace(numbering=None))  # noqa: SLF001
    return view, indices


def moments(memory: Hopfield) -> tuple[Array, Array, Array]:
    """The count, mean and spread of the patterns, each as a batch of one."""
    query = np.zeros(memory.shape[1], memory.dtype)
    return store_of(memory).native.moments(Request(query, 1.0, None, None, run_options.DEFAULT))
