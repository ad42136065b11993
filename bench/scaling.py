"""Time and peak memory against the number of atoms. Each size gets a fresh process. Linux only."""

import multiprocessing
import time
from collections.abc import Callable
from functools import partial
from typing import Any
from unittest import mock

import numpy as np

import pylca
from bench import images, machine, workloads
from bench.language_model import activations
from bench.optional import Missing
from pylca._core.arrays import Array, DType
from pylca._learn.coding import Coding

RATE = 44_100
Problem = tuple[Any, Array, float]


def matrix(atoms: int, dtype: DType) -> Problem:
    rng = np.random.default_rng(0)
    Phi = rng.standard_normal((256, atoms), dtype)
    Phi /= 16
    return Phi, Phi[:, :8].sum(axis=1) + 0.01 * rng.standard_normal(256, dtype), 0.6


def image(width: int, dtype: DType) -> Problem:
    """Copies of one square side by side, so that the work per pixel is the same at any size."""
    side = min(width, 256)
    y = np.tile(images.details(0, side, dtype), (1, 1, width // side))
    own = pylca.Convolution(images.filters("G:8x8x64", dtype), y.shape, padding="circular")
    return own, y, 0.05


def sound(samples: int, dtype: DType) -> Problem:
    """Two hundred gammatones a second, in noise."""
    t, pitches = np.arange(256) / RATE, np.geomspace(500, 10_000, 32)[:, None]
    tones = t**3 * np.exp(-2 * np.pi * (200 + pitches / 9) * t) * np.cos(2 * np.pi * pitches * t)
    tones /= np.linalg.norm(tones, axis=1, keepdims=True)
    rng = np.random.default_rng(0)
    y = 0.01 * rng.standard_normal((1, samples), dtype)
    for start in rng.integers(samples - 256, size=200 * samples // RATE):
        y[0, start : start + 256] += rng.standard_normal() * rng.choice(tones)
    return pylca.Convolution(tones[:, None].astype(dtype), y.shape, stride=4), y, 0.05


def _learning(atoms: int, dtype: DType, tiny: bool) -> dict[str, Any]:
    Y, starts, solves = activations(workloads.size(65_000, tiny)).astype(dtype), [], []
    peak, code = machine.peak_from_now(), Coding.code

    def timed(*arguments: Any) -> Any:
        start, result = time.perf_counter(), code(*arguments)
        solves.append(time.perf_counter() - start)
        starts.append(start)
        return result

    options = {"steps": 4, "batch_size": workloads.size(4096, tiny), "threads": machine.THREADS}
    with mock.patch.object(Coding, "code", timed):
        pylca.learn_dictionary(Y, atoms, 0.04, nonneg=True, seed=0, **options)
    return {
        "atoms": atoms,
        "a step's `solve` seconds": min(solves),
        "the rest of a step seconds": float(np.min(np.diff(starts) - solves[:-1])),
        "peak MB over the data": round(peak() / 1e6),
    }


def _row(
    build: Callable[[int, DType], Problem], size: int, dtype: DType, _: bool
) -> dict[str, Any]:
    Phi, y, lam = build(size, dtype)
    peak, quiet = machine.peak_from_now(), {"threads": machine.THREADS}
    prepare = lambda: pylca.LCA(Phi, lam, copy=False, gram_limit=0, **quiet)
    row = {"atoms": Phi.shape[1], "prepare seconds": machine.best_time(prepare)}
    net = prepare()
    row["`solve` seconds"] = machine.best_time(lambda: net.solve(y, **quiet))
    megabytes = round(peak() / 1e6)
    rate = 0.1 if build is matrix else 0.9 * net.max_step
    row["100 steps seconds"] = machine.best_time(lambda: net.simulate(y, 100, dt=rate, **quiet))
    return row | {"peak MB over the inputs, up to `solve`": megabytes}


SERIES = {
    "A borrowed 256 × N matrix, for one signal": (partial(_row, matrix), (10**4, 10**5, 10**6)),
    "An image, 256 × 256 and ten times that, with 64 filters of 8 × 8": (
        partial(_row, image),
        (256, 2560),
    ),
    "Sound, 6 s and 60 s at 44.1 kHz, with 32 gammatones of 256 taps at stride 4": (
        partial(_row, sound),
        (6 * RATE, 60 * RATE),
    ),
    "`learn_dictionary` on activations, in batches of 4,096": (_learning, (4096, 40_960)),
}


def measure(dtype: DType, tiny: bool) -> dict[str, Any]:
    """The rows of each series, or the name of a missing package."""
    results: dict[str, Any] = {}
    with multiprocessing.get_context("spawn").Pool(1, None, (), None if tiny else 1) as pool:
        for title, (row, sizes) in SERIES.items():
            cases = [
                (workloads.size(size, tiny), dtype, tiny) for size in sizes[: 1 if tiny else 9]
            ]
            try:
                results[title] = pool.starmap(row, cases, 1)
            except Missing as absent:
                results[title] = str(absent)
    return results
