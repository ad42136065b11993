"""Exports, built and run on this machine."""

import re
import subprocess
import warnings

import numpy as np
import pytest
import scipy.sparse

import pylca
from pylca._export._amalgamation import source_of
from tests.exported import MODELS, on_host, stream
from tests.real_memories import real_memory
from tests.support import SOURCES, drifting, huber, in_ci_only, needs, run_program, unsettled
from tests.test_stream import unstable_when_loud

pytestmark = unsettled
KINDS = ["soft", "fixed", "implicit", "implicit-fixed", "softmax"]


@on_host
@pytest.mark.parametrize(
    "name", [name if name in KINDS else pytest.param(name, marks=in_ci_only) for name in MODELS]
)
def test_make_check_passes(tmp_path, name):
    pylca.export_c(MODELS[name](), tmp_path / "new" / "folder")
    output = run_program("make", "check", "CPPFLAGS=-Werror", cwd=tmp_path / "new" / "folder")
    assert "pylca: passed" in output


def failing_check(folder):
    done = subprocess.run(
        ["make", "check", "OPTIMIZE=-O0"], cwd=folder, capture_output=True, text=True
    )
    assert done.returncode != 0
    return done.stdout


@on_host
@pytest.mark.parametrize("name", ["soft", "fixed", "softmax"])
def test_make_check_can_fail(tmp_path, name):
    pylca.export_c(MODELS[name](), tmp_path)
    source = tmp_path / "pylca.cpp"
    source.write_text(re.sub(r"\.steps = 12|task.beta = [^,]+", r"\g<0> / 2", source.read_text()))
    assert "pylca: FAILED" in failing_check(tmp_path)


@on_host
def test_exports_link_into_one_program(tmp_path):
    names = {"first": "soft", "second": "implicit64", "class": "fixed", "string": "entmax"}
    objects = []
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


@on_host
@pytest.mark.parametrize("kind", ["far clusters", "most at an offset", "fills of 1e37"])
@in_ci_only
def test_memories_of_real_data_pass_their_check(tmp_path, rng, kind):
    X, Q = real_memory(rng, kind, 80, 5, 40, np.float32)
    pylca.export_c(pylca.Hopfield(X, 3, similarity="euclidean"), tmp_path, frames=Q)
    assert "FAILED" not in run_program("make", "check", "OPTIMIZE=-O0", cwd=tmp_path)


@on_host
def test_make_check_finds_a_workspace_that_only_a_microcontroller_overruns(tmp_path):
    pylca.export_c(stream(), tmp_path)
    kernel = tmp_path / "pylca.cpp"
    greedy = "Arena arena(workspace); if (kLanes<T> == 2) arena.take<T>(4096);"
    kernel.write_text(kernel.read_text().replace("Arena arena(workspace);", greedy))
    assert re.search("pylca: passed.*pylca: FAILED", failing_check(tmp_path), re.DOTALL)


def run_alone(folder, *compiler):
    """Compiles the source away from all files but its header, and checks it from C."""
    alone = folder / "alone"
    alone.mkdir()
    for file in "pylca.h", "pylca.cpp":
        (alone / file).write_bytes((folder / file).read_bytes())
    run_program(*compiler, "-Wall", "-Wextra", "-Werror", "-c", "pylca.cpp", cwd=alone)
    # Without libm or the C++ runtime.
    run_program("cc", "pylca_main.c", "pylca_check.c", alone / "pylca.o", cwd=folder)
    assert "pylca: passed" in run_program(folder / "a.out")


@on_host
@pytest.mark.parametrize("name", KINDS)
def test_two_files_compile_with_no_option(tmp_path, name):
    pylca.export_c(MODELS[name](), tmp_path)
    run_alone(tmp_path, "c++")


@in_ci_only
@pytest.mark.parametrize("name", ["log-sum", "fixed", "implicit-group", "implicit-fixed", "entmax"])
def test_clang_needs_no_option_either(tmp_path, name):
    pylca.export_c(MODELS[name](), tmp_path)
    run_alone(tmp_path, "clang++")


