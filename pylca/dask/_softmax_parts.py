"""Asks each shard of a memory for its part of the softmax, and merges the parts."""

from collections.abc import Callable
from typing import Any

import numpy as np
from distributed import Client
from scipy.special import entr, logsumexp

from pylca._arrays import Array, require_finite
from pylca._hopfield import Hopfield
from pylca._hopfield_history import Recorder
from pylca._hopfield_inputs import Excluded, Request
from pylca._run import Run

_Answers = list[tuple[Array, Any]]


class ShardedEngine:
    """As `_native.Memory`."""

    def __init__(
        self, client: Client, shards: list[Any], starts: Array, similarity: str, threads: int
    ) -> None:
        self._client, self._shards, self._starts = client, shards, starts
        self._similarity, self._threads = similarity, threads
        self._extents = client.gather(client.map(_extent, shards))

    def _ask(self, task: Callable[..., Any], request: Request) -> _Answers:
        """For each shard: the queries that may use some of its patterns, and its answer to them."""
        queries = np.atleast_2d(request.queries)
        require_finite(queries, "Q")
        request = request._replace(
            queries=queries, run=Run(request.run.threads or self._threads, None, False)
        )
        flags = request.excluded and request.excluded.matrix(int(self._starts[-1]))
        asked, futures = [], []
        for shard, first, end in zip(self._shards, self._starts, self._starts[1:], strict=False):
            own, rows = request, np.arange(len(queries))
            if flags is not None:
                excluded = Excluded.of(flags[:, first:end])
                rows = rows[np.broadcast_to(np.diff(excluded.indptr) < end - first, len(rows))]
                own = request._replace(excluded=excluded).pick(rows)
            asked.append(rows)
            futures.append(self._client.submit(task, shard, _Parcel(own), pure=False))
        return list(zip(asked, self._client.gather(futures), strict=True))

    def _mean(self, request: Request, of_values: bool) -> Array:
        """In float64."""
        answers = self._ask(_values_part if of_values else _patterns_part, request)
        readings = _table([(rows, part[1]) for rows, part in answers], request)
        shares = _shares(readings, request.beta)
        # Measuring from the heaviest part keeps the digits of patterns with a common offset.
        base = np.empty((shares.shape[1], answers[0][1][0].shape[1]))
        heaviest = shares.argmax(axis=0)
        for shard, (rows, (means, _)) in enumerate(answers):
            base[rows[heaviest[rows] == shard]] = means[heaviest[rows] == shard]
        shift = np.zeros_like(base)
        for share, (rows, (means, _)) in zip(shares, answers, strict=True):
            shift[rows] += share[rows, None] * (means - base[rows])
        return base + shift

    def _shaped(self, rows: Array, request: Request) -> Array:
        return (rows if request.queries.ndim == 2 else rows[0]).astype(request.queries.dtype)

    def step(self, fields: tuple[Any, ...], /) -> Array:
        request = Request(*fields)
        return self._shaped(self._mean(request, False), request)

    def associate(self, request: Request, /) -> Array:
        return self._shaped(self._mean(request, True), request)

    def read(self, request: Request, /) -> Array:
        table = _table(self._ask(_reading, request), request)
        shares = _shares(table, request.beta)
        best = table["score"].argmax(axis=0), np.arange(table.shape[1])
        merged: Array = table[best]
        merged["index"] += self._starts[best[0]]
        merged["weight"] *= shares[best]
        merged["entropy"] = (shares * table["entropy"] + entr(shares)).sum(axis=0)
        # Each energy is −ln(mean exp(−β·e))/β over its patterns, once they share the constant.
        energies = table["energy"] + (table["ceiling"].max(axis=0) - table["ceiling"])
        least, masses = energies.min(axis=0), table["mass"] / table["mass"].sum(axis=0)
        with np.errstate(over="ignore", divide="ignore"):
            exponents = -request.beta * (energies - least)
            deficit = np.maximum((masses * np.expm1(exponents)).sum(axis=0), -1)
            log_mean = np.where(
                deficit > -0.5, np.log1p(deficit), logsumexp(exponents + np.log(masses), axis=0)
            )
        merged["energy"] = least - log_mean / request.beta
        return merged

    def _settled(self, request: Request, tol: float) -> Array:
        """How far each query may move in its last update."""
        if request.excluded is None:
            moments = [(np.zeros(1, int), extent[0]) for extent in self._extents]
        else:
            moments = self._ask(_moments, request)
        count = max(1, *(int(rows.max(initial=0)) + 1 for rows, _ in moments))
        size, mean, scatter = (
            np.zeros(count),
            np.zeros((count, request.queries.shape[-1])),
            np.zeros(count),
        )
        for rows, (more, centre, spread) in moments:
            apart, share = centre - mean[rows], more / (size[rows] + more)
            scatter[rows] += more * spread**2 + size[rows] * share * (apart**2).sum(axis=1)
            mean[rows] += share[:, None] * apart
            size[rows] += more
        # As in the extension, a cosine is only as fine as the state's length allows.
        grain = 4 * np.finfo(request.queries.dtype).eps * max(extent[1] for extent in self._extents)
        floor = grain if self._similarity == "cosine" and tol > 0 else 0
        distances: Array = np.maximum(tol * np.sqrt(scatter / np.maximum(size, 1)), floor)
        return distances

    def retrieve(
        self, request: Request, tol: float, max_iter: int, observe: Recorder | None, /
    ) -> tuple[Array, Array, Array, int]:
        states = np.array(np.atleast_2d(request.queries))
        request, exact = request._replace(queries=states), states.astype(np.float64)
        settled = np.broadcast_to(self._settled(request, tol), len(states))
        iterations, converged = np.zeros(len(states), np.int64), np.zeros(len(states), bool)
        for _ in range(max_iter):
            if not len(moving := np.flatnonzero(~converged)):
                break
            new = self._mean(request.pick(moving), False)
            converged[moving] = (
                np.hypot.reduce(np.abs(new - exact[moving]), axis=1) <= settled[moving]
            )
            states[moving] = exact[moving] = new
            iterations[moving] += 1
            if observe:
                observe(states, iterations)
        return states, iterations, converged, int((~converged).sum())


