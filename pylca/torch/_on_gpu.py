"""The forward passes on a GPU's own kernels. Importing it loads Triton.

Each returns None if the CPU engine should take the whole call: for an option that has no kernel,
and for bad input, whose error the engine words.
"""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from pylca import _native
from pylca._core import device
from pylca._lca.back_end import has_solver
from pylca._lca.gpu import euler, transfer, working_sets
from pylca._lca.gpu.certificate import Weights
from pylca._lca.gpu.dictionary import DeviceDictionary
from pylca._lca.penalty import Penalty
from pylca.torch._network import Network
from pylca.torch._prepared import prepared


def solve(
    net: Network, Y: Tensor, lam: Tensor, tol: float | None, max_iter: int | None
) -> tuple[Tensor, Tensor] | None:
    """The codes, and which rows are certified."""
    if net.weight.ndim > 2 or not has_solver(net.activation) or not _is_sound(net, Y, lam):
        return None
    usual_tol, usual_iterations = _native.solve_defaults(
        net.dtype == torch.float32, *net.weight.shape
    )
    stop = usual_tol if tol is None else min(tol, 1), max_iter or usual_iterations
    with device.running(net.device):
        Phi, ridges = _prepared(net)
        weights = Weights(lam, ridges, net.settings.nonneg)
        codes, finished = Y.new_empty(len(Y), net.atoms), Y.new_empty(len(Y), dtype=torch.bool)
        for rows in working_sets.pieces(Phi, len(Y)):
            codes[rows], finished[rows], _ = working_sets.solve(
                Phi, Y[rows], weights.of_rows(rows), *stop
            )
    return codes, finished


def simulate(
    net: Network,
    Y: Tensor,
    lam: Tensor,
    u0: Tensor | None,
    steps: int,
    rate: float,
    record: str | None,
    every: int,
) -> tuple[Tensor, Tensor, Tensor | None] | None:
    """The last codes and states, and the history of `record`, which is "states" or "codes"."""
    if not euler.has_kernel(net.activation, rate) or not _is_sound(net, Y, lam, u0):
        return None
    stops, shape = range(0, steps + 1, every) if record else range(0), (len(Y), *net.code_shape)
    with device.running(net.device):
        Phi, ridges = _prepared(net)
        codes, states, history = map(Y.new_empty, (shape, shape, (len(stops), *shape)))
        for rows in euler.pieces(Phi, len(Y)):
            run = euler.Euler(
                Phi, Y[rows], lam[rows] if len(lam) > 1 else lam, net.activation,
                net.settings.nonneg, steps, rate,
                u0=None if u0 is None else u0[rows], ridges=ridges,
            )  # fmt: skip
            for place, stop in enumerate(stops):
                run.advance(stop)
                history[place, rows] = run.states if record == "states" else run.codes
            run.advance(steps)
            if (run.outcomes(run.fit()[0]) != _native.CONVERGED).any():
                return None
            codes[rows], states[rows] = run.codes, run.states
    return codes, states, history if record else None


def _is_sound(net: Network, Y: Tensor, lam: Tensor, u0: Tensor | None = None) -> bool:
    checks = [own.isfinite().all() for own in (net.weight, Y, u0) if own is not None]
    return len(Y) > 0 and bool(torch.stack([*checks, (lam >= 0).all()]).all())


def _prepared(net: Network) -> tuple[DeviceDictionary, Tensor | None]:
    """Φ, and an elastic net's l2."""
    own = net.settings
    key: Any = "gpu", net.signal_shape, tuple(own.stride), own.padding
    Phi = prepared(
        own.owner, key, net.weight, lambda copy: DeviceDictionary(replace(net.Phi, weight=copy))
    )
    penalty = Penalty(net.activation, 1.0, net.atoms, own.nonneg, net.layout)
    return Phi, transfer.ridges(Phi, penalty)
