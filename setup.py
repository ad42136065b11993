"""Builds pylca._native. The kernels are compiled once for each instruction set.

Environment:
    PYLCA_OPENMP=0          build without threads (the default on macOS, whose Clang has no OpenMP)
    PYLCA_EMULATE_AVX512=1  compile the AVX-512 vector width for AVX2, to test its lane logic
    PYLCA_OPTIMIZE=-O1      replace -O3, which is slow to compile under the sanitizers
"""

import copy
import os
import platform
import re
import shutil
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pybind11
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

if sys.platform == "win32":
    sys.exit("pylca needs GCC or Clang and POSIX, so it does not build on Windows; use WSL.")

OPENMP = os.environ.get("PYLCA_OPENMP", "0" if sys.platform == "darwin" else "1") == "1"
EMULATE_AVX512 = os.environ.get("PYLCA_EMULATE_AVX512") == "1"

_TEXT = Path(__file__).with_name("csrc").joinpath("kernels", "flags.mk").read_text()
FLAGS = {name: flags.split() for name, flags in re.findall(r"^(\w+) =(.*)", _TEXT, re.MULTILINE)}

COMMON = [
    *FLAGS["LANGUAGE"],
    *FLAGS["WARNINGS"],
    os.environ.get("PYLCA_OPTIMIZE", "-O3"),
    "-fvisibility=hidden",
    "-isystem",
    pybind11.get_include(),
]
# Python's own flags may hold -fwrapv, which keeps loops from being optimised.
KERNEL = [*FLAGS["ARITHMETIC"], "-fno-wrapv"]
THREADS = ["-fopenmp"] if OPENMP else []
# This replaces the architectures of a universal2 build, whose arm64 half has no AVX.
ONLY_X86 = ["-arch", "x86_64"] if sys.platform == "darwin" else []


def target_architectures() -> list[str]:
    """On macOS, ARCHFLAGS or Python's own flags may ask for another one, or for two at once."""
    flags = os.environ.get("ARCHFLAGS", sysconfig.get_config_var("CFLAGS") or "")
    named = re.findall(r"-arch\s+(\S+)", flags) if sys.platform == "darwin" else []
    return named or [platform.machine()]


def instruction_set(name: str) -> tuple[str, list[str]]:
    """The width of its vectors in bytes, and its flags."""
    flags = FLAGS[f"ENABLE_{name}"]
    return FLAGS[f"BYTES_{name}"][0], [*ONLY_X86, *flags] if flags else []


INSTRUCTION_SETS = {"baseline": instruction_set("baseline")}
if "x86_64" in target_architectures():
    INSTRUCTION_SETS |= {name: instruction_set(name) for name in ("avx2", "avx512")}
    if EMULATE_AVX512:
        width, _ = INSTRUCTION_SETS.pop("avx512")
        INSTRUCTION_SETS["avx512_on_avx2"] = (
            width,
            [*INSTRUCTION_SETS.pop("avx2")[1], "-Wno-psabi"],
        )


class BuildWithKernels(build_ext):
    """setuptools has no flags per file, so the objects are compiled here and only linked by it."""

    def run(self) -> None:
        """Also puts the C header and the sources that exports copy beside the extension."""
        super().run()
        include = Path(self.get_ext_fullpath("pylca._native")).with_name("include")
        shutil.rmtree(include, ignore_errors=True)
        shutil.copytree("csrc", include / "csrc", ignore=shutil.ignore_patterns("python", "build"))
        for header in Path("csrc/capi").glob("*.h"):
            shutil.copy(header, include)
        # Cython cannot see into an editable install, but it searches its include path.
        (include / "pylca").mkdir()
        (include / "pylca" / "__init__.pxd").touch()
        shutil.copy("pylca/capi.pxd", include / "pylca")

    def build_extension(self, ext: Extension) -> None:
        # Debug information doubles the build time; ask for it with CXXFLAGS=-g.
        debug = [] if "-g" in os.environ.get("CXXFLAGS", "") else ["-g0"]
        driver = [*THREADS, *(["-DPYLCA_EMULATE_AVX512"] if EMULATE_AVX512 else [])]
        units = [(source, "driver", driver) for source in ext.sources]
        for name, (width, flags) in INSTRUCTION_SETS.items():
            macros = [f"-DPYLCA_ISA={name}", f"-DPYLCA_VECTOR_BYTES={width}"]
            units.append(("csrc/kernels/table.cpp", name, [*KERNEL, *flags, *macros]))

        def compile_unit(unit: tuple[str, str, list[str]]) -> str:
            source, folder, flags = unit
            (compiled,) = self.compiler.compile(
                [source],
                output_dir=str(Path(self.build_temp, folder)),
                include_dirs=["csrc"],
                extra_postargs=[*COMMON, *debug, *flags],
            )
            return str(compiled)

        # The kernels take longest, so they start first. The linker still gets the drivers first.
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            objects = list(pool.map(compile_unit, units[::-1]))[::-1]
        linked = copy.copy(ext)
        linked.sources, linked.extra_objects, linked.depends = [], objects, objects
        super().build_extension(linked)


setup(
    ext_modules=[
        Extension(
            "pylca._native",
            [
                "csrc/python/module.cpp",
                "csrc/engine/runtime/job.cpp",
                "csrc/engine/runtime/dispatch.cpp",
                "csrc/capi/pylca.cpp",
            ],
            extra_link_args=THREADS,
            language="c++",
        )
    ],
    cmdclass={"build_ext": BuildWithKernels},
)
