"""Dask: many rows spread over workers, or one dictionary or memory sharded across them."""

try:
    import distributed as _distributed  # noqa: F401
except ModuleNotFoundError as error:
    error.msg += "; pylca.dask needs it, and pylca's 'dask' extra installs it"
    raise

from pylca.dask._lazy import Lazy
from pylca.dask._pattern_shards import ShardedHopfield
from pylca.dask._queries import associate, energy, retrieve, step
from pylca.dask._shards import Sharded
from pylca.dask._signals import simulate, solve

__all__ = [
    "Lazy",
    "Sharded",
    "ShardedHopfield",
    "associate",
    "energy",
    "retrieve",
    "simulate",
    "solve",
    "step",
]
