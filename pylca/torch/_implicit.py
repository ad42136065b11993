"""The gradient of a fixed point, by implicit differentiation (Mairal, Bach and Ponce, 2012).

On the support Γ, differentiating a = T(a + Φᵀr, λ) with r = y − Φa gives

    H da = Φᵀdy + dΦᵀr − ΦᵀdΦ a + T′⁻¹(∂T/∂λ)dλ,   where H = Φ_ΓᵀΦ_Γ + T′⁻¹ − I.

So one solve Hv = g turns the gradient g of the codes into all the others.
"""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace

import torch
from torch import Tensor

from pylca import _native
from pylca._core import device, tuning
from pylca._core.cached import cached_property
from pylca._core.errors import ConvergenceWarning
from pylca.torch import _least_norm
from pylca.torch._derivatives import Derivatives, Differentiator
from pylca.torch._engine import patches_of, run, to_array
from pylca.torch._network import Network

# The relative residual of an iterative solve, and the eigenvalues of H that count as 0 when atoms
# are measured at unit norm. Codes of that type do not resolve directions below them.
_TOLERANCE = {torch.float32: 1e-4, torch.float64: 1e-10}
_NEGLIGIBLE = {torch.float32: 1e-7, torch.float64: 1e-12}
# Products resolve a null space only to about the square root of the rounding.
_NEGLIGIBLE_BY_PRODUCTS = 1e-7


def fixed_point_gradients(
    net: Network, Y: Tensor, lam: Tensor, codes: Tensor, gradient: Tensor, wanted: list[bool]
) -> list[Tensor | None]:
    """Those of Φ, Y and λ that are `wanted`."""
    v, by_lam = _SupportSystems(net).solve(net.rows(codes), net.rows(lam), net.rows(gradient))
    v, Phi = net.codes(v), net.Phi
    by_signal, by_weight = Phi.forward(v), None
    if wanted[0]:
        by_weight = Phi.outer(Y - Phi.forward(codes), v) - Phi.outer(by_signal, codes)
    return [by_weight, by_signal, net.codes(by_lam).sum_to_size(lam.shape) if wanted[2] else None]


