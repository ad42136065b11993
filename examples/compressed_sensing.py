"""Compressed sensing of a photograph through a matrix-free operator.

The camera measures a quarter as many numbers as there are pixels: frequencies drawn at random, the
low ones more often. The dictionary is those measurements of a wavelet basis. As a float64 matrix it
would take 8.6 GB; here it is a wavelet transform and a DCT.
"""

import time

import matplotlib.pyplot as plt
import numpy as np
import scipy.fft
import scipy.sparse
from matplotlib import cbook
from matplotlib.figure import Figure
from numpy.typing import NDArray
from scipy.sparse.linalg import LinearOperator

import pylca

SIDE, LEVELS, LAM = 256, 4, 0.02
Array = NDArray[np.float64]


def wavelet_stage(size: int) -> scipy.sparse.csr_array:
    """One level of Daubechies' orthogonal four-tap wavelet, with periodic ends."""
    root = np.sqrt(3)
    low = np.array([1 + root, 3 + root, 3 - root, 1 - root]) / np.sqrt(32)
    taps = np.repeat([low, low[::-1] * [1, -1, 1, -1]], size // 2, axis=0)
    columns = (2 * np.arange(size)[:, None] + np.arange(4)) % size
    return scipy.sparse.csr_array((taps.ravel(), columns.ravel(), 4 * np.arange(size + 1)))


STAGES = [wavelet_stage(SIDE >> level) for level in range(LEVELS)]
INVERSE_STAGES = [stage.T.tocsr() for stage in reversed(STAGES)]


def transform(image: Array, stages: list[scipy.sparse.csr_array]) -> Array:
    image = image.reshape(SIDE, SIDE).copy()
    for stage in stages:
        corner = np.s_[: stage.shape[0], : stage.shape[0]]
        image[corner] = (stage @ (stage @ image[corner]).T).T
    return image


def main() -> Figure:
    photograph = plt.imread(cbook.get_sample_data("grace_hopper.jpg"))[:512, :512].mean(axis=2)
    image = photograph.reshape(SIDE, 2, SIDE, 2).mean(axis=(1, 3)) / 255

    # The chance of measuring a frequency falls with its distance from 0.
    radius = np.hypot(*np.indices((SIDE, SIDE))).ravel()
    order = np.argsort(np.random.default_rng(0).random(SIDE**2) * (8 + radius) ** 2)
    measured = order[: SIDE**2 // 4]

    def measure(pixels: Array) -> Array:
        return scipy.fft.dctn(pixels, norm="ortho").ravel()[measured]

    def back_project(values: Array) -> Array:
        spectrum = np.zeros(SIDE**2)
        spectrum[measured] = values
        return scipy.fft.idctn(spectrum.reshape(SIDE, SIDE), norm="ortho")

    Phi = LinearOperator(
        (len(measured), SIDE**2),
        matvec=lambda codes: measure(transform(codes, INVERSE_STAGES)),
        rmatvec=lambda values: transform(back_project(values), STAGES).ravel(),
    )
    y = measure(image)
    start = time.perf_counter()
    solution = pylca.solve(Phi, y, LAM, dtype=np.float32)
    print(
        f"{solution.sparse.nnz} atoms, gap {solution.gap:.1e}, {time.perf_counter() - start:.1f} s"
    )

    estimates = {"Least squares": back_project(y), "LCA": transform(solution.codes, INVERSE_STAGES)}
    figure, panels = plt.subplots(1, 3, figsize=(10, 3.7), layout="constrained")
    for axes, (title, shown) in zip(panels, {"Original": image, **estimates}.items(), strict=True):
        if title in estimates:
            title += f": {-10 * np.log10(np.mean((shown - image) ** 2)):.1f} dB"
            print(title)
        axes.imshow(shown, cmap="gray", vmin=0, vmax=1)
        axes.set_title(title)
        axes.set_axis_off()
    return figure


if __name__ == "__main__":
    main()
    plt.show()
