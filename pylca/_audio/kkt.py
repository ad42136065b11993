"""Checks a stream's final codes against the optimality (KKT) conditions of the whole recording.

At the minimum, each active atom has φᵀr = λ·sign(a). A window cannot tell whether its lookahead was
enough, since later atoms still change r. So each code is checked once the residual under it is
final too.
"""

from typing import NamedTuple

import numpy as np

from pylca._audio.codes import FilterBank
from pylca._core.arrays import Array

# The most that Σ|a|·|φᵀr − λ·sign(a)| may be, as a share of the objective. Below this, the
# excess over the minimum was at most 2% on random problems.
_MOST_VIOLATION = 0.25
# Fewer codes say too little, unless the recording has no more.
_LEAST_CODES = 200


class KktCheck(NamedTuple):
    residual: Array  # the last `taps` samples of it that are final
    waiting: Array  # the final codes that reach beyond those
    checked: int = 0
    violation: float = 0
    objective: float = 0
    passed: bool = True

    def after(
        self, bank: FilterBank, lam: Array, codes: Array, residual: Array, end: int, is_last: bool
    ) -> "KktCheck":
        """Takes the next final codes, and the next final residual, which ends at the time `end`."""
        known = np.concatenate([self.residual, residual], axis=1)
        waiting = bank.joined([self.waiting, codes])
        due = waiting[: waiting["time"].searchsorted(end - bank.taps, "right")]
        values = due["value"].astype(float)
        costs = lam[due["filter"]] * np.abs(values)
        overlaps = values * bank.correlate(due, known, end - known.shape[1])
        checked = self.checked + len(due)
        violation = self.violation + float(np.abs(overlaps - costs).sum())
        objective = self.objective + float(costs.sum() + np.square(residual).sum() / 2)
        failed = violation > _MOST_VIOLATION * objective and (is_last or checked >= _LEAST_CODES)
        return KktCheck(
            known[:, -bank.taps :],
            waiting[len(due) :],
            checked,
            violation,
            objective,
            self.passed and not failed,
        )
