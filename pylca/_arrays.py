"""Turns what users pass into the arrays that the kernels take, or says what is wrong with it.

The search for NaN and inf is left to the extension, which does it on all threads.
"""

import sys
from typing import Any

import numpy as np
import scipy
from numpy.typing import DTypeLike, NDArray

from pylca import _native
from pylca._budget import require_memory

Array = NDArray[Any]
DType = np.dtype[Any]

FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)


def is_sparse(value: Any) -> bool:
    # Whoever has a sparse matrix has loaded the module.
    return "scipy.sparse" in sys.modules and scipy.sparse.issparse(value)


def real_array(value: Any, name: str) -> Array:
    """`value` as an array of real numbers, without a copy where possible."""
    if type(value) is not np.ndarray:
        if is_sparse(value):
            raise TypeError(f"{name} must be dense, not a sparse matrix; pass {name}.toarray()")
        if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
            raise ValueError(f"{name} has masked entries; fill them first")
        try:
            # A PyTorch tensor that tracks gradients refuses to be read.
            value = np.asarray(value.detach() if hasattr(value, "requires_grad") else value)
        except ValueError as error:
            raise ValueError(f"{name} is not a rectangular array: {error}") from None
        except (TypeError, RuntimeError) as error:
            raise TypeError(f"{name} cannot be read as an array: {error}") from None
    array: Array = value
    kind = array.dtype.kind
    if kind in "fiub":
        return array
    if kind == "c":
        raise TypeError(f"{name} must be real, not complex")
    if kind != "O":
        raise TypeError(f"{name} must hold real numbers, not {array.dtype}")
    # pandas gives objects for nullable and mixed columns.
    try:
        return np.array([_real_item(item) for item in array.flat]).reshape(array.shape)
    except (TypeError, OverflowError) as error:
        raise TypeError(f"{name} must hold real numbers: {error}") from None


def _real_item(item: Any) -> float:
    if not hasattr(item, "__float__") or isinstance(item, str | bytes | np.complexfloating):
        raise TypeError(f"found {type(item).__name__}")
    return float(item)


def float_type(dtype: DTypeLike | None, default: DType = FLOAT64) -> DType:
    """The `dtype` argument, or else the narrowest of float32 and float64 that suits `default`."""
    if dtype is None:
        return FLOAT32 if default.kind == "f" and default.itemsize <= 4 else FLOAT64
    try:
        chosen = np.dtype(dtype)
    except TypeError:
        raise TypeError(f"dtype must be float32 or float64, not {dtype!r}") from None
    if chosen.kind != "f" or chosen.itemsize not in (4, 8):
        raise ValueError(f"dtype must be float32 or float64, not {chosen}")
    return FLOAT32 if chosen.itemsize == 4 else FLOAT64


def transposed(matrices: Array) -> Array:
    """Each of a clean stack. One thread does it, as the caller's `threads` is not known here."""
    return _native.transposed(matrices, (1, None, False))


def contiguous(array: Array, dtype: DType, name: str) -> Array:
    flags = array.flags
    if array.dtype == dtype and flags.c_contiguous and flags.aligned:
        return array
    if array.size > 1 << 20:  # naming a dtype takes microseconds
        require_memory(array.size * dtype.itemsize, f"{name} as {dtype}")
    if array.dtype == dtype:
        if array.ndim == 2 and array.size > 1 << 14 and flags.f_contiguous and flags.aligned:
            return transposed(array.T[None]).reshape(array.shape)
        return np.array(array, order="C")
    try:
        with np.errstate(all="ignore", over="raise"):
            return np.array(array, dtype=dtype, order="C")
    except FloatingPointError:
        raise ValueError(f"{name} has values too large for {dtype}") from None


def matrix(value: Any, name: str, axes: str) -> Array:
    """A two-dimensional array with no empty axis."""
    array = real_array(value, name)
    if array.ndim != 2 or array.size == 0:
        raise ValueError(f"{name} must be a non-empty matrix, {axes}, not of shape {array.shape}")
    return array


def check_shape(shape: tuple[int, ...], length: int, name: str, hint: str = "") -> None:
    if 0 < len(shape) <= 2 and shape[-1] == length:
        return
    if len(shape) == 2 and shape[0] == length:
        hint = f"; data are rows, so did you mean {name}.T?"
    raise ValueError(f"{name} must have shape ({length},) or (B, {length}), not {shape}{hint}")


def vectors(
    value: Any, length: int, dtype: DType, name: str, hints: dict[int, str] | None = None
) -> Array:
    """A C-ordered (length,) or (B, length) array.

    `hints` has something to add to the error for other lengths that users are likely to pass.
    """
    # A call on one small vector is over in microseconds, so the usual case goes first.
    ready = type(value) is np.ndarray and value.dtype is dtype and value.flags.carray
    array: Array = value if ready else real_array(value, name)
    shape = array.shape
    if shape != (length,):
        if shape == (0,):
            return np.empty((0, length), dtype)
        check_shape(shape, length, name, hints.get(shape[-1], "") if hints and shape else "")
    return array if ready else contiguous(array, dtype, name)


def rows(
    value: Any, length: int, dtype: DType, name: str, hints: dict[int, str] | None = None
) -> tuple[Array, bool]:
    """`vectors` as a (B, length) array, and whether `value` was a batch."""
    array = vectors(value, length, dtype, name, hints)
    return (array, True) if array.ndim == 2 else (array[None], False)


def require_finite(rows: Array, name: str) -> None:
    """For a matrix that the extension will not be first to read."""
    if not (finite := np.isfinite(rows).all(axis=1)).all():
        raise ValueError(f"{name} has NaN or inf in row {finite.argmin()}")


def read_only(array: Array) -> Array:
    view = array.view()
    view.flags.writeable = False
    return view
