"""Redraws the figures in this folder from the examples of the same names."""

import runpy
from pathlib import Path

folder = Path(__file__).parent
for example in sorted((folder.parents[1] / "examples").glob("*.py")):
    runpy.run_path(str(example))["main"]().savefig(folder / f"{example.stem}.png", dpi=90)
