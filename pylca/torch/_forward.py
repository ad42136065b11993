"""The forward passes of `solve` and `simulate`. λ is as in `Call`, and results are contiguous."""

from typing import NamedTuple

import torch
from torch import Tensor

from pylca._core.arrays import Array
from pylca._lca import outcomes
from pylca._lca.calls import simulate_batch, solve_batch
from pylca.torch._engine import lam_of, problem_of, to_array
from pylca.torch._network import Network


class Run(NamedTuple):
    codes: Tensor
    states: Tensor
    history: Tensor | None  # time first, at steps 0, every, 2·every and so on
    rate: float  # dt/τ


def solve(net: Network, Y: Tensor, lam: Tensor, tol: float | None, max_iter: int | None) -> Tensor:
    weights = lam_of(lam)
    data = solve_batch(
        problem_of(net, Y, weights), to_array(Y), weights, None, None, tol, max_iter,
        torch.get_num_threads(), False,
    )  # fmt: skip
    outcomes.report(data)
    return _codes(net, data.dense_codes)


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
    """`record` is "states", "codes" or None."""
    data = simulate_batch(
        problem_of(net), to_array(Y), steps, dt, tau, lam_of(lam),
        u0=None if u0 is None else to_array(u0), record=record or (), every=every,
        threads=torch.get_num_threads(), progress=False,
    )  # fmt: skip
    outcomes.report(data)
    history = _codes(net, data.history[record]) if record else None
    return Run(_codes(net, data.dense_codes), _codes(net, data.states), history, data.dt / tau)


def _codes(net: Network, rows: Array) -> Tensor:
    return torch.from_numpy(net.layout.user_codes(rows)).contiguous().to(net.device)
