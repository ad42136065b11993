"""The GPU back end, against compiled PyTorch on the same card. Each name ends in that card's.

The lasso and the Euler steps take tensors that are on the card already. `k`, the memory and
learning take NumPy's arrays, so their transfers count against pylca. With `--tiny` and no GPU,
this runs in Triton's interpreter, which checks only that it runs.
"""

import math
from collections.abc import Callable, Iterator
from importlib import import_module
from typing import Any

import numpy as np
import pytest

import pylca
from bench import language_model, workloads
from bench.accuracy import relative_error
from bench.conftest import Bench
from bench.optional import Missing
from bench.records import OURS
from bench.test_crops import crops
from bench.test_learn_large import K, autoencoder, time_ours, time_peer
from bench.test_torch import Job
from pylca._core import device
from pylca._core.arrays import Array
from tests import gpu
from tests.gpu import torch

PEER, TOL, STEPS = "PyTorch", 1e-4, 100
each_side = pytest.mark.parametrize("implementation", [PEER, OURS])


class Card:
    def __init__(self, bench: Bench) -> None:
        self.bench, self.where = bench, device.parse("cuda")
        self.name = torch.cuda.get_device_name() if gpu.ON_GPU else "the interpreter"
        self.compile = torch.compile if gpu.ON_GPU else lambda function: function

    def tensors(self, *arrays: Array) -> list[Any]:
        return [torch.tensor(own.astype(self.bench.dtype), device=self.where) for own in arrays]

    def time(self, name: str, implementation: str, call: Callable[[], Any], **options: Any) -> Any:
        def finished() -> Any:
            answer = call()
            device.wait(self.where)
            return answer

        finished()  # both sides compile first
        return self.bench.time(f"{name}, on {self.name}", implementation, finished, **options)


@pytest.fixture
def card(bench: Bench, monkeypatch: pytest.MonkeyPatch) -> Iterator[Callable[[], Card]]:
    def found() -> Card:
        if not gpu.ON_GPU:
            if not bench.tiny:
                raise Missing("a GPU")
            gpu.emulate(monkeypatch)
        return Card(bench)

    with torch.backends.cudnn.flags(enabled=True, benchmark=True, allow_tf32=False):
        yield found


def lasso(bench: Bench, name: str) -> tuple[Array, Array, float, bool]:
    """Φ, the signals, λ and `nonneg`."""
    if bench.tiny:
        Y = np.random.default_rng(0).standard_normal((2, 8))
        return pylca.dictionaries.gaussian(8, 12, seed=0), Y, 1.5, False
    if name.startswith("patch"):
        own = bench.lasso(name, 65_536)
        return own.Phi, own.Y, own.lam, False
    Y, path = language_model.activations(), workloads.CACHE / "activations-atoms.npy"
    if not path.exists():
        np.save(path, pylca.learn_dictionary(Y[8192:], 8192, 0.04, nonneg=True, steps=30, seed=0))
    return np.load(path), Y[:8192], float(name.split()[-1]), True


def gaps(Phi: Any, Y: Any, codes: Any, lam: float, nonneg: bool) -> Any:
    residuals = Y - codes @ Phi.T
    pulls, squares = residuals @ Phi, residuals.square().sum(1)
    scale = lam / (pulls if nonneg else pulls.abs()).amax(1).clamp(min=lam)
    dual = scale * (residuals * Y).sum(1) - scale**2 * squares / 2
    return 1 - dual / (squares / 2 + lam * codes.abs().sum(1))


def fista(card: Card, Phi: Any, Y: Any, lam: float, nonneg: bool) -> Callable[[], Any]:
    """With restarts, and given ‖Φ‖. It stops once 99% of the gaps are under `TOL`."""
    size = 1 / torch.linalg.matrix_norm(Phi, 2).item() ** 2

    @card.compile
    def step(a: Any, z: Any, t: Any) -> tuple[Any, Any, Any]:
        u = z + size * ((Y - z @ Phi.T) @ Phi)
        new = (u - size * lam).relu() if nonneg else u - u.clamp(-size * lam, size * lam)
        t = torch.where(((z - new) * (new - a)).sum(1, True) > 0, 1, t)
        later = (1 + (1 + 4 * t * t).sqrt()) / 2
        return new, new + (t - 1) / later * (new - a), later

    def run() -> Any:
        state = *Y.new_zeros(2, len(Y), Phi.shape[1]).unbind(), Y.new_ones(len(Y), 1)
        for taken in range(1, 20_000):
            state = step(*state)
            if taken % 20 == 0 and gaps(Phi, Y, state[0], lam, nonneg).quantile(0.99) <= TOL:
                break
        return state[0]

    return run


@each_side
@pytest.mark.parametrize(
    ("name", "target"),
    [("patch8", 8), ("patch16", 15), ("activations, λ = 0.02", 15), ("activations, λ = 0.04", 15)],
)
def test_solve(card: Callable[[], Card], name: str, target: float, implementation: str) -> None:
    own = card()
    *arrays, lam, nonneg = lasso(own.bench, name)
    (Phi, Y), solve = own.tensors(*arrays), import_module("pylca.torch").solve
    call = lambda: solve(Phi, Y, lam, nonneg=nonneg, tol=TOL)
    worst = lambda a: gaps(Phi.double(), Y.double(), a.double(), lam, nonneg).max().item()
    call = call if implementation == OURS else fista(own, Phi, Y, lam, nonneg)
    gap = own.time(
        f"solve, {name}", implementation, call,
        per=(len(Y), "signal"), target=target, accuracy=("worst gap", worst),
    )  # fmt: skip
    assert implementation == PEER or gap <= TOL


