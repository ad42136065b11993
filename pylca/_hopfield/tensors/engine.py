"""The back end of a memory on a GPU."""

from collections.abc import Callable
from functools import reduce
from operator import or_
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from pylca._core import device, methods, run_options
from pylca._core.arrays import Array, require_finite
from pylca._core.cached import cached_property
from pylca._core.exclusions import Excluded
from pylca._hopfield.inputs import Request
from pylca._hopfield.scale import stopping_distances
from pylca._hopfield.store import Store
from pylca._hopfield.tensors import attention
from pylca._hopfield.tensors.iteration import iterate
from pylca._hopfield.tensors.similarities import CentredPatterns

_Retrieved = tuple[Array, Array, Array, int, int]
_Part = TypeVar("_Part")


class _Resident(NamedTuple):
    """The patterns that remain in a store, in order of index."""

    patterns: CentredPatterns
    values: Tensor | None
    indices: Array


class DeviceEngine:
    """An `Engine` whose updates run on a GPU. It leaves the other calls to the store's engine.

    So it does with queries whose scores float64 cannot resolve, which need direct differences.
    """

    def __init__(self, store: Store, gpu: torch.device, alpha: float, similarity: str) -> None:
        self.store, self.gpu, self.alpha, self.similarity = store, gpu, alpha, similarity
        self._cpu = store.engine

    @cached_property
    def resident(self) -> _Resident:
        """The copy on the GPU. It is made on first use, so that a run of edits pays for one."""
        store, gpu = self.store, self.gpu
        indices, rows = store.remaining()
        # The norms are taken from a copy in float64, which later makes room for the keys.
        size = store.patterns.array.nbytes + 8 * store.patterns.array.size
        size += store.values.array.nbytes if store.values else 0
        device.require_memory(size, gpu, "The patterns")
        with device.running(gpu):
            patterns = CentredPatterns(
                device.upload(store.patterns.array[rows], gpu), self.similarity
            )
            values = None if store.values is None else device.upload(store.values.array[rows], gpu)
        return _Resident(patterns, values, indices)

    def read(self, request: Request, /) -> Array:
        return self._cpu.read(request)

    def search(self, request: Request, k: int, /) -> tuple[Array, Array]:
        return self._cpu.search(request, k)

    def step(self, fields: tuple[Any, ...], /) -> Array:
        request = Request(*fields)
        states = np.concatenate(self._by_piece(request, _Batch.step, self._cpu.step))
        return states.reshape(request.queries.shape)

    def associate(self, request: Request, /) -> Array:
        return np.concatenate(self._by_piece(request, _Batch.associate, self._cpu.associate))

    def retrieve(
        self,
        request: Request,
        tol: float,
        max_iter: int,
        observe: Callable[[Array, Array], None] | None,
        /,
    ) -> _Retrieved:
        if observe:
            return self._cpu.retrieve(request, tol, max_iter, observe)
        parts = self._by_piece(
            request,
            lambda batch: batch.retrieve(tol, max_iter),
            lambda piece: self._cpu.retrieve(piece, tol, max_iter, None),
        )
        *by_query, unconverged, used = zip(*parts, strict=True)
        states, iterations, converged = map(np.concatenate, by_query)
        return states, iterations, converged, sum(unconverged), reduce(or_, used)

    def _by_piece(
        self,
        request: Request,
        on_gpu: Callable[["_Batch"], _Part],
        on_cpu: Callable[[Request], _Part],
    ) -> list[_Part]:
        """The results for pieces of the batch that fit on the GPU."""
        request = request._replace(queries=np.atleast_2d(request.queries))
        count, length = request.queries.shape
        if not count or not device.is_gpu(self.gpu):
            return [on_cpu(request)]
        require_finite(request.queries, "Q")
        excluded = np.diff(request.excluded.indptr).max() if request.excluded else 0
        value_length = 0 if (values := self.resident.values) is None else values.shape[1]
        quiet = request._replace(run=request.run._replace(open_bar=None, open_at_once=False))

        def result(rows: slice) -> _Part:
            def show_share(done: float) -> None:
                show((rows.start + done * (rows.stop - rows.start)) / count)

            show_share(0)
            with device.running(self.gpu):
                if (batch := _Batch(self, piece := quiet.pick(rows), show_share)).is_resolved:
                    return on_gpu(batch)
            return on_cpu(piece)

        # An update holds about a dozen copies of a state, and two of the rest, in 8 bytes at most.
        row_bytes = 8 * (12 * length + 2 * (excluded + value_length))
        with run_options.progress(request.run) as show:
            return [result(rows) for rows in device.pieces(count, row_bytes, self.gpu)]


