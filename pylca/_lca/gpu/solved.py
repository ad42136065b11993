"""What the solvers on tensors return."""

from typing import NamedTuple

from torch import Tensor


class Solved(NamedTuple):
    codes: Tensor  # (B, N)
    finished: Tensor  # the other rows are for the CPU engine, and their codes are only a start
    reports: dict[str, Tensor]  # fields of the engine's reports, each (B,)
