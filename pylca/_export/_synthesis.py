"""The step from a stream's codes back to the signal."""

import numpy as np
from numpy.typing import ArrayLike

from pylca._core import arrays
from pylca._core.arrays import Array, DType
from pylca._export._budget import sampled, shortcuts
from pylca._export._literals import C_TYPES, Tables, initializer
from pylca._export._parts import Export

_HEADER = "stream/synthesis.hpp"
_WEIGHT_LIMIT, _MOST_SHIFT = 2**15 - 1, 30


def synthesis_atoms(synthesis: ArrayLike, atoms: int, dtype: DType) -> Array:
    """The checked matrix, with one atom to a row."""
    given = synthesis.toarray() if arrays.is_sparse(synthesis) else synthesis  # type: ignore[union-attr]
    matrix = arrays.matrix(given, "synthesis", "(L, N)")
    if matrix.shape[1] != atoms:
        raise ValueError(
            f"synthesis must have shape (L, {atoms}), with a column for each atom of the stream, "
            f"not {matrix.shape}"
        )
    rows = arrays.contiguous(matrix.T, dtype, "synthesis")
    arrays.require_finite(rows, "synthesis", "column")
    return rows


def add_floating(export: Export, atoms: Array, codes: Array) -> None:
    """`codes` are those of the test vector."""
    _add(export, atoms, atoms, codes, {}, measured="MEASURED")


def add_fixed(export: Export, atoms: Array, codes: Array, code_exponents: Array) -> None:
    """`codes` are the integers of the test vector, in units of 2^code_exponents."""
    # A row of `terms` is what one unit of that atom's code adds to the signal.
    terms = np.ldexp(atoms, code_exponents[:, None])
    peaks = np.abs(terms).max(axis=1)
    if not peaks.any():
        raise ValueError("synthesis is all zeros, so it gives no scale for the signal")
    with np.errstate(divide="ignore"):
        finest = np.ceil(np.log2(peaks / _WEIGHT_LIMIT))
    # With every code at its limit, a sample stays within 2^30. That leaves room for rounding, which
    # at most doubles a weight.
    exponent = int(max(np.ceil(np.log2(np.abs(terms).sum(axis=0).max() / 2**15)), finest.max()))
    exponents = np.maximum(finest, exponent - _MOST_SHIFT).astype(int)
    weights = np.rint(np.ldexp(terms, -exponents[:, None])).astype(np.int16)
    shifts = (exponent - exponents).astype(np.int16)
    if np.abs(exponents - code_exponents).max() > 100:
        raise ValueError("fixed point needs a synthesis within about 1e-15 to 1e30; rescale it")
    scales = np.ldexp(np.float32(1), exponents - code_exponents)

    real_codes = np.ldexp(codes.astype(np.float32), code_exponents)
    units = {"scales": scales, "shifts": shifts}
    _add(export, weights, weights * scales[:, None], real_codes, units, measured="")
    halves = (1 << shifts.astype(np.int32) >> 1)[:, None]
    signals = [
        ((row[:, None] * weights.astype(np.int32) + halves) >> shifts[:, None]).sum(axis=0)
        for row in codes
    ]
    export.vector.add("integer_signals", np.array(signals, np.int32))
    sizes = {"N": len(atoms), "L": atoms.shape[1], "count": len(codes)}
    export.add("integer_synthesis", _HEADER, Tables(), signal_exponent=exponent, **sizes)


def _add(
    export: Export,
    weights: Array,
    atoms: Array,
    codes: Array,
    units: dict[str, Array],
    measured: str,
) -> None:
    """`atoms` are the values that the stored `weights` stand for."""
    (count, length), tables = weights.shape, Tables()
    firsts, sizes = np.array([_run(row) for row in weights], np.int32).T
    runs = [
        np.roll(row, -first)[:size] for row, first, size in zip(weights, firsts, sizes, strict=True)
    ]
    stored = np.concatenate(runs)
    model = {
        "atoms": count,
        "length": length,
        "weights": tables.add("kWeights", stored),
        "starts": tables.add("kRunStarts", np.cumsum([0, *sizes], dtype=np.int32)),
        "firsts": tables.add("kRunFirsts", firsts),
        **{key: tables.add(f"kWeight{key.title()}", array) for key, array in units.items()},
    }
    wide, rounding = atoms.astype(np.float64), (count + 2) * np.finfo(codes.dtype).eps
    sums = (np.abs(codes) @ np.abs(wide)).max(axis=1)
    if not sums.max() < np.finfo(codes.dtype).max:
        raise ValueError(f"synthesis gives signals that {codes.dtype} cannot hold; rescale it")
    export.vector.add("signal_codes", codes)
    export.vector.add("signals", (codes @ wide).astype(codes.dtype))
    export.vector.add("signal_tolerances", (rounding * sums).astype(codes.dtype))
    export.add(
        "synthesis",
        _HEADER,
        tables,
        weight=C_TYPES[weights.dtype.name],
        model=initializer(model),
        measured=measured,
        N=count,
        L=length,
        count=len(codes),
    )
    active = (sampled(codes) != 0).mean(axis=0)
    export.operations += int(sizes.sum())
    export.work |= {
        "synthesis call": 1,
        "synthesis sample": length,
        "synthesis code": count,
        "synthesis atom": active.sum(),
        "synthesis product": active @ sizes,
        # Adding to 0 is short in software.
        "synthesis first term": -((sampled(codes) != 0) @ (weights != 0)).sum(axis=1).mean(),
        **shortcuts((stored, active @ sizes), prefix="synthesis "),
    }


def _run(atom: Array) -> tuple[int, int]:
    """The start and the length of the shortest cyclic run that holds all the nonzero samples."""
    places = np.flatnonzero(atom)
    if not len(places):
        return 0, 0
    gaps = np.diff(places, prepend=places[-1] - len(atom))
    return int(places[gaps.argmax()]), len(atom) + 1 - int(gaps.max())
