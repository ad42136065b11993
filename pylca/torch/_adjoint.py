"""The gradient of Euler steps, by their discrete adjoint.

The forward pass keeps the states at checkpoints, about √steps apart (Griewank and Walther, 2008).
The backward pass takes the steps between two of them again. A short run on the CPU has none, and
keeps which neurons were active. euler_adjoint.hpp has the equations.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from torch import Tensor

from pylca._core import device, tuning
from pylca._lca.batch import gather
from pylca.torch import _forward
from pylca.torch._derivatives import Differentiator
from pylca.torch._engine import lam_of, patches_of, problem_of, run, to_array
from pylca.torch._network import Network, Settings


def _has_kernel(settings: Settings) -> bool:
    return settings.activation != "Group" and not device.is_gpu(settings.owner.device)


def checkpoint_interval(settings: Settings, steps: int) -> int:
    least = tuning.MIN_STEPS_PER_CHECKPOINT if _has_kernel(settings) else 1
    return max(math.isqrt(max(steps - 1, 0)) + 1, least)


def keeps_supports(settings: Settings, steps: int) -> bool:
    return _has_kernel(settings) and steps <= checkpoint_interval(settings, steps)


class Trajectory(NamedTuple):
    """What the forward pass leaves."""

    Y: Tensor
    lam: Tensor
    u0: Tensor | None
    checkpoints: Tensor  # the states at each multiple of the interval, between the first and last
    supports: Tensor  # of steps 0 to `steps` if `keeps_supports`, and otherwise of none
    codes: Tensor  # after the last step
    steps: int
    rate: float


class EulerAdjoint:
    """Sums the gradients of Φ, Y and λ, and carries that of the states back to `u0`."""

    def __init__(self, net: Network, trajectory: Trajectory, wanted: list[bool]) -> None:
        self._net, self._trajectory = net, trajectory
        self._differentiator = Differentiator(net)
        Y, codes = trajectory.Y, trajectory.codes
        self._by_weight = net.weight.new_zeros(net.weight.shape) if wanted[0] else None
        self._by_signal = Y.new_zeros(Y.shape)
        self._by_lam = codes.new_zeros(len(codes), net.atoms) if wanted[2] else None
        self._lam = net.rows(trajectory.lam)
        self._groups = self._differentiator.groups(codes.flatten(1))

    def gradients(self, by_codes: Tensor | None, by_states: Tensor | None) -> list[Tensor | None]:
        """Those of Φ, Y, λ and `u0`, given those of the last codes and states."""
        net, (Y, lam, *_, codes, _, _) = self._net, self._trajectory
        if by_codes is None:
            p = Y.new_zeros(len(Y), net.atoms)
        else:
            p = self._through_activation(codes, net.rows(by_codes)).contiguous()
        if by_states is not None:
            p += net.rows(by_states)
        step_back = self._in_engine if _has_kernel(net.settings) else self._densely
        for start, steps in self._segments():
            step_back(p, start, steps)
        by_lam = None if self._by_lam is None else net.codes(self._by_lam).sum_to_size(lam.shape)
        return [self._by_weight, self._by_signal, by_lam, net.codes(p)]

    def _segments(self) -> Iterator[tuple[Tensor | None, int]]:
        """The first states and the number of steps between checkpoints, from the last backwards."""
        _, _, u0, checkpoints, *_, steps, _ = self._trajectory
        every = checkpoint_interval(self._net.settings, steps)
        for first in reversed(range(0, steps, every)):
            yield checkpoints[first // every - 1] if first else u0, min(every, steps - first)

    def _through_activation(self, codes: Tensor, gradient: Tensor) -> Tensor:
        """Turns the gradient of these codes into that of their states, and adds to λ's."""
        T = self._differentiator(self._net.rows(codes), self._lam, self._groups)
        if self._by_lam is not None:
            self._by_lam.addcmul_(T.by_lam, gradient)
        return T.by_state(gradient)

    def _in_engine(self, p: Tensor, start: Tensor | None, steps: int) -> None:
        net, (Y, lam, _, _, supports, _, _, rate) = self._net, self._trajectory
        if not len(supports):
            again = _forward.simulate(net, Y, lam, start, steps - 1, rate, 1.0, "supports", 1)
            assert again.history is not None
            supports = again.history
        u0 = None if start is None else to_array(start)
        problem, batch = gather(problem_of(net), to_array(Y), None, u0, "u0", lam_of(lam))
        by_signal = Y.new_empty(batch.signals.shape)
        by_filter = None if self._by_weight is None else Y.new_empty(net.filters.shape)
        optional = (None if own is None else to_array(own) for own in (self._by_lam, by_filter))
        assert not isinstance(batch.codes, tuple)
        patches_of(net, net.dtype).euler_adjoint(
            problem.dictionary.native, batch.signals, problem.penalty.native,
            batch.weights and batch.weights.native(problem.penalty), batch.codes,
            to_array(supports[:steps]).view(np.uint64), rate,
            (to_array(p), to_array(by_signal), next(optional), next(optional)), run(),
        )  # fmt: skip
        self._by_signal += by_signal.view(Y.shape)
        if self._by_weight is not None and by_filter is not None:
            weight = self._by_weight
            weight += by_filter.T if weight.ndim == 2 else by_filter.view(weight.shape)

    def _densely(self, p: Tensor, start: Tensor | None, steps: int) -> None:
        net, Phi, (Y, lam, *_, rate) = self._net, self._net.Phi, self._trajectory
        history = _forward.simulate(net, Y, lam, start, steps - 1, rate, 1.0, "codes", 1).history
        assert history is not None
        for codes in reversed(history.unbind()):
            scaled = net.codes(rate * p)
            s = Phi.forward(scaled)
            self._by_signal += s
            if self._by_weight is not None:
                self._by_weight += Phi.outer(Y - Phi.forward(codes), scaled) - Phi.outer(s, codes)
            q = self._through_activation(codes, net.rows(scaled - Phi.adjoint(s)))
            p.mul_(1 - rate).add_(q)
