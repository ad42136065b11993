"""`LCA.solve`, by the worst duality gap of the returned codes, computed here in float64."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pytest

import pylca
from bench import peers
from bench.accuracy import default_tol, worst_gap
from bench.conftest import Bench
from bench.races import OURS


def check(contender: str, gap: float | None, bench: Bench) -> None:
    assert gap is not None
    if contender == OURS:
        assert gap <= default_tol(bench.dtype)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("contender", [OURS, "SPAMS", "SPAMS given Gram", "scikit-learn"])
@pytest.mark.parametrize("name", ["patch8", "patch16", "paper", "patch11", "gauss"])
def test_batch(bench: Bench, name: str, contender: str) -> None:
    problem = bench.lasso(name, 4096)
    call: Callable[[], Any]
    if contender == OURS:
        net = pylca.LCA(problem.Phi, problem.lam)
        call = lambda: net.solve(problem.Y).sparse
    elif contender == "SPAMS":
        call = peers.spams_lasso(problem)
    elif contender == "SPAMS given Gram":
        solve = peers.spams_given_gram(problem)
        call = lambda: solve(problem.Y).T
    else:
        problem = replace(problem, Y=problem.Y[:256])  # it is too slow for all of them
        call = peers.sklearn_lasso(problem)
    gap = bench.time(
        f"solve, batch, {name} {problem.Phi.shape}",
        contender,
        call,
        per=(len(problem.Y), "signal"),
        target=6,
        accuracy=("worst gap", lambda codes: worst_gap(problem, codes)),
        iterations=net.solve(problem.Y).iterations if contender == OURS else None,
    )
    check(contender, gap, bench)


@pytest.mark.parametrize("contender", [OURS, "SPAMS given Gram", "SPAMS given Gram, 1 thread"])
@pytest.mark.parametrize("name", ["patch8", "patch11"])
def test_one_signal(bench: Bench, name: str, contender: str) -> None:
    problem = bench.lasso(name, 256)
    solve: Callable[[Any], Any]
    if contender == OURS:
        solve, signals = pylca.LCA(problem.Phi, problem.lam).solve, list(problem.Y)
    else:
        solve = peers.spams_given_gram(problem, 1 if contender.endswith("thread") else -1)
        signals = list(problem.Y[:, None])

    def gap_of(answers: list[Any]) -> float:
        codes = [one.codes if contender == OURS else one.toarray()[:, 0] for one in answers]
        return worst_gap(problem, np.array(codes))

    gap = bench.time(
        f"solve, one signal, {name} {problem.Phi.shape}",
        contender,
        lambda: [solve(y) for y in signals],
        per=(len(signals), "signal"),
        target=3,
        accuracy=("worst gap", gap_of),
    )
    check(contender, gap, bench)
