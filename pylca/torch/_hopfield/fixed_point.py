"""The fixed points of a batch of memories, and the linear system of their gradients."""

import warnings
from collections.abc import Callable
from functools import cache
from typing import Protocol

import numpy as np
import torch
from torch import Tensor
from torch.linalg import vecdot, vector_norm

from pylca import _native
from pylca._core import device
from pylca._core.arrays import Array
from pylca._core.errors import ConvergenceWarning
from pylca._core.wrapper import unwrap
from pylca._hopfield.calls import retrieve_batch
from pylca._hopfield.tensors.attention import Attention, Gradients, Wanted, centres
from pylca._hopfield.tensors.iteration import iterate
from pylca.torch._hopfield import cpu


class Backend(Protocol):
    """The module `cpu` or `gpu`."""

    def means(self, job: Attention) -> Tensor: ...
    def gradients(self, job: Attention, for_means: Tensor, wanted: Wanted) -> Gradients: ...


def fixed_points(backend: Backend, job: Attention) -> Tensor:
    """Where the queries end, (G, B, d), by the stopping rule of `Hopfield.retrieve`."""
    tol, max_iter = _native.retrieve_defaults(job.keys.dtype == torch.float32)
    on_cpu = backend is cpu and cpu.can_prepare(job)
    if on_cpu and (len(job.queries) == 1 or cpu.is_worth_preparing(job)):
        parts = cpu.by_memory(job, lambda mem, Q, **more: retrieve_batch(unwrap(mem), Q, **more))
        found, converged = zip(*((own.states, own.converged) for own in parts), strict=True)
        states, moving = torch.from_numpy(np.stack(found)), ~np.concatenate(converged)
    else:
        states, moving = _iterated(backend, job, tol, max_iter)
    if moving.any():
        _warn(
            f"{moving.sum()} of {len(moving)} queries were still moving after {max_iter} updates, "
            "so their states and gradients are not those of a fixed point"
        )
    return states


def _warn(text: str) -> None:
    warnings.warn(f"{text}; change beta, or pass a number of steps", ConvergenceWarning, 2)


def _iterated(backend: Backend, job: Attention, tol: float, max_iter: int) -> tuple[Tensor, Array]:
    """The states, and whether each is still moving."""
    items, queries, length = job.queries.shape
    # The rule takes one β. Measuring lengths in units of 1/√β makes that 1 for every query.
    roots = job.beta.sqrt().expand(items, queries, 1)
    spreads, roots_by_row = (
        device.download(own).ravel() for own in (_spreads(backend, job) * roots, roots)
    )
    distances = _native.stopping_distances(tol, spreads, 1.0, length, None, 0) / roots_by_row
    keys_as = cache(job.keys.to)

    def update(states: Tensor, rows: Array) -> Tensor:
        own = job._replace(keys=keys_as(states.dtype))
        if len(rows) < items * queries:
            return _ragged(backend, own, states, rows)
        return backend.means(own._replace(queries=states.view_as(job.queries))).flatten(0, 1)

    # The first update replaces all the states, so the queries are never written to.
    start = job.queries.reshape(-1, length).contiguous()
    states, _, converged = iterate(start, update, lambda _, rows: distances[rows], max_iter)
    return states.to(job.keys.dtype).view_as(job.queries), ~converged


