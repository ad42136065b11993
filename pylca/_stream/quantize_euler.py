"""Picks the scales and the integer tables of an Euler stream in fixed point."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pylca._activation.base import Activation
from pylca._core.arrays import Array
from pylca._core.memory_limit import require_memory
from pylca._stream.calibration import Calibration
from pylca._stream.setup import StreamSetup
from pylca._stream.tables import CODE_LIMIT, Tables, exponent, gain, in_16_bits, require_exponents
from pylca.activations import MCP, SCAD, ElasticNet, Soft

# The bits of a state's magnitude, in an int32 and in an int64. The calibrated range, with its
# headroom, leaves _SPARE_BITS of them unused.
_NARROW_BITS, _WIDE_BITS, _SPARE_BITS = 31, 44, 4
# States are narrow if an error of this many code units still moves the slowest neuron's state.
_DEAD_BAND = 0.25
# Φa has _FIT_BITS more fraction bits than a frame. Its products with Φᵀ drop _FIT_CUT low bits.
_FIT_BITS, _FIT_CUT = 6, 8
# With a code's own shift of at most 26, this keeps every shift within 64 bits.
_MOST_SHIFT = 30


class EulerModel:
    """A float Euler stream as plain numbers, in the user's units."""

    def __init__(self, setup: StreamSetup) -> None:
        self.setup, self.segments = setup, _segments(setup.problem.penalty.activation)
        parts, (of_states, of_signal) = setup.native.describe(), setup.native.exponents
        require_memory(24 * parts["gram"].size, "The Gram matrix", "lower gram_limit")
        self.atoms: Array = np.ldexp(parts["atoms"].astype(np.float64), of_states + of_signal)
        # A row for each step of λ's fall, with one entry or one for each atom.
        self.schedule: Array = np.ldexp(parts["lam"].astype(np.float64), of_states)
        self.lam: Array = self.schedule[-1]
        self._has_gram = len(parts["gram"]) > 0

    def candidates(
        self, frames: Array, calibration: Calibration, headroom: float
    ) -> Iterator[Tables]:
        """The tables to try, the fastest first."""
        peaks = float(np.abs(frames).max()), calibration.code_peaks, calibration.state_peak
        ranges = _Ranges(headroom * peaks[0], headroom * peaks[1], headroom * peaks[2])
        # Rounding can make the Gram matrix indefinite, and the states then drift where many neurons
        # are active. Going through Φ is slower, but has no such error.
        for has_gram in [True, False] if self._has_gram else [False]:
            yield _tables(self, has_gram, ranges)


class _Ranges(NamedTuple):
    """The magnitudes that must not saturate."""

    frame: float
    codes: Array  # of each atom
    state: float


def _tables(model: EulerModel, has_gram: bool, ranges: _Ranges) -> Tables:
    setup, atoms, lam = model.setup, model.atoms, model.schedule
    rate = setup.dt / setup.tau
    shifts = _equilibrating_shifts(atoms)
    atoms = np.ldexp(atoms, shifts[:, None])
    weights, weight_scale = in_16_bits(atoms)
    gram, gram_scale = in_16_bits(atoms @ atoms.T if has_gram else np.empty((0, len(atoms))))

    frame_exponent = exponent(ranges.frame / CODE_LIMIT)
    # The first exponent is for the codes of the equilibrated atoms, the second for the output.
    code_exponent = exponent(np.ldexp(ranges.codes, -shifts).max() / CODE_LIMIT)
    output_exponent = exponent(ranges.codes.max() / CODE_LIMIT)
    drive = rate * math.ldexp(weight_scale, frame_exponent)

    def inhibition() -> float:
        if has_gram:
            return rate * math.ldexp(gram_scale, code_exponent)
        return math.ldexp(drive, _FIT_CUT - _FIT_BITS)

    def finest(bits: int) -> int:
        """The least unit of the states that fits their range and keeps gains within 2^16."""
        largest_gain = max(drive, inhibition())
        return exponent(max(ranges.state / 2 ** (bits - _SPARE_BITS), largest_gain / 2**16))

    # An error decays by `rate` in each step, times its atom's squared norm if the neuron is active.
    squares = np.square(model.atoms).sum(axis=1)
    slowest = min(rate, 1) * squares[squares > 0].min(initial=1)
    least_move = math.ldexp(_DEAD_BAND * slowest, min(code_exponent, output_exponent))
    bits = _NARROW_BITS if math.ldexp(1, finest(_NARROW_BITS)) <= least_move else _WIDE_BITS
    state_exponent = finest(bits)
    # No state exceeds its limit, so a larger λ can be clipped to that.
    lam = np.ldexp(np.minimum(lam, math.ldexp(2**bits - 1, state_exponent)), -state_exponent)
    code_exponent = max(code_exponent, state_exponent)
    output_exponent = max(output_exponent, state_exponent)
    require_exponents(frame_exponent, code_exponent, output_exponent)
    fit = math.ldexp(weight_scale, code_exponent - frame_exponent + _FIT_BITS)
    slope, relief, knee = model.segments
    return Tables(
        atoms=weights,
        gram=gram,
        lam=np.rint(lam).astype(np.int64),
        shifts=shifts if shifts.any() else None,
        steps=setup.steps,
        drive=gain(math.ldexp(drive, -state_exponent)),
        leak=gain(rate),
        inhibition=gain(math.ldexp(inhibition(), -state_exponent)),
        fit=gain(fit if setup.unsafe_step or not has_gram else 0),
        slope=gain(slope),
        relief=gain(relief),
        knee=knee,
        code_shift=code_exponent - state_exponent,
        output_shift=output_exponent - state_exponent,
        frame_exponent=frame_exponent,
        code_exponent=output_exponent,
        nonneg=setup.problem.penalty.nonneg,
        warm=setup.warm,
        unsafe_step=setup.unsafe_step,
        weight_scale=weight_scale,
        gram_scale=gram_scale,
        wide_states=bits == _WIDE_BITS,
        dtype=setup.problem.dictionary.dtype.name,
    )


def _equilibrating_shifts(atoms: Array) -> Array:
    """Powers of two that scale each atom to near the largest norm, so that it uses all 16 bits."""
    norms = np.linalg.norm(atoms / np.abs(atoms).max(), axis=1)
    shifts = np.floor(np.log2(norms.max() / np.where(norms > 0, norms, norms.max())))
    # Atoms whose norms are within a factor of 4 share one scale.
    return np.where(shifts < 2, 0, np.minimum(shifts, _MOST_SHIFT)).astype(np.int16)


def _segments(activation: Activation) -> tuple[float, float, int]:
    """The activation as piecewise linear segments: `slope`, `relief` and `knee` of `FixedModel`."""
    if isinstance(activation, ElasticNet) and np.ptp(activation.l2):
        raise ValueError("fixed point has one slope for all atoms, so it needs a single l2")
    if isinstance(activation, Soft | ElasticNet):
        return activation.max_slope(0), 0, 0
    if isinstance(activation, SCAD | MCP):
        return 1, activation.max_slope(0) - 1, int(isinstance(activation, SCAD))
    raise ValueError(
        "fixed point needs an activation that is continuous and piecewise linear (Soft, "
        f"ElasticNet, SCAD or MCP), not {activation}"
    )
