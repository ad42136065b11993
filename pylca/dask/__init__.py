"""Dask: many signals spread over workers, or one dictionary sharded across them."""

try:
    import distributed as _distributed  # noqa: F401
except ModuleNotFoundError as error:
    error.msg += "; pylca.dask needs it, and pylca's 'dask' extra installs it"
    raise

from pylca.dask._shards import Sharded
from pylca.dask._signals import Lazy, simulate, solve

__all__ = ["Lazy", "Sharded", "simulate", "solve"]
