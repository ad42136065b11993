"""Least-norm solutions of a batch of symmetric systems Hx = b, in float64.

H may be singular or indefinite. Its diagonal should be about 1, since eigenvalues below
`negligible` count as 0.
"""

from collections.abc import Callable

import torch
from torch import Tensor


def by_factors(H: Tensor, b: Tensor, negligible: float) -> Tensor:
    """By Cholesky factors, or where those are doubtful by the pseudoinverse."""
    factor, failed = torch.linalg.cholesky_ex(H)
    half = torch.linalg.solve_triangular(factor, b[..., None], upper=False)
    x: Tensor = torch.linalg.solve_triangular(factor.mT, half, upper=True)[..., 0]
    # A pivot only bounds the least eigenvalue from above, hence the margin.
    least = factor.diagonal(dim1=1, dim2=2).amin(1).square()
    if (doubtful := (failed > 0) | ~(least > 1000 * negligible)).any():
        inverse = torch.linalg.pinv(H[doubtful], atol=negligible, hermitian=True)
        x[doubtful] = (inverse @ b[doubtful, :, None])[..., 0]
    return x


def by_products(
    product: Callable[[Tensor, Tensor], Tensor],
    b: Tensor,
    negligible: float,
    tol: float,
    max_iter: int,
) -> tuple[Tensor, Tensor]:
    """MINRES (Paige and Saunders, 1975) in its three-term form. It also says which rows failed.

    `product(x, wanted)` is Hx in the wanted rows. A row ends once ‖r‖ ≤ tol·‖b‖ for r = b − Hx, or
    once r lies in the null space, and x is then projected off r (Liu, Milzarek and Roosta, 2023).
    """

    def dot(x: Tensor, y: Tensor) -> Tensor:
        return torch.linalg.vecdot(x, y)[:, None]  # type: ignore[no-any-return]

    goal = tol**2 * dot(b, b)
    running, singular = torch.ones_like(goal, dtype=torch.bool), torch.zeros_like(goal).bool()
    x, r, Hr = torch.zeros_like(b), b.clone(), product(b, running[:, 0])
    # Each q is Hp, and the q are orthonormal.
    p, q, earlier_p, earlier_q = b.clone(), Hr.clone(), torch.zeros_like(b), torch.zeros_like(b)
    for _ in range(max_iter):
        norm = dot(q, q).sqrt_()
        scale = torch.where(running & (norm > 0), 1 / norm, 0)
        p, q = p.mul_(scale), q.mul_(scale)
        Hq, step = product(q, running[:, 0]), dot(r, q)
        x.addcmul_(step, p)
        r.addcmul_(step, q, value=-1)
        Hr.addcmul_(step, Hq, value=-1)
        running &= (left := dot(r, r)) > goal
        singular |= running & (dot(Hr, Hr) <= negligible**2 * left)
        if not (running := running & ~singular).any():
            break
        along = dot(Hq, q)
        p, earlier_p = torch.addcmul(q, along, p, value=-1).addcmul_(norm, earlier_p, value=-1), p
        q, earlier_q = Hq.addcmul_(along, q, value=-1).addcmul_(norm, earlier_q, value=-1), q
    return x - torch.where(singular, dot(x, r) / dot(r, r), 0) * r, running[:, 0]
