"""An export as it is put together: its parts, its test vector and its costs."""

import re
from pathlib import Path
from string import Template
from typing import Any

from pylca._core.arrays import DType
from pylca._core.config import __version__
from pylca._export._amalgamation import amalgamated, source_of
from pylca._export._budget import Budget, Work, budget_of
from pylca._export._literals import C_TYPES, Tables

_HERE = Path(__file__).parent
# These only save space, or state what the code does not use.
_KERNEL_FLAGS = "-fno-exceptions -fno-rtti -ffunction-sections -fdata-sections"
_WIDE_TARGETS = ["defined(__x86_64__)", "defined(__aarch64__)"]
_HELIUM = "__ARM_FEATURE_MVE & 2"


class Export:
    """`kind` names its entry in the budget's tables, and `dtype` is that of its C interface."""

    def __init__(self, kind: str, dtype: DType) -> None:
        self.kind, self.element = kind, C_TYPES[dtype.name]
        self.macros: dict[str, Any] = {"FIRMWARE": self.element}  # each without its PYLCA_
        self.vector = Tables()
        self.work: Work = {}
        self.table_bytes = self.state_bytes = self.operations = 0
        self.may_flush = True  # whether subnormal numbers may become 0, as they do on Helium
        self._headers = ["capi/status.hpp"]
        self._parts: dict[str, dict[str, Any]] = {}

    def add(self, part: str, header: str, tables: Tables, **fields: Any) -> None:
        """Adds the three templates of this part, which calls the kernels of `header`."""
        self._headers.append(f"kernels/{header}")
        self._parts[part] = {"T": self.element, "tables": tables, **fields}
        self.table_bytes += tables.bytes

    def budget(self) -> Budget:
        return budget_of(self.kind, self.table_bytes, self.state_bytes, self.operations, self.work)

    def files(self, name: str) -> dict[str, str]:
        statuses = source_of("capi/pylca_status.h")
        declarations = self._joined(".h", name)
        calls = " + ".join(f"check_{part}(state)" for part in self._parts)
        checks = self._joined("_check.c", name)
        return {
            f"{name}.h": _filled("header.h", name, statuses=statuses, declarations=declarations),
            f"{name}.cpp": self._source(name),
            f"{name}_check.c": _filled(
                "check.c", name, vector=self.vector, checks=checks, calls=calls
            ),
            f"{name}_main.c": _filled("main.c", name),
            **self._build_files(name),
        }

    def _joined(self, suffix: str, name: str) -> str:
        return "\n".join(_filled(part + suffix, name, **own) for part, own in self._parts.items())

    def _source(self, name: str) -> str:
        macros = "\n".join(f"#define PYLCA_{key} {value}" for key, value in self.macros.items())
        model = self._joined(".cpp", name)
        # The tables' entries name nothing, and there may be millions.
        caller = re.sub(r"^    -?\d.*\n", "", f"{macros}\n{model}", flags=re.MULTILINE)
        return _filled(
            "source.cpp",
            name,
            wide_targets=" || ".join(_WIDE_TARGETS + [_HELIUM] * self.may_flush),
            two_lanes=8 if self.element == "float" else 16,
            macros=macros,
            kernels=amalgamated(self._headers, caller),
            model=model.lstrip(),
        )

    def _build_files(self, name: str) -> dict[str, str]:
        shared = dict(re.findall(r"^(\w+) = (.*)", source_of("kernels/flags.mk"), re.MULTILINE))
        # Only float32 kernels have narrower vectors on a microcontroller than on the host.
        builds = [name, f"{name}_two_lanes"] if self.kind.endswith("float32") else [name]
        fields = {
            "programs": " ".join(f"{build}_test" for build in builds),
            "warnings": shared["WARNINGS"],
            "arithmetic": shared["ARITHMETIC"],
            "kernel_flags": _KERNEL_FLAGS,
        }
        return {
            **{file: _filled(file, name, **fields) for file in ("Makefile", "CMakeLists.txt")},
            **{f"qemu/{path.name}": path.read_text("utf-8") for path in (_HERE / "qemu").iterdir()},
        }


def _filled(template: str, name: str, **fields: Any) -> str:
    text = (_HERE / "templates" / f"{template}.in").read_text(encoding="utf-8")
    for key, value in fields.items():
        if isinstance(value, Template):
            fields[key] = value.substitute(name=name)
    banner = f"Written by pylca {__version__}'s export_c."
    return Template(text).substitute(name=name, banner=banner, **fields)
