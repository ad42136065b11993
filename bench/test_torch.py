"""The forward and backward passes of `pylca.torch`, against autograd through a PyTorch loop.

Each call gets a changed Φ, as in training, and gives the gradients of Φ and of the signals.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib import import_module
from itertools import islice
from typing import Any

import numpy as np
import pytest

import pylca
from bench import machine
from bench.accuracy import relative_error
from bench.conftest import Bench
from bench.optional import torch
from bench.records import OURS, Benchmark, Entry
from bench.test_crops import BANKS, PEER_BATCH, convolution, crops, lam_for

PEER = "autograd"
JOBS = ["patch8", "patch16", *BANKS]
TIME_TARGET, MEMORY_TARGET = 5, 10


@dataclass(frozen=True)
class Job:
    name: str
    Phi: Any
    Y: Any
    lam: float
    options: dict[str, Any]  # `nonneg` and `stride`, for filters
    step: float  # 1/‖Φ‖², which both sides are given

    def products(self, Phi: Any) -> tuple[Callable[[Any], Any], Callable[[Any], Any]]:
        """Φa and Φᵀr, in PyTorch's faster memory format."""
        if Phi.ndim == 2:
            return lambda a: a @ Phi.T, lambda r: r @ Phi
        functional, stride, padding = (
            torch.nn.functional,
            self.options["stride"],
            Phi.shape[-1] // 2,
        )
        Phi = Phi.contiguous(memory_format=torch.channels_last)
        return (
            lambda a: functional.conv_transpose2d(a, Phi, None, stride, padding, stride - 1),
            lambda r: functional.conv2d(r, Phi, None, stride, padding),
        )

    def shrink(self, u: Any, lam: float) -> Any:
        return (u - lam).relu_() if self.options else torch.nn.functional.softshrink(u, lam)

    def euler(self, Phi: Any, Y: Any, steps: int, rate: float) -> Any:
        forward, adjoint = self.products(Phi)
        u = rate * adjoint(Y)
        for _ in range(steps - 1):
            a = self.shrink(u, self.lam)
            u = torch.add((1 - rate) * u, adjoint(Y - forward(a)) + a, alpha=rate)
        return self.shrink(u, self.lam)

    def fista(self, Phi: Any, Y: Any) -> Iterator[Any]:
        """It reaches a given objective in far fewer steps than the LCA's own loop."""
        forward, adjoint = self.products(Phi)
        a = z = self.shrink(self.step * adjoint(Y), self.step * self.lam)
        t = 1.0
        while True:
            yield a
            new = torch.add(z, adjoint(Y - forward(z)), alpha=self.step)
            new, t, last = (
                self.shrink(new, self.step * self.lam),
                (1 + (1 + 4 * t * t) ** 0.5) / 2,
                t,
            )
            a, z = new, torch.add(new, new - a, alpha=(last - 1) / t)

    def objective(self, codes: Any) -> float:
        codes = codes.detach().double()
        residual = self.Y - self.products(self.Phi.double())[0](codes)
        return float(residual.square().sum() / 2 + self.lam * codes.abs().sum()) / len(codes)


def job_named(bench: Bench, name: str) -> Job:
    if name in BANKS:
        own = convolution(name, bench.dtype)
        lam, options = (
            lam_for(own, 0.07, bench.size(100)),
            {"nonneg": True, "stride": own.stride[0]},
        )
        arrays = own.filters, crops(bench.size(PEER_BATCH)).astype(bench.dtype)
        name = f"{PEER_BATCH} crops, {name}"
    else:
        lasso = bench.lasso(name, 1024)
        own, arrays, lam, options = lasso.Phi, (lasso.Phi, lasso.Y), lasso.lam, {}
        name = f"1,024 of {name}"
    step = pylca.LCA(own, lam).max_step / 2
    return Job(name, *map(torch.tensor, arrays), lam, options, step)


def compare(
    bench: Bench,
    call: str,
    job: Job,
    implementation: str,
    encode: Callable[[Any, Any], Any],
    accuracy: tuple[str, Callable[[Any], float]],
) -> float | None:
    """Times a training step and measures its peak memory. `accuracy` gets codes and gradient."""
    Phi, layout = job.Phi.clone().requires_grad_(), torch.channels_last
    Y = job.Y.contiguous(memory_format=layout) if job.options and implementation == PEER else job.Y
    Y = Y.clone().requires_grad_()

    def step() -> tuple[Any, Any]:
        with torch.no_grad():
            Phi.neg_()  # a change that leaves the problem as hard as it was
            Y.neg_()
        codes = encode(Phi, Y)
        gradient = torch.autograd.grad(codes.square().sum(), (Phi, Y))[0]
        return codes.detach(), gradient * (Phi.detach() * job.Phi).sum().sign()

    name = f"torch.{call}, forward and backward, {job.name}"
    per = len(Y), "signal"
    error = bench.time(name, implementation, step, per=per, target=TIME_TARGET, accuracy=accuracy)
    peak = machine.peak_from_now()
    step()
    empty = Benchmark("batch", accuracy[0], MEMORY_TARGET, memory=True)
    bench.record(f"{name}, peak memory", empty, Entry(implementation, max(peak(), 1), error))
    return error


@pytest.mark.parametrize("implementation", [OURS, PEER])
@pytest.mark.parametrize("name", JOBS)
def test_simulate(bench: Bench, name: str, implementation: str) -> None:
    job, steps = job_named(bench, name), 12 if bench.tiny else 100
    rate, simulate = min(0.1, 1.8 * job.step), import_module("pylca.torch").simulate

    def encode(Phi: Any, Y: Any) -> Any:
        if implementation == PEER:
            return job.euler(Phi, Y, steps, rate)
        return simulate(Phi, Y, job.lam, steps, dt=rate, **job.options)

    def error(answer: tuple[Any, Any]) -> float:
        Phi = job.Phi.double().requires_grad_()
        for Y in job.Y.double().split(max(len(job.Y) // 4, 1)):
            job.euler(Phi, Y, steps, rate).square().sum().backward()
        return relative_error(answer[1].numpy().reshape(1, -1), Phi.grad.numpy().reshape(1, -1))

    # Rounding decides the step at which a few neurons switch on, and the gradient jumps there.
    found = compare(bench, "simulate", job, implementation, encode, ("gradient's error", error))
    assert found is not None
    assert found < 1e-2


@pytest.mark.parametrize("implementation", [OURS, PEER])
@pytest.mark.parametrize("name", JOBS)
def test_solve(bench: Bench, name: str, implementation: str) -> None:
    job, solve = job_named(bench, name), import_module("pylca.torch").solve
    encode = lambda Phi, Y: solve(Phi, Y, job.lam, **job.options)
    if implementation == PEER:
        # It is told when to stop, and its mean objective may stay above ours by the default gap.
        goal = job.objective(encode(job.Phi, job.Y)) * (1 + 1e-4)
        tenths = islice(job.fista(job.Phi, job.Y), 0, bench.size(32) ** 3, 10)
        steps = next((10 * n for n, a in enumerate(tenths) if job.objective(a) <= goal), 1)
        assert bench.tiny or steps > 1
        encode = lambda Phi, Y: next(islice(job.fista(Phi, Y), steps, None))
    accuracy = "objective", lambda answer: job.objective(answer[0])
    assert np.isfinite(compare(bench, "solve", job, implementation, encode, accuracy))
