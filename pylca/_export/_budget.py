"""What an export costs on a Cortex-M4, with GCC at -O2."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from pylca._core.arrays import FLOAT64, Array
from pylca._core.state import Record, State
from pylca._export._instructions import INSTRUCTIONS

# How often a call does each thing that INSTRUCTIONS prices.
Work = dict[str, float]

# Bounds on the code and the stack, in bytes. The tests check them.
_BYTES = {
    "euler float32": (15_000, 1_280),
    "euler float64": (26_000, 2_048),
    "euler fixed": (9_500, 768),
    "implicit float32": (6_000, 640),
    "implicit float64": (10_000, 1_024),
    "implicit fixed": (8_000, 640),
    "memory float32": (26_000, 2_048),
    "memory float64": (41_000, 2_816),
}
_SAMPLE = 32


@dataclass(frozen=True)
class Budget(Record):
    """What an export needs on a Cortex-M4, with GCC at -O2. Code and stack are upper bounds."""

    table_bytes: int
    code_bytes: int
    state_bytes: int
    """The size of one `<name>_state`, which holds all the mutable data."""
    stack_bytes: int
    operations: int
    """Multiply-adds and other arithmetic for one frame with every neuron active; for a memory, for
    one update."""
    instructions: int | None = None
    """The predicted mean over the test vector, for one frame and its synthesis; for a memory, for a
    retrieval of one update. It is None in a budget that was pickled without it."""

    @property
    def flash(self) -> int:
        """In bytes, without the test vector."""
        return self.table_bytes + self.code_bytes

    @property
    def ram(self) -> int:
        """In bytes."""
        return self.state_bytes + self.stack_bytes

    def __setstate__(self, state: State) -> None:
        super().__setstate__({"instructions": None} | state)

    def __repr__(self) -> str:
        return (
            f"Budget(flash={self.flash}, ram={self.ram}, operations={self.operations}, "
            f"instructions={self.instructions})"
        )


def budget_of(kind: str, table_bytes: int, state_bytes: int, operations: int, work: Work) -> Budget:
    code, stack = _BYTES[kind]
    instructions = sum(INSTRUCTIONS[kind].get(thing, 0) * count for thing, count in work.items())
    rounded = int(float(f"{instructions:.3g}"))
    return Budget(table_bytes, code, state_bytes, stack, operations, rounded)


def sampled(rows: Array) -> Array:
    """Enough of the rows, evenly spaced, for a mean of their work."""
    return rows[:: -(-len(rows) // _SAMPLE)]


def shortcuts(*products: tuple[Array, float], prefix: str = "") -> Work:
    """What float64, which runs in software, saves on factors that are 0 or a power of two.

    Each argument is a table, and the number of products with its entries. A saving is negative.
    """
    work: Counter[str] = Counter()
    for table, count in products:
        if table.dtype == FLOAT64 and table.size:
            mantissas = np.abs(np.frexp(table)[0])
            shares = {"zero factor": mantissas == 0, "power of two": mantissas == 0.5}
            work.subtract({prefix + key: count * own.mean() for key, own in shares.items()})
    return dict(work)


def mean_work(calls: Iterable[Work]) -> Work:
    listed = list(calls)
    total: Counter[str] = Counter()
    for work in listed:
        total.update(work)
    return {thing: count / len(listed) for thing, count in total.items()}
