"""A stream in 16-bit fixed point."""

import math
from collections.abc import Callable
from dataclasses import asdict

import numpy as np
from numpy.typing import ArrayLike

from pylca import _native
from pylca._core import arrays
from pylca._core.arrays import Array, read_only
from pylca._core.state import State, current, versioned
from pylca._core.wrapper import Wrapper, unwrap
from pylca._lca.problem import Problem
from pylca._stream.base import StreamBase
from pylca._stream.distance import Tuning
from pylca._stream.tables import AnyTables, ImplicitTables, Tables


class FixedStream(StreamBase, Wrapper[AnyTables]):
    """From `Stream.quantize`. Its integers are the same, bit for bit, on every processor.

    `push` and `run` take and return floats. Each is an integer times the matching scale.
    """

    _native: "_native.FixedStream"

    def __init__(
        self, tables: AnyTables, problem: Problem, tuning: Tuning | None = None, warns: bool = True
    ) -> None:
        self._inner, self._warns, (atoms, length) = tables, warns, tables.atoms.shape
        dtype = np.dtype(tables.dtype)
        super().__init__(tables.native(), (length, atoms), dtype, tables, problem, tuning)

    def _at_rest(self) -> "FixedStream":
        return FixedStream(self._inner, self._problem, self._tuning, self._warns)

    @property
    def frame_scale(self) -> float:
        """The value of one unit of a frame: a power of two, like `code_scale` and `state_scale`."""
        return math.ldexp(1, self._inner.frame_exponent)

    @property
    def code_scale(self) -> float | Array:
        """The value of one unit of a code; (N,) if atoms of unlike norms need unlike units."""
        exponents = self._inner.code_exponents
        if np.ptp(exponents):
            return read_only(np.ldexp(1.0, exponents))
        return math.ldexp(1, self._inner.code_exponent)

    @property
    def state_scale(self) -> float:
        return math.ldexp(1, self._inner.state_exponent)

    @property
    def weight_scale(self) -> float | Array:
        """The value of one unit of `weights`; (N,) if the atoms' norms differ widely."""
        scale, shifts = self._inner.weight_scale, self._inner.shifts
        return scale if shifts is None else read_only(np.ldexp(scale, -shifts))

    @property
    def weights(self) -> Array:
        """Φ in 16 bits, (M, N)."""
        return read_only(self._inner.atoms.T)

    @property
    def integer_states(self) -> Array:
        """A copy of the states, (N,), as int64. They use at most 45 bits."""
        return self._inner.integer_states(self._read())

    @property
    def states(self) -> Array:
        return (self.integer_states * self.state_scale).astype(self._dtype)

    @property
    def residual(self) -> float:
        """max|τu̇| / max|Φᵀy| for the last frame: how far the states are from its fixed point."""
        if isinstance(self._inner, ImplicitTables):
            return self._inner.residual(self._read())
        return super().residual

    @property
    def saturations(self) -> int:
        """How often since the last reset a number was clipped to its range. It should be 0."""
        return int(self._inner.parts(self._read())["saturations"])

    def run(self, frames: ArrayLike, *, progress: bool | None = None) -> Array:
        """`push` each row of `frames`, (T, M), in turn, and return the codes, (T, N).

        If it raises, or is interrupted, the stream is as it was before the first frame. If anything
        saturates, it warns once. `push` warns only of the first saturation since a reset.
        """
        return self._watched(lambda: StreamBase.run(self, frames, progress=progress), "frames")

    def push_integers(self, y: ArrayLike) -> Array:
        """`push` from a 16-bit frame to 16-bit codes."""
        frame = self._one_frame(y)
        if self.saturations:
            return self._run_integers(frame, None)
        return self._watched(lambda: self._run_integers(frame, None), "y")

    def run_integers(self, frames: ArrayLike, *, progress: bool | None = None) -> Array:
        """`run` from 16-bit frames to 16-bit codes."""
        return self._watched(lambda: self._run_integers(frames, progress), "frames")

    def _watched(self, call: Callable[[], Array], name: str) -> Array:
        before, codes = self.saturations, call()
        if self._warns and self.saturations > before:
            self._warn_of_saturation(name, stacklevel=3)
        return codes

    def _run_integers(self, frames: ArrayLike, progress: bool | None) -> Array:
        given = arrays.real_array(frames, "frames")
        arrays.check_shape(given.shape, self._length, "frames")
        if given.dtype.kind not in "iu":
            raise TypeError(
                f"frames must hold integers, not {given.dtype}; push and run take floats"
            )
        if given.size and not -(2**15) <= int(given.min()) <= int(given.max()) < 2**15:
            raise ValueError("frames must fit 16 bits, from -32768 to 32767")
        narrow = arrays.contiguous(given, np.dtype(np.int16), "frames")
        return self._run(self._native.run_integers, narrow, progress)

    def __getstate__(self) -> State:
        return versioned(
            method=self._method,
            tables=asdict(self._inner),
            problem=self._problem.state(),
            tuning=self._tuning,
            **self._inner.parts(self._read()),
        )

    def __setstate__(self, state: State) -> None:
        state = current("FixedStream", state)
        kind = ImplicitTables if state["method"] == "implicit" else Tables
        tables: AnyTables = kind(**state["tables"])
        FixedStream.__init__(self, tables, Problem.from_state(state["problem"]), state["tuning"])
        memory = self._read()
        for name, part in tables.parts(memory).items():
            part[...] = state[name]
        self._write(memory)

    def __repr__(self) -> str:
        return (
            f"FixedStream(shape={self.shape}, steps={self._steps}, method={self._method!r}, "
            f"frame_scale=2**{self._inner.frame_exponent}, "
            f"code_scale=2**{self._inner.code_exponent})"
        )


def at_rest(stream: FixedStream) -> FixedStream:
    """A new stream with the same tables, whose runs do not warn when they saturate."""
    return FixedStream(unwrap(stream), stream._problem, warns=False)  # noqa: SLF001


def memory_of(stream: FixedStream) -> dict[str, Array]:
    """A copy of the kernel's memory, by the names of its parts."""
    return unwrap(stream).parts(stream._read())  # noqa: SLF001
