"""The names of the methods that the planners choose among, and a way to overrule the planners."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from pylca import _native

# The methods of the GPU back end, whose bits follow those of the extension's.
_ON_GPU: dict[str, tuple[str, ...]] = {
    "solve": ("gpu-working-set", "gpu-ols"),
    "retrieve": ("gpu-attention", "gpu-full-list"),
    "simulate": ("gpu-gram-rows", "gpu-sparse-convolution", "gpu-products"),
}
NAMES = {call: (*_native.METHODS[call], *own) for call, own in _ON_GPU.items()}


def bit(call: str, name: str) -> int:
    return 1 << NAMES[call].index(name)


def describe(call: str, bits: int) -> str:
    """A result's `method`: the names in a set that the extension reports, joined by "+"."""
    return "+".join(name for place, name in enumerate(NAMES[call]) if bits >> place & 1)


def union(call: str, descriptions: Iterable[str]) -> str:
    """The `method` of a result that was joined from parts with these methods."""
    names = {name for description in descriptions for name in description.split("+") if name}
    known = [name for name in NAMES[call] if name in names]
    return "+".join([*known, *sorted(names.difference(known))])


@contextmanager
def override(call: str, force: Iterable[str] = (), disable: Iterable[str] = ()) -> Iterator[None]:
    """For tests and benchmarks: in every thread, use or avoid methods whatever they cost.

    `call` is "solve", "simulate" or "retrieve". A method is still used only where it applies, and
    avoided only where another gives the right answer.
    """
    names, apply = _native.METHODS[call], getattr(_native, f"override_{call}")
    apply(*(sum({1 << names.index(name) for name in group}) for group in (force, disable)))
    try:
        yield
    finally:
        apply(0, 0)
