"""The record of one call on one workload, with every contender's time."""

from dataclasses import dataclass, field
from typing import Any

OURS = "pylca"


@dataclass(frozen=True)
class Entry:
    contender: str
    seconds: float
    error: float | None  # None for a hardware limit, which computes no answer
    iterations: float | None = None


@dataclass
class Race:
    """The target is against the limit if there is one."""

    unit: str = ""
    measure: str = ""
    target: float = 0
    entries: list[Entry] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)  # packages that are not installed

    @classmethod
    def loaded(cls, fields: dict[str, Any]) -> "Race":
        return cls(**{**fields, "entries": [Entry(**entry) for entry in fields["entries"]]})

    def enter(self, entry: Entry) -> None:
        """Keeps each contender's best turn."""
        for place, earlier in enumerate(self.entries):
            if earlier.contender == entry.contender:
                self.entries[place] = min(earlier, entry, key=lambda turn: turn.seconds)
                return
        self.entries.append(entry)

    @property
    def ours(self) -> Entry | None:
        return next((entry for entry in self.entries if entry.contender == OURS), None)

    @property
    def others(self) -> list[Entry]:
        return [entry for entry in self.entries if entry.contender != OURS]

    @property
    def rival(self) -> Entry | None:
        limits = [entry for entry in self.others if entry.error is None]
        return min(limits or self.others, key=lambda entry: entry.seconds, default=None)

    @property
    def ratio(self) -> float | None:
        return self.rival.seconds / self.ours.seconds if self.rival and self.ours else None

    def shown(self, ratio: float) -> str:
        as_share = self.target < 1 or (self.rival is not None and self.rival.error is None)
        # Rounded down, so that a miss never looks like its target.
        hundredths = int(100 * ratio + 1e-9)
        return f"{hundredths}%" if as_share else f"{hundredths // 10 / 10}×"

    def verdict(self) -> str:
        if self.missing:
            return f"{', '.join(self.missing)} missing"
        if self.ratio is None:
            return "incomplete"
        return "met" if self.ratio >= self.target else "MISSED"
