"""One update of `pylca.torch.retrieve` on a batch of memories, against PyTorch's attention."""

from importlib import import_module
from typing import Any

import pytest

from bench.accuracy import relative_error
from bench.conftest import Bench
from bench.optional import entmax, torch
from bench.records import OURS

# Samples, heads, patterns and queries. Each has 64 entries.
JOBS = {
    "256 memories of 1,000, one query each": (256, 1, 1000, 1),
    "256 memories of 1,000, 16 queries each": (256, 1, 1000, 16),
    "384 heads of 128, 128 queries each": (32, 12, 128, 128),
}
BETA = 0.125


def attention(patterns: Any, Q: Any, values: Any, alpha: float) -> Any:
    if alpha == 1:
        return torch.nn.functional.scaled_dot_product_attention(Q, patterns, values, scale=BETA)
    return entmax.entmax15(BETA * Q @ patterns.mT, k=64) @ values


@pytest.mark.parametrize("implementation", [OURS, "PyTorch"])
@pytest.mark.parametrize(("alpha", "backward"), [(1, False), (1, True), (1.5, True)])
@pytest.mark.parametrize("job", JOBS)
def test_update(bench: Bench, job: str, alpha: float, backward: bool, implementation: str) -> None:
    samples, heads, count, queries = JOBS[job]
    options = {"generator": torch.Generator().manual_seed(0), "dtype": torch.float64}
    shapes = [(bench.size(samples), heads, rows, 64) for rows in (count, queries, count)]
    exact = [torch.randn(shape, **options) for shape in shapes]
    given = [own.to(getattr(torch, bench.dtype.name), copy=True) for own in exact]
    retrieve = import_module("pylca.torch").retrieve

    def ours(patterns: Any, Q: Any, values: Any, alpha: float) -> Any:
        return retrieve(patterns, Q, BETA, alpha=alpha, values=values, steps=1)

    def passes(update: Any, inputs: list[Any]) -> Any:
        """The result, or the gradient of the queries."""
        out = update(*(own.requires_grad_(backward) for own in inputs), alpha)
        return torch.autograd.grad(out.square().sum(), inputs)[1] if backward else out

    def error(answer: Any) -> float:
        return relative_error(*(own.numpy().reshape(1, -1) for own in (answer, reference)))

    reference, update = passes(attention, exact), ours if implementation == OURS else attention
    name = f"torch.retrieve, α = {alpha}, forward{' and backward' * backward}, {job}"
    found = bench.time(
        name, implementation, lambda: passes(update, given),
        per=(len(exact[0]) * heads, "memory"), target=1, accuracy=("relative error", error),
    )  # fmt: skip
    assert found is not None
    assert found < 1e-4
