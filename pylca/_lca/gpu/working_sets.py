"""The lasso and the elastic net on tensors, for a matrix. Use it inside `device.running`.

Each round certifies the unfinished signals with two products. It then takes each one's support and
its largest violators as a working set (Johnson and Guestrin, 2015), and descends on that.
"""

import math

import torch
import triton
from torch import Tensor

from pylca._core import device, tuning
from pylca._lca.gpu import solver_kernels
from pylca._lca.gpu.certificate import Certificate, Weights, certify
from pylca._lca.gpu.dictionary import DeviceDictionary
from pylca._lca.gpu.solved import Solved

METHOD = "gpu-working-set"


def pieces(Phi: DeviceDictionary, count: int) -> list[slice]:
    """Pieces of a batch whose codes and correlations fit. The working sets are cut again."""
    (length, atoms), least = Phi.shape, tuning.GPU_PIECE_BYTES / tuning.GPU_MAX_SOLVED_ROWS
    return device.pieces(count, max(96 * atoms + 40 * length, least), Phi.device)


def solve(
    Phi: DeviceDictionary,
    signals: Tensor,
    weights: Weights,
    tol: float,
    max_iter: int,
    init: Tensor | None = None,
) -> Solved:
    """A round counts as an iteration, and at least one of `max_iter` is left for the CPU."""
    count, atoms, wide = len(signals), Phi.shape[1], signals.double()
    codes = signals.new_zeros(count, atoms)
    if init is not None:
        codes = init.clamp(min=0) if weights.nonneg else init
        codes = codes.where((weights.lam < math.inf) & (Phi.norms > 0), 0).contiguous()
    reports = {name: wide.new_zeros(count) for name in ("objective", "residual", "iterations")}
    reports["gap"] = wide.new_full((count,), math.nan)
    rows = _can_certify(Phi, weights).expand(count).nonzero()[:, 0]
    descent = _Descent(Phi, count, tol)
    peaks = Phi.Phi.adjoint(signals).abs_().amax(1).double()

    rounds = min(max_iter - 1, tuning.GPU_MAX_ROUNDS)
    for turn in range(rounds + 1):
        own, own_codes = weights.of_rows(rows), codes[rows]
        found = certify(Phi, wide[rows], own_codes if turn or init is not None else None, own)
        reports["objective"][rows], reports["gap"][rows] = found.objective, found.gap
        reports["iterations"].index_fill_(0, rows, turn)
        if len(done := (found.gap <= tol).nonzero()[:, 0]):
            violations = own.of_rows(done).violations(own_codes[done], found.slopes[done])
            reports["residual"][rows[done]] = violations
        going = found.gap > tol
        if turn == rounds or not going.any():
            break
        descent.run(own_codes, found, own, going)
        codes[rows] = own_codes
        rows = rows[going]

    reports["residual"] /= peaks.where(peaks > 0, 1)
    finished = (reports["gap"] <= tol) & peaks.isfinite()
    codes.masked_fill_(reports["gap"].isnan()[:, None], 0)
    return Solved(codes, finished, reports)


def _can_certify(Phi: DeviceDictionary, weights: Weights) -> Tensor:
    """An atom without a penalty leaves no feasible dual point, and only the CPU rescales Φ."""
    penalties = weights.lam if weights.ridges is None else weights.lam + weights.ridges
    longest = torch.finfo(Phi.dtype).max ** 0.4
    usable: Tensor = (penalties > 0) & (Phi.norms > 1 / longest) & (Phi.norms < longest)
    return (usable | (Phi.norms == 0)).all(1)


class _Descent:
    def __init__(self, Phi: DeviceDictionary, count: int, tol: float) -> None:
        self._Phi, self._tol = Phi, tol
        # Each signal would otherwise form the Gram matrices of a few working sets.
        self._gram = Phi.gram(8 * count * tuning.GPU_LEAST_WORKING_SET**2)

    def run(self, codes: Tensor, found: Certificate, weights: Weights, going: Tensor) -> None:
        """Improves the rows that are `going`, and clears the flags of those that are too dense."""
        Phi, (length, atoms) = self._Phi, self._Phi.shape
        if self._gram is not None and atoms <= tuning.GPU_MAX_ATOMS_SOLVED_WHOLE:
            self._descend(codes, found, weights, going.nonzero()[:, 0], None)
            return
        active = codes != 0
        scores = (weights.pulls(found.slopes) - weights.lam).div_(Phi.norms).float()
        scores = scores.nan_to_num_(-math.inf, neginf=-math.inf).masked_fill_(active, math.inf)
        support, wanted = active.sum(1), (scores > 0).sum(1)
        least = tuning.GPU_LEAST_WORKING_SET
        wanted = (wanted + least // 4).minimum(support + (support // 2).clamp(min=least))
        sizes = wanted.clamp(min=least).log2().ceil().exp2().long().clamp(max=atoms)
        going &= sizes <= tuning.GPU_MAX_WORKING_SET
        for size in sizes[going].unique().tolist():
            alike = (going & (sizes == size)).nonzero()[:, 0]
            row_bytes = Phi.itemsize * size * (size + length * (self._gram is None)) + 32 * atoms
            for piece in device.pieces(len(alike), row_bytes, Phi.device):
                rows = alike[piece]
                # In order of atoms, the rows of the Gram matrix are read from left to right.
                listed = scores[rows].topk(size, sorted=False).indices.sort().values
                self._descend(codes, found, weights, rows, listed)
                device.wait(Phi.device)

    def _descend(
        self,
        codes: Tensor,
        found: Certificate,
        weights: Weights,
        rows: Tensor,
        listed: Tensor | None,
    ) -> None:
        """On the `listed` atoms of these rows, or if that is None on all."""
        size = codes.shape[1] if listed is None else listed.shape[1]
        places = (rows,) if listed is None else (rows[:, None], listed)

        def picked(values: Tensor) -> Tensor:
            """(rows, size), or (1, size) if all rows have the same."""
            if len(values) == 1 and (listed is None or values.shape[1] == 1):
                return values.expand(1, size).contiguous()
            return values.expand_as(codes)[places].contiguous()

        def with_stride(values: Tensor | None) -> tuple[Tensor | None, int]:
            return values, 0 if values is None or len(values) == 1 else values[0].numel()

        own, block = codes[places].contiguous(), max(triton.next_power_of_2(size), 32)
        ridges = None if weights.ridges is None else picked(weights.ridges)
        looseness = 0.0 if size == codes.shape[1] else tuning.GPU_LOOSENESS
        solver_kernels.descend[len(rows),](
            *with_stride(self._grams(listed)), own, picked(found.slopes),
            *with_stride(picked(weights.lam)), *with_stride(ridges), found.objective[rows],
            self._tol, looseness, size, tuning.GPU_STEPS_PER_ATOM * block,
            NONNEG=weights.nonneg, ATOMS=block, num_warps=max(block // 256, 1),
        )  # fmt: skip
        codes[places] = own

    def _grams(self, listed: Tensor | None) -> Tensor:
        """The Gram matrix of each working set. Its rows are contiguous, unlike those of a part."""
        if self._gram is None:
            atoms = self._Phi.kept("atoms", self._Phi.Phi.weight.T.contiguous)[listed]
            return (atoms @ atoms.mT).contiguous()
        if listed is None:
            return self._gram[None]
        return self._gram[listed[:, :, None], listed[:, None]].contiguous()
