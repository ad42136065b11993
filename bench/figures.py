"""The plots of a run."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from bench.races import OURS, Race


def convergence(contests: dict[str, Any]) -> Figure:
    figure = Figure(figsize=(3.6 * len(contests), 7.2), layout="constrained")
    columns = figure.subplots(2, len(contests), sharey="col", squeeze=False).T
    for (name, contest), (upper, lower) in zip(contests.items(), columns, strict=True):
        for place, (contender, curve) in enumerate(contest["curves"].items()):
            style = {"color": f"C{place}", "lw": 2.2 if contender.startswith(OURS) else 1}
            errors = np.maximum(curve["errors"], contest["floor"])
            upper.loglog(curve["iterations"], errors, ".-", label=contender, **style)
            lower.loglog(curve["seconds"], errors, ".-", **style)
        for package in contest["missing"]:
            upper.plot([], [], " ", label=f"{package} missing")
        upper.set(title=name, xlabel="iterations allowed", ylabel=contest["measure"])
        lower.set(xlabel="seconds", ylabel=contest["measure"])
        upper.legend(
            fontsize=7, ncols=3, loc="upper center", bbox_to_anchor=(0.5, -0.2), frameon=False
        )
    return figure


def scaling(tables: dict[str, Any]) -> Figure:
    tables = {title: rows for title, rows in tables.items() if not isinstance(rows, str)}
    figure = Figure(figsize=(4 * len(tables), 3.4), layout="constrained")
    for axes, (title, rows) in zip(
        figure.subplots(1, len(tables), squeeze=False)[0], tables.items(), strict=True
    ):
        atoms = np.array([row["atoms"] for row in rows])
        for name in (name for name in rows[0] if name.endswith("seconds")):
            label = name.removesuffix(" seconds").replace("`", "")
            axes.loglog(atoms, [row[name] for row in rows], "o-", label=label)
        start = rows[0]["`solve` seconds"] / atoms[0]
        axes.loglog(atoms, start * atoms, ":", color="0.4", label="in proportion")
        axes.set(xlabel="atoms", ylabel="seconds", title=title.partition(",")[0])
        axes.legend(fontsize=8)
    return figure


def machine(races: dict[str, Race], limits: dict[str, float]) -> Figure:
    shares = {
        f"{name}\nof the {race.rival.contender}": 100 * race.ratio
        for name, race in races.items()
        if race.ratio and race.rival and race.rival.error is None
    }
    figure = Figure(figsize=(9, 1 + 0.45 * len(shares)), layout="constrained")
    axes = figure.subplots()
    axes.bar_label(axes.barh(list(shares), list(shares.values())), fmt=" %.0f%%", fontsize=8)
    axes.axvline(100, color="0.4", linestyle=":")
    axes.tick_params("y", labelsize=8)
    axes.invert_yaxis()
    axes.margins(x=0.1)
    axes.set_title(", ".join(f"{rate:.0f} {unit}" for unit, rate in limits.items()))
    return figure


def save(results: dict[str, Any], folder: Path) -> None:
    races = {name: Race.loaded(race) for name, race in results["races"].items()}
    for name, figure in {
        "convergence": convergence(results["convergence"]),
        "scaling": scaling(results["scaling"]),
        "machine": machine(races, results["limits"]),
    }.items():
        for axes in figure.axes:
            axes.xaxis.set_minor_formatter("")  # on a short logarithmic axis these collide
        figure.savefig(folder / f"{name}.png", dpi=90)
