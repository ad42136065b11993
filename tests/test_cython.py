"""Compiles against the installed package, with nothing to link."""

import re
import shutil
import sys
from pathlib import Path

import pylca
from tests.support import in_ci_only, needs, run_program, run_python

EXAMPLE = Path(__file__).parents[1] / "examples" / "cython"
pytestmark = needs("cc")


def build(folder, monkeypatch):
    monkeypatch.setenv("CFLAGS", "-O0")
    run_program(sys.executable, "setup.py", "build_ext", "-i", cwd=folder)


@in_ci_only
def test_the_example(tmp_path, monkeypatch):
    shutil.copytree(EXAMPLE, tmp_path, dirs_exist_ok=True)
    build(tmp_path, monkeypatch)
    run_python(
        """
        import coder, pytest
        Phi = pylca.dictionaries.gaussian(20, 40, seed=0, dtype="f4").copy("C")
        Y = np.random.default_rng(0).standard_normal((9, 20), "f4")
        net = pylca.LCA(Phi, 0.5)
        assert np.array_equal(coder.run(net.stream(10), Y), net.stream(10).run(Y))
        codes, gap = coder.solve(Phi, Y[0], 0.5)
        assert codes.any() and gap < 1e-4 and np.allclose(codes, net.solve(Y[0]).codes, atol=1e-5)
        with pytest.raises(ValueError, match="NaN or inf"):
            coder.run(net.stream(10), Y * np.nan)
        """,
        cwd=tmp_path,
    )


def test_every_function_of_the_header_imports(tmp_path, monkeypatch):
    header = Path(pylca.get_include(), "pylca.h").read_text()
    names = re.findall(r"^\w[\w *]* (pylca_\w+)\(", header, re.MULTILINE)
    uses = ", ".join(f"<size_t> &capi.{name}" for name in names)
    (tmp_path / "coder.pyx").write_text(f"from pylca cimport capi\naddresses = [{uses}]\n")
    shutil.copy(EXAMPLE / "setup.py", tmp_path)
    build(tmp_path, monkeypatch)
    found = run_python("import coder; print(len({*coder.addresses} - {0}))", cwd=tmp_path)
    assert int(found.stdout) == len(names) > 20
