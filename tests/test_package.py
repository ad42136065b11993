import os
import shutil
from pathlib import Path

import pytest

import pylca
from pylca import _native
from tests.support import run_python


def test_import_is_light():
    heavy = {"numba", "matplotlib", "sklearn", "dask", "torch", "tqdm", "scipy.sparse"}
    assert not heavy & set(run_python("import sys; print(*sys.modules)").stdout.split())


def test_the_widest_supported_path_is_the_default():
    environment = {name: value for name, value in os.environ.items() if name != "PYLCA_ISA"}
    supported = [name for name, ok in _native.instruction_sets().items() if ok]
    report = run_python("pylca.show_config()", env=environment).stdout
    assert f"instruction set  {supported[-1]}\n" in report


@pytest.mark.parametrize("name", [*_native.instruction_sets(), "mmx"])
def test_pylca_isa_forces_a_path_or_says_why_not(name):
    done = run_python("pylca.show_config()", check=False, env={**os.environ, "PYLCA_ISA": name})
    if _native.instruction_sets().get(name):
        assert f"instruction set  {name}\n" in done.stdout
    else:
        assert f"ImportError: PYLCA_ISA: '{name}' is not an instruction set" in done.stderr


def test_an_unbuilt_checkout_says_what_to_do(tmp_path):
    source = Path(pylca.__file__).parent
    shutil.copytree(source, tmp_path / "pylca", ignore=shutil.ignore_patterns("*.so"))
    # Without site packages, as an editable install would lend its own extension.
    done = run_python("", check=False, flags=["-S"], preamble="import pylca", cwd=tmp_path)
    assert "pip install -e ." in done.stderr


@pytest.mark.parametrize(
    ("extra", "module"),
    [("dask", "distributed"), ("jit", "numba"), ("plot", "matplotlib"), ("sklearn", "sklearn")],
)
def test_a_missing_extra_is_named(extra, module):
    done = run_python(f"import sys; sys.modules['{module}'] = None; pylca.{extra}", check=False)
    assert f"pylca's '{extra}' extra installs it" in done.stderr