class _Batch:
    """A request on the GPU, with centred states. Use it inside `device.running`."""

    def __init__(
        self, engine: DeviceEngine, request: Request, show: Callable[[float], None]
    ) -> None:
        self._engine, self._request, self._show, self._methods = engine, request, show, 0
        self._patterns, self._values, indices = engine.resident
        self._queries = device.upload(request.queries, engine.gpu)
        self._beta = self._queries.new_full((1, 1, 1), request.beta, dtype=torch.float64)
        self._observed = None if request.mask is None else device.upload(request.mask, engine.gpu)
        self._excluded = None
        if request.excluded and len(request.excluded.indices):
            self._excluded = device.upload(_padded(request.excluded, indices), engine.gpu)
        states = self._queries - self._patterns.centre
        dtype = self._patterns.dtype_for(request.beta, states, self._observed)
        self.is_resolved, self._states = dtype is not None, states.to(dtype or states.dtype)

    def step(self) -> Array:
        return self._downloaded(self._updated(self._states))

    def associate(self) -> Array:
        means = self._means(self._states, self._observed, self._excluded, self._values)
        return device.download(means.to(self._queries.dtype))

    def retrieve(self, tol: float, max_iter: int) -> _Retrieved:
        request, store = self._request, self._engine.store
        queries, cosine = request.queries, self._engine.similarity == "cosine"
        spreads = np.broadcast_to(store.native.moments(store.in_rows(request))[2], len(queries))
        epsilon = float(np.finfo(queries.dtype).eps)

        def stopping(norms: Array, rows: Array) -> Array:
            self._show(1 - len(rows) / len(queries))
            shaped, own = queries[: len(rows)], norms if cosine else None
            return stopping_distances(tol, spreads[rows], request.beta, shaped, own, epsilon)

        states, iterations, converged = iterate(self._states, self._updated, stopping, max_iter)
        unconverged = int(np.count_nonzero(~converged))
        return self._downloaded(states), iterations, converged, unconverged, self._methods

    def _updated(self, states: Tensor, rows: Array | None = None) -> Tensor:
        def own(table: Tensor | None) -> Tensor | None:
            if table is None or rows is None or len(table) in (1, len(rows)):
                return table
            return table[device.upload(rows, table.device)]

        observed = own(self._observed)
        means = self._means(states, observed, own(self._excluded), None)
        return means if observed is None else states.where(observed, means)

    def _means(
        self,
        states: Tensor,
        observed: Tensor | None,
        excluded: Tensor | None,
        values: Tensor | None,
    ) -> Tensor:
        keys, offsets = self._patterns.keys_and_offsets(states.dtype, observed is not None)
        job = attention.Attention(
            keys,
            offsets if values is None else values.to(states.dtype)[None],
            self._patterns.queries(states, observed)[None],
            self._beta,
            None if excluded is None else excluded[None],
            self._engine.alpha,
        )
        method = "gpu-attention" if attention.is_fused(job) else "gpu-full-list"
        self._methods |= methods.bit("retrieve", method)
        return attention.means(job)[0]

    def _downloaded(self, states: Tensor) -> Array:
        states = (states + self._patterns.centre).to(self._queries.dtype)
        if self._observed is not None:
            states = self._queries.where(self._observed, states)
        return device.download(states)


def _padded(excluded: Excluded, indices: Array) -> Array:
    """The places in `indices` of each list's patterns, padded with the place after the last."""
    sizes = np.diff(excluded.indptr)
    places = np.full((len(sizes), sizes.max()), len(indices))
    places[np.arange(sizes.max()) < sizes[:, None]] = indices.searchsorted(excluded.indices)
    return places
