"""The derivatives of an activation a = T(u, λ), as functions of its codes."""

from dataclasses import dataclass

import torch
from torch import Tensor

from pylca._lca.penalty import Penalty
from pylca.activations import ElasticNet, Hard, Soft
from pylca.torch._engine import run, to_array
from pylca.torch._network import Network


class GroupSums:
    """Gives each entry of a row the sum over those that have its label.

    It sorts, since the order of a scattered sum varies from run to run on a GPU.
    """

    def __init__(self, labels: Tensor) -> None:
        self.labels = labels
        rows = torch.arange(len(labels), device=labels.device)[:, None]
        keys = (labels.long() * len(labels) + rows).flatten()
        _, self._groups, self._sizes = keys.unique(return_inverse=True, return_counts=True)
        self._order = self._groups.argsort(stable=True)

    def __call__(self, values: Tensor) -> Tensor:
        ordered = values.flatten()[self._order]
        sums = torch.segment_reduce(ordered, "sum", lengths=self._sizes, unsafe=True)
        return sums[self._groups].view_as(values)


@dataclass(frozen=True)
class Derivatives:
    """∂T/∂u and ∂T/∂λ, which are 0 for a neuron that is not active.

    For an entrywise T, ∂T/∂u is diag(slope). For a group with the unit code d, it is 1 along d and
    `slope` across it.
    """

    slope: Tensor
    by_lam: Tensor
    groups: GroupSums | None = None

    def across(self, x: Tensor) -> Tensor:
        """The part of x on which `slope` acts. A group's `by_lam` is −d."""
        return x if self.groups is None else x - self.by_lam * self.groups(self.by_lam * x)

    def by_state(self, x: Tensor) -> Tensor:
        """∂T/∂u · x."""
        across = self.across(x)
        return self.slope * across if self.groups is None else x - (1 - self.slope) * across


class Differentiator:
    """Finds the `Derivatives` of a network's activation at rows of codes."""

    def __init__(self, net: Network) -> None:
        self._activation, self._nonneg = net.activation, net.settings.nonneg
        penalty = Penalty(net.activation, 1.0, net.atoms, self._nonneg, net.layout)
        self._kernel = penalty.prox.kernel
        self._labels, self._l2 = (
            None if array is None else torch.tensor(array, device=net.device)
            for array in (penalty.labels, penalty.ridges)
        )

    def groups(self, codes: Tensor, atoms: Tensor | slice = slice(None)) -> GroupSums | None:
        return None if self._labels is None else GroupSums(self._labels[atoms].expand_as(codes))

    def support(self, codes: Tensor, groups: GroupSums | None) -> Tensor:
        """The active neurons. A code of 0 in an active group is one, unless `nonneg` holds it."""
        return codes != 0 if groups is None or self._nonneg else groups(codes.abs()) > 0

    def __call__(
        self,
        codes: Tensor,
        lam: Tensor,
        groups: GroupSums | None,
        atoms: Tensor | slice = slice(None),
    ) -> Derivatives:
        """`atoms` says which atom each code belongs to, if the rows are not whole."""
        activation, active = self._activation, self.support(codes, groups)
        if groups is not None:
            wide = codes.double()  # the squares must not underflow
            norms = groups(wide.square()).sqrt()
            slope, by_lam = (
                torch.where(active, ratio, 0).to(codes.dtype)
                for ratio in (norms / (norms + lam), -wide / norms)
            )
            return Derivatives(slope, by_lam, groups)
        slope = active.to(codes.dtype)
        if isinstance(activation, Hard):
            return Derivatives(slope, torch.zeros_like(slope))
        if isinstance(activation, ElasticNet):
            slope /= 1 + (activation.l2 if self._l2 is None else self._l2[atoms])
        if isinstance(activation, Soft | ElasticNet):
            return Derivatives(slope, codes.sign().mul_(slope).neg_())
        at = to_array(codes[active].double()), to_array(lam.expand_as(codes)[active].double())
        slope, by_lam = (
            torch.zeros_like(codes).masked_scatter_(
                active, torch.from_numpy(derivative(*at, run())).to(codes)
            )
            for derivative in (self._kernel.by_state, self._kernel.by_lam)
        )
        return Derivatives(slope, by_lam)
