"""The window of a `ConvolutionStream`: which samples it holds, and when codes leave it.

This is receding-horizon optimisation. The window ends at the next multiple of the block. Once it is
full it is solved, the codes of its oldest block become final and are subtracted from the samples,
and the others are the start of the next solve.

Codes near the end of a window suit a signal that ends there, and with a tone or an offset they can
mislead the codes many filter lengths before them. So the window goes on with predicted samples.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pylca import _native
from pylca._audio.codes import FIELDS, QUIETLY, FilterBank
from pylca._audio.horizon import predicted_samples
from pylca._audio.kkt import KktCheck
from pylca._core.arrays import FLOAT64, Array
from pylca._core.errors import TooLargeError
from pylca._core.memory_limit import require_memory
from pylca._core.state import State
from pylca._dictionary.convolution import Geometry

_WIDEST_VECTOR = 16  # the kernels may read so many entries at once
_HISTORY = 1024  # the samples from which the next ones are predicted


class WindowState(NamedTuple):
    """All that changes. No array in it is ever written to, so a failed push changes nothing."""

    pushed: int
    final: int  # the codes of earlier times have been returned
    residual: Array  # the window's samples, less the final atoms
    recent: Array  # the last samples as they were pushed, at most _HISTORY
    atoms: Array  # of the codes that are not final: position in the window · K + filter, ascending
    values: Array  # for the scaled filters
    converged: bool  # whether all windows have
    check: KktCheck


# Each new state, with the codes that became final on the way to it.
Steps = Iterator[tuple[WindowState, Array]]


class SlidingWindow:
    def __init__(
        self,
        bank: FilterBank,
        lam: Array,
        *,
        stride: int,
        block: int,
        lookahead: int,
        nonneg: bool,
        max_iter: int,
    ) -> None:
        self._bank, self._lam = bank, lam
        self.stride, self.nonneg, self.max_iter = stride, nonneg, max_iter
        self.block = stride * self._positions_before(block)
        self.lookahead = stride * self._positions_before(lookahead)
        self.latency = self.block + bank.taps - 1 + self.lookahead
        self._predicted = predicted_samples(bank, stride)
        positions = self._positions_before(self.latency + self._predicted)
        # The window has room for the whole of its last atom.
        span = (positions - 1) * stride + max(bank.taps, stride)
        self._shape = bank.channels, span + _WIDEST_VECTOR
        _require_room(bank, self._shape[1], positions)
        # The kernels take each filter divided by a power of two that brings its peak near 1.
        self._exponents = np.frexp(np.abs(bank.rows).max(axis=1))[1]
        axes = [(1, 1, 1, 0, 1)] * 2 + [(self._shape[1], bank.taps, stride, 0, positions)]
        with np.errstate(over="ignore", under="ignore"):
            self._lasso = _native.WindowLasso(
                Geometry(np.array(axes, np.int64), bank.channels, bank.count, False),
                np.ldexp(bank.rows, -self._exponents[:, None]),
                np.ldexp(lam, -self._exponents),
                nonneg,
                QUIETLY,
            )

    def start(self) -> WindowState:
        bank = self._bank
        check = KktCheck(np.zeros((bank.channels, bank.taps)), bank.joined())
        no_codes = np.empty(0, np.int32), np.empty(0)
        no_samples = np.zeros(self._shape), np.empty((bank.channels, 0))
        return WindowState(0, 1 - bank.taps, *no_samples, *no_codes, True, check)

    def push(self, state: WindowState, samples: Array) -> Steps:
        """Takes the samples a block at a time."""
        while samples.size:
            origin = self._origin(state.pushed)
            filled = state.pushed - origin
            size = min(self.latency - filled, samples.shape[1])
            # The samples are added, since atoms that were flushed may already reach here.
            residual = state.residual.copy()
            residual[:, filled : filled + size] += samples[:, :size]
            recent = np.concatenate([state.recent, samples[:, :size]], axis=1, dtype=FLOAT64)
            state = state._replace(
                pushed=state.pushed + size, residual=residual, recent=recent[:, -_HISTORY:].copy()
            )
            samples = samples[:, size:]
            if filled + size < self.latency:
                yield state, self._bank.joined()
                return
            state, codes = self._settle(state, origin, is_last=False)
            state = self._slide(state)
            yield state, codes

    def flush(self, state: WindowState) -> Steps:
        if state.pushed:
            yield self._settle(state, self._origin(state.pushed), is_last=True)

    def _origin(self, pushed: int) -> int:
        """The time of the first sample of the window that is being filled."""
        return (pushed // self.block + 1) * self.block - self.latency

    def _positions_before(self, sample: int) -> int:
        return max(-(-sample // self.stride), 0)

    def _settle(self, state: WindowState, origin: int, is_last: bool) -> tuple[WindowState, Array]:
        """Solves the window, and takes out the codes of its oldest block, or all if it is last."""
        bank = self._bank
        signal, filled = state.residual.copy(), state.pushed - origin
        if is_last:
            final, coded, seen = state.pushed, filled, filled
        else:
            # Zeros after the prediction keep the last atoms from having huge tails.
            final = max(state.final, origin + self.block)
            coded, seen = filled + self._predicted, self._shape[1]
            signal[:, filled:coded] += _native.predict_linearly(
                state.recent, self._predicted, QUIETLY
            )
        first, settled, last = map(
            self._positions_before, (state.final - origin, final - origin, coded)
        )
        # The last atoms were fitted to predicted samples. Cut short, they are nearly dependent.
        whole = self._positions_before(filled - bank.taps + 1) if is_last else last
        kept = state.atoms.searchsorted(whole * bank.count)
        atoms, values, converged = self._lasso.solve(
            signal,
            (max(-origin, 0), seen),
            (first, settled, last),
            self.max_iter,
            state.atoms[:kept],
            state.values[:kept],
            QUIETLY,
        )
        leaving = atoms.searchsorted(settled * bank.count)
        codes = bank.codes(*self._in_user_units(origin, atoms[:leaving], values[:leaving]))
        residual = state.residual.copy()
        bank.add(codes, -1, residual, origin)
        if not (np.isfinite(residual).all() and np.isfinite(values).all()):
            raise ValueError(
                f"the codes of the samples before {state.pushed} are too large for "
                f"{codes['value'].dtype}; rescale the samples or the filters"
            )
        start, end = max(state.final, 0), max(final, 0)
        newly_final = residual[:, start - origin : end - origin]
        return WindowState(
            state.pushed,
            final,
            residual,
            state.recent,
            atoms[leaving:],
            values[leaving:],
            state.converged and converged,
            state.check.after(bank, self._lam, codes, newly_final, end, is_last),
        ), codes

    def _slide(self, state: WindowState) -> WindowState:
        residual = np.zeros(self._shape)
        residual[:, : -self.block] = state.residual[:, self.block :]
        shift = self.block // self.stride * self._bank.count
        return state._replace(residual=residual, atoms=state.atoms - shift)

    def _in_user_units(
        self, origin: int, atoms: Array, values: Array
    ) -> tuple[Array, Array, Array]:
        """The times, the filters and the values."""
        positions, filters = np.divmod(atoms.astype(np.int64), self._bank.count)
        return (
            origin + positions * self.stride,
            filters,
            np.ldexp(values, -self._exponents[filters]),
        )

    def to_stored(self, state: WindowState) -> State:
        """The state as plain arrays, without the kernels' padding, scaling and numbering."""
        pending = self._in_user_units(self._origin(state.pushed), state.atoms, state.values)
        waiting = {name: state.check.waiting[name].copy() for name in FIELDS}
        return {
            "pushed": state.pushed,
            "final": state.final,
            "residual": state.residual[:, : self.latency + self._bank.taps - 1],
            "recent": state.recent,
            "pending": dict(zip(FIELDS, pending, strict=True)),
            "converged": state.converged,
            "check": state.check._asdict() | {"waiting": waiting},
        }

    def from_stored(self, stored: State) -> WindowState:
        times, filters, values = (stored["pending"][name] for name in FIELDS)
        positions = (times - self._origin(stored["pushed"])) // self.stride
        waiting = self._bank.codes(**stored["check"]["waiting"])
        padding = self._shape[1] - stored["residual"].shape[1]
        return WindowState(
            stored["pushed"],
            stored["final"],
            np.pad(stored["residual"], [(0, 0), (0, padding)]).copy(),
            stored["recent"],
            (positions * self._bank.count + filters).astype(np.int32),
            np.ldexp(values, self._exponents[filters]),
            stored["converged"],
            KktCheck(**stored["check"] | {"waiting": waiting}),
        )


def _require_room(bank: FilterBank, extent: int, positions: int) -> None:
    entries, atoms = bank.channels * extent, bank.count * positions
    advice = "lower block, lookahead or stride"
    if max(entries, atoms) >= 2**29:  # the kernels number their working sets in 32 bits
        raise TooLargeError(f"a window of {extent:,} samples is too large; {advice}")
    require_memory(
        256 * (entries + positions) + 4 * atoms + 8 * bank.rows.nbytes, "The window", advice
    )
