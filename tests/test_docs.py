"""Runs the manual's code, and follows its links.

A block that is marked `py` and not `python` needs a GPU or another package, and is not run.
"""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest

import pylca
from pylca._cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def blocks(page, language):
    return re.findall(f"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


@every_page
def test_python_and_commands_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for block in blocks(page, "python"):
        if "import torch" in block:
            pytest.importorskip("torch")
        exec(compile(block, page, "exec"), names)
    Phi = pylca.dictionaries.gaussian(16, 24, seed=0)
    np.save("Phi.npy", Phi)
    np.save("Y.npy", Phi.T[:9] - Phi.T[9:18])
    for line in "".join(blocks(page, "console")).splitlines():
        main(shlex.split(line.removeprefix("$ pylca ")))


@every_page
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)", page.read_text("utf-8")):
        target = page.parent / (path or page.name)
        assert target.exists()
        if anchor:
            titles = re.findall("^#+ (.*)", target.read_text("utf-8").lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]
