"""What has got worse between two runs."""

from collections.abc import Iterator
from typing import Any

from bench.races import OURS, Race


def regressions(old: dict[str, Any], new: dict[str, Any], slower: float) -> Iterator[str]:
    """`slower` is the share by which a time may grow. Iterations may grow by 5%."""
    for name in "dtype", "tiny", "threads":
        if old["setting"][name] != new["setting"][name]:
            raise ValueError(f"the runs differ in {name}, so they cannot be compared")
    for name, fields in old["races"].items():
        before, after = Race.loaded(fields), Race.loaded(new["races"].get(name, {"entries": []}))
        if not before.ours:
            continue
        if not after.ours:
            yield f"{name}: not in the new run"
            continue
        growth, beside = _growth(before, after)
        if growth > 1 + slower:
            yield f"{name}: {growth:.2f} times as long {beside}"
        was, now = before.ours.iterations, after.ours.iterations
        if was and now and now > 1.05 * was:
            yield f"{name}: {now:.4g} iterations, up from {was:.4g}"
    for name, contest in old["convergence"].items():
        curves = new["convergence"].get(name, {"curves": {}})["curves"]
        for contender, curve in contest["curves"].items():
            if contender.startswith(OURS) and contender in curves:
                was, now = (_needed(own, contest["floor"]) for own in (curve, curves[contender]))
                if now > was:
                    yield f"{name}: {contender} needs {now} iterations to converge, up from {was}"


def _growth(before: Race, after: Race) -> tuple[float, str]:
    """Beside the same peer where there is one, since machines differ and drift."""
    assert before.ours and after.ours  # noqa: PT018
    growth, times = after.ours.seconds / before.ours.seconds, {e.contender: e for e in after.others}
    shared = [entry for entry in before.others if entry.contender in times]
    if not shared:
        return growth, "by the clock, with no peer in both runs"
    peer = min(shared, key=lambda entry: entry.seconds)
    return growth * peer.seconds / times[peer.contender].seconds, f"beside {peer.contender}"


def _needed(curve: dict[str, list[float]], floor: float) -> float:
    points = zip(curve["iterations"], curve["errors"], strict=True)
    return min((count for count, error in points if error <= floor), default=float("inf"))