def batched_omp(Phi: Any, Y: Any, k: int) -> Any:
    """Orthogonal matching pursuit on unit atoms, with an orthonormal basis for each signal."""
    atoms, residuals, basis = Phi.T.contiguous(), Y.clone(), Y.new_empty(len(Y), k, len(Phi))
    for step in range(k):
        new, earlier = atoms[(residuals @ Phi).abs_().argmax(1)][:, None], basis[:, :step]
        new = torch.nn.functional.normalize((new - (new @ earlier.mT) @ earlier)[:, 0])
        basis[:, step] = new
        residuals -= new * (new * residuals).sum(1, True)
    return residuals.square().sum(1).mean().item() / 2


@each_side
def test_k(card: Callable[[], Card], implementation: str) -> None:
    own = card()
    Phi, Y, _, _ = lasso(own.bench, "activations, λ = 0.04")
    k, given = min(K, len(Phi) // 2), own.tensors(Phi, Y)
    net = pylca.LCA(Phi, k=k, dtype=own.bench.dtype, device="cuda")
    ours, peer = lambda: net.solve(Y).objective.mean(), lambda: batched_omp(*given, k)
    own.time(
        f"solve, k = {K}, activations", implementation, ours if implementation == OURS else peer,
        per=(len(Y), "signal"), target=3, accuracy=("objective", float),
    )  # fmt: skip


@each_side
@pytest.mark.parametrize(("name", "target"), [("patch8", 3), ("patch16", 3), ("crops", 2)])
def test_simulate(card: Callable[[], Card], name: str, target: float, implementation: str) -> None:
    own = card()
    steps, options = 3 if own.bench.tiny else STEPS, {}
    if name == "crops":
        Phi = np.random.default_rng(1).standard_normal((2 if own.bench.tiny else 128, 3, 7, 7))
        Phi /= np.sqrt(np.sum(Phi**2, (1, 2, 3), keepdims=True))
        Y = crops(1)[..., :4, :4] if own.bench.tiny else crops(256)
        given, lam, options = (
            pylca.Convolution(Phi, Y.shape[1:]),
            0.1,
            {"nonneg": True, "stride": 1},
        )
    else:
        Phi, Y, lam, _ = lasso(own.bench, name)
        given = Phi
    rate = min(0.1, 0.9 * pylca.LCA(given, lam).max_step)
    job = Job(name, *own.tensors(Phi, Y), lam, options, rate)
    simulate = import_module("pylca.torch").simulate

    def step(u: Any, Phi: Any, Y: Any) -> Any:
        (forward, adjoint), a = job.products(Phi), job.shrink(u, lam)
        return u + rate * (adjoint(Y - forward(a)) + a - u)

    def loop(step: Callable[..., Any], Phi: Any, Y: Any) -> Any:
        u = torch.zeros_like(job.products(Phi)[1](Y))
        for _ in range(steps):
            u = step(u, Phi, Y)
        return u

    def error(states: Any) -> float:
        exact = loop(step, job.Phi.double(), job.Y[:8].double())
        return relative_error(*(own.flatten(1).cpu().numpy() for own in (states[:8], exact)))

    compiled = own.compile(step)
    ours = lambda: simulate(job.Phi, job.Y, lam, steps, dt=rate, return_states=True, **options)[1]
    found = own.time(
        f"simulate, {name}", implementation,
        ours if implementation == OURS else lambda: loop(compiled, job.Phi, job.Y),
        per=(len(Y) * steps, "signal-step"), target=target, accuracy=("relative error", error),
    )  # fmt: skip
    assert found < 1e-4


@each_side
def test_hopfield_step(card: Callable[[], Card], implementation: str) -> None:
    own, beta = card(), 16.0
    X, Q = workloads.memory(own.bench.size(262_144), 64, own.bench.size(4096), own.bench.dtype)
    memory, (keys, queries) = pylca.Hopfield(X, beta, device="cuda"), own.tensors(X, Q)
    attention = torch.nn.functional.scaled_dot_product_attention
    peer = lambda: attention(queries[None, None], *2 * [keys[None, None]], scale=beta)[0, 0].cpu()
    exact = pylca.Hopfield(X, beta, dtype=float).step(Q[:64])
    error = lambda states: relative_error(np.asarray(states[:64]), exact)
    found = own.time(
        "Hopfield step, 262,144 × 64", implementation,
        (lambda: memory.step(Q)) if implementation == OURS else peer,
        per=(len(Q), "query"), target=1, accuracy=("relative error", error),
    )  # fmt: skip
    assert found < 1e-4


@each_side
def test_learn(card: Callable[[], Card], implementation: str) -> None:
    own = card()
    bench, name = own.bench, f"learn_dictionary, k = {K}, activations, on {own.name}"
    Y = (
        np.random.default_rng(0).normal(size=(40, 8))
        if bench.tiny
        else language_model.activations()
    )
    (unseen, Y), atoms = np.split(Y.astype(bench.dtype), [len(Y) // 32]), 12 if bench.tiny else 4096
    options: dict[str, Any] = {"k": min(K, math.isqrt(atoms)), "device": "cuda"}
    error = lambda Phi: 2 * float(pylca.solve(Phi, unseen, **options).objective.mean())
    accuracy = "held-out error", error
    if implementation == OURS:
        size = 8 if bench.tiny else None
        learn = lambda **more: pylca.learn_dictionary(
            Y, atoms, seed=0, batch_size=size, **options, **more
        )
        return time_ours(bench, name, learn, accuracy, 1)
    call = lambda: autoencoder(Y, atoms, bench.size(8), own.where)[0]
    time_peer(bench, name, implementation, call, accuracy, 1)