class _Parcel:
    """Keeps Dask from taking a tuple apart."""

    def __init__(self, request: Request) -> None:
        self._request = request

    @property
    def request(self) -> Request:
        """Arrays come off the wire at any alignment."""
        queries, beta, mask, excluded, run = self._request
        if excluded is not None:
            excluded = Excluded(excluded.indptr.copy(), excluded.indices.copy())
        return Request(np.require(queries, requirements=["C", "A"]), beta, mask, excluded, run)


def _table(answers: _Answers, request: Request) -> Array:
    """Readings by shard and query. A shard with nothing for a query has no weight."""
    table = np.zeros((len(answers), len(np.atleast_2d(request.queries))), answers[0][1].dtype)
    table["score"], table["energy"], table["weight"] = -np.inf, np.inf, 1
    for row, (rows, readings) in zip(table, answers, strict=True):
        row[rows] = readings
    return table


def _shares(table: Array, beta: float) -> Array:
    """The weight of each shard: that of its best pattern over that pattern's share of it."""
    with np.errstate(over="ignore"):
        sums = np.exp(beta * (table["score"] - table["score"].max(axis=0))) / table["weight"]
    shares: Array = sums / sums.sum(axis=0)
    return shares


def _patterns_part(shard: Hopfield, parcel: _Parcel) -> tuple[Array, Array]:
    return shard._store.native.part(parcel.request, False)


def _values_part(shard: Hopfield, parcel: _Parcel) -> tuple[Array, Array]:
    return shard._store.native.part(parcel.request, True)


def _reading(shard: Hopfield, parcel: _Parcel) -> Array:
    return shard._store.native.read(parcel.request)


def _moments(shard: Hopfield, parcel: _Parcel) -> tuple[Array, Array, Array]:
    return shard._store.native.moments(parcel.request)


def _extent(shard: Hopfield) -> tuple[tuple[Array, Array, Array], float]:
    return shard._moments(), shard._store.native.longest
