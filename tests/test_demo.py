import re
import subprocess
import sys

import numpy as np
import pytest
from matplotlib import cbook
from matplotlib.figure import Figure
from PIL import Image

from pylca import _native
from pylca._cli import main


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture(scope="module")
def face():
    with Image.open(cbook.get_sample_data("grace_hopper.jpg", asfileobj=False)) as photograph:
        return photograph.convert("L").crop((200, 150, 283, 220))


def figures(report):
    """The lines of a report that do not depend on the clock or on file names."""
    return [line for line in report.splitlines() if re.search("PSNR|gap|recall", line)]


def test_the_demo_denoises_and_recalls_the_photograph(folder):
    command = [sys.executable, "-m", "pylca", "demo"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    before, after = map(float, re.search(r"(\S+) dB -> (\S+) dB", done.stdout).groups())
    assert before == pytest.approx(20 * np.log10(255 / 20), abs=0.1)
    assert after > before + 6
    assert "299,465 patches" in done.stdout
    assert float(re.search(r"worst gap +(\S+)", done.stdout)[1]) <= 1e-4
    assert float(re.search(r"recall +(\S+)%", done.stdout)[1]) > 95
    assert _native.instruction_set() in done.stdout
    assert not done.stderr
    with Image.open(folder / "pylca-demo.png") as figure:
        assert np.asarray(figure.convert("L")).std() > 30


def test_the_way_an_image_is_stored_does_not_matter(face, capsys, monkeypatch):
    monkeypatch.setattr("pylca._cli._demo._figure", lambda *_: Figure())  # it is slow to draw
    face.save("grey.png")
    face.convert("RGBA").save("with alpha é.png")
    face.convert("P").save("palette.gif")
    Image.fromarray(np.asarray(face).astype(np.uint16) * 256).save("deep.tif")
    turned = Image.Exif()
    turned[0x0112] = 6
    face.rotate(90, expand=True).save("turned.png", exif=turned)
    reports = []
    for name in "grey.png", "with alpha é.png", "palette.gif", "deep.tif", "turned.png":
        main(["demo", name])
        reports.append(figures(capsys.readouterr().out))
    assert len(reports[0]) == 3
    assert all(report == reports[0] for report in reports)


def test_a_long_image_is_shrunk_and_flat_tiles_are_recalled(capsys):
    Image.fromarray(np.tile(np.arange(2048) > 1000, (40, 1))).save("edge.png")
    main(["demo", "edge.png", "-o", "edge.svg"])
    report = capsys.readouterr().out
    assert "1024 x 20 (shrunk from 2048 x 40)" in report
    assert "100.0%" in report


def test_no_figure_is_overwritten(face, folder):
    face.save("face.png")
    (folder / "pylca-demo.png").write_text("mine")
    main(["demo", "face.png"])
    assert (folder / "pylca-demo.png").read_text() == "mine"
    assert (folder / "pylca-demo-2.png").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.png"], "No such file.*missing.png"),
        (["notes.txt"], "cannot identify image file"),
        (["small.png"], "at least 16 pixels"),
        (["blank.png"], "is blank"),
        (["-o", "blank.png"], "blank.png exists"),
        (["-o", "nowhere/figure.png"], "no folder nowhere"),
        (["-o", "figure.doc"], "needs the suffix"),
    ],
)
def test_errors_are_one_line(folder, capsys, arguments, message):
    (folder / "notes.txt").write_text("not a picture")
    Image.new("L", (99, 9)).save("small.png")
    Image.new("L", (99, 99)).save("blank.png")
    before = {path: path.read_bytes() for path in folder.iterdir()}
    with pytest.raises(SystemExit, match="1"):
        main(["demo", *arguments])
    assert re.fullmatch(f"pylca: .*{message}.*\n", capsys.readouterr().err)
    assert {path: path.read_bytes() for path in folder.iterdir()} == before