@in_ci_only
@pytest.mark.parametrize("name", ["by-atom", "implicit", "houses"])
def test_fast_math_is_undone_or_refused(tmp_path, name):
    """The check includes a frame with NaN."""
    pylca.export_c(MODELS[name](), tmp_path)
    run_alone(tmp_path, "g++", "-Ofast")
    for flags in "-Ofast", "-ffinite-math-only":
        command = ["clang++", flags, "-E", "pylca.cpp"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode != 0
        assert "add -fno-fast-math" in done.stderr
    if name == "implicit":
        run_program("make", "pylca_test", "CXX=clang++", "OPTIMIZE=-Ofast -O0", cwd=tmp_path)
        assert "pylca: passed" in run_program(tmp_path / "pylca_test")


@in_ci_only
@needs("cmake")
def test_cmake_builds_it_alone_and_in_a_project(tmp_path):
    pylca.export_c(MODELS["implicit-fixed"](), tmp_path / "coder", "coder")
    (tmp_path / "CMakeLists.txt").write_text("""
        cmake_minimum_required(VERSION 3.13)
        project(device C CXX)
        add_subdirectory(coder)
        add_executable(device main.c)
        target_link_libraries(device PRIVATE coder::coder)
    """)
    (tmp_path / "main.c").write_text("""
        #include <coder.h>
        static coder_state state;
        static int16_t frame[coder_LENGTH] = {9999}, codes[coder_ATOMS];
        int main(void) { return coder_push_integers(&state, frame, codes); }
    """)
    for project in tmp_path, tmp_path / "coder":
        run_program("cmake", "-S", project, "-B", project / "build")
        run_program("cmake", "--build", project / "build")
    run_program(tmp_path / "build" / "device")
    assert "100% tests passed" in run_program("ctest", cwd=tmp_path / "coder" / "build")


@on_host
def test_fixed_point_refuses_nan_under_fast_math(tmp_path):
    pylca.export_c(MODELS["fixed"](), tmp_path)
    (tmp_path / "main.c").write_text("""
        #include <math.h>
        #include "pylca.h"
        static pylca_state state;
        static float y[27], codes[61];
        static int push(float last) { return y[26] = last, pylca_push(&state, y, codes); }
        int main(void) {
          return push(NAN) != PYLCA_NOT_FINITE || push(-INFINITY) != PYLCA_NOT_FINITE ||
                 pylca_check(&state) || push(3e38f) != PYLCA_OK;
        }
    """)
    run_program("c++", "-Ofast", "-c", "pylca.cpp", cwd=tmp_path)
    run_program("cc", "main.c", "pylca_check.c", "pylca.o", cwd=tmp_path)
    run_program(tmp_path / "a.out")


@on_host
@pytest.mark.parametrize("fixed", [False, True], ids=["float", "fixed"])
def test_an_export_refuses_a_blow_up(tmp_path, fixed):
    model, quiet, loud = unstable_when_loud(fixed)
    pylca.export_c(model, tmp_path, frames=quiet)
    (tmp_path / "pylca_main.c").write_text(
        f"""
        #include <string.h>
        #include "pylca.h"
        static pylca_state state, rest;
        static float y[] = {{{", ".join(map(str, loud))}}}, codes[pylca_ATOMS];
        int main(void) {{
          return pylca_check(&state) || pylca_push(&state, y, codes) != PYLCA_DIVERGED ||
                 memcmp(&state.STATES, &rest.STATES, sizeof rest.STATES);
        }}
    """.replace("STATES", "states" if fixed else "memory")
    )
    run_program("make", "pylca_test", "OPTIMIZE=-O0", cwd=tmp_path)
    run_program(tmp_path / "pylca_test")


def test_an_outlier_does_not_loosen_the_check(tmp_path, rng):
    def tolerances(model, frames):
        pylca.export_c(model, tmp_path, frames=frames, overwrite=True)
        text = (tmp_path / "pylca_check.c").read_text().split(" tolerances[] = {")[1].split("}")[0]
        return np.array([float.fromhex(word[:-2]) for word in text.split()])

    frames = rng.standard_normal((3, 27)) * [[1e9], [1], [1]]
    assert tolerances(stream(warm=False), frames)[1:].max() < 0.01
    X = rng.standard_normal((50, 4)) * [1, 1, 1, 1e5]
    X[7] = 1e9
    memory = pylca.Hopfield(X, 3, similarity="euclidean", dtype="f4")
    assert tolerances(memory, X[:3]).reshape(3, 4)[:, :3].max() < 0.01


@on_host
def test_the_software_square_root_equals_the_instruction(tmp_path):
    flags = ["-std=c++20", "-O1", "-DPYLCA_ISA=test", f"-I{pylca.get_include()}/csrc"]
    run_program("c++", *flags, SOURCES / "sqrt_test.cpp", "-o", tmp_path / "test")
    run_program(tmp_path / "test")


def test_literals_are_exact(tmp_path, rng):
    X = (rng.standard_normal((5, 16)) * np.logspace(-30, 0, 16)).astype("f4")
    pylca.export_c(pylca.Hopfield(X, 1), tmp_path)
    table = (tmp_path / "pylca.cpp").read_text().split("kOffsets[] = {")[1].split("}")[0]
    assert [float.fromhex(text[:-2]) for text in table.split()] == X.ravel().tolist()


@pytest.mark.parametrize(
    ("name", "held"),
    [
        ("soft", "Soft Streamer"),
        ("log-sum", "LogSum Streamer"),
        ("fixed", "FixedStreamer"),
        ("implicit", "ImplicitModel"),
        ("implicit-fixed", "FixedImplicitModel"),
        ("softmax", "OnlineSoftmax"),
    ],
)
def test_it_holds_the_librarys_own_lines_and_only_what_it_uses(tmp_path, name, held):
    pylca.export_c(MODELS[name](), tmp_path)
    text = (tmp_path / "pylca.cpp").read_text("utf-8")
    others = "Soft ElasticNet Scad Mcp Garrote LogSum Hard Streamer FixedStreamer ImplicitModel "
    others += "FixedImplicitModel OnlineSoftmax Synthesis"
    declared = set(re.findall(r"^(?:struct|class) (\w+)", text, re.MULTILINE))
    assert declared & set(others.split()) == set(held.split())
    assert "_mm256" not in text
    _, *files = re.split(r"^// ---- (.*) ----$", text, flags=re.MULTILINE)
    for path, part in zip(files[:-2:2], files[1::2], strict=False):
        lines = {line for line in part.splitlines() if not line.startswith(("#if", "#else"))}
        assert lines <= set(source_of(path).splitlines())


def wrapping_atoms(rng):
    """Runs of many lengths and sizes, of which some wrap around the end and one is empty."""
    runs = (np.arange(45)[:, None] + 7 * np.arange(61)) % 45 < np.arange(61)
    return runs * rng.standard_normal((45, 61)) * np.geomspace(1e-3, 1e3, 61)


@on_host
@pytest.mark.parametrize("name", ["implicit64", "implicit-fixed"])
def test_synthesis_is_the_product_with_the_codes(tmp_path, rng, name):
    model, S = MODELS[name](), wrapping_atoms(rng)
    budget = pylca.export_c(model, tmp_path, synthesis=scipy.sparse.csc_array(S))
    # The last row drives one sample as far as any codes can.
    codes = np.array([rng.integers(-3000, 3000, 61), np.where(S[0] < 0, -32768, 32767)])
    unit, real = (model.code_scale, "float") if "fixed" in name else (1.0, "double")

    def listed(rows):
        return str(rows.tolist()).replace("[", "{").replace("]", "}")

    (tmp_path / "pylca_main.c").write_text(f"""
        #include <math.h>
        #include <stdio.h>
        #include "pylca.h"
        int main(void) {{
          static pylca_state state;
          {real} codes[2][61] = {listed(codes * unit)}, signal[pylca_SIGNAL_LENGTH];
          for (int row = 0; row < 2; ++row) {{
            if (pylca_synthesize(codes[row], signal)) return 1;
            for (int k = 0; k < 45; ++k) printf("%.17g ", signal[k]);
        #if {int("fixed" in name)}
            int16_t integers[2][61] = {listed(codes)};
            int32_t samples[45];
            if (pylca_synthesize_integers(integers[row], samples)) return 1;
            for (int k = 0; k < 45; ++k) printf("%.17g ", ldexp(samples[k], pylca_SIGNAL_EXPONENT));
        #endif
          }}
          return pylca_check(&state) || pylca_synthesize(signal, signal) != PYLCA_BAD_ARGUMENT;
        }}
    """)
    run_program("cc", "pylca.cpp", "pylca_main.c", "pylca_check.c", "-lm", cwd=tmp_path)
    found = np.array(run_program(tmp_path / "a.out").split(), float).reshape(2, -1, 45)
    for signals, expected in zip(found, (codes * unit) @ S.T, strict=True):
        error = np.abs(signals - expected).max() / np.abs(expected).max()
        assert error < (1e-4 if "fixed" in name else 1e-14)
    # Only the runs are stored.
    added = budget.table_bytes - pylca.export_c(model, tmp_path / "plain").table_bytes
    assert added <= np.count_nonzero(S) * (2 if "fixed" in name else 8) + 16 * 61


@pytest.mark.parametrize(
    ("name", "synthesis", "message"),
    [
        ("soft", np.ones((61, 5)), r"must have shape \(L, 61\)"),
        ("soft", np.ones(61), "synthesis"),
        ("soft", np.full((2, 61), np.nan), "synthesis has NaN"),
        ("soft", np.full((2, 61), 1e60), "synthesis"),
        ("fixed", np.zeros((2, 61)), "all zeros"),
        ("fixed", np.full((2, 61), 1e60), "rescale"),
        ("softmax", np.eye(70), "is for streams"),
    ],
)
def test_a_bad_synthesis_is_refused(tmp_path, name, synthesis, message):
    with pytest.raises(ValueError, match=message):
        pylca.export_c(MODELS[name](), tmp_path, synthesis=synthesis)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("fixed", [False, True], ids=["float", "fixed"])
def test_it_warns_of_codes_far_from_those_of_solve(tmp_path, rng, fixed):
    Phi = pylca.dictionaries.gaussian(27, 61, seed=rng, dtype="f4")
    net, frames = pylca.LCA(Phi, 0.05), drifting(rng, Phi, 20)
    poor, good = net.stream(2, warm=False), net.stream(40, method="implicit")
    if fixed:
        with pytest.warns(pylca.ConvergenceWarning):
            poor, good = poor.quantize(frames), good.quantize(frames)
    with pytest.warns(pylca.ConvergenceWarning, match="solve") as caught:
        pylca.export_c(poor, tmp_path / "poor", frames=frames)
    assert [warning.filename for warning in caught] == [__file__]
    assert (tmp_path / "poor" / "pylca.cpp").exists()
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        pylca.export_c(good, tmp_path / "good", frames=frames)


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
    own = pylca.LCA(np.eye(3), 0.1, huber())
    with pytest.raises(TypeError, match=r"export net\.stream"):
        pylca.export_c(own, tmp_path)
    with pytest.raises(ValueError, match="compiled for this machine"):
        pylca.export_c(own.stream(3), tmp_path)
    with pytest.raises(ValueError, match="frames has NaN"):
        pylca.export_c(stream(), tmp_path, frames=np.full(27, np.nan))
    assert not list(tmp_path.iterdir())
