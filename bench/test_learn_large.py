"""`learn_dictionary` on a language model's activations, beside the loops that users write.

It runs at its default settings, and is stopped at the first step that matches the peer's result on
held-out vectors. An earlier run, which is not timed, finds that step.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pytest

import pylca
from bench.conftest import Bench
from bench.language_model import activations
from bench.optional import torch
from bench.records import OURS
from pylca._core.arrays import Array

LAM, K = 0.04, 64
_GOALS: dict[str, float] = {}


def adam(Y: Array, atoms: int, steps: int) -> Array:
    """Projected Adam around `solve`, from atoms that are signals, on batches of as many signals."""
    rng = np.random.default_rng(0)
    D = Y[rng.choice(len(Y), atoms, replace=False)]
    D /= np.linalg.norm(D, axis=1, keepdims=True)
    mean, square = np.zeros_like(D), np.zeros_like(D)
    for step in range(1, steps + 1):
        batch = Y[np.arange((step - 1) * atoms, step * atoms) % len(Y)]
        codes = pylca.solve(D.T, batch, LAM, nonneg=True, tol=0.01).sparse
        gradient = codes.T @ (codes @ D - batch)
        gradient -= D * np.einsum("nm,nm->n", gradient, D)[:, None]
        mean, square = 0.5 * mean + 0.5 * gradient, 0.99 * square + 0.01 * gradient**2
        D -= 3e-3 * (1 - 0.99**step) ** 0.5 / (1 - 0.5**step) * mean / (np.sqrt(square) + 1e-12)
        D /= np.linalg.norm(D, axis=1, keepdims=True)
    return D.T


def autoencoder(
    Y: Array, atoms: int, epochs: int, device: Any = "cpu"
) -> tuple[Array, Callable[[Array], Array]]:
    """A TopK autoencoder (Gao et al., 2024): its unit atoms, and its own reconstruction."""
    torch.manual_seed(0)
    normalize, signals = torch.nn.functional.normalize, torch.from_numpy(Y).to(device)
    decoder = (
        normalize(torch.randn(atoms, Y.shape[1], dtype=signals.dtype)).to(device).requires_grad_()
    )
    encoder, bias = decoder.detach().clone(), signals.new_zeros(atoms)
    weights = decoder, encoder.requires_grad_(), bias.requires_grad_()
    optimizer = torch.optim.Adam(weights, 2e-3, fused=True)

    def reconstruct(batch: Any) -> Any:
        values, support = torch.addmm(bias, batch, encoder.T).topk(min(K, atoms), sorted=False)
        bag = torch.nn.functional.embedding_bag
        return bag(support, decoder, per_sample_weights=values.relu(), mode="sum")

    for batch in signals.split(1024) * epochs:
        optimizer.zero_grad()
        (reconstruct(batch) - batch).square().sum(dim=1).mean().backward()
        with torch.no_grad():
            decoder.grad -= decoder * (decoder.grad * decoder).sum(dim=1, keepdim=True)
            optimizer.step()
            normalize(decoder, out=decoder)
    return decoder.numpy(force=True).T, lambda X: reconstruct(torch.from_numpy(X)).detach().numpy()


def split(bench: Bench) -> tuple[Array, Array]:
    Y, held = activations(bench.size(65_000)).astype(bench.dtype), bench.size(2000)
    return Y[:-held], Y[-held:]


Accuracy = tuple[str, Callable[..., float]]


def time_peer(
    bench: Bench,
    name: str,
    peer: str,
    call: Callable[[], Any],
    accuracy: Accuracy,
    target: float = 2,
) -> None:
    options: dict[str, Any] = {"per": (1, "call"), "target": target, "once": True}
    _GOALS[name] = bench.time(name, peer, call, accuracy=accuracy, **options)


def time_ours(
    bench: Bench, name: str, learn: Callable[..., Array], accuracy: Accuracy, target: float = 2
) -> None:
    if name not in _GOALS:
        pytest.skip("the peer has not run")
    steps = 0

    def matches(step: int, Phi: Array) -> bool:
        nonlocal steps
        steps = step
        return bench.tiny or accuracy[1](Phi) <= _GOALS[name]

    learn(callback=matches)
    call = lambda: learn(callback=lambda step, _: step == steps)
    options: dict[str, Any] = {"per": (1, "call"), "target": target, "once": True}
    reached = bench.time(name, OURS, call, accuracy=accuracy, iterations=steps, **options)
    assert bench.tiny or (reached is not None and reached <= _GOALS[name])


@pytest.mark.parametrize("implementation", ["Adam around solve", OURS])
@pytest.mark.parametrize(("atoms", "steps"), [(4096, 64), (16384, 12)])
def test_lasso(bench: Bench, atoms: int, steps: int, implementation: str) -> None:
    (Y, unseen), atoms = split(bench), bench.size(atoms)
    name = f"learn_dictionary, activations, {atoms:,} atoms"
    objective = lambda Phi: float(pylca.solve(Phi, unseen, LAM, nonneg=True).objective.mean())
    accuracy = "held-out objective", objective
    if implementation == OURS:
        learn = lambda **more: pylca.learn_dictionary(Y, atoms, LAM, nonneg=True, seed=0, **more)
        return time_ours(bench, name, learn, accuracy)
    call = lambda: adam(Y, atoms, bench.size(steps))
    time_peer(bench, name, implementation, call, accuracy)


@pytest.mark.parametrize("implementation", ["TopK autoencoder", OURS])
def test_k(bench: Bench, implementation: str) -> None:
    (Y, unseen), atoms = split(bench), bench.size(4096)
    name = f"learn_dictionary, k = {K}, activations, {atoms:,} atoms"
    error = lambda Phi: 2 * float(pylca.solve(Phi, unseen, k=K).objective.mean())
    if implementation == OURS:
        learn = lambda **more: pylca.learn_dictionary(Y, atoms, k=K, seed=0, **more)
        return time_ours(bench, name, learn, ("held-out error", error))

    def least_error(trained: tuple[Array, Callable[[Array], Array]]) -> float:
        """Its atoms may be coded by our `solve`, if that beats its own encoder."""
        own = np.square(unseen - trained[1](unseen), dtype=float).sum(axis=1).mean()
        return min(float(own), error(trained[0]))

    call, accuracy = lambda: autoencoder(Y, atoms, bench.size(8)), ("held-out error", least_error)
    time_peer(bench, name, implementation, call, accuracy)
