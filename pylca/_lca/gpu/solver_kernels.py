"""The inner loops of the solvers, in Triton. Each program works on one signal."""

import triton
import triton.language as tl


@triton.jit
def _best_steps(
    code: tl.tensor, slope: tl.tensor, lam: tl.tensor, inverse: tl.tensor, NONNEG: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """What would take each code to its own minimum: the soft threshold, less the code."""
    steps = -code if NONNEG else tl.minimum(-code, (slope + lam) * inverse)
    return tl.maximum(steps, (slope - lam) * inverse)


@triton.jit(do_not_specialize=["budget"])
def descend(
    gram: tl.tensor, gram_stride: tl.tensor, codes: tl.tensor, slopes: tl.tensor, lams: tl.tensor,
    lam_stride: tl.tensor, ridges: tl.tensor, ridge_stride: tl.tensor, objectives: tl.tensor,
    tol: tl.tensor, looseness: tl.tensor, atoms: tl.tensor, budget: tl.tensor, NONNEG: tl.constexpr,
    ATOMS: tl.constexpr,
) -> None:  # fmt: skip
    """Greedy coordinate descent on a working set (Li and Osher, 2009), held in registers.

    `slopes` is Φᵀr − l2·a. Each step takes the code whose change lowers the objective most, and
    reads one row of the set's Gram matrix. It ends after `budget` steps, or once the largest change
    is small enough for a gap of `tol` or has fallen to `looseness` times the first.
    """
    signal, own = tl.program_id(0).to(tl.int64), tl.arange(0, ATOMS)
    real, places = own < atoms, signal * atoms + own
    gram += signal * gram_stride
    code = tl.load(codes + places, real, 0.0)
    slope = tl.load(slopes + places, real, 0.0).to(code.dtype)
    lam = tl.load(lams + signal * lam_stride + own, real, float("inf")).to(code.dtype)
    curvature = tl.load(gram + own * (atoms + 1), real, 0.0)
    # The gap is at most about twice the largest violation of the KKT conditions, relative to λ.
    allowed = 0.4 * tol * lam
    if ridges is not None:
        ridge = tl.load(ridges + signal * ridge_stride + own, real, 0.0).to(code.dtype)
        curvature += ridge
        # It is also at most the sum of the squared violations over 2·l2.
        objective = tl.load(objectives + signal).to(code.dtype)
        allowed = tl.maximum(allowed, tl.sqrt(tol * objective * ridge / atoms))
    curvature = tl.where(curvature > 0, curvature, 1.0)
    inverse, root = 1 / curvature, tl.sqrt(curvature)

    steps = _best_steps(code, slope, lam, inverse, NONNEG)
    size, best = tl.max(tl.abs(steps) * root, 0, return_indices=True)
    goal, taken = tl.maximum(tl.min(allowed / root), looseness * size), 0
    while size > goal and taken < budget:
        # After an overflow, `best` may be a spare lane.
        overlaps = tl.load(gram + tl.minimum(best, atoms - 1) * atoms + own, real, 0.0)
        change = tl.where(own == best, steps, 0.0)
        code += change
        slope -= tl.sum(change) * overlaps
        if ridges is not None:
            slope -= ridge * change
        steps = _best_steps(code, slope, lam, inverse, NONNEG)
        size, best = tl.max(tl.abs(steps) * root, 0, return_indices=True)
        taken += 1
    # A code that belongs at 0 may be too small ever to be chosen.
    if size <= goal:
        code = tl.where(steps == -code, 0.0, code)
    tl.store(codes + places, code, real)


@triton.jit
def pick_atoms(
    correlations: tl.tensor, distances: tl.tensor, overlaps: tl.tensor, projections: tl.tensor,
    picks: tl.tensor, gains: tl.tensor, least_distance: tl.tensor, atoms: tl.tensor,
    NONNEG: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """One pass of orthogonal least squares over the unit atoms.

    It takes the newest Gram-Schmidt direction out of their `correlations` with the residual and out
    of their squared `distances` from the span, and picks the atom that would lower ‖r‖² most. The
    atoms' `overlaps` with that direction are None at first. An infinite distance excludes an atom.
    """
    signal, own = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK)
    best_gains = tl.zeros((BLOCK,), correlations.dtype.element_ty)
    best_atoms = tl.zeros((BLOCK,), tl.int32)
    for first in range(0, atoms, BLOCK):
        real, places = first + own < atoms, signal * atoms + first + own
        correlation = tl.load(correlations + places, real, 0.0)
        distance = tl.load(distances + places, real, 1.0)
        if overlaps is not None:
            overlap = tl.load(overlaps + places, real, 0.0)
            correlation -= tl.load(projections + signal) * overlap
            distance -= overlap * overlap
            tl.store(correlations + places, correlation, real)
            tl.store(distances + places, distance, real)
        if NONNEG:
            correlation = tl.maximum(correlation, 0.0)
        gain = correlation * correlation / tl.maximum(distance, least_distance)
        best_atoms = tl.where(gain > best_gains, first + own, best_atoms)
        best_gains = tl.where(gain > best_gains, gain, best_gains)
    largest = tl.max(best_gains)
    tl.store(picks + signal, tl.min(tl.where(best_gains == largest, best_atoms, atoms - 1)))
    tl.store(gains + signal, largest)
