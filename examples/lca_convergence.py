"""One sparse signal: how the neurons compete, how fast they settle, and where, as λ falls."""

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure

import pylca


def main() -> Figure:
    rng = np.random.default_rng(0)
    Phi = pylca.dictionaries.gaussian(64, 256, seed=rng)
    y = Phi[:, :5] @ [1.0, -0.8, 0.6, 0.45, -0.3] + 0.01 * rng.standard_normal(64)
    figure, (left, middle, right) = plt.subplots(1, 3, figsize=(11, 3.3), layout="constrained")

    net = pylca.LCA(Phi, 0.05)
    pylca.plot.trajectories(net.simulate(y, 200, record="states"), top=5, ax=left)
    left.set_title("256 neurons compete, and 5 win")

    starts = 0.03 * rng.standard_normal((20, 256))
    for activation in pylca.Soft(), pylca.MCP():
        run = pylca.LCA(Phi, 0.05, activation).simulate(y, 700, u0=starts, record="residual")
        pylca.plot.convergence(run, ax=middle, label=type(activation).__name__)
        print(f"{activation}: worst residual {run.residual.max():.1e}")
    middle.set_title("From 20 random starts")
    middle.legend(frameon=False)

    pylca.plot.path(net.path(y, np.geomspace(1.2, 0.003, 80)), top=5, ax=right)
    right.set_title("The fixed point against λ")
    return figure


if __name__ == "__main__":
    main()
    plt.show()
