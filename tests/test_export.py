"""Exports, built and run on this machine and on an emulated Cortex-M4."""

import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

import pylca
from tests import reference
from tests.support import activations, drifting, needs, noisy_memory, run_program, uneven

SOURCES = Path(__file__).parent / "c"
CORTEX_M4 = ["-mcpu=cortex-m4", "-mfloat-abi=hard", "-mfpu=fpv4-sp-d16"]
on_host = needs("make", "cc", "c++")


def stream(name="soft", dtype="f4", lam=0.1, fixed=False, nonneg=False, limit=None, **options):
    rng = np.random.default_rng(1)
    Phi, kind = pylca.dictionaries.gaussian(27, 61, seed=rng, dtype=dtype), activations(61)[name]
    lam = uneven(rng, lam, kind, 61) if nonneg else lam
    own = pylca.LCA(Phi, lam, kind, nonneg=nonneg, gram_limit=limit).stream(12, **options)
    return own.quantize(drifting(rng, Phi, 40)) if fixed else own


def memory(beta, dtype="f4", offset=0, **options):
    X, _ = noisy_memory(np.random.default_rng(1), 70, 21, 1, dtype)
    return pylca.Hopfield(X + offset, beta, **options)


MODELS = {
    "soft": lambda: stream(lam_start=0.5),
    "all-active": lambda: stream(lam=0),
    "log-sum": lambda: stream("jumping-log-sum", nonneg=True, limit=0, lam_start=0.5, warm=False),
    "group": lambda: stream("group"),
    "float64": lambda: stream("garrote", "f8"),
    "fixed": lambda: stream(fixed=True),
    "fixed-all-active": lambda: stream(fixed=True, lam=0, limit=0),
    "fixed-scad": lambda: stream("scad", fixed=True, nonneg=True, limit=0, lam_start=0.5),
    "softmax": lambda: memory(0.2, offset=100, similarity="euclidean", values=np.arange(70)),
    "entmax": lambda: memory(2, alpha=1.5, similarity="cosine", values=np.eye(70, 3)),
    "sparsemax64": lambda: memory(0.05, "f8", alpha=2),
}


@on_host
@pytest.mark.parametrize("name", MODELS)
def test_make_check_passes(tmp_path, name):
    pylca.export_c(MODELS[name](), tmp_path / "new" / "folder")
    output = run_program("make", "check", "CPPFLAGS=-Werror", cwd=tmp_path / "new" / "folder")
    assert "pylca: passed" in output


