"""The C++ sources include only what lies in their own layer or below it."""

import re
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import pytest

import pylca

Graph = dict[str, set[str]]

# From the bottom up. The parts of one layer are independent of each other.
LAYERS = [
    ["kernels/simd/"],
    ["kernels/core/"],
    ["kernels/linalg/"],
    ["kernels/activation/", "kernels/dictionary/"],
    ["kernels/lca/", "kernels/hopfield/"],
    ["kernels/lca/solve/", "kernels/lca/simulate/", "kernels/lca/gradient/"],
    ["kernels/stream/", "kernels/learn/"],
    ["kernels/table."],
    ["engine/runtime/"],
    ["engine/dictionary/"],
    ["engine/lca/", "engine/hopfield/"],
    ["capi/"],
    ["python/"],
]
HEIGHTS = {part: height for height, layer in enumerate(LAYERS) for part in layer}


def part_of(path: str) -> str:
    parts = [part for part in HEIGHTS if path.startswith(part)]
    assert parts, f"{path} is in no layer"
    return max(parts, key=len)


def may_include(source: str, header: str) -> bool:
    own, other = part_of(source), part_of(header)
    # The two kinds of network share only what lies below both.
    if "hopfield/" in own + other and "lca/" in own + other:
        return False
    return own == other or HEIGHTS[other] < HEIGHTS[own]


def find_cycle(graph: Graph) -> list[str]:
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        return list(error.args[1])
    return []


@pytest.fixture(scope="module")
def includes() -> Graph:
    """The headers that each installed source names in quotes, as paths from `csrc`."""
    root = Path(pylca.get_include(), "csrc")
    graph = {}
    for path in root.rglob("*"):
        if path.suffix in (".h", ".hpp", ".cpp"):
            names = re.findall(r'^\s*#\s*include "(.+?)"', path.read_text("utf-8"), re.MULTILINE)
            headers = [root / name if "/" in name else path.parent / name for name in names]
            graph[path.relative_to(root).as_posix()] = {
                header.relative_to(root).as_posix() for header in headers
            }
    return graph


def test_the_graph_covers_every_layer_and_header(includes: Graph) -> None:
    # The Python bindings are not installed.
    assert {part_of(source) for source in includes} >= HEIGHTS.keys() - {"python/"}
    assert "kernels/table.hpp" in includes["kernels/table.cpp"]
    assert not set().union(*includes.values()) - includes.keys()


def test_no_source_includes_a_higher_layer_or_an_independent_part(includes: Graph) -> None:
    edges = [(source, header) for source, headers in includes.items() for header in headers]
    assert not [edge for edge in edges if not may_include(*edge)]


def test_the_includes_have_no_cycle(includes: Graph) -> None:
    assert not find_cycle(includes)
    assert find_cycle({**includes, "kernels/simd/base.hpp": {"kernels/core/views.hpp"}})


@pytest.mark.parametrize(
    ("source", "header"),
    [
        ("kernels/simd/a.hpp", "kernels/core/b.hpp"),
        ("kernels/activation/a.hpp", "kernels/dictionary/b.hpp"),
        ("kernels/lca/a.hpp", "kernels/lca/solve/b.hpp"),
        ("kernels/lca/solve/a.hpp", "kernels/lca/simulate/b.hpp"),
        ("kernels/lca/simulate/a.hpp", "kernels/lca/solve/b.hpp"),
        ("kernels/lca/solve/a.hpp", "kernels/hopfield/b.hpp"),
        ("kernels/stream/a.hpp", "kernels/table.hpp"),
        ("kernels/table.cpp", "engine/runtime/b.hpp"),
        ("engine/lca/a.hpp", "capi/b.hpp"),
    ],
)
def test_a_forbidden_include_is_refused(source: str, header: str) -> None:
    assert not may_include(source, header)
