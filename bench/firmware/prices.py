"""Fits the instructions that a `Budget` predicts to counts on the emulated Cortex-M4.

    python -m bench.firmware.prices [KIND ...]

Run it after a change to the kernels of exports. It rewrites pylca/_export/_instructions.py.
"""

import hashlib
import json
import sys
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from scipy.optimize import nnls

import pylca
from bench.workloads import CACHE
from pylca._core.arrays import Array
from pylca._export import _instructions, export_of
from pylca._export._budget import Work
from pylca._export._folder import write_folder
from pylca._export._parts import Export
from tests import boards
from tests.support import activations, drifting

# How many exports of each kind are counted.
KINDS = {
    "euler float32": 30,
    "euler float64": 30,
    "euler fixed": 24,
    "implicit float32": 24,
    "implicit float64": 24,
    "implicit fixed": 24,
    "memory float32": 48,
    "memory float64": 48,
}
_FRAMES = 3
_ACTIVATIONS = {
    "euler": ["soft", "scad", "soft", "garrote", "group", "log-sum", "soft", "elastic-net"],
    "euler fixed": ["soft", "scad", "soft", "elastic-net"],
    "implicit": ["soft", "elastic-net", "soft", "group"],
    "implicit fixed": ["soft", "soft", "elastic-net"],
}


def _size(rng: np.random.Generator, least: int, most: int) -> int:
    return round(least * (most / least) ** rng.random())


def _entries(values: Array, place: int, rng: np.random.Generator) -> Array:
    """At some places, sparse or signs. In software, such factors make a product short."""
    if place % 7 == 2:
        return values * (rng.random(values.shape) < 0.2) + np.eye(*values.shape, dtype=values.dtype)
    return np.sign(values) / 4 if place % 7 == 5 else values


def _streams(kind: str, place: int, rng: np.random.Generator) -> list[Export]:
    method, numbers = kind.split()
    length, atoms = _size(rng, 6, 140), _size(rng, 10, 300)
    Phi = pylca.dictionaries.gaussian(length, atoms, seed=rng, dtype=numbers.replace("fixed", "f4"))
    if numbers == "float64":
        Phi = _entries(Phi, place, rng)
    frames = drifting(rng, Phi, 40, active=_size(rng, 2, 20))[::14][:_FRAMES]
    lam = np.abs(frames @ Phi).max() / _size(rng, 10, 1000)
    names = _ACTIVATIONS.get(kind, _ACTIVATIONS[method])
    activation = activations(atoms)[names[place % len(names)]]
    if place % 5 == 4:
        Phi = Phi * np.geomspace(1, 0.1, atoms, dtype=Phi.dtype)
    if kind == "euler fixed" and place % 7 == 6:
        Phi[:, 0] /= 100  # so slow a neuron needs wide states
    net = pylca.LCA(Phi, lam, activation, gram_limit=0 if place % 3 == 1 else None)
    stream: Any = net.stream(_size(rng, 2, 30), method=method, warm=bool(rng.integers(2)))
    width, samples = _size(rng, 2, 200), _size(rng, 8, 300)
    synthesis = (np.arange(samples)[:, None] + np.arange(atoms)) % samples < width
    synthesis = synthesis * _entries(rng.standard_normal(synthesis.shape), place, rng)
    stream = stream.quantize(frames) if numbers == "fixed" else stream
    added = synthesis if place % 3 == 0 else None
    return [export_of(stream, loudness * frames, added) for loudness in (1, 0.3, 0.1)]


def _memories(kind: str, place: int, rng: np.random.Generator) -> list[Export]:
    count, length = _size(rng, 8, 600), _size(rng, 3, 150)
    X = _entries(rng.standard_normal((count, length)), place, rng).astype(kind.split()[1])
    similarity = ["dot", "euclidean", "cosine"][place % 3]
    X[~X.any(axis=1), 0] = 1  # a row of zeros has no cosine
    beta = _size(rng, 1, 1000) / (3 if similarity == "cosine" else 3 * length)
    # Distant clusters make the kernel score the patterns again, from differences.
    distance = _size(rng, 10, 1000) * (1 if X.itemsize == 4 else 100) * (place % 5 in (1, 4))
    centres = np.resize([distance, -distance, 0][: 2 + place % 2], (count, 1)).astype(X.dtype)
    mem = pylca.Hopfield(X + centres, beta, alpha=[1, 1.5, 1, 2][place % 4], similarity=similarity)
    noise = rng.standard_normal((_FRAMES, length)) / 4 + centres[:_FRAMES]
    return [export_of(mem, share * X[:_FRAMES] + noise, None) for share in (1, 0.3, 0)]


def _counts(exports: list[Export]) -> list[list[int]]:
    """The instructions of each measured call. The exports differ only in their test vectors, so
    the model is compiled once. Counts are cached by the exports' text."""
    files = [export.files("model") for export in exports]
    path = CACHE / "counts" / hashlib.sha256(json.dumps(files, sort_keys=True).encode()).hexdigest()
    if not path.exists():
        counts: list[list[int]] = []
        with tempfile.TemporaryDirectory() as folder:
            for own in files:
                write_folder(Path(folder), own, overwrite=True)
                options = ["BOARD_CXX=true"] if counts else []
                counts.append(boards.count(folder, "cortex-m4", *options).instructions)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(counts))
    return json.loads(path.read_text())


def observations(kind: str) -> Iterator[tuple[Work, float]]:
    """The work of a call, and its instructions. A synthesis is a call of its own."""
    for place in range(KINDS[kind]):
        rng = np.random.default_rng([place, list(KINDS).index(kind)])
        exports = (_memories if kind.startswith("memory") else _streams)(kind, place, rng)
        for export, counts in zip(exports, _counts(exports), strict=True):
            for is_synthesis, count in enumerate(np.reshape(counts, (-1, _FRAMES)).mean(axis=1)):
                things = [own for own in export.work if ("synthesis" in own) == is_synthesis]
                yield {thing: export.work[thing] for thing in things}, count


def fitted(kind: str) -> dict[str, float]:
    """The non-negative prices with the least squared relative error."""
    seen = list(observations(kind))
    things = list(dict.fromkeys(thing for work, _ in seen for thing in work))
    shares = np.array([[work.get(thing, 0) / count for thing in things] for work, count in seen])
    scales = np.linalg.norm(shares, axis=0).clip(1e-30)
    prices = nnls(shares / scales, np.ones(len(shares)))[0] / scales
    ratios = shares @ prices
    print(f"{kind}: predictions are {ratios.min():.2f} to {ratios.max():.2f} times the counts")
    return {thing: float(f"{own:.3g}") for thing, own in zip(things, prices, strict=True) if own}


def main() -> None:
    warnings.simplefilter("ignore", pylca.ConvergenceWarning)  # poor streams have prices too
    table = _instructions.INSTRUCTIONS | {kind: fitted(kind) for kind in sys.argv[1:] or KINDS}
    path = Path(_instructions.__file__)
    head, equals, _ = path.read_text().partition(" = ")
    text = json.dumps(table, indent=4).replace("\n    }", ",\n    }").replace("}\n}", "},\n}")
    path.write_text(f"{head}{equals}{text}\n")


if __name__ == "__main__":
    main()
