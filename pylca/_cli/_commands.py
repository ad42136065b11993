"""The commands other than `encode` and `learn`. The docstrings are their help."""

import itertools
import warnings
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np

from pylca._cli._files import check_folder, writing
from pylca._cli._inputs import dense, read
from pylca._cli._options import exclusions, picked, report, weights
from pylca._core.errors import ConvergenceWarning
from pylca._core.optional import require
from pylca._export import export_c
from pylca._hopfield.memory import Hopfield
from pylca._lca.network import LCA
from pylca._stream.distance import warn_if_far

# The test vector takes this many of the frames, so that it fits a small flash.
_TEST_FRAMES = 16


def retrieve(given: Namespace) -> None:
    """Run each query to its fixed point in a Hopfield memory.

    numpy.load reads states, index, weight, entropy, energy, iterations and converged.
    """
    with writing(given.output, [".npz"], given.overwrite) as file:
        mem = _memory(given, " device threads")
        count, length = mem.shape
        Q = dense(read(given.queries).rows(length))
        result = mem.retrieve(
            Q,
            mask=given.mask and dense(read(given.mask).rows(length)),
            exclude=exclusions(given.exclude, Q.shape[:-1], count),
            **picked(given, "tol max_iter threads"),
        )
        np.savez(file, **picked(result, "states index weight entropy energy iterations converged"))
    report(given.output, result, result.converged)


def stream(given: Namespace) -> None:
    """Write an LCA that takes a fixed number of steps on each frame.

    Without --steps, it picks the cheapest stream whose codes are within --tol of solve's.
    """
    check_folder(given.output)
    Phi = dense(read(given.dictionary).array)
    lam = weights(given.lam, Phi.shape[1:])
    net = LCA(Phi, lam, given.activation, copy=False, **picked(given, "nonneg dtype"))
    typical = given.frames or given.quantize
    frames: Any = dense(read(typical).rows(net.shape[0])) if typical else None
    synthesis = read(given.synthesis).array if given.synthesis else None
    if given.steps is None:
        model = net.tune(frames, **_stated(given, "tol"))
        print(model.tuning)
    else:
        options = _stated(given, "method dt dt_start lam_start")
        model = net.stream(given.steps, warm=not given.cold, **options)
    # The stream that is exported is judged once, on all the frames.
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        exported = model.quantize(frames) if given.quantize else model
    if frames is not None:
        warn_if_far(exported, frames)
        frames = np.atleast_2d(frames)[:_TEST_FRAMES]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        _export(exported, given, frames=frames, synthesis=synthesis)


def memory(given: Namespace) -> None:
    """Write a Hopfield memory."""
    check_folder(given.output)
    _export(_memory(given), given)


def demo(given: Namespace) -> None:
    """Denoise a photograph and recall its damaged tiles.

    It codes every patch sparsely, stores the tiles in a Hopfield memory, and saves a figure.
    """
    require("matplotlib", "plot")
    from pylca._cli import _demo

    suffixes = itertools.chain([""], (f"-{number}" for number in itertools.count(2)))
    names = (Path(f"pylca-demo{suffix}.png") for suffix in suffixes)
    _demo.run(given.image, given.output or next(path for path in names if not path.exists()))


def _memory(given: Namespace, more_options: str = "") -> Hopfield:
    options = picked(given, "alpha similarity dtype" + more_options)
    return Hopfield(dense(read(given.patterns).array), given.beta, **options)


def _stated(given: Namespace, names: str) -> dict[str, Any]:
    return {name: value for name, value in picked(given, names).items() if value is not None}


def _export(model: Any, given: Namespace, **options: Any) -> None:
    try:
        budget = export_c(model, given.output, given.name, overwrite=given.overwrite, **options)
    except FileExistsError as error:
        raise FileExistsError(str(error).replace("overwrite=True", "--overwrite")) from None
    print(f"{given.output}: {budget}")
