"""Picks the scales and the integer tables of an implicit stream in fixed point."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from pylca._core.arrays import Array
from pylca._core.memory_limit import require_memory
from pylca._stream.calibration import Calibration
from pylca._stream.setup import StreamSetup
from pylca._stream.tables import (
    CODE_LIMIT,
    ImplicitTables,
    exponent,
    gain,
    in_16_bits,
    require_exponents,
)
from pylca.activations import ElasticNet, Soft

# As in kernels/stream/implicit_types.hpp.
_RELAXATION, _STATE_LIMIT, _LONGEST_ROW = 1.75, 2**28 - 1, 2**16
_STATE_BITS, _FRACTION_BITS, _SINGULAR_BITS = 8, 30, 22
# The steps may overshoot the final codes by this many bits. A stream that needs more is useless.
_MOST_OVERSHOOT = 10


class ImplicitModel:
    """A float implicit stream as plain numbers."""

    def __init__(self, setup: StreamSetup) -> None:
        if not isinstance(activation := setup.problem.penalty.activation, Soft | ElasticNet):
            raise ValueError(
                f"an implicit stream in fixed point needs Soft or ElasticNet, not {activation}"
            )
        self._setup, parts = setup, setup.native.describe()
        self._parts = {name: np.asarray(part, np.float64) for name, part in parts.items()}
        own, count = self._parts, len(parts["right"])
        rows = setup.steps if own["growth"] > 1 else 1
        require_memory(64 * rows * count, "The schedule of dt", "take fewer steps")
        self._dt = np.geomspace(own["first_dt"], own["first_dt"] / own["growth"], rows)[:, None]
        self.atoms: Array = (own["right"] * own["singular"]) @ own["left"] / own["scales"][:, None]
        self.lam: Array = setup.problem.penalty.weights

    def candidates(
        self, frames: Array, calibration: Calibration, headroom: float
    ) -> Iterator[ImplicitTables]:
        """The tables to try. Their range is the least in which no step saturates, with headroom."""
        frame_exponent = exponent(headroom * float(np.abs(frames).max()) / CODE_LIMIT)
        largest = float(np.linalg.norm(frames.astype(np.float64), axis=1).max())
        codes = float((calibration.code_peaks / self._parts["scales"]).max())
        least = exponent(max(codes / CODE_LIMIT, largest / (_STATE_LIMIT >> _STATE_BITS)))
        for unit in range(least, least + _MOST_OVERSHOOT):
            tables = self._tables(frame_exponent, unit)
            native = tables.native()
            native.run(frames, self._setup.problem.dictionary.run(1, False))
            words: Any = native.read_memory()
            if not tables.parts(words[0])["saturations"]:
                break
        yield self._tables(frame_exponent, unit + exponent(headroom))

    def _tables(self, frame_exponent: int, unit: int) -> ImplicitTables:
        """`unit` is log2 of the unit of the kernel's codes z."""
        setup, parts, t = self._setup, self._parts, self._dt
        # Smaller singular values are lost in 16 bits, and their vectors may not be orthogonal.
        resolved = parts["singular"] > parts["singular"].max() / 2**16
        s, V, scales = parts["singular"] * resolved, parts["right"] * resolved, parts["scales"]
        left, left_bits = _fractions(parts["left"], np.int16)
        # Rounding adds at most ½√R to the norm of a row.
        longest = np.linalg.norm(V, axis=1).max() / (_LONGEST_ROW - math.sqrt(len(s)))
        right, right_shift = _fractions(V, np.int16, most=-exponent(longest))
        gains, gain_shift = _fractions(_RELAXATION * t * s / (1 + t * s * s), np.int32)
        # A state's unit is no finer than that of Uᵀy, so that no shift is negative.
        unit = max(unit, frame_exponent - left_bits + _STATE_BITS)
        state_unit = math.ldexp(1, unit - _STATE_BITS)
        code_exponents = unit + np.frexp(scales)[1] - 1
        shifts = (code_exponents - code_exponents.min()).astype(np.int16)
        require_exponents(frame_exponent, code_exponents.min(), code_exponents.max())
        atoms, weight_scale = in_16_bits(np.ldexp(self.atoms, shifts[:, None]))
        leak_scales = state_unit / (t[-1] * scales)
        largest_state = max(_STATE_LIMIT * leak_scales.max(), 2.0 ** (15 + code_exponents.max()))
        with np.errstate(over="ignore"):
            thresholds = np.minimum(t * parts["lam"] / state_unit, _STATE_LIMIT)
            slopes = _schedule(2**_FRACTION_BITS / (1 + t * parts.get("ridges", 0)))
        return ImplicitTables(
            left=left,
            right=right,
            singular=np.rint(np.ldexp(s, _SINGULAR_BITS)).astype(np.int32),
            gains=gains,
            thresholds=_schedule(thresholds, may_share=slopes.shape[1] == 1),
            slopes=slopes,
            shifts=shifts if shifts.any() else None,
            steps=setup.steps,
            growth=gain(float(parts["growth"])),
            fall=round(float(parts["fall"]) * 2**_FRACTION_BITS),
            left_shift=unit - _STATE_BITS - frame_exponent + left_bits,
            right_shift=right_shift,
            gain_shift=gain_shift,
            frame_exponent=frame_exponent,
            code_exponent=int(code_exponents.min()),
            nonneg=setup.problem.penalty.nonneg,
            warm=setup.warm,
            atoms=atoms,
            weight_scale=weight_scale,
            leak_scales=leak_scales,
            state_exponent=exponent(largest_state) - 43,
            dtype=setup.problem.dictionary.dtype.name,
        )


def _fractions(values: Array, dtype: Any, most: int = 60) -> tuple[Array, int]:
    """values · 2^shift as integers, and the largest shift up to `most` at which they fit."""
    shift = min(-exponent(float(np.abs(values).max()) / np.iinfo(dtype).max), most)
    return np.rint(np.ldexp(values, shift)).astype(dtype, order="C"), shift


def _schedule(values: Array, may_share: bool = True) -> Array:
    """A row for each step, in 32 bits. Equal atoms share one column, and equal steps one row."""
    whole: Array = np.rint(values).astype(np.int32)
    rows = 1 if (whole == whole[0]).all() else None
    columns = 1 if may_share and (whole == whole[:, :1]).all() else None
    return whole[:rows, :columns].copy()
