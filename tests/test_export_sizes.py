"""Exports of many sizes, linked into an image and run on each emulated board."""

import functools
import itertools
import re

import numpy as np
import pytest

import pylca
from tests import boards
from tests.exported import MODELS
from tests.real_memories import real_memory
from tests.support import (
    ACTIVATIONS,
    CONVEX,
    activations,
    drifting,
    in_ci_only,
    noisy_memory,
    run_program,
    unsettled,
)

# Around the paddings of 16, the cache lines of 64 and the Hopfield blocks of 96 and 384.
SIZES = [1, 7, 16, 17, 65, 97, 127, 128, 129, 257, 300, 385, 1000]
LENGTHS = [17, 33, 1, 5, 16]
# Each board runs both widths of float, and each level of optimisation meets both too.
BUILDS = [
    ("float32", "cortex-m0", "-O2"),
    ("float32", "cortex-m4", "-O2"),
    ("float32", "cortex-m7", "-Og"),
    ("float32", "cortex-m55", "-O2"),
    ("float32", "rv32imc", "-Os"),
    ("float64", "cortex-m0", "-Os"),
    ("float64", "cortex-m4", "-Og"),
    ("float64", "cortex-m7", "-O2"),
    ("float64", "cortex-m55", "-Og"),
    ("float64", "rv32imc", "-O2"),
]


def streams(rng, dtype):
    most = 385 if dtype == np.float32 else 129  # with a Gram matrix, in 4 MB of flash
    kinds = itertools.cycle(ACTIVATIONS)
    convex = itertools.cycle(CONVEX)
    linear = itertools.cycle(["soft", "scad", "elastic-net", "mcp"])
    yield pylca.LCA(pylca.dictionaries.gaussian(32, 129, seed=0, dtype=dtype), 0.1).stream(10)
    for atoms, length in zip(SIZES, itertools.cycle(LENGTHS)):
        Phi = pylca.dictionaries.gaussian(length, atoms, seed=rng, dtype=dtype)

        def stream(name, gram=False, method="euler", Phi=Phi, atoms=atoms):
            limit = None if gram and atoms <= most else 0
            net = pylca.LCA(Phi, 1e-3, activations(atoms)[name], gram_limit=limit)
            return net.stream(3, method=method)

        yield stream("soft")
        yield stream(next(kinds), gram=True)
        if atoms <= 3 * most:
            yield stream(next(convex), method="implicit")
        if dtype == np.float32:
            frames = drifting(rng, Phi, 10)
            yield stream(next(linear), gram=atoms % 2).quantize(frames)
            yield stream(["soft", "elastic-net"][atoms % 2], method="implicit").quantize(frames)
    if dtype == np.float32:
        Phi = pylca.dictionaries.gaussian(9, 20, seed=rng, dtype=dtype)
        net = pylca.LCA(Phi * np.geomspace(1, 30, 20, dtype=dtype), 0.01)
        yield net.stream(200).quantize(drifting(rng, Phi, 10))
        yield net.stream(20, method="implicit").quantize(drifting(rng, Phi, 10))


def memories(rng, dtype):
    modes = itertools.cycle(itertools.product([1, 1.5, 2], ["euclidean", "dot", "cosine"]))
    for count, length in zip(SIZES, itertools.cycle([5, 17, 33, 200, 1, 16])):
        (alpha, similarity), (X, _) = next(modes), noisy_memory(rng, count, length, 1, dtype)
        values = rng.random((count, 19)) if count % 2 else None
        yield pylca.Hopfield(X, 2 / length, alpha=alpha, similarity=similarity, values=values)


def renamed(text, name):
    """Gives the export's name to all that it declares as static."""
    owned = re.findall(r"^static [^=(\[]* (\w+)(?:\[\] =| =|\()", text, re.MULTILINE)
    return re.sub(rf"\b({'|'.join(owned)})\b", rf"\1_{name}", text)


def joined(sources):
    """Joins the exports into one source file, so that the kernels compile only once.

    Kernels that serve every model take its activation or its mode at run time.
    """
    headers, models = {}, []
    for name, text in sources.items():
        kernels, model = text.split("// ---- The model ----")
        headers |= dict.fromkeys(re.findall(r"^// ---- (.*) ----$", kernels, re.MULTILINE))
        for macro, value in re.findall(r"^#define PYLCA_(SIMILARITY|WEIGHTING) (\d)", text, re.M):
            setting = f"task.memory.{macro.lower()} = {macro.title()}({value});"
            model = model.replace("task{};", "task{};" + setting)
        models += [f'#include "{name}.h"', renamed(model, name)]
    preamble = re.match(r".*?#define PYLCA_FIRMWARE \w+", text, re.DOTALL)[0]
    return "\n".join([preamble, *(f'#include "{path}"' for path in headers), *models])


