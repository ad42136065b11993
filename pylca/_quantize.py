"""Picks the scales and the integer tables of a fixed-point stream."""

import math
import warnings
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from pylca import _arrays
from pylca._activation import Activation
from pylca._arrays import Array
from pylca._budget import require_memory
from pylca._fixed_stream import FixedStream, Gain, Tables
from pylca._scalars import number
from pylca.activations import MCP, SCAD, ElasticNet, Soft

if TYPE_CHECKING:
    from pylca._stream import Stream

_LIMIT = 2**15 - 1
# Calibrated states use this many of their 44 bits, before the headroom.
_STATE_BITS = 40
# Φa is kept this many bits finer than a frame, and sums over it are cut by the second.
_FIT_BITS, _FIT_CUT = 6, 8


def quantize(stream: "Stream", frames: ArrayLike, headroom: float) -> FixedStream:
    net = stream._net
    slope, relief, knee = _segments(net.activation)
    if max(net.shape) > 2**15:
        raise ValueError(f"fixed point takes at most 32,768 entries and atoms, not {net.shape}")
    if (headroom := number(headroom, "headroom")) < 1:
        raise ValueError(f"headroom must be at least 1, not {headroom}")
    given, _ = _arrays.rows(frames, net.shape[0], net.dtype, "frames")
    _arrays.require_finite(given, "frames")
    require_memory(32 * len(given) * net.shape[1], "Calibration", "pass fewer frames")
    codes, code_peak, state_peak = _calibrate(stream._at_rest(), given)
    if not code_peak > 0:
        raise ValueError("no neuron fires on these frames, so they give no scale for the codes")

    parts = stream._native.describe()
    of_states, of_signal = stream._native.exponents
    atoms = np.ldexp(parts["atoms"].astype(np.float64), of_states + of_signal)
    lam = np.ldexp(parts["lam"].astype(np.float64), of_states)
    weights, weight_scale = _narrowed(atoms)
    require_memory(24 * parts["gram"].size, "The Gram matrix", "lower gram_limit")
    has_gram = len(parts["gram"]) > 0
    gram, gram_scale = _narrowed(atoms @ atoms.T if has_gram else np.empty((0, len(atoms))))

    frame_exponent = _exponent(headroom * float(np.abs(given).max()) / _LIMIT)
    code_exponent = _exponent(headroom * code_peak / _LIMIT)
    drive = stream._rate * math.ldexp(weight_scale, frame_exponent)
    inhibition = (
        stream._rate * math.ldexp(gram_scale, code_exponent)
        if has_gram
        else math.ldexp(drive, _FIT_CUT - _FIT_BITS)
    )
    # States are as fine as their range allows, and as a gain of at most 2^16 does.
    state_exponent = _exponent(
        max(headroom * state_peak / 2**_STATE_BITS, drive / 2**16, inhibition / 2**16)
    )
    code_exponent = max(code_exponent, state_exponent)
    if max(abs(frame_exponent), abs(code_exponent)) > 100:
        raise ValueError("fixed point needs frames and codes within about 1e-25 to 1e30; rescale")
    tables = Tables(
        atoms=weights,
        gram=gram,
        # No state gets beyond 2^44, so that silences a neuron as well as any larger λ.
        lam=np.rint(np.minimum(lam / 2.0**state_exponent, 2.0**44)).astype(np.int64),
        steps=stream.steps,
        drive=_gain(math.ldexp(drive, -state_exponent)),
        leak=_gain(stream._rate),
        inhibition=_gain(math.ldexp(inhibition, -state_exponent)),
        fit=_gain(
            0 if has_gram else math.ldexp(weight_scale, code_exponent - frame_exponent + _FIT_BITS)
        ),
        slope=_gain(slope),
        relief=_gain(relief),
        knee=knee,
        code_shift=code_exponent - state_exponent,
        frame_exponent=frame_exponent,
        code_exponent=code_exponent,
        nonneg=net.nonneg,
        warm=stream._warm,
        weight_scale=weight_scale,
        gram_scale=gram_scale,
        dtype=net.dtype.name,
    )
    error = np.abs(FixedStream(tables).run(given) - codes).max() / (
        np.abs(codes).max() or code_peak
    )
    if error > 0.01:
        warnings.warn(
            f"on these frames the fixed-point codes are off by up to {error:.1%} of full scale; "
            "lower headroom, or use atoms of like norms, a larger lam or the Soft activation",
            RuntimeWarning,
            stacklevel=3,
        )
    return FixedStream(tables)


def _segments(activation: Activation) -> tuple[float, float, int]:
    """The slope, relief and knee of a FixedModel."""
    if isinstance(activation, Soft | ElasticNet):
        return activation.max_slope(0), 0, 0
    if isinstance(activation, SCAD | MCP):
        return 1, activation.max_slope(0) - 1, int(isinstance(activation, SCAD))
    raise ValueError(
        "fixed point needs an activation that is continuous and piecewise linear (Soft, "
        f"ElasticNet, SCAD or MCP), not {activation}"
    )


def _calibrate(stream: "Stream", frames: Array) -> tuple[Array, float, float]:
    """The codes, and the largest code and state on the way to them, as they overshoot."""
    codes, starts = np.zeros((2, len(frames), stream.shape[1]), stream.dtype)
    for row, frame in enumerate(frames):
        starts[row] = stream.states if stream._warm else 0
        stream.push(frame, codes[row])
    code_peak, state_peak = float(np.abs(codes).max(initial=0)), 0.0
    options = {"dt": stream.dt, "tau": stream._tau, "lam_start": stream._lam_start}
    group, every = max((1 << 16) // stream.shape[1], 1), stream.steps // 64 + 1
    for first in range(0, len(frames), group):
        rows = slice(first, first + group)
        history = stream._net.simulate(
            frames[rows],
            stream.steps,
            u0=starts[rows],
            record=("states", "codes"),
            every=every,
            progress=False,
            **options,  # type: ignore[arg-type]
        ).history
        code_peak = max(code_peak, float(np.abs(history["codes"]).max()))
        state_peak = max(state_peak, float(np.abs(history["states"]).max()))
    return codes, code_peak, max(state_peak, code_peak)


def _exponent(size: float) -> int:
    """That of the least power of two that is at least `size`."""
    return math.ceil(math.log2(size))


def _narrowed(matrix: Array) -> tuple[Array, float]:
    scale = float(np.abs(matrix).max(initial=0)) / _LIMIT
    return np.rint(matrix / (scale or 1)).astype(np.int16, order="C"), scale


def _gain(factor: float) -> Gain:
    shift = min(16 - _exponent(factor), 61) if factor > 0 else 0
    if shift < 0:
        raise ValueError(
            f"fixed point cannot hold a gain of {factor:.3g}; the activation is too steep, or the "
            "scales of Phi and the frames too uneven"
        )
    return round(math.ldexp(factor, shift)), shift
