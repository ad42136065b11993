"""How the time and memory of a convolution grow with its signal. Each size gets a fresh process.

python -m bench.convolution_scaling
"""

import multiprocessing
import time
from pathlib import Path

import numpy as np
import psutil

import pylca
from bench import images
from pylca._arrays import FLOAT32, Array

RATE = 44_100


def image(tiles: int) -> tuple[pylca.Convolution, Array]:
    """Copies of one square side by side, so that each size is as hard for each pixel."""
    y = np.tile(images.details(0, 256, FLOAT32), (1, *{1: (1, 1), 10: (2, 5)}[tiles]))
    return pylca.Convolution(images.filters("G:8x8x64", FLOAT32), y.shape, padding="circular"), y


def sound(seconds: int) -> tuple[pylca.Convolution, Array]:
    """Two hundred gammatones a second, in noise."""
    t, pitches = np.arange(256) / RATE, np.geomspace(500, 10_000, 32)[:, None]
    tones = t**3 * np.exp(-2 * np.pi * (200 + pitches / 9) * t) * np.cos(2 * np.pi * pitches * t)
    tones /= np.linalg.norm(tones, axis=1, keepdims=True)
    rng = np.random.default_rng(0)
    y = 0.01 * rng.standard_normal((1, seconds * RATE), np.float32)
    for start in rng.integers(y.size - 256, size=200 * seconds):
        y[0, start : start + 256] += rng.standard_normal() * rng.choice(tones)
    return pylca.Convolution(tones[:, None].astype(np.float32), y.shape, stride=4), y


def measure(case: tuple[str, int]) -> str:
    own, y = {"image": image, "sound": sound}[case[0]](case[1])
    before, marks = psutil.Process().memory_info().rss, [time.perf_counter()]
    net = pylca.LCA(own, 0.05)
    marks.append(time.perf_counter())
    solution = net.solve(y)
    marks.append(time.perf_counter())
    peak = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024
    net.simulate(y, 100)
    times = "".join(f"{span:10.2f}" for span in np.diff([*marks, time.perf_counter()]))
    return f"{y.shape!s:>16}{times}{(peak - before) / 1e6:10.0f}{solution.sparse.nnz:10d}"


if __name__ == "__main__":
    print(
        f"{'signal':>16}{'prepare':>10}{'solve':>10}{'100 steps':>10}{'solve MB':>10}{'active':>10}"
    )
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for line in pool.imap(measure, [("image", 1), ("image", 10), ("sound", 6), ("sound", 60)]):
            print(line, flush=True)