@functools.cache
def exports(models, dtype, new_folder):
    """A folder in which the last export's files hold all the exports, and their number."""
    rng, folder, budgets = np.random.default_rng(0), new_folder("exports"), {}
    for place, model in enumerate(models(rng, dtype)):
        name = "{}{}_{}x{}".format(type(model).__name__, place, *model.shape)
        synthesis = None
        if place % 4 == 0 and not isinstance(model, pylca.Hopfield):
            synthesis = rng.standard_normal((place + 1, model.shape[1]))
        budgets[name] = pylca.export_c(model, folder, name, synthesis=synthesis, overwrite=True)
    source = joined({own: (folder / f"{own}.cpp").read_text("utf-8") for own in budgets})
    (folder / f"{name}.cpp").write_text(source, "utf-8")
    checks = [renamed((folder / f"{own}_check.c").read_text("utf-8"), own) for own in budgets]
    (folder / f"{name}_check.c").write_text("".join(checks), "utf-8")
    program = [f'#include "{own}.h"' for own in budgets]
    program += ["static union {", *(f"{own}_state {own};" for own in budgets), "} states;"]
    program += ["int main(void) {"]
    for own, budget in budgets.items():
        program += [
            f'_Static_assert(sizeof states.{own} == {budget.state_bytes}, "{own}");',
            f'if ({own}_check(&states.{own})) return printf("{own} failed"), 1;',
        ]
    (folder / f"{name}_main.c").write_text("\n".join([*program, "return 0; }"]))
    return folder, len(budgets)


@in_ci_only
@unsettled
@pytest.mark.filterwarnings("ignore:.*fixed-point codes are off")
@pytest.mark.parametrize(("dtype", "board", "level"), BUILDS)
@pytest.mark.parametrize("models", [streams, memories])
def test_every_size_runs(tmp_path_factory, models, dtype, board, level):
    """Fixed point must match Python bit for bit."""
    folder, count = exports(models, np.dtype(dtype), tmp_path_factory.mktemp)
    flags = f"CPPFLAGS=-Werror -I{pylca.get_include()}/csrc"
    assert len(boards.count(folder, board, f"OPTIMIZE={level}", flags).instructions) >= 4 * count


@in_ci_only
@unsettled
@pytest.mark.parametrize(
    ("name", "level", "instruction"),
    [
        ("log-sum", "-O2", r"vfma\.f32\sq"),
        ("implicit-group", "-Os", r"vfma\.f32\sq"),
        ("implicit-fixed", "-Ofast", "vmlaldav"),
        ("entmax", "-Og", r"vfma\.f32\sq"),
        ("softmax", "-O2", r"vfma\.f32\sq"),
        ("houses", "-Os", r"vfma\.f32\sq"),
    ],
)
def test_a_cortex_m55_needs_no_option_and_uses_helium(tmp_path, name, level, instruction):
    pylca.export_c(MODELS[name](), tmp_path)
    report = boards.count(tmp_path, "cortex-m55", f"FLAGS={level}", "KERNEL=-save-temps")
    assert "pylca: passed" in report.output
    assert re.search(instruction, (tmp_path / "cortex-m55.s").read_text())
    needed = run_program("arm-none-eabi-nm", "-uj", tmp_path / "cortex-m55.o").split()
    assert set(needed) <= {"memcpy", "memmove", "memset", "__ctzdi2"}


@in_ci_only
@pytest.mark.parametrize("kind", ["far clusters", "fills of 1e37"])
def test_real_memories_pass_on_a_cortex_m55(tmp_path, rng, kind):
    """Helium flushes subnormal numbers, and a fill value makes the other rows that small."""
    X, Q = real_memory(rng, kind, 80, 5, 20, np.float32)
    pylca.export_c(pylca.Hopfield(X, 3, similarity="euclidean"), tmp_path, frames=Q)
    assert "pylca: passed" in boards.count(tmp_path, "cortex-m55").output
