"""Figure 3 of Balavoine, Rozell and Romberg: every start converges to a single point.

Built as printed, with the dependent atom renormalised, the problem has one solution. A continuum
needs that atom to cost exactly what the four that it stands for do: it must be a convex
combination of them, each with the sign of its code, and not be renormalised.
"""

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

import pylca

LENGTH, ATOMS, ACTIVE, NOISE = 256, 512, 5, 0.01
DT, TAU, LAM, STARTS, STEPS = 0.001, 0.01, 0.03, 20, 5000


def build(
    rng: np.random.Generator, continuum: bool
) -> tuple[pylca.LCA, NDArray[np.float64], NDArray[np.int64]]:
    """The network, the signal, and the planted atoms, of which the last is the dependent one."""
    Phi = pylca.dictionaries.gaussian(LENGTH, ATOMS, seed=rng)
    planted = rng.choice(ATOMS, ACTIVE, replace=False)
    codes = rng.standard_normal(ACTIVE)
    if continuum:
        codes = np.append(np.sign(codes[:-1]), 1)
        dependent = Phi[:, planted[:-1]] @ (codes[:-1] * rng.dirichlet(np.ones(ACTIVE - 1)))
    else:
        dependent = Phi[:, planted[:-1]] @ rng.standard_normal(ACTIVE - 1)
        dependent /= np.linalg.norm(dependent)
    Phi[:, planted[-1]] = dependent
    y = Phi[:, planted] @ (codes / np.linalg.norm(codes)) + NOISE * rng.standard_normal(LENGTH)
    return pylca.LCA(Phi, LAM), y, planted


def draw(axes: Axes, title: str, continuum: bool) -> None:
    rng = np.random.default_rng(0)
    net, y, planted = build(rng, continuum)
    starts = 0.5 * rng.standard_normal((STARTS, ATOMS))
    shown = planted[[0, -1]]
    sim = net.simulate(y, STEPS, dt=DT, tau=TAU, u0=starts, record="codes", neurons=shown)
    solutions = pylca.analysis.solution_set(net.solve(y))
    print(
        f"{title}: dimension {solutions.dimension}, "
        f"spread of the limits {np.ptp(sim.codes, axis=0).max():.1e}, "
        f"of their objectives {np.ptp(sim.objective):.1e}, worst residual {sim.residual.max():.1e}"
    )
    paths = sim.history["codes"]
    axes.plot(paths[..., 0], paths[..., 1], color="tab:blue", linewidth=0.7)
    axes.plot(*paths[0].T, "o", color="tab:blue", markerfacecolor="white", label="start")
    axes.plot(*paths[-1].T, "o", color="tab:red", markersize=4, label="limit")
    axes.set(title=title, xlabel=f"code {shown[0]}", ylabel=f"code {shown[1]}, the dependent atom")


def main() -> Figure:
    figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4.4), layout="constrained")
    draw(left, "As printed", continuum=False)
    draw(right, "Non-isolated solutions", continuum=True)
    left.legend(frameon=False)
    return figure


if __name__ == "__main__":
    main()
    plt.show()
