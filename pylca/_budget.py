"""Refuses requests that would exhaust memory, before they start."""

import resource
from pathlib import Path

from pylca._errors import TooLargeError

# Asking the system takes longer than a small call does.
_ALWAYS_FITS = 1 << 26
CGROUP = Path("/sys/fs/cgroup")


def available_memory() -> int:
    """The least that the machine, a limit on the address space, and a container leave."""
    import psutil

    room = [psutil.virtual_memory().available]
    if (cap := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
        room.append(cap - psutil.Process().memory_info().vms)
    if (limit := CGROUP / "memory.max").exists() and (text := limit.read_text().strip()) != "max":
        # Cached files give way, so only the anonymous memory counts as taken.
        taken = dict(map(str.split, (CGROUP / "memory.stat").read_text().splitlines()))["anon"]
        room.append(int(text) - int(taken))
    return max(min(room), 0)


def require_memory(size: float, what: str, advice: str = "pass fewer rows at a time") -> None:
    if size > _ALWAYS_FITS and size > (available := available_memory()):
        raise TooLargeError(
            f"{what} would take {size / 1e9:,.1f} GB, and {available / 1e9:,.1f} GB of memory is "
            f"available; {advice}"
        )
