"""One update of a batch of memories on a GPU, and its gradients, in PyTorch's operations.

Call these inside `device.running`. They work in the type that they are given, so the caller sees to
it that the scores are small enough for that type.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad, scaled_dot_product_attention

from pylca import _native
from pylca._core import device, tuning


class Attention(NamedTuple):
    """G items, each of B queries on one memory. `beta` and `exclude` may have 1 for G or for B."""

    keys: Tensor  # (memories, N, d)
    values: Tensor | None  # (memories, N, e); None for the keys
    queries: Tensor  # (G, B, d)
    beta: Tensor  # (G, B, 1), in float64
    exclude: Tensor | None  # flags (G, B, N), or indices (G, B, k) in which N names no key
    alpha: float
    memories: Tensor | None = None  # the memory of each item; None if they are in order

    @property
    def read(self) -> Tensor:
        """The rows whose weighted means are the result."""
        return self.keys if self.values is None else self.values

    @property
    def has_own_exclusions(self) -> bool:
        return self.exclude is not None and self.exclude.shape[1] > 1

    def flags(self) -> Tensor | None:
        """True where a key is excluded."""
        if (exclude := self.exclude) is None or exclude.dtype == torch.bool:
            return exclude
        flags = exclude.new_zeros((*exclude.shape[:2], self.keys.shape[1] + 1), dtype=torch.bool)
        return flags.scatter_(2, exclude, True)[..., :-1]

    def part(self, items: slice, queries: slice) -> "Attention":
        def own(rows: Tensor) -> Tensor:
            rows = rows[items] if rows.shape[0] > 1 else rows
            return rows[:, queries] if rows.shape[1] > 1 else rows

        memories = items if self.memories is None else self.memories[items]
        return Attention(
            self.keys[memories],
            None if self.values is None else self.values[memories],
            own(self.queries),
            own(self.beta),
            None if self.exclude is None else own(self.exclude),
            self.alpha,
        )


class Gradients(NamedTuple):
    """None for those that were not asked for. That for β is (G, B, 1)."""

    keys: Tensor | None
    queries: Tensor | None
    values: Tensor | None
    beta: Tensor | None


# Whether each field of `Gradients` is wanted.
Wanted = Sequence[bool]


class Unsound(ValueError):
    """A pass met NaN or inf, or a query that may use no key. The caller finds out which."""

    def __init__(self) -> None:
        super().__init__("the scores overflow; scale the patterns or Q down")


def largest_plain_score(dtype: torch.dtype) -> float:
    """Up to this size of β times a score, its rounding stays below the default `tol`."""
    return math.log(2) * _native.largest_plain_score(dtype == torch.float32)


def centres(rows: Tensor) -> Tensor:
    """The middle of each column that is far from 0, and 0 for the others: (..., 1, d).

    Such a column's entries are within a factor of 2 of its middle, so their differences from it are
    exact (Sterbenz's lemma). In any other column the entries are at most twice their range.
    """
    low, high = rows.aminmax(dim=-2, keepdim=True)
    return low.lerp(high, 0.5).where(high - low <= torch.minimum(low.abs(), high.abs()), 0)


def is_fused(job: Attention) -> bool:
    """Whether PyTorch's fused attention applies, and is likely to beat separate products."""
    (items, queries, length), (_, count, value_length) = job.queries.shape, job.read.shape
    return (
        job.alpha == 1
        and job.keys.dtype == torch.float32
        and items * queries >= min(count, tuning.FUSED_ATTENTION_QUERIES)
        and max(length, value_length) <= tuning.FUSED_ATTENTION_MAX_LENGTH
    )


def means(job: Attention) -> Tensor:
    """The weighted means of the values, (G, B, e)."""
    fused, out = is_fused(job), job.queries.new_empty((*job.queries.shape[:2], job.read.shape[2]))
    # Fused attention stores no scores, but a byte for each keeps a piece short enough for Ctrl-C.
    score_bytes = 1 if fused and not job.has_own_exclusions else 4 * out.itemsize
    for items, queries, part in _parts(job, score_bytes):
        out[items, queries] = _fused(part) if fused else _weights(part, _scores(part)) @ part.read
    return out


def gradients(job: Attention, for_means: Tensor, wanted: Wanted) -> Gradients:
    """The backward pass of `means`. That of fused attention would not repeat bit for bit."""
    shapes = job.keys.shape, job.queries.shape, job.read.shape, (*job.queries.shape[:2], 1)
    found = Gradients(
        *(
            job.keys.new_zeros(shape) if own else None
            for shape, own in zip(shapes, wanted, strict=True)
        )
    )
    for_read = found.keys if job.values is None else found.values
    for items, queries, part in _parts(job, 6 * job.keys.itemsize):
        scores, incoming = _scores(part), for_means[items, queries]
        weights = _weights(part, scores)
        for_scores = _backpropagated(job.alpha, weights, incoming @ part.read.mT)
        if for_read is not None:
            for_read[items].baddbmm_(weights.mT, incoming)
        if found.beta is not None:
            found.beta[items, queries] = (for_scores * scores.nan_to_num_(neginf=0)).sum(2, True)
        for_scores *= _beta(part)
        if found.queries is not None:
            found.queries[items, queries] = for_scores @ part.keys
        if found.keys is not None:
            found.keys[items].baddbmm_(for_scores.mT, part.queries)
    return found


def _parts(job: Attention, score_bytes: int) -> Iterator[tuple[slice, slice, Attention]]:
    """Cuts the work into pieces that fit, and waits between them, which lets Ctrl-C through."""
    (items, queries, _), gpu = job.queries.shape, job.queries.device
    row_bytes = score_bytes * job.keys.shape[1]
    by_query = device.pieces(queries, row_bytes, gpu)
    for some in device.pieces(items, by_query[0].stop * row_bytes, gpu):
        for rows in by_query:
            if some.start or rows.start:
                device.wait(gpu)
            yield some, rows, job.part(some, rows)


def _beta(job: Attention) -> Tensor:
    """In the type of the scores. It is never 0, which would turn an excluded score into NaN."""
    return job.beta.to(job.keys.dtype).clamp(min=torch.finfo(job.keys.dtype).tiny)


def _fused(job: Attention) -> Tensor:
    def aligned(rows: Tensor) -> Tensor:
        # PyTorch's kernel refuses other lengths, and its fallback stores all the scores.
        spare = -rows.shape[2] % 8
        return (pad(rows, (0, spare)) if spare else rows.contiguous())[:, None]

    queries, keys, values = map(aligned, (job.queries * _beta(job), job.keys, job.read))
    allowed = None if (flags := job.flags()) is None else ~flags[:, None]
    out = scaled_dot_product_attention(queries, keys, values, attn_mask=allowed, scale=1.0)
    return out[:, 0, :, : job.read.shape[2]]


def _scores(job: Attention) -> Tensor:
    """Less the top score, so that no β makes them overflow. An excluded one is −∞."""
    scores = job.queries @ job.keys.mT
    if (flags := job.flags()) is not None:
        scores.masked_fill_(flags, -math.inf)
    return scores.sub_(scores.amax(2, True))


def _weights(job: Attention, scores: Tensor) -> Tensor:
    """The softmax, 1.5-entmax (Peters et al., 2019) or sparsemax (Martins and Astudillo, 2016).

    The last two are (z − τ)₊ᵖ, with z = (α − 1)β·scores and p = 1/(α − 1). Newton's method finds
    the root τ of the convex ‖(z − τ)₊‖ₚ − 1. It starts below that, so τ only rises.
    """
    if job.alpha == 1:
        return (scores * _beta(job)).softmax(2)
    z = scores * ((job.alpha - 1) * _beta(job))
    tau = z.new_full((*z.shape[:2], 1), -1)
    while True:
        heights = (z - tau).clamp_(min=0)
        total = heights.sum(2, True)
        if job.alpha == 2:
            later = tau + (total - 1) / (z > tau).sum(2, True)
        else:
            norm = torch.linalg.vector_norm(heights, dim=2, keepdim=True)
            later = tau + norm * (norm - 1) / total
        if not (later > tau).any():
            # This last step takes back what the rounding of a long one has overshot.
            heights = z.sub_(later).clamp_(min=0)
            weights = heights if job.alpha == 2 else heights.square_()
            return weights.div_(weights.sum(2, True))
        tau = torch.maximum(tau, later)


def _backpropagated(alpha: float, weights: Tensor, gradient: Tensor) -> Tensor:
    """Multiplies `gradient` by the Jacobian of the weights, as `backpropagate_row` does in C++."""
    s = weights if alpha == 1 else weights.sqrt() if alpha == 1.5 else weights.sign()
    gradient -= gradient.gather(2, weights.argmax(2, True))
    gradient -= (s * gradient).sum(2, True) / s.sum(2, True)
    return gradient.mul_(s)
