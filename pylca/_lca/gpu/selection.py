"""Orthogonal least squares (Chen, Billings and Luo, 1989) on tensors, for a matrix.

Use it inside `device.running`. All signals take each step together: a kernel picks their atoms,
Gram-Schmidt makes those orthogonal to the earlier ones, and one product correlates the new
directions with all atoms. It needs no Gram matrix.
"""

import math

import torch
import triton
from torch import Tensor
from torch.linalg import solve_triangular, vecdot, vector_norm

from pylca._core import device, tuning
from pylca._lca.gpu import solver_kernels
from pylca._lca.gpu.dictionary import DeviceDictionary
from pylca._lca.gpu.solved import Solved

METHOD = "gpu-ols"


def pieces(Phi: DeviceDictionary, count: int, k: int) -> list[slice]:
    (length, atoms), least = Phi.shape, tuning.GPU_PIECE_BYTES / tuning.GPU_MAX_SOLVED_ROWS
    row_bytes = Phi.itemsize * k * (length + 4 * k) + 64 * atoms + 40 * length
    return device.pieces(count, max(row_bytes, least), Phi.device)


def select(
    Phi: DeviceDictionary, signals: Tensor, allowed: Tensor, nonneg: bool, k: int, tol: float
) -> Solved:
    """Least-squares codes on k of the `allowed` atoms, where 0 < k ≤ min(M, N).

    A row is left unfinished if rounding may have chosen an atom, or if `nonneg` would remove one.
    """
    wide, Wide = signals.double(), Phi.wide
    sizes = vector_norm(wide, dim=1, keepdim=True)
    units = (wide / sizes).nan_to_num_().to(Phi.dtype)
    picks, R, projections, finished = _greedy(Phi, units, allowed, nonneg, k)

    def solved(right: Tensor, upper: bool) -> Tensor:
        found: Tensor = solve_triangular(R if upper else R.mT, right[..., None], upper=upper)
        return found[..., 0]

    def fit(values: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The rounded codes, their residuals, and the correlations of those on the support."""
        codes = signals.new_zeros(len(signals), Phi.shape[1])
        codes.scatter_(1, picks, values.where(finished[:, None], 0).to(Phi.dtype))
        residuals = wide - Wide.forward(codes.double())
        return codes, residuals, Wide.adjoint(residuals).gather(1, picks)

    R, norms = R.double(), Phi.norms[picks]
    codes, _, slopes = fit(solved(sizes * projections, True) / norms)
    # One step of iterative refinement, with the seminormal equations.
    values = codes.gather(1, picks) + solved(solved(slopes / norms, False), True) / norms
    codes, residuals, slopes = fit(values)
    reports = {
        "objective": residuals.square().sum(1) / 2,
        "residual": slopes.abs().amax(1) / Wide.adjoint(wide).abs_().amax(1),
        "iterations": torch.full_like(sizes[:, 0], k),
    }
    finished &= (reports["residual"] <= tol) & reports["objective"].isfinite()
    if nonneg:
        finished &= (values > 0).all(1)
    return Solved(codes, finished, reports)


def _greedy(
    Phi: DeviceDictionary, residuals: Tensor, allowed: Tensor, nonneg: bool, k: int
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """For unit signals: the atoms, the R of their QR factors, Qᵀy, and which rows are sound."""
    (length, total), count, eps = Phi.shape, len(residuals), torch.finfo(Phi.dtype).eps
    atoms = Phi.kept("unit atoms", lambda: _unit_atoms(Phi))
    correlations = residuals @ atoms.T
    distances = torch.ones_like(correlations).masked_fill_(~allowed, math.inf)
    Q, R = residuals.new_empty(count, k, length), residuals.new_zeros(count, k, k)
    gains, projections = residuals.new_empty(k, count), residuals.new_empty(k, count)
    picks = residuals.new_empty(k, count, dtype=torch.int64)
    seconds = count * total * length * Phi.itemsize / 4 / tuning.GPU_PRODUCT_RATE
    queued, overlaps = math.ceil(tuning.GPU_QUEUED_SECONDS / seconds), None
    block = min(max(triton.next_power_of_2(total), 128), 1024)
    for step in range(k):
        solver_kernels.pick_atoms[count,](
            correlations, distances, overlaps, projections[step - 1], picks[step], gains[step],
            64 * eps, total, NONNEG=nonneg, BLOCK=block, num_warps=max(block // 256, 1),
        )  # fmt: skip
        distances.scatter_(1, picks[step, :, None], math.inf)
        direction, earlier = atoms[picks[step]], Q[:, :step]
        # Twice is enough (Giraud, Langou and Rozložník, 2005).
        for _ in range(2 if step else 0):
            along = earlier @ direction[..., None]
            direction -= (along.mT @ earlier)[:, 0]
            R[:, :step, step] += along[..., 0]
        R[:, step, step] = norm = vector_norm(direction, dim=1)
        Q[:, step] = direction.div_(norm.clamp(min=eps)[:, None])
        projections[step] = vecdot(direction, residuals)
        residuals = residuals - projections[step, :, None] * direction
        overlaps = direction @ atoms.T if step + 1 < k else None
        if (step + 1) % queued == 0:
            device.wait(Phi.device)
    least_distance = R.diagonal(dim1=1, dim2=2).amin(1).square()
    sound = (least_distance > math.sqrt(eps)) & (gains.amin(0) > (1024 * eps) ** 2)
    return picks.T, R, projections.T, sound


def _unit_atoms(Phi: DeviceDictionary) -> Tensor:
    return (Phi.wide.weight / Phi.norms).nan_to_num_().T.to(Phi.dtype).contiguous()
