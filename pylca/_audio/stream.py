"""`ConvolutionStream`, and the checks of its arguments."""

import threading
import warnings
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from pylca._audio.codes import FilterBank
from pylca._audio.horizon import default_lookahead
from pylca._audio.window import SlidingWindow, WindowState
from pylca._core import arrays, run_options
from pylca._core.arrays import FLOAT64, Array, DType, read_only
from pylca._core.errors import ConvergenceWarning
from pylca._core.memory_limit import require_memory
from pylca._core.scalars import count, flag
from pylca._core.state import State, current, versioned


class ConvolutionStream:
    """Codes a signal of any length, such as sound, while it arrives.

    It minimises ½‖y − Φa‖² + λ‖a‖₁ over a window that moves one block at a time, and returns the
    codes that leave the window. They are a structured array, sorted by its first two fields:

    - `time`: the sample under the filter's first tap, counted from the first push. It is negative
      for an atom that starts before the signal.
    - `filter`: the filter's index.
    - `value`: its weight, in float32 if the filters are, and otherwise in float64.

    Parameters
    ----------
    filters : array_like, (K, C, taps), or (K, taps) for one channel
        They are copied, and may have any norm.
    lam : float, or one for each filter
        Above 0, and in the units of the samples as they are pushed: integers are not rescaled.
    stride : int
        The samples between two positions, which are those of `Convolution(padding="causal")`.
    block : int
        The window is solved once for each so many samples. It is rounded up to whole strides.
    lookahead : int, optional
        How many samples beyond an atom's last tap are seen before its code is final. More lower
        the objective, and add to `latency`. The default follows from where the filters have their
        energy, and is at most twice their length. It is rounded up to whole strides.
    nonneg : bool
        Whether the codes must be at least 0.
    max_iter : int
        The most rounds of the solver for one block. Dense codes need the most.
    """

    def __init__(
        self,
        filters: ArrayLike,
        lam: ArrayLike,
        *,
        stride: int = 1,
        block: int = 256,
        lookahead: int | None = None,
        nonneg: bool = False,
        max_iter: int = 40,
    ) -> None:
        self._filters = _checked_filters(filters)
        shape = len(self._filters), -1, self._filters.shape[-1]
        self._bank = bank = FilterBank(self._filters.reshape(shape))
        self._lam = _checked_lam(lam, bank.count)
        stride, nonneg = count(stride, "stride"), flag(nonneg, "nonneg")
        if lookahead is None:
            lookahead = default_lookahead(bank, stride, nonneg)
        self._window = SlidingWindow(
            bank,
            np.full(bank.count, self._lam),
            stride=stride,
            block=count(block, "block"),
            lookahead=count(lookahead, "lookahead", 0),
            nonneg=nonneg,
            max_iter=count(max_iter, "max_iter"),
        )
        self._state = self._window.start()
        self._lock = threading.Lock()

    @property
    def filters(self) -> Array:
        """In the shape that they were given."""
        return read_only(self._filters)

    @property
    def lam(self) -> float | Array:
        return self._lam

    @property
    def dtype(self) -> DType:
        """Of the codes' values, and of reconstructions."""
        return self._filters.dtype

    @property
    def stride(self) -> int:
        return self._window.stride

    @property
    def block(self) -> int:
        return self._window.block

    @property
    def lookahead(self) -> int:
        return self._window.lookahead

    @property
    def latency(self) -> int:
        """The code of time t has been returned once t + `latency` samples have been pushed.

        It is block + taps − 1 + lookahead.
        """
        return self._window.latency

    @property
    def pushed(self) -> int:
        """The number of samples so far."""
        return self._state.pushed

    @property
    def final(self) -> int:
        """All codes of earlier times have been returned, so the sound is complete up to here."""
        return max(self._state.final, 0)

    @property
    def converged(self) -> bool:
        """False once a block has run out of rounds, or final codes have proved far from optimal."""
        return self._state.converged and self._state.check.passed

    def push(self, samples: ArrayLike) -> Array:
        """Take the next samples, (C, n), and return the codes that have become final.

        Any n will do, and the codes are the same however the signal is cut. With one channel,
        `samples` may be (n,). It runs on the calling thread. If it raises, or is interrupted, the
        stream is as it was before.

        Warns
        -----
        ConvergenceWarning
            When `converged` turns False. It says whether to raise `max_iter` or `lookahead`.
        """
        return self._advance(self._checked_samples(samples))

    def flush(self) -> Array:
        """Return all remaining codes, at the end of a recording.

        Their atoms may reach beyond the last sample. A later push continues the same signal, on
        the same clock. To start another recording, call `reset`.
        """
        return self._advance(None)

    def reset(self) -> None:
        """Forget all samples, and count time from 0 again."""
        with self._lock:
            self._state = self._window.start()

    def reconstruct(
        self, codes: Array | Sequence[Array], start: int = 0, stop: int | None = None
    ) -> Array:
        """The sound of these codes, from the sample `start` up to `stop`.

        `codes` is what `push` or `flush` returned, or a list of those. `stop` is by default the
        number of samples pushed. The result is (C, n), or (n,) if the filters are (K, taps).
        """
        joined = self._bank.checked(codes)
        if stop is None and len(joined) and joined["time"].max() >= self.pushed:
            raise ValueError(
                f"codes has times beyond the {self.pushed} samples of this stream; pass stop"
            )
        start = count(start, "start", -self._bank.taps)
        length = count(self.pushed if stop is None else stop, "stop", start) - start
        require_memory(12 * length * self._bank.channels, "The sound", "pass start and stop")
        sound = np.zeros((self._bank.channels, length))
        if length:
            self._bank.add(joined, 1, sound, start, run_options.DEFAULT)
        sound = arrays.contiguous(sound, self.dtype, "The sound")
        return sound.reshape(*self._filters.shape[1:-1], length)

    def _checked_samples(self, samples: ArrayLike) -> Array:
        given, channels = arrays.real_array(samples, "samples"), self._bank.channels
        if given.shape == (0,) or (given.ndim == 1 and channels == 1):
            given = given.reshape(channels, len(given))
        if given.ndim != 2 or len(given) != channels:
            last = given.ndim == 2 and given.shape[1] == channels
            raise ValueError(
                f"samples must have shape ({channels}, n){' or (n,)' * (channels == 1)}, not "
                f"{given.shape}{'; channels come first, so did you mean samples.T?' * last}"
            )
        if not (finite := np.isfinite(given)).all():
            raise ValueError(f"samples has NaN or inf at sample {finite.all(axis=0).argmin()}")
        return given

    def _advance(self, samples: Array | None) -> Array:
        if not self._lock.acquire(blocking=False):
            raise RuntimeError("another thread is using this stream; give each thread its own")
        try:
            state, window, found = self._state, self._window, []
            steps = window.flush(state) if samples is None else window.push(state, samples)
            with np.errstate(all="ignore"):  # the window refuses codes that overflow
                for after, codes in steps:
                    # Blocks that do not converge are slow, so the warning comes at once.
                    if state.converged and state.check.passed:
                        self._warn_of_failure(after)
                    state = after
                    found.append(codes)
            joined = self._bank.joined(found)
            self._state = state
            return joined
        finally:
            self._lock.release()

    def _warn_of_failure(self, state: WindowState) -> None:
        if not state.converged:
            name, cause = "max_iter", f"a block did not converge in {self._window.max_iter} rounds"
        elif not state.check.passed:
            name, cause = "lookahead", f"codes were final too early at lookahead={self.lookahead}"
        else:
            return
        warnings.warn(
            f"{cause}, so the objective may be more than 1% above its minimum; raise {name}, "
            "or raise lam if it is far below the samples (integers are not rescaled)",
            ConvergenceWarning,
            stacklevel=4,
        )

    def __getstate__(self) -> State:
        names = "stride", "block", "lookahead", "nonneg", "max_iter"
        arguments = {name: getattr(self._window, name) for name in names}
        return versioned(
            arguments={"filters": self._filters, "lam": self._lam, **arguments},
            **self._window.to_stored(self._state),
        )

    def __setstate__(self, state: State) -> None:
        fields = current("ConvolutionStream", state)
        ConvolutionStream.__init__(self, **fields["arguments"])
        self._state = self._window.from_stored(fields)

    def __repr__(self) -> str:
        return (
            f"ConvolutionStream(filters={self._filters.shape}, stride={self.stride}, "
            f"block={self.block}, lookahead={self.lookahead}, dtype={self.dtype})"
        )


def _checked_filters(filters: ArrayLike) -> Array:
    given = arrays.real_array(filters, "filters")
    if given.ndim not in (2, 3) or not given.size:
        hint = "; for one filter, pass filters[None]" * (given.ndim == 1)
        raise ValueError(
            "filters must be (K, C, taps), or for one channel (K, taps), with no empty axis, not "
            f"{given.shape}{hint}"
        )
    own = arrays.contiguous(given, arrays.float_type(None, given.dtype), "filters").copy()
    arrays.require_finite(own.reshape(len(own), -1), "filters", "filter")
    return own


def _checked_lam(lam: ArrayLike, filters: int) -> float | Array:
    given = arrays.real_array(lam, "lam").astype(FLOAT64)
    if given.shape not in ((), (1,), (filters,)):
        raise ValueError(
            f"lam must be a number or one per filter, ({filters},), not of shape {given.shape}"
        )
    if not (positive := given > 0).all():
        raise ValueError(f"lam must be above 0, not {given.flat[positive.argmin()]}")
    return read_only(given) if given.ndim else float(given)
