"""The command `encode`. Its docstring is its help."""

import math
from argparse import Namespace
from contextlib import ExitStack
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import scipy

from pylca._cli._files import writing
from pylca._cli._frames import Framing, framing_of
from pylca._cli._inputs import Input, dense, read
from pylca._cli._options import exclusions, picked, report, weights
from pylca._core.arrays import Array
from pylca._core.memory_limit import require_memory
from pylca._core.sparse import SparseRows, narrowed
from pylca._core.wrapper import unwrap
from pylca._dictionary.convolution import Convolution
from pylca._dictionary.layout import FLAT, Grid
from pylca._lca.functional import solve
from pylca._lca.network import LCA
from pylca._lca.results import Solution


def encode(given: Namespace) -> None:
    """Find the sparse code of each signal.

    scipy.sparse.load_npz reads the codes, one row to a signal or a frame. numpy.load reads
    objective, gap, residual, iterations and converged from the same file, and the lam that
    --error finds.
    """
    with ExitStack() as outputs:
        file, apart = outputs.enter_context(writing(given.output, [".npz"], given.overwrite)), None
        if isinstance(target := given.reconstruct, Path):
            apart = outputs.enter_context(writing(target, [".npy", ".wav"], given.overwrite))
        Phi, signals, framing = read(given.dictionary).array, read(given.signals), framing_of(given)
        Phi, Y, mask = _problem(given, Phi, signals, framing)
        if (
            apart
            and target.suffix.lower() == ".wav"
            and (not signals.rate or Phi.dtype.kind == "c")
        ):
            raise ValueError(f"{target} needs signals from a .wav file, and a real dictionary")

        result = _solve(given, Phi, Y, mask)
        stored = _stored(result, Phi)
        if unwrap(result).sought == "error":
            stored |= _reports(result, "lam")
        if target:
            rebuilt = _reconstruction(result, Y)
            if framing:
                rebuilt = framing.joined(rebuilt, signals.vector.shape[-1])
            if apart:
                _write(apart, target, rebuilt, signals.rate)
            else:
                stored["reconstruction"] = rebuilt
        np.savez(file, **stored)
    report(given.output, result, result.converged)


def _solve(given: Namespace, Phi: Any, Y: Any, mask: Any) -> Solution:
    batch, codes = Y.shape[:-1], Phi.shape[1:]
    if isinstance(Phi, Convolution):
        batch, codes = (
            Grid(Phi.signal_shape, Phi.code_shape).signals(Y, "Y").shape[:-1],
            Phi.code_shape,
        )
    options = picked(given, "k joint refit tol max_iter threads") | {
        "lam": weights(given.lam, codes, (*batch[:-1], 1) if given.joint else batch),
        "error": _errors(given.error),
        "exclude": exclusions(given.exclude, batch, Phi.shape[1]),
        "mask": mask,
    }
    network = picked(given, "activation nonneg dtype device")
    if given.gram_limit is None:
        return solve(Phi, Y, **network, **options)
    # A Gram matrix needs a copy of the dictionary.
    network |= picked(given, "k gram_limit threads") | {"copy": given.gram_limit > 0}
    return LCA(Phi, **network).solve(Y, **options)


def _problem(
    given: Namespace, Phi: Any, signals: Input, framing: Framing | None
) -> tuple[Any, Any, Any]:
    """The dictionary, the signals and their mask."""
    mask = given.mask and read(given.mask)
    if Phi.ndim > 2:
        if framing:
            raise ValueError("--frame is for a matrix; filters code a whole recording")
        Y = dense(signals.vector if Phi.ndim == 3 else signals.array)
        stride, padding = 1 if given.stride is None else given.stride, given.padding or "same"
        shape = (Phi.shape[1], *Y.shape[2 - Phi.ndim :])
        mask = mask and dense(mask.vector if Phi.ndim == 3 else mask.array)
        return Convolution(Phi, shape, stride=stride, padding=padding), Y, mask
    if given.stride is not None or given.padding:
        raise ValueError(f"--stride and --padding are for filters, not a matrix {Phi.shape}")
    if Phi.ndim < 2:
        raise ValueError(f"the dictionary must be a matrix or filters, not of shape {Phi.shape}")
    length = Phi.shape[0]
    if framing is None:
        if signals.rate and signals.array.shape[-1] != length:
            raise ValueError(f"the atoms have {length} samples, so pass --frame {length}")
        return Phi, signals.rows(length), mask and dense(mask.rows(length))
    if framing.frame != length:
        raise ValueError(f"--frame is {framing.frame}, but the atoms have {length} samples")
    if given.reconstruct and framing.hop > framing.frame:
        raise ValueError("--reconstruct needs a --hop of at most --frame, or samples are left out")
    recording = dense(signals.vector)
    if mask and (shape := mask.vector.shape)[-1:] != recording.shape[-1:]:
        raise ValueError(f"the mask has shape {shape}, but the recording {recording.shape}")
    return Phi, framing.cut(recording), mask and framing.cut(dense(mask.vector))


def _errors(given: float | str | None) -> Any:
    if not isinstance(given, str):
        return given
    bounds = dense(read(given).vector)
    return bounds.item() if bounds.size == 1 else bounds


def _reports(result: Solution, names: str) -> dict[str, Any]:
    return {name: np.atleast_1d(row) for name, row in picked(result, names).items()}


def _stored(result: Solution, Phi: Any) -> dict[str, Any]:
    """The codes as `scipy.sparse.save_npz` lays them out, and the reports beside them."""
    # The kernels' codes are stored as they are if they can be, which avoids loading scipy.sparse.
    indptr, indices, data = unwrap(result).sparse
    if unwrap(result).layout is not FLAT:
        indptr, indices, data = picked(result.sparse, "indptr indices data").values()
    return _reports(result, "objective gap residual iterations converged") | {
        "format": b"csr",
        "shape": (len(indptr) - 1, Phi.shape[1]),
        "indptr": narrowed(indptr),
        "indices": indices,
        "data": data,
        "_is_array": True,
    }


def _reconstruction(result: Solution, Y: Any) -> Array:
    data = unwrap(result)
    dictionary = data.require_dictionary()
    require_memory(data.signals.nbytes, "The reconstruction")
    rows = dictionary.native.reconstruct(SparseRows(*data.sparse), len(data.reports), data.run)
    signals = data.layout.user_signals(rows.reshape(*data.batch, dictionary.shape[0]))
    # One channel keeps or lacks its axis as in Y.
    return signals.reshape(Y.shape) if signals.size == math.prod(Y.shape) else signals


def _write(file: BinaryIO, path: Path, signals: Array, rate: int | None) -> None:
    if rate and path.suffix.lower() == ".wav":
        # Floats hold samples beyond ±1, which integers would clip.
        scipy.io.wavfile.write(file, rate, signals.T.astype(np.float32))
    else:
        np.save(file, signals)
