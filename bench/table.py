"""The table of ratios."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from pylca._arrays import Array

OURS = "pylca"


def relative_error(answer: ArrayLike, exact: Array) -> float:
    return float(
        np.abs(np.asarray(answer).reshape(exact.shape) - exact).max() / np.abs(exact).max()
    )


@dataclass(frozen=True)
class Entry:
    contender: str
    seconds: float
    error: float | None  # None for a hardware limit, which computes no answer


@dataclass
class Race:
    """One call on one workload. The target is against the limit if there is one."""

    unit: str
    measure: str
    target: float
    entries: list[Entry] = field(default_factory=list)

    def enter(self, entry: Entry) -> None:
        """Keeps each contender's best turn."""
        for place, earlier in enumerate(self.entries):
            if earlier.contender == entry.contender:
                self.entries[place] = min(earlier, entry, key=lambda turn: turn.seconds)
                return
        self.entries.append(entry)

    def verdict(self) -> str:
        ours = [entry for entry in self.entries if entry.contender == OURS]
        others = [entry for entry in self.entries if entry.contender != OURS]
        limits = [entry for entry in others if entry.error is None]
        if not ours or not others:
            return "incomplete"
        rival = min(limits or others, key=lambda entry: entry.seconds)
        ratio = rival.seconds / ours[0].seconds
        form = "{:.0%}" if limits or self.target < 1 else "{:.1f}x"
        outcome = "met" if ratio >= self.target else "MISSED"
        return (
            f"{form.format(ratio)} {rival.contender}; target {form.format(self.target)} {outcome}"
        )


def lines(races: dict[str, Race]) -> Iterator[str]:
    for name, race in races.items():
        yield f"{name}: {race.verdict()}"
        ours = next((entry.seconds for entry in race.entries if entry.contender == OURS), None)
        for entry in race.entries:
            ratio = f"{entry.seconds / ours:7.2f}x" if ours else ""
            error = "" if entry.error is None else f"  {race.measure} {entry.error:.4g}"
            time = f"{1e6 * entry.seconds:11.3f} µs/{race.unit:<12}"
            yield f"    {entry.contender:<26}{time}{ratio}{error}"
