"""Hopfield trajectories on a 2-D energy landscape: one basin at low β, and then one per pattern."""

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure

import pylca

BETAS = (1.0, 5.0, 40.0)


def on_circle(degrees: list[float], radius: float = 1) -> np.typing.NDArray[np.float64]:
    angles = np.radians(degrees)
    return radius * np.column_stack([np.cos(angles), np.sin(angles)])


def main() -> Figure:
    patterns = on_circle([10, 50, 140, 180, 275])
    starts = on_circle([7.0 + 15 * i for i in range(24)], 1.45)

    figure, panels = plt.subplots(1, len(BETAS), figsize=(11, 3.9), layout="constrained")
    for axes, beta in zip(panels, BETAS, strict=True):
        memory = pylca.Hopfield(patterns, beta)
        result = memory.retrieve(starts, record=["states", "energy"])
        limits = len(np.unique(result.states.round(5), axis=0))
        descends = all(run.descends for run in pylca.analysis.trajectory(result))
        print(f"beta {beta:g}: limits {limits}, energy never rose: {descends}")
        pylca.plot.landscape(memory, result, ax=axes).set_title(f"β = {beta:g}")
    panels[0].legend(loc="lower left", fontsize=8)
    return figure


if __name__ == "__main__":
    main()
    plt.show()
