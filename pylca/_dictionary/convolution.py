"""A dictionary of filters at every position of a signal."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from pylca._core import arrays
from pylca._core.arrays import Array, DType, read_only
from pylca._core.scalars import count
from pylca._core.state import State, current, versioned
from pylca._core.wrapper import Wrapper

PADDINGS = ("same", "valid", "circular", "causal")
_FEW_CHANNELS = 4  # as in stereo sound, or an image with colours and transparency


class Axis(NamedTuple):
    """Where the filters lie along one dimension of the signal."""

    extent: int  # of the signal
    size: int  # of a filter
    stride: int
    before: int  # the padding before the signal
    positions: int

    @property
    def after(self) -> int:
        """How far the last filter reaches beyond the signal. It is negative if it ends before."""
        return (self.positions - 1) * self.stride + self.size - self.before - self.extent


def placed(extent: int, size: int, stride: int, padding: str) -> Axis:
    if padding == "valid":
        return Axis(extent, size, min(stride, extent), 0, (extent - size) // stride + 1)
    before = size - 1 if padding == "causal" else (size - 1) // 2
    return Axis(extent, size, min(stride, extent), before, (extent - 1) // stride + 1)


def placed_axes(
    extents: Sequence[int], size: Sequence[int], stride: Sequence[int], padding: str
) -> list[Axis]:
    """`placed` along each dimension, once the arguments are known to go together."""
    if len(stride) != len(size):
        raise ValueError(f"stride must be one number or {len(size)}, not {tuple(stride)}")
    if not isinstance(padding, str) or padding not in PADDINGS:
        raise ValueError(
            f"padding must be one of {', '.join(map(repr, PADDINGS))}, not {padding!r}"
        )
    axes = [placed(*axis, padding) for axis in zip(extents, size, stride, strict=True)]
    if padding in ("valid", "circular") and any(axis.size > axis.extent for axis in axes):
        raise ValueError(
            f"filters of size {tuple(size)} are larger than the signal, {tuple(extents)}, which "
            'only padding="same" and "causal" allow'
        )
    return axes


class Geometry(NamedTuple):
    """A convolution's sizes, as the extension takes them.

    `axes` has three rows, with any unused axes first. Each row is an `Axis`.
    """

    axes: Array
    channels: int
    filters: int
    circular: bool

    @staticmethod
    def of(axes: Sequence[Axis], channels: int, filters: int, circular: bool) -> "Geometry":
        unused = [Axis(1, 1, 1, 0, 1)] * (3 - len(axes))
        return Geometry(np.array([*unused, *axes], np.int64), channels, filters, circular)


def sizes(value: Any, name: str) -> tuple[int, ...]:
    if not isinstance(value, Sequence | np.ndarray) or np.ndim(value) != 1:
        raise TypeError(f"{name} must be a sequence of integers, not {value!r}")
    return tuple(count(size, f"each of {name}") for size in value)


def _reading(
    filters: tuple[int, ...], signal: tuple[int, ...]
) -> tuple[int, tuple[int, ...], tuple[int, ...]]:
    """The channels, the signal's extents and a filter's size. Either shape may lack the channel."""
    own, extents = filters[1:], signal
    if len(own) == len(signal) + 1 and own[0] == 1:
        extents = (1, *signal)
    elif len(own) == len(signal) - 1 and signal[0] == 1:
        own = (1, *own)
    elif len(own) == len(signal) == 1:
        own, extents = (1, *own), (1, *signal)
    elif len(own) == len(signal) > 1 and own[0] != signal[0]:
        _refuse_wrong_channels(own, signal)
        own, extents = (1, *own), (1, *signal)
    if len(own) != len(extents) or 0 in filters:
        raise ValueError(
            "filters must be (K, C, *size) for signals (C, *shape), or for one channel (K, *size), "
            f"with no empty axis, not {filters} for signals of shape {signal}"
        )
    if not 2 <= len(extents) <= 4:
        raise ValueError(
            "signal_shape must be (channels, *shape) with 1 to 3 dimensions after the channels, "
            f"not {signal}"
        )
    return own[0], extents[1:], own[1:]


def _refuse_wrong_channels(own: tuple[int, ...], signal: tuple[int, ...]) -> None:
    """First sizes that differ mean one channel, unless a mistake in the channels is likelier."""
    last = own[0] == signal[-1] <= _FEW_CHANNELS
    if last or len(own) > 3 or signal[0] <= _FEW_CHANNELS or not 1 < own[0] < signal[0]:
        hint = "; channels come first" * (own[0] == signal[-1])
        hint += f"; for one channel, pass signal_shape={(1, *signal)}" * (len(own) <= 3)
        raise ValueError(f"filters have {own[0]} channels, but signal_shape has {signal[0]}{hint}")


def filter_bank(own: "Convolution") -> tuple[Array, tuple[int, ...]]:
    """The filters as (K, C, *size) however they were given, and the extents of a signal."""
    channels, extents, size = _reading(own.filters.shape, own.signal_shape)
    return own.filters.reshape(-1, channels, *size), extents


class Convolution(Wrapper[Geometry]):
    """Φ for signals (C, *shape) and codes (K, *out), in 1 to 3 dimensions. Pass it to `LCA`.

    Φᵀ is PyTorch's `conv1d`, `conv2d` or `conv3d`, which correlates, and Φ is its adjoint.

    Parameters
    ----------
    filters : array_like, (K, C, *size), or (K, *size) for one channel
        They are copied, and may have any norm.
    signal_shape : tuple of int
        (C, *shape), or just `shape` for one channel. Reconstructions have this shape. If it and a
        filter have as many axes and the same first size, that size is C.
    stride : int, or one for each dimension
    padding : "same", "valid", "circular" or "causal"
        "valid" keeps each filter inside the signal. "same" pads with (size − 1) // 2 zeros before
        and size // 2 after, at any stride, and "circular" pads as much by wrapping around.
        "causal" pads with size − 1 zeros before and none after, so each position is that of a
        filter's last tap. Only with "same" and "causal" may a filter be longer than the signal.
    """

    def __init__(
        self,
        filters: ArrayLike,
        signal_shape: Sequence[int],
        *,
        stride: int | Sequence[int] = 1,
        padding: str = "same",
    ) -> None:
        given = arrays.real_array(filters, "filters")
        self._signal_shape = sizes(signal_shape, "signal_shape")
        channels, extents, size = _reading(given.shape, self._signal_shape)
        self._stride = sizes(stride if np.ndim(stride) else [stride] * len(size), "stride")
        axes = placed_axes(extents, size, self._stride, padding)
        self._padding = padding
        self._filters = arrays.contiguous(
            given, arrays.float_type(None, given.dtype), "filters"
        ).copy()
        if not (finite := np.isfinite(self._filters).reshape(len(given), -1).all(axis=1)).all():
            raise ValueError(f"filters has NaN or inf in filter {finite.argmin()}")
        self._code_shape = (len(given), *(axis.positions for axis in axes))
        self._inner = Geometry.of(axes, channels, len(given), padding == "circular")

    @property
    def filters(self) -> Array:
        """In the shape that they were given."""
        return read_only(self._filters)

    @property
    def signal_shape(self) -> tuple[int, ...]:
        return self._signal_shape

    @property
    def code_shape(self) -> tuple[int, ...]:
        """(K, *out)."""
        return self._code_shape

    @property
    def stride(self) -> tuple[int, ...]:
        return self._stride

    @property
    def padding(self) -> str:
        return self._padding

    @property
    def shape(self) -> tuple[int, int]:
        """(M, N): the number of entries in a signal, and in its code."""
        return math.prod(self._signal_shape), math.prod(self._code_shape)

    @property
    def dtype(self) -> DType:
        return self._filters.dtype

    def __getstate__(self) -> State:
        names = "filters", "signal_shape", "stride", "padding"
        return versioned(**{name: getattr(self, name) for name in names})

    def __setstate__(self, state: State) -> None:
        Convolution.__init__(self, **current("Convolution", state))

    def __repr__(self) -> str:
        return (
            f"Convolution(filters={self._filters.shape}, signal_shape={self._signal_shape}, "
            f"stride={self._stride}, padding={self._padding!r})"
        )
