"""Redraws the figures in this folder from the examples of the same names."""

import runpy
from pathlib import Path

folder = Path(__file__).parent
for figure in sorted(folder.glob("*.png")):
    example = folder.parents[1] / "examples" / f"{figure.stem}.py"
    runpy.run_path(str(example))["main"]().savefig(figure, dpi=90)
