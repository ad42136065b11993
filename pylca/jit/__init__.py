"""Numba: a user's own activation in the C++ engine, and kernels for users' own compiled loops."""

try:
    import numba as _numba  # noqa: F401
except ModuleNotFoundError as error:
    error.msg += "; pylca.jit needs it, and pylca's 'jit' extra installs it"
    raise

from pylca.jit._activation import activation
from pylca.jit._hopfield import hopfield_step
from pylca.jit._lca import lca_active_step, lca_step, soft_threshold
from pylca.jit._stream import push

__all__ = ["activation", "hopfield_step", "lca_active_step", "lca_step", "push", "soft_threshold"]
