"""Figure 2 of Balavoine, Rozell and Romberg: activations for which the LCA provably converges."""

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure

import pylca

LAM = 1.0
ACTIVATIONS = [
    pylca.Soft(),
    pylca.ElasticNet(0.5),
    pylca.SCAD(),
    pylca.MCP(),
    pylca.Garrote(),
    pylca.LogSum(4.0),
    pylca.Hard(),
]


def main() -> Figure:
    figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4.4), layout="constrained")
    x = np.linspace(-4.5, 4.5, 1801)
    for activation in ACTIVATIONS:
        failed = pylca.analysis.conditions(activation, LAM).failed
        label = f"{activation}: " + (f"fails {', '.join(failed)}" if failed else "meets (3)–(7)")
        print(label)
        color = "black" if activation == pylca.Soft() else None
        line = "--" if failed else "-"
        left.plot(x, activation(x, LAM), line, color=color, label=label)
        right.plot(x, activation.cost(x, LAM), line, color=color)
    left.set(xlabel="state u", ylabel="code T(u)", title="Activations")
    left.set_xticks([-4, -LAM, 0, LAM, 4], ["−4λ", "−λ", "0", "λ", "4λ"])
    left.legend(fontsize=8, frameon=False)
    right.set(xlabel="code a", ylabel="λC(a)", title="Their costs", ylim=(-0.1, 4))
    return figure


if __name__ == "__main__":
    main()
    plt.show()
