"""Refuses requests that would exhaust memory, before they start."""

from pylca._errors import TooLargeError

# Asking the system takes longer than a small call does.
_ALWAYS_FITS = 1 << 26


def available_memory() -> int:
    import psutil

    return psutil.virtual_memory().available


def require_memory(size: float, what: str, advice: str = "pass fewer rows at a time") -> None:
    if size > _ALWAYS_FITS and size > (available := available_memory()):
        raise TooLargeError(
            f"{what} would take {size / 1e9:,.1f} GB, and {available / 1e9:,.1f} GB of memory is "
            f"available; {advice}"
        )