class _SupportSystems:
    def __init__(self, net: Network) -> None:
        self._net, self._on_gpu = net, device.is_gpu(net.device)
        self._wide = replace(net.Phi, weight=net.weight.double())
        self._squared_norms = net.rows(self._wide.squared_norms()[None])[0]
        self._differentiator = Differentiator(net)

    def solve(self, codes: Tensor, lam: Tensor, gradient: Tensor) -> tuple[Tensor, Tensor]:
        """v and the gradient of λ, for rows (B, N)."""
        differentiator, failures = self._differentiator, 0
        support = differentiator.support(codes, differentiator.groups(codes))
        v, by_lam, lam = torch.zeros_like(codes), torch.zeros_like(codes), lam.expand_as(codes)
        for rows, atoms, listed in self._pieces(support):
            places = rows[:, None], atoms
            own_codes, own_gradient = (
                torch.where(listed, values[places], 0).double() for values in (codes, gradient)
            )
            groups = differentiator.groups(own_codes, atoms)
            T = differentiator(own_codes, lam[places], groups, atoms)
            own, failed = self._solve_piece(atoms, listed, T, own_gradient)
            # A group's ∂T/∂λ lies along its code, where T′ is 1.
            own_by_lam = own * (T.by_lam if T.groups else T.by_lam / T.slope)
            entries = rows[:, None].expand_as(atoms)[listed], atoms[listed]
            v[entries], by_lam[entries] = own[listed].to(v.dtype), own_by_lam[listed].to(v.dtype)
            failures += failed
        if failures:
            warnings.warn(
                f"the gradients of {failures} of {len(codes)} signals did not converge, since "
                "their active atoms are nearly dependent; raise lam, or use ElasticNet",
                ConvergenceWarning,
                stacklevel=1,
            )
        return v, by_lam

    def _factors(self, size: int) -> bool:
        return self._net.weight.ndim == 2 and size <= tuning.MAX_FACTORED_SUPPORT

    def _pieces(self, support: Tensor) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """Rows with supports of like size, their atoms, and which of those are not just padding."""
        net, sizes = self._net, support.sum(1)
        atoms, starts = support.nonzero()[:, 1], sizes.cumsum(0) - sizes
        sizes, order = sizes.sort(descending=True, stable=True)
        first, known = 0, sizes.tolist()
        room = tuning.GPU_PIECE_BYTES // 8 if self._on_gpu else tuning.SUPPORT_PIECE_BYTES
        while first < len(known) and (size := known[first]):
            if self._factors(size):
                entries = size * (len(net.weight) + 2 * size)
            else:
                entries = 10 * size + 4 * net.atoms * self._on_gpu
            piece = slice(first, first + max(room // (8 * entries), torch.get_num_threads()))
            rows, places = order[piece], torch.arange(size, device=net.device)
            listed = places < sizes[piece, None]
            yield rows, atoms[starts[rows, None] + places * listed], listed
            first = piece.stop

    def _solve_piece(
        self, atoms: Tensor, listed: Tensor, T: Derivatives, gradient: Tensor
    ) -> tuple[Tensor, int]:
        """v, and the number of rows that did not converge."""
        dtype, size = self._net.dtype, atoms.shape[1]
        curvature = torch.where(listed, 1 / T.slope - 1, 0)
        diagonal = self._squared_norms[atoms] + curvature.clamp(min=0)
        # Jacobi scaling, so that the units of an atom change neither the rank nor the iterations.
        scale = torch.where(listed & (diagonal > 0), diagonal.rsqrt(), 0)
        if self._factors(size):
            active = self._atoms[atoms]
            H = active @ active.mT
            H.diagonal(dim1=1, dim2=2).add_(curvature)
            if T.groups:
                same = T.groups.labels[:, :, None] == T.groups.labels[:, None]
                H -= same * (curvature * T.by_lam)[:, :, None] * T.by_lam[:, None]
            H.mul_(scale[:, :, None]).mul_(scale[:, None])
            H.diagonal(dim1=1, dim2=2).add_(~listed)
            return scale * _least_norm.by_factors(H, scale * gradient, _NEGLIGIBLE[dtype]), 0

        gram, is_curved = self._gram_product(atoms, listed), bool(curvature.any())

        def product(x: Tensor, wanted: Tensor) -> Tensor:
            result = gram(x := scale * x, wanted)
            return (result.addcmul_(curvature, T.across(x)) if is_curved else result).mul_(scale)

        x, failed = _least_norm.by_products(
            product, scale * gradient, _NEGLIGIBLE_BY_PRODUCTS, _TOLERANCE[dtype], 100 + 10 * size
        )
        return scale * x, int(failed.sum())

    @cached_property
    def _atoms(self) -> Tensor:
        return self._wide.weight.T.contiguous()

    @cached_property
    def _patches(self) -> "_native.Patches":
        return patches_of(self._net, torch.float64)

    def _gram_product(self, atoms: Tensor, listed: Tensor) -> Callable[[Tensor, Tensor], Tensor]:
        """Multiplies the wanted rows by Φ_ΓᵀΦ_Γ."""
        net, Phi = self._net, self._wide
        # The padding is put in a spare column.
        places = torch.where(listed, atoms, net.atoms)
        supports, sizes = atoms.int(), listed.sum(1)

        def densely(x: Tensor, _: Tensor) -> Tensor:
            rows = x.new_zeros(len(x), net.atoms + 1).scatter_(1, places, x)[:, :-1]
            return net.rows(Phi.adjoint(Phi.forward(net.codes(rows)))).gather(1, atoms)

        def sparsely(x: Tensor, wanted: Tensor) -> Tensor:
            arrays = to_array(supports), to_array(sizes * wanted), to_array(x)
            return torch.from_numpy(self._patches.support_gram(*arrays, run()))

        return densely if self._on_gpu else sparsely
