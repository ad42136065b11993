"""A stream's `push`, from compiled loops."""

from typing import Any

from llvmlite import binding
from numba import njit, types
from numba.extending import get_cython_function_address, overload

from pylca._arrays import Array


def _declared(name: str, *arguments: Any) -> Any:
    """By name, so that callers can be cached."""
    binding.add_symbol(name, get_cython_function_address("pylca.capi", name))
    return types.ExternalFunction(name, types.intc(types.uintp, *arguments))


_PUSHES = {
    types.float32: _declared("pylca_stream_push_f32", types.uintp, types.uintp),
    types.float64: _declared("pylca_stream_push_f64", types.uintp, types.uintp),
}
_FITS = _declared("pylca_stream_fits", types.uintp, types.uintp)


def _push(address: int, y: Array, out: Array) -> int:
    raise NotImplementedError  # it exists only in compiled code


@overload(_push)
def _compile_push(address, y, out):  # type: ignore[no-untyped-def]  # Numba compares annotations
    suited = all(a.ndim == 1 and a.layout == "C" and a.dtype == y.dtype for a in (y, out))
    if not suited or not out.mutable or y.dtype not in _PUSHES:
        return None
    call = _PUSHES[y.dtype]
    return lambda address, y, out: (
        _FITS(address, y.size, out.size) or call(address, y.ctypes.data, out.ctypes.data)
    )


@njit(nogil=True)  # type: ignore[untyped-decorator]
def push(address: int, y: Array, out: Array) -> int:
    """`Stream.push` on the stream with this `address`, which the caller must keep alive.

    `y` and `out` are contiguous vectors of its dtype. Returns a `pylca_status`, which is 0 for
    success.
    """
    return _push(address, y, out)
