"""Attention and its gradients on the CPU: by the attention kernel, or by a prepared memory."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pylca import _native
from pylca._core import run_options, tuning
from pylca._core.arrays import Array
from pylca._core.memory_limit import require_memory
from pylca._hopfield.inputs import ALPHAS
from pylca._hopfield.memory import Hopfield
from pylca._hopfield.tensors.attention import Attention, Gradients, Unsound, Wanted
from pylca.torch._prepared import prepared


def means(job: Attention) -> Tensor:
    if is_worth_preparing(job):
        call = Hopfield.step if job.values is None else Hopfield.associate
        return torch.from_numpy(np.stack(list(by_memory(job, call))))
    out = _empty((*job.queries.shape[:2], job.read.shape[2]), job.keys.dtype)
    _attend(job, _shares(job), means=out)
    return torch.from_numpy(out)


def gradients(job: Attention, for_means: Tensor, wanted: Wanted) -> Gradients:
    (items, queries, length), count, dtype = job.queries.shape, job.keys.shape[1], job.keys.dtype
    shares = _shares(job)
    if wanted[0] or wanted[2]:
        # Each share has its own copy of the gradients for the memory.
        affordable = tuning.ATTENTION_COPY_BYTES // (job.keys.nbytes + job.read.nbytes)
        shares = min(shares, max(affordable, 2), queries // tuning.ATTENTION_QUERIES_PER_COPY or 1)

    def by_share(size: int) -> Array:
        return _empty((items * shares, count, size + -size % _native.PAD), dtype)

    def summed(copies: Array | None, size: int) -> Tensor | None:
        if copies is None:
            return None
        parts = torch.unflatten(torch.from_numpy(copies), 0, (items, shares))[..., :size]
        return parts.sum(1) if shares > 1 else parts[:, 0]

    for_keys = by_share(length) if wanted[0] else None
    for_queries = _empty((items, queries, length), dtype) if wanted[1] else None
    for_values = by_share(job.read.shape[2]) if wanted[2] else None
    for_beta = _empty((items, queries, 1), torch.float64) if wanted[3] else None
    _attend(
        job,
        shares,
        mean_gradients=_array(for_means),
        key_gradients=for_keys,
        query_gradients=for_queries,
        beta_gradients=for_beta,
        value_gradients=for_keys if job.values is None else for_values,
    )
    return Gradients(
        summed(for_keys, length),
        None if for_queries is None else torch.from_numpy(for_queries),
        summed(for_values, job.read.shape[2]),
        None if for_beta is None else torch.from_numpy(for_beta),
    )


def can_prepare(job: Attention) -> bool:
    """Whether each item suits `pylca.Hopfield`, which has one β and reads dense flags slowly."""
    has_own_flags = job.exclude is not None and job.exclude.dtype == torch.bool
    return job.beta.shape[1] == 1 and not (has_own_flags and job.has_own_exclusions)


def is_worth_preparing(job: Attention) -> bool:
    """Whether the 8-bit scans and the blocking of a `pylca.Hopfield` repay building one."""
    return (
        job.queries.shape[1] >= tuning.PREPARED_MIN_QUERIES
        and job.keys.shape[1] >= tuning.PREPARED_MIN_PATTERNS
        and can_prepare(job)
    )


def by_memory(job: Attention, call: Callable[..., Any]) -> Iterator[Any]:
    """For each item, a method of `pylca.Hopfield` on its memory and its queries."""
    build = partial(_Memories, alpha=job.alpha)
    memories = prepared(job.keys, (_Memories, job.alpha), job.keys, build).holding(job.values)
    for item, memory in enumerate(memories):
        own = job.part(slice(item, item + 1), slice(None))
        exclude = None if own.exclude is None else _array(own.exclude[0])
        queries, beta = _array(own.queries[0]), own.beta.item()
        yield call(memory, queries, beta=beta, exclude=exclude, **_options())


class _Memories:
    """A `pylca.Hopfield` for each matrix of patterns: one without values, and one with the last."""

    def __init__(self, patterns: Tensor, alpha: float) -> None:
        self._patterns, self._alpha = patterns, alpha
        self._kept: dict[bool, tuple[Tensor | None, list[Hopfield]]] = {}

    def holding(self, given: Tensor | None) -> list[Hopfield]:
        # Values that have not changed give the very same copy.
        values = None if given is None else prepared(given, "values", given, lambda copy: copy)
        entry = self._kept.get(values is None)
        if entry is None or entry[0] is not values:
            built = [self._built(item, values) for item in range(len(self._patterns))]
            entry = self._kept[values is None] = values, built
        return entry[1]

    def _built(self, item: int, values: Tensor | None) -> Hopfield:
        patterns, own = (
            _array(self._patterns[item]),
            None if values is None else _array(values[item]),
        )
        return Hopfield(patterns, 1.0, alpha=self._alpha, values=own, copy=False, **_options())


def _options() -> dict[str, Any]:
    return {"threads": torch.get_num_threads(), "progress": False}


def _shares(job: Attention) -> int:
    """The tasks for each item. They do not depend on the threads, so neither do the results."""
    items, queries, _ = job.queries.shape
    tiles = math.ceil(queries / _native.ATTENTION_QUERIES)
    return min(tiles, math.ceil(tuning.ATTENTION_TASKS / items))


def _array(rows: Tensor) -> Array:
    return (rows if rows.stride(-1) == 1 else rows.contiguous()).numpy(force=True)


def _empty(shape: tuple[int, ...], dtype: torch.dtype) -> Array:
    """Aligned to a cache line. NumPy asks for huge pages, which are much faster to fill."""
    size = math.prod(shape) * dtype.itemsize
    require_memory(size, "The results")
    room = np.empty(size + 64, np.uint8)
    start = -room.__array_interface__["data"][0] % 64
    return room[start : start + size].view(f"f{dtype.itemsize}").reshape(shape)


def _attend(job: Attention, shares: int, **arrays: Array | None) -> None:
    def by_query(rows: Tensor) -> Array:
        return _array(rows.expand(*job.queries.shape[:2], -1))

    arrays["keys"] = keys = _array(job.keys)
    arrays["values"] = keys if job.values is None else _array(job.values)
    arrays["queries"], arrays["betas"] = _array(job.queries), by_query(job.beta)
    if job.exclude is not None:
        kind = "flags" if job.exclude.dtype == torch.bool else "indices"
        arrays[f"excluded_{kind}"] = by_query(job.exclude)
    if job.memories is not None:
        arrays["memories"] = _array(job.memories)
    attend = _native.attend32 if job.keys.dtype == torch.float32 else _native.attend64
    run = run_options.RunOptions(torch.get_num_threads(), None, False)
    if not attend(ALPHAS.index(job.alpha), shares, arrays, run):
        raise Unsound
