"""The forward passes of `solve` and `simulate`. λ is as in `Call`, and results are contiguous."""

from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from pylca._core import device
from pylca._core.arrays import Array
from pylca._lca import outcomes
from pylca._lca.calls import simulate_batch, solve_batch, step_size
from pylca.torch._engine import lam_of, problem_of, to_array
from pylca.torch._network import Network
from pylca.torch._threads import pytorch_threads


class Run(NamedTuple):
    codes: Tensor
    states: Tensor
    history: Tensor | None  # time first, at steps 0, every, 2·every and so on
    rate: float  # dt/τ


def solve(net: Network, Y: Tensor, lam: Tensor, tol: float | None, max_iter: int | None) -> Tensor:
    found = _on_gpu().solve(net, Y, lam, tol, max_iter) if device.has_kernels(net.device) else None
    if found is None:
        return _solve_on_cpu(net, Y, lam, None, tol, max_iter)
    codes: Tensor = found[0]
    if len(left := (~found[1]).nonzero()[:, 0]):
        own = lam[left] if len(lam) > 1 else lam
        codes[left] = _solve_on_cpu(net, Y[left], own, to_array(codes[left]), tol, max_iter)
    return codes


@pytorch_threads()
def _solve_on_cpu(
    net: Network,
    Y: Tensor,
    lam: Tensor,
    init: Array | None,
    tol: float | None,
    max_iter: int | None,
) -> Tensor:
    weights = lam_of(lam)
    data = solve_batch(
        problem_of(net, Y, weights), to_array(Y), weights, None, init, tol, max_iter,
        torch.get_num_threads(), False,
    )  # fmt: skip
    outcomes.report(data)
    return _codes(net, data.dense_codes)


@pytorch_threads()
def simulate(
    net: Network,
    Y: Tensor,
    lam: Tensor,
    u0: Tensor | None,
    steps: int,
    dt: float | None,
    tau: float,
    record: str | None,
    every: int,
) -> Run:
    """`record` is "states", "codes", None, or on the CPU "supports"."""
    if device.has_kernels(net.device):
        rate = _default_rate(net) if dt is None else dt / tau
        if found := _on_gpu().simulate(net, Y, lam, u0, steps, rate, record, every):
            return Run(found[0], found[1], found[2], rate)
    history = empty_supports(Y, steps // every + 1, net.atoms) if record == "supports" else None
    names = [record] if record and history is None else []
    data = simulate_batch(
        problem_of(net), to_array(Y), steps, dt, tau, lam_of(lam),
        u0=None if u0 is None else to_array(u0), record=names, every=every,
        threads=torch.get_num_threads(), progress=False,
        supports=None if history is None else to_array(history).view(np.uint64),
    )  # fmt: skip
    outcomes.report(data)
    history = _codes(net, data.history[names[0]]) if names else history
    return Run(_codes(net, data.dense_codes), _codes(net, data.states), history, data.dt / tau)


def empty_supports(Y: Tensor, snapshots: int, atoms: int) -> Tensor:
    """Room for a bit that says of each neuron whether it is active."""
    return torch.empty(snapshots, Y.shape[0], (atoms + 63) // 64, dtype=torch.int64, device="cpu")


def _default_rate(net: Network) -> float:
    """It needs ‖Φ‖, which the CPU engine finds."""
    problem = problem_of(net)
    return step_size(problem, None, 1, problem.penalty.slope)[1]


def _on_gpu() -> Any:
    return import_module("pylca.torch._on_gpu")


def _codes(net: Network, rows: Array) -> Tensor:
    return torch.from_numpy(net.layout.user_codes(rows)).contiguous().to(net.device)
