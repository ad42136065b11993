"""Validation of the arguments that only Hopfield networks have."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from pylca._core.arrays import Array, real_array
from pylca._core.exclusions import Excluded
from pylca._core.run_options import RunOptions
from pylca._core.scalars import number

# In the order of the extension's enumerations.
SIMILARITIES = ("dot", "cosine", "euclidean")
ALPHAS = (1.0, 1.5, 2.0)


def checked_alpha(value: Any) -> float:
    alpha = number(value, "alpha")
    if alpha not in ALPHAS:
        raise ValueError(
            "alpha must be 1 (softmax), 1.5 (entmax) or 2 (sparsemax), which have exact "
            f"algorithms, not {alpha:g}"
        )
    return alpha


def checked_similarity(value: Any) -> str:
    if not isinstance(value, str) or value not in SIMILARITIES:
        choices = ", ".join(map(repr, SIMILARITIES))
        raise ValueError(f"similarity must be one of {choices}, not {value!r}")
    return value


def pattern_indices(value: Any, size: int) -> Array:
    """An index or a vector of them, none negative, from what `remove` and `update` take."""
    if isinstance(value, slice):
        return np.arange(*value.indices(size))
    given = real_array(sorted(value) if isinstance(value, set) else value, "indices")
    if given.dtype == bool:
        if given.shape != (size,):
            raise ValueError(f"indices as flags must have shape ({size},), not {given.shape}")
        return np.flatnonzero(given)
    if given.size and given.dtype.kind not in "iu":
        raise TypeError(f"indices must hold integers or be a boolean array, not {given.dtype}")
    if (outside := (given < -size) | (given >= size)).any():
        raise ValueError(f"indices has {given[outside][0]}, but the indices end before {size}")
    if size > 2 and given.shape == (size,) and given.min() >= 0 and given.max() <= 1:
        raise ValueError(
            f"indices has a 0 or a 1 for each of the {size} patterns, which could be flags or the "
            "indices 0 and 1; pass booleans for flags, or name each index once"
        )
    return np.asarray(given.astype(np.int64) % max(size, 1))


class Request(NamedTuple):
    """The arguments of a call. The mask and the exclusions have one row, or one for each query."""

    queries: Array
    beta: float
    mask: Array | None
    excluded: Excluded | None
    run: RunOptions

    def pick(self, rows: Any) -> "Request":
        """The request for some rows of a batch of queries."""
        queries, beta, mask, excluded, run = self
        if mask is not None and len(mask) != 1:
            mask = mask[rows]
        if excluded is not None and len(excluded.indptr) != 2:
            excluded = Excluded.of(excluded.matrix()[rows])
        return Request(queries[rows], beta, mask, excluded, run)


class Engine(Protocol):
    """The back end of a memory: `_native.Memory`, a GPU, or the shards on a Dask cluster."""

    def step(self, request: tuple[Any, ...], /) -> Array: ...
    def associate(self, request: Request, /) -> Array: ...
    def read(self, request: Request, /) -> Array: ...
    def search(self, request: Request, k: int, /) -> tuple[Array, Array]: ...
    def retrieve(
        self,
        request: Request,
        tol: float,
        max_iter: int,
        observe: Callable[[Array, Array], None] | None,
        /,
    ) -> tuple[Array, Array, Array, int, int]: ...
