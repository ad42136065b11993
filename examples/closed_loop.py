"""A control loop compiled by Numba, with the LCA inside it.

A plant has 96 modes and only 32 sensors. A few modes at a time are pushed by a disturbance. At each
tick the LCA takes ten more steps on the latest reading, and the controller pushes back on the modes
that it finds. Each reading depends on the previous answer, so there is no batch to hand over.
"""

import matplotlib.pyplot as plt
import numba
import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

import pylca
from pylca.jit import lca_active_step

SENSORS, MODES, TICKS, STEPS_PER_TICK, LAM = 32, 96, 1200, 10, 0.03
Array = NDArray[np.float64]


@numba.njit
def run(Phi: Array, pushes: Array, noise: Array, rate: float, gain: float) -> Array:
    """The size of the plant's state at each tick."""
    gram = Phi.T @ Phi
    plant, u, a = np.zeros(MODES), np.zeros(MODES), np.zeros(MODES)
    active, count = np.zeros(MODES, np.int32), 0
    sizes = np.empty(TICKS)
    for tick in range(TICKS):
        drive = (Phi @ plant + noise[tick]) @ Phi
        for _ in range(STEPS_PER_TICK):
            count = lca_active_step(gram, drive, LAM, rate, u, a, active, count)
        plant += 0.02 * (pushes[tick] - plant - gain * a)
        sizes[tick] = np.linalg.norm(plant)
    return sizes


def main() -> Figure:
    rng = np.random.default_rng(0)
    Phi = pylca.dictionaries.gaussian(SENSORS, MODES, seed=rng)
    pushes = np.zeros((TICKS, MODES))
    for first in range(0, TICKS, 300):
        pushes[first : first + 300, rng.choice(MODES, 3, replace=False)] = rng.choice([-1, 1], 3)
    noise = 0.005 * rng.standard_normal((TICKS, SENSORS))
    rate = 0.9 * pylca.LCA(Phi, LAM).max_step

    figure, axes = plt.subplots(figsize=(8, 3), layout="constrained")
    for label, gain in ("open loop", 0.0), ("closed loop", 10.0):
        sizes = run(Phi, pushes, noise, rate, gain)
        print(f"{label}: mean size {sizes.mean():.3f}")
        axes.plot(sizes, label=label)
    axes.set(xlabel="tick", ylabel="size of the plant's state")
    axes.legend(frameon=False)
    return figure


if __name__ == "__main__":
    main()
    plt.show()
