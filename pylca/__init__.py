"""SIMD kernels for two networks that converge to a fixed point.

`LCA` is the Locally Competitive Algorithm for sparse coding, and `Hopfield` is the modern Hopfield
network for softmax retrieval.
"""

from importlib import import_module as _import_module
from importlib.util import find_spec as _find_spec
from types import ModuleType as _ModuleType
from typing import TYPE_CHECKING as _TYPE_CHECKING

if _find_spec("pylca._native") is None:
    raise ImportError(
        f"Python found pylca's source folder, {__path__[0]}, where its C++ extension is not built. "
        "Build it there with `pip install -e .` in the checkout, or, if you have installed pylca, "
        "start Python in another folder."
    )

from pylca import _stored as _stored
from pylca import activations, dictionaries
from pylca._audio.stream import ConvolutionStream
from pylca._core.config import __version__, get_include, show_config
from pylca._core.errors import ConvergenceWarning, TooLargeError
from pylca._core.state import publish as _publish
from pylca._dictionary.convolution import Convolution
from pylca._export import Budget, export_c
from pylca._hopfield.memory import Hopfield
from pylca._hopfield.results import Retrieval
from pylca._lca.functional import solve
from pylca._lca.network import LCA
from pylca._lca.results import Path, Simulation, Solution
from pylca._learn import learn_dictionary
from pylca._stream.distance import Tuning
from pylca._stream.fixed import FixedStream
from pylca._stream.floating import Stream
from pylca.activations import MCP, SCAD, ElasticNet, Garrote, Group, Hard, LogSum, Soft

if _TYPE_CHECKING:
    from pylca import analysis as analysis
    from pylca import dask as dask
    from pylca import jit as jit
    from pylca import plot as plot
    from pylca import sklearn as sklearn
    from pylca import torch as torch

__all__ = [
    "LCA",
    "MCP",
    "SCAD",
    "Budget",
    "ConvergenceWarning",
    "Convolution",
    "ConvolutionStream",
    "ElasticNet",
    "FixedStream",
    "Garrote",
    "Group",
    "Hard",
    "Hopfield",
    "LogSum",
    "Path",
    "Retrieval",
    "Simulation",
    "Soft",
    "Solution",
    "Stream",
    "TooLargeError",
    "Tuning",
    "__version__",
    "activations",
    "dictionaries",
    "export_c",
    "get_include",
    "learn_dictionary",
    "show_config",
    "solve",
]
_publish(globals(), __all__)
_stored.register_old_names()


def __getattr__(name: str) -> _ModuleType:
    # These modules load large libraries, so they are imported on first use.
    if name in ("analysis", "dask", "jit", "plot", "sklearn", "torch"):
        return _import_module(f"pylca.{name}")
    raise AttributeError(f"module 'pylca' has no attribute {name!r}")
