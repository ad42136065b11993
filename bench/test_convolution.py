"""Convolutional `solve` and `simulate`, by objectives and states that are checked in float64."""

from typing import Any

import numpy as np
import pytest
import torch
from sporco.admm import cbpdn

import pylca
from bench import images
from bench.conftest import Bench
from bench.table import OURS, relative_error
from pylca._arrays import Array

LAM = 0.05
# The photograph, its side, and the filters.
PROBLEMS = {"conv": (0, 256, "G:8x8x64"), "other": (2, 180, "G:12x12x36")}
_ITERATIONS: dict[str, int] = {}


@pytest.mark.parametrize("contender", [OURS, "SPORCO"])
@pytest.mark.parametrize("name", PROBLEMS)
def test_solve(bench: Bench, name: str, contender: str) -> None:
    which, side, key = PROBLEMS[name]
    y = images.details(which, max(bench.size(side), 16), bench.dtype)
    filters = images.filters(key, bench.dtype)
    own = pylca.Convolution(filters, y.shape, padding="circular")
    optimum = pylca.solve(own, y, LAM, dtype="float64", tol=1e-6).objective

    def excess(codes: Array) -> float:
        return float(images.objective(filters, y, codes, LAM) / optimum - 1)

    def admm(iterations: int) -> Any:
        options = {"MaxMainIter": iterations, "RelStopTol": 0, "FastSolve": True}
        D = np.moveaxis(filters[:, 0], 0, -1)
        return cbpdn.ConvBPDN(D, y[0], LAM, cbpdn.ConvBPDN.Options(options), dimK=0)

    def codes_of(solver: Any) -> Array:
        # Its filters start at their positions, and ours are centred on theirs.
        return np.roll(
            np.moveaxis(solver.solve().squeeze(), -1, 0), (filters.shape[-1] - 1) // 2, (1, 2)
        )

    if contender == OURS:
        call = lambda: pylca.solve(own, y, LAM).codes
    else:
        # It is told beforehand how many iterations reach the optimum to 1e-4.
        if name not in _ITERATIONS:
            solver, _ITERATIONS[name] = admm(5), 5
            while excess(codes_of(solver)) > 1e-4 and not bench.tiny:
                _ITERATIONS[name] += 5
        call = lambda: codes_of(admm(_ITERATIONS[name]))
    race = f"solve, {name} {own.code_shape}"
    error = bench.time(
        race, contender, call, per=(1, "call"), target=10, accuracy=("excess", excess)
    )
    assert error is not None
    assert error < 1e-4 or (bench.tiny and contender != OURS)


def torch_loop(filters: Array, y: Array, steps: int, rate: float) -> Array:
    """With "same" padding at stride 2, in place, and in PyTorch's faster memory format."""
    functional, layout = torch.nn.functional, torch.channels_last
    weights, signal = (
        torch.from_numpy(a).contiguous(memory_format=layout) for a in (filters, y[None])
    )
    padding = (filters.shape[-1] - 1) // 2
    u = torch.zeros_like(functional.conv2d(signal, weights, None, 2, padding))
    leak, a = torch.empty_like(u), torch.empty_like(u)
    for _ in range(steps):
        torch.sub(u, torch.clamp(u, -LAM, LAM, out=leak), out=a)
        residual = signal - functional.conv_transpose2d(a, weights, None, 2, padding)
        u.add_(functional.conv2d(residual, weights, None, 2, padding).sub_(leak), alpha=rate)
    return u[0].numpy()


@pytest.mark.parametrize("contender", [OURS, "PyTorch"])
@pytest.mark.parametrize("name", PROBLEMS)
def test_simulate(bench: Bench, name: str, contender: str) -> None:
    which, side, key = PROBLEMS[name]
    y = images.details(which, max(bench.size(side), 16), bench.dtype)
    filters, steps = images.filters(key, bench.dtype), bench.size(200)
    net = pylca.LCA(pylca.Convolution(filters, y.shape, stride=2), LAM)
    rate = min(0.1, 0.9 * net.max_step)
    if contender == OURS:
        call = lambda: net.simulate(y, steps).states
    else:
        call = lambda: torch_loop(filters, y, steps, rate)
    exact = torch_loop(filters.astype(float), y.astype(float), steps, rate)
    accuracy = ("error", lambda states: relative_error(states, exact))
    race = f"simulate, {name}, stride 2"
    error = bench.time(race, contender, call, per=(steps, "step"), target=5, accuracy=accuracy)
    assert error is not None
    assert error < 1000 * np.finfo(bench.dtype).eps