@on_host
@pytest.mark.parametrize("name", ["soft", "fixed", "softmax"])
def test_make_check_can_fail(tmp_path, name):
    pylca.export_c(MODELS[name](), tmp_path)
    source = tmp_path / "pylca.cpp"
    source.write_text(re.sub(r"\.steps = 12|task.beta = [^,]+", r"\g<0> / 2", source.read_text()))
    done = subprocess.run(
        ["make", "check", "OPTIMIZE=-O0"], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode != 0
    assert "pylca: FAILED" in done.stdout


@on_host
def test_exports_link_into_one_program(tmp_path):
    names, objects = (
        {"first": "soft", "second": "float64", "class": "fixed", "string": "entmax"},
        [],
    )
    for name, model in names.items():
        pylca.export_c(MODELS[model](), tmp_path / name, name)
        run_program("make", f"{name}.o", f"{name}_check.o", "OPTIMIZE=-O0", cwd=tmp_path / name)
        objects += (tmp_path / name).glob("*.o")
    includes = "".join(
        f'#include "{name}/{name}.h"\nstatic {name}_state of_{name};\n' for name in names
    )
    checks = " || ".join(f"{name}_check(&of_{name})" for name in names)
    (tmp_path / "all.c").write_text(f"{includes}int main(void) {{ return {checks}; }}\n")
    run_program("cc", "-std=c99", "all.c", *objects, "-o", "all", cwd=tmp_path)
    run_program(tmp_path / "all")


@needs("make", "arm-none-eabi-g++", "qemu-system-arm")
@pytest.mark.parametrize("name", [name for name in MODELS if "64" not in name])
def test_on_a_cortex_m4(tmp_path, name):
    model = MODELS[name]()
    budget = pylca.export_c(model, tmp_path, "model")
    tools = ["CC=arm-none-eabi-gcc", "CXX=arm-none-eabi-g++", "CPPFLAGS=-Werror -ffreestanding"]
    run_program(
        "make", "model.o", "model_check.o", *tools, f"TARGET={' '.join(CORTEX_M4)}", cwd=tmp_path
    )
    # No heap, exceptions, C++ runtime, libm or float64 arithmetic: each would show here.
    needed = set(run_program("arm-none-eabi-nm", "-uj", tmp_path / "model.o").split())
    assert needed <= {"memcpy", "memmove", "memset", "__ctzdi2"}
    link = [
        "-O1",
        "-ffreestanding",
        "-nostdlib",
        "-I.",
        f"-T{SOURCES}/cortex_m4.ld",
        "-Wl,--gc-sections",
    ]
    inputs = [SOURCES / "cortex_m4.c", "model.o", "model_check.o", "-lgcc"]
    run_program("arm-none-eabi-gcc", *CORTEX_M4, *link, *inputs, "-o", "model.elf", cwd=tmp_path)
    board = [
        "-M",
        "mps2-an386",
        "-display",
        "none",
        "-nic",
        "none",
        "-semihosting",
        "-icount",
        "shift=0",
    ]
    output = run_program("qemu-system-arm", *board, "-kernel", tmp_path / "model.elf")
    failures, stack, instructions, state = map(int, re.search(r"(\d+ ){4}", output)[0].split())
    flash = int(run_program("arm-none-eabi-size", tmp_path / "model.o").split()[6])
    calls = 4 * (4 if isinstance(model, pylca.Hopfield) else 1)
    print(
        budget.__dict__, flash - budget.table_bytes, stack, instructions / calls / budget.operations
    )
    assert failures == 0
    assert budget.table_bytes < flash <= budget.flash
    assert state == budget.state_bytes
    assert 0 < stack <= budget.stack_bytes
    assert ("all-active" in name) <= instructions / calls / budget.operations < 12


def test_literals_are_exact(tmp_path, rng):
    X = (rng.standard_normal((5, 16)) * np.logspace(-30, 0, 16)).astype("f4")
    pylca.export_c(pylca.Hopfield(X, 1), tmp_path)
    table = (tmp_path / "pylca.cpp").read_text().split("kOffsets[] = {")[1].split("}")[0]
    assert [float.fromhex(text[:-2]) for text in table.split()] == X.ravel().tolist()


def test_the_kernels_are_the_librarys_own(tmp_path):
    pylca.export_c(stream(), tmp_path)
    copies = [path for path in (tmp_path / "kernels").rglob("*") if path.is_file()]
    assert "step.hpp" in [path.name for path in copies]
    for path in copies:
        original = Path(pylca.get_include(), "csrc", path.relative_to(tmp_path / "kernels"))
        assert path.read_bytes() == original.read_bytes()


def test_nothing_is_overwritten_unasked(tmp_path):
    model = stream()
    model.push(np.ones(27))
    before = model.states
    (tmp_path / "Makefile").write_text("mine")
    (tmp_path / "notes").write_text("mine")
    with pytest.raises(FileExistsError, match="Makefile exists; pass overwrite=True"):
        pylca.export_c(model, tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["Makefile", "notes"]
    with pytest.raises(NotADirectoryError, match="notes is a file"):
        pylca.export_c(model, tmp_path / "notes", overwrite=True)
    pylca.export_c(model, tmp_path, overwrite=True)
    assert (tmp_path / "notes").read_text() == "mine" != (tmp_path / "Makefile").read_text()
    assert np.array_equal(model.states, before)


@pytest.mark.parametrize(
    "name", ["", "2nd", "a-b", "a b", "../up", "naïve", "x\n", "$(x)", "int", 7]
)
def test_a_name_must_be_a_c_identifier(tmp_path, name):
    with pytest.raises(ValueError, match="name must be a C identifier"):
        pylca.export_c(stream(), tmp_path / "new", name)
    assert not list(tmp_path.iterdir())


def test_what_cannot_be_exported(tmp_path):
    own = pylca.LCA(np.eye(3), 0.1, pylca.jit.activation(reference.huber, slope=1))
    with pytest.raises(TypeError, match=r"export net\.stream"):
        pylca.export_c(own, tmp_path)
    with pytest.raises(ValueError, match="compiled for this machine"):
        pylca.export_c(own.stream(3), tmp_path)
    with pytest.raises(ValueError, match="frames has NaN"):
        pylca.export_c(stream(), tmp_path, frames=np.full(27, np.nan))
    assert not list(tmp_path.iterdir())
