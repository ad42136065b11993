"""Attention and its gradients on a GPU, for patterns that have not been prepared."""

import torch
from torch import Tensor
from torch.linalg import vector_norm

from pylca._hopfield.tensors import attention
from pylca._hopfield.tensors.attention import Attention, Gradients, Unsound, Wanted


def means(job: Attention) -> Tensor:
    out = attention.means(_exact_enough(job))
    sound = out.isfinite().all()
    # Fused attention returns zeros for a query that may use no key.
    may_leave_none = job.exclude is not None and job.exclude.shape[2] >= job.keys.shape[1]
    if may_leave_none and (flags := job.flags()) is not None:
        sound &= ~flags.all(2).any()
    if not sound:
        raise Unsound
    return out.to(job.keys.dtype)


def gradients(job: Attention, for_means: Tensor, wanted: Wanted) -> Gradients:
    exact = _exact_enough(job)
    found = attention.gradients(exact, for_means.to(exact.keys.dtype), wanted)
    return Gradients(*(None if own is None else own.to(job.keys.dtype) for own in found))


def _exact_enough(job: Attention) -> Attention:
    """The job, in float64 if its scores are too large for float32."""
    # The constant stands for what underflow may have taken from a square.
    longest = vector_norm(job.keys, dim=2).max() + 2.0**-50
    size = ((vector_norm(job.queries, dim=2, keepdim=True) + 2.0**-50) * job.beta).max() * longest
    if size <= attention.largest_plain_score(job.keys.dtype):
        return job
    if not (job.keys.isfinite().all() and job.queries.isfinite().all()):
        raise Unsound
    keys, values, queries = job.keys.double(), job.values, job.queries.to(torch.float64)
    values = None if values is None else values.double()
    return job._replace(keys=keys, values=values, queries=queries)
