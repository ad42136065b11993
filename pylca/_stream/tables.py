"""The integer tables of fixed-point streams, and the rounding that makes them."""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from pylca import _native
from pylca._core.arrays import Array
from pylca._stream.base import UnsafeStep

Gain = tuple[int, int]  # mantissa / 2^shift

CODE_LIMIT = 2**15 - 1


@dataclass(frozen=True)
class _Common:
    shifts: Array | None
    steps: int
    frame_exponent: int
    code_exponent: int
    nonneg: bool
    warm: bool
    atoms: Array  # Φᵀ in 16 bits, with each atom scaled up by its shift
    weight_scale: float
    dtype: str

    def native(self) -> "_native.FixedStream":
        """A new stream of the extension, at rest."""
        return (_native.FixedStream32 if self.dtype == "float32" else _native.FixedStream64)(self)

    @property
    def atom_shifts(self) -> Array:
        return np.zeros(len(self.atoms), np.int16) if self.shifts is None else self.shifts

    def rounded_atoms(self) -> Array:
        """Φᵀ in the user's units."""
        atoms: Array = np.ldexp(self.atoms * self.weight_scale, -self.atom_shifts[:, None])
        return atoms


@dataclass(frozen=True)
class Tables(_Common):
    """The fields of the extension's `FixedModel`, and the scales of its integers."""

    method: ClassVar[str] = "euler"

    gram: Array
    lam: Array
    drive: Gain
    leak: Gain
    inhibition: Gain
    fit: Gain
    slope: Gain
    relief: Gain
    knee: int
    code_shift: int
    output_shift: int
    unsafe_step: UnsafeStep
    gram_scale: float
    wide_states: bool = True

    @property
    def may_blow_up(self) -> bool:
        return self.unsafe_step is not None

    @property
    def code_exponents(self) -> Array:
        """The power of two that one unit of each atom's returned code stands for."""
        finer = np.minimum(self.atom_shifts + (self.code_shift - self.output_shift), 0)
        exponents: Array = (self.code_exponent + finer).astype(np.int16)
        return exponents

    @property
    def state_exponent(self) -> int:
        return self.code_exponent - self.output_shift

    def parts(self, words: Array) -> dict[str, Array]:
        """Views of a stream's memory, as the extension's `fixed_memory_at` lays it out."""
        count, length = self.atoms.shape
        frame = words[count + 1 :].view(np.int16)[:length]
        states = words.view(np.int64 if self.wide_states else np.int32)[:count]
        return {"states": states, "saturations": words[count, ...], "frame": frame}

    def integer_states(self, words: Array) -> Array:
        return self.parts(words)["states"].astype(np.int64)


@dataclass(frozen=True)
class ImplicitTables(_Common):
    """The fields of the extension's `FixedImplicitModel`, and the scales of its integers."""

    method: ClassVar[str] = "implicit"
    unsafe_step: ClassVar[UnsafeStep] = None

    left: Array
    right: Array
    singular: Array
    gains: Array
    thresholds: Array
    slopes: Array
    growth: Gain
    fall: int
    left_shift: int
    right_shift: int
    gain_shift: int
    leak_scales: Array  # convert each w to the network's leak u − a, in the user's units
    state_exponent: int

    @property
    def code_exponents(self) -> Array:
        exponents: Array = (self.code_exponent + self.atom_shifts).astype(np.int16)
        return exponents

    def parts(self, words: Array) -> dict[str, Array]:
        """Views of a stream's memory, as the extension's `implicit_memory_at` lays it out."""
        count, length = self.atoms.shape
        states, rest = np.split(words[1:].view(np.int32), [count + len(self.left)])
        codes, frame, _ = np.split(rest.view(np.int16), [count, count + length])
        return {"saturations": words[0, ...], "states": states, "codes": codes, "frame": frame}

    def codes_and_leaks(self, words: Array) -> tuple[Array, Array]:
        """a and u − a, in the user's units."""
        parts = self.parts(words)
        codes = np.ldexp(parts["codes"].astype(np.float64), self.code_exponents)
        return codes, parts["states"][: len(codes)] * self.leak_scales

    def integer_states(self, words: Array) -> Array:
        """The network's states u, which the kernel does not hold as such."""
        states = np.ldexp(np.add(*self.codes_and_leaks(words)), -self.state_exponent)
        whole: Array = np.rint(states).astype(np.int64)
        return whole

    def residual(self, words: Array) -> float:
        atoms, (codes, leaks) = self.rounded_atoms(), self.codes_and_leaks(words)
        frame = np.ldexp(self.parts(words)["frame"].astype(np.float64), self.frame_exponent)
        speed = np.abs(atoms @ (frame - codes @ atoms) - leaks).max()
        return float(speed and speed / (np.abs(atoms @ frame).max() or np.abs(codes + leaks).max()))


AnyTables = Tables | ImplicitTables


def exponent(size: float) -> int:
    """The least e for which 2^e is at least `size`."""
    return math.ceil(math.log2(size))


def require_exponents(*exponents: int) -> None:
    if max(map(abs, exponents)) > 100:
        raise ValueError("fixed point needs frames and codes within about 1e-25 to 1e30; rescale")


def in_16_bits(matrix: Array) -> tuple[Array, float]:
    """The matrix in 16 bits, and their unit."""
    scale = float(np.abs(matrix).max(initial=0)) / CODE_LIMIT
    return np.rint(matrix / (scale or 1)).astype(np.int16, order="C"), scale


def gain(factor: float) -> Gain:
    shift = min(16 - exponent(factor), 61) if factor > 0 else 0
    if shift < 0:
        raise ValueError(
            f"fixed point cannot hold a gain of {factor:.3g}; the activation or the fall of dt is "
            "too steep, or the scales of Phi and the frames too uneven"
        )
    return round(math.ldexp(factor, shift)), shift
