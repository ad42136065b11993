"""The record of one call on one workload, with every implementation's time."""

from dataclasses import dataclass, field
from typing import Any

OURS = "pylca"


@dataclass(frozen=True)
class Entry:
    implementation: str
    seconds: float  # or instructions if the benchmark is `counted`, or bytes if it is of `memory`
    error: float | None  # None for a hardware limit, which computes no answer
    iterations: float | None = None


@dataclass
class Benchmark:
    """`target` is the least ratio of the baseline's time to ours that we aim for."""

    unit: str = ""
    measure: str = ""
    target: float = 0
    entries: list[Entry] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)  # packages that are not installed
    counted: bool = False
    memory: bool = False

    @classmethod
    def loaded(cls, fields: dict[str, Any]) -> "Benchmark":
        return cls(**{**fields, "entries": [Entry(**entry) for entry in fields["entries"]]})

    def add(self, entry: Entry) -> None:
        """Keeps the best time of each implementation."""
        for place, earlier in enumerate(self.entries):
            if earlier.implementation == entry.implementation:
                self.entries[place] = min(earlier, entry, key=lambda timed: timed.seconds)
                return
        self.entries.append(entry)

    @property
    def ours(self) -> Entry | None:
        return next((entry for entry in self.entries if entry.implementation == OURS), None)

    @property
    def others(self) -> list[Entry]:
        return [entry for entry in self.entries if entry.implementation != OURS]

    @property
    def baseline(self) -> Entry | None:
        """The hardware limit if one was timed, and otherwise the fastest peer."""
        limits = [entry for entry in self.others if entry.error is None]
        return min(limits or self.others, key=lambda entry: entry.seconds, default=None)

    @property
    def ratio(self) -> float | None:
        return self.baseline.seconds / self.ours.seconds if self.baseline and self.ours else None

    def shown(self, ratio: float) -> str:
        as_share = self.target < 1 or (self.baseline is not None and self.baseline.error is None)
        # Rounded down, so that a miss never looks like its target.
        hundredths = int(100 * ratio + 1e-9)
        return f"{hundredths}%" if as_share else f"{hundredths // 10 / 10}×"

    def verdict(self) -> str:
        if self.missing:
            return f"{', '.join(self.missing)} missing"
        if self.ratio is None:
            return "incomplete"
        return "met" if self.ratio >= self.target else "MISSED"