def _ragged(backend: Backend, job: Attention, states: Tensor, rows: Array) -> Tensor:
    """The next states of some rows of the flattened batch. Short items repeat their last row."""
    (items, queries, _), where = job.queries.shape, states.device
    memories, first, counts = np.unique(rows // queries, return_index=True, return_counts=True)
    places = np.arange(counts.max())
    padded = first[:, None] + np.minimum(places, counts[:, None] - 1)
    item, query = (device.upload(own, where) for own in divmod(rows[padded], queries))

    def picked(table: Tensor) -> Tensor:
        table = table.expand(items, -1, -1)
        return table[item, query] if table.shape[1] > 1 else table[item[:, 0]]

    def taken(matrix: Tensor, index: Array) -> Tensor:
        return matrix.index_select(0, device.upload(index.ravel(), where))

    means = backend.means(
        job._replace(
            queries=taken(states, padded).unflatten(0, padded.shape),
            beta=picked(job.beta),
            exclude=None if job.exclude is None else picked(job.exclude),
            memories=device.upload(memories, where),
        )
    )
    return taken(means.flatten(0, 1), np.flatnonzero(places < counts[:, None]))


def _spreads(backend: Backend, job: Attention) -> Tensor:
    """The root mean square distance from their mean of the patterns that each query may use."""

    def mean(rows: Tensor) -> Tensor:
        if job.exclude is None:
            return rows.mean(1, True)
        # A query of zeros weighs evenly all the patterns that it may use.
        zeros = rows.new_zeros(len(rows), job.exclude.shape[1], rows.shape[2])
        even = Attention(rows, None, zeros, torch.ones_like(job.beta[:1, :1]), job.exclude, 1.0)
        return backend.means(even)

    def moments(rows: Tensor) -> tuple[Tensor, Tensor]:
        squares = vector_norm(rows, dim=2, keepdim=True).square()
        if not squares.isfinite().all():
            return squares[:, :1], squares[:, :1].new_zeros(())
        mean_square = mean(squares)
        return mean_square, mean_square - mean(rows).square().sum(2, True)

    mean_square, variance = moments(job.keys)
    # The difference has lost its digits if the patterns are far from the origin.
    if not (variance > mean_square / 256).all():
        _, variance = moments(job.keys - centres(job.keys).double())
    return variance.clamp(min=0).sqrt()


def adjoint(backend: Backend, job: Attention, gradient: Tensor) -> Tensor:
    """Solves (I − J)v = gradient for each query, where J is the Jacobian of an update there.

    At a fixed point, backpropagating v through one update gives the gradients of that point, by the
    implicit function theorem. J is symmetric, so the backward pass multiplies by it.
    """

    def product(v: Tensor) -> Tensor:
        pulled = backend.gradients(job, v, (False, True, False, False)).queries
        assert pulled is not None
        return v - pulled

    tol, _ = _native.retrieve_defaults(gradient.dtype == torch.float32)
    scale = gradient.abs().amax(2, True).clamp(min=torch.finfo(gradient.dtype).tiny)
    solution, unsolved = _conjugate_residuals(product, gradient / scale, tol)
    if unsolved.any():
        _warn(
            f"{int(unsolved.sum())} of {unsolved.numel()} queries ended at fixed points that are "
            "not isolated, or nearly so, where the gradient does not exist"
        )
    return solution * scale


def _conjugate_residuals(
    product: Callable[[Tensor], Tensor], residual: Tensor, tol: float
) -> tuple[Tensor, Tensor]:
    """Solves symmetric systems along the last axis (Stiefel, 1955), and says which stay unsolved.

    Unlike conjugate gradients, this never raises the residual, even if the system is indefinite or
    singular. The entries of the right side must be of size about 1.
    """
    solution, direction, image = (torch.zeros_like(residual) for _ in range(3))
    squares = vecdot(residual, residual)
    active, previous = squares > tol**2, torch.full_like(squares, torch.inf)
    # Without rounding, there would be at most one iteration for each unknown.
    for _ in range(4 * residual.shape[-1] + 16):
        if not active.any():
            break
        mapped = product(residual)
        curvature = vecdot(residual, mapped)
        active &= curvature.abs() > tol * squares
        keep = (curvature / previous).where(active, 0)[..., None]
        direction, image = residual.addcmul(keep, direction), mapped.addcmul_(keep, image)
        step = (curvature / vecdot(image, image)).where(active, 0)[..., None]
        solution.addcmul_(step, direction)
        residual = residual.addcmul(step, image, value=-1)
        squares, previous = vecdot(residual, residual), curvature
        active &= squares > tol**2
    return solution, squares > tol**2
