"""The C API as Cython imports it; `capi.pxd` declares it."""

from pylca import _native

__pyx_capi__ = _native.c_api()
