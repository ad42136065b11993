"""The stages of a run, and when it ends."""

import numpy as np

from pylca._core import arrays
from pylca._core.arrays import Array
from pylca._learn import history
from pylca._learn.coding import Coding, without_hidden
from pylca._learn.learner import Learner, Stage
from pylca._learn.shard import Request, without_outliers
from pylca._learn.source import Source

# The share of a run that is early. Atoms that were replaced after the second share would have no
# time to settle.
_EARLY_UNTIL, _REPLACES_UNTIL = 0.5, 0.75
# The early steps if the data can be read only once, so that their end is unknown.
_EARLY_STEPS = 200
# The held-out objective is measured three times for each doubling of the steps.
_SPACING = 2 ** (1 / 3)
# It has stopped falling once the second half of the steps gained less than both this share of the
# whole gain and this share of the objective.
_OF_GAIN, _OF_OBJECTIVE = 0.05, 0.02
# A gain also counts as none below these shares of the objective, and of its first value.
_NONE_OF_OBJECTIVE, _NONE_OF_FIRST = 2e-3, 1e-5
# The objective of filters varies by about this share from step to step.
_NONE_FOR_FILTERS = 0.01
# A small dictionary can rest for a while, until a replaced atom leads on. So a run takes at least
# this many steps, or fewer for filters.
_LEAST_STEPS, _LEAST_FILTER_STEPS = 300, 180
# A large one takes fewer still, down to the second number, once a product of all its signals with Φ
# would cost this many multiply-adds.
_LEAST_WORK, _LEAST_LARGE_STEPS = 2e9, 16
# The gap of the held-out codes. Their objective is off by far less.
_HELD_OUT_TOL = 0.05


class Schedule:
    """A run of so many steps. Without a number it lasts for one reading of the data."""

    def __init__(self, learner: Learner, steps: int | None) -> None:
        self._learner, self._steps = learner, steps
        self.done = 0.0  # the share of the run, or a guess at it

    def stage(self) -> Stage:
        if not self._steps:
            return Stage(self._learner.steps < _EARLY_STEPS, True)
        done = (self._learner.steps + 1) / self._steps
        return Stage(done < _EARLY_UNTIL, done <= _REPLACES_UNTIL)

    def advance(self) -> None:
        """Called after each step."""
        if self._steps:
            self.done = self._learner.steps / self._steps


class UntilSettled:
    """A run that lasts until the held-out objective stops falling.

    If `Soft` stands in at first, that happens twice: for it, and then for the real cost.
    """

    def __init__(self, learner: Learner, source: Source, coding: Coding) -> None:
        self._learner, self._source, self._coding, self.done = learner, source, coding, 0.0
        self._stands_in = not learner.was_given and coding.stand_in() is not coding
        self._whole_gain = 0.0
        self._begin()

    def _begin(self) -> None:
        self._began = self._learner.steps
        self._start: Array | None = self._learner.atoms.result()  # until it has been measured
        self._signals: list[Array] = []
        self._objectives: dict[int, float] = {}  # by the steps since then

    def stage(self) -> Stage:
        done = self._least_done()
        # Filters take dozens of steps to recover from a change, and the run may end at any time.
        replaces = not self._coding.pieces.size or done <= _REPLACES_UNTIL
        return Stage(self._stands_in or done < _EARLY_UNTIL, replaces)

    def advance(self) -> None:
        learner, steps = self._learner, self._learner.steps - self._began
        if not self._source.held_out or steps < max(_SPACING * max(self._objectives, default=0), 4):
            return
        request = learner.request(self._coding, Stage(self._stands_in, True))
        if self._start is not None:
            # Scaled once, so that the objectives that are compared are of the same signals.
            self._signals = [_scaled(own, request) for own in self._source.held_out]
            self._objectives[0], self._start = self._measure(self._start, request), None
        self._objectives[steps] = self._measure(learner.atoms.result(), request)
        learner.history = history.with_held_out(learner.history, self._objectives[steps])
        # The real cost gets at least a quarter of the steps of its stand-in.
        least = min(self._least_done(), self._source.read, 4 * steps / (self._began or 1))
        settled = min(self._settled(steps), least)
        self.done = max(self.done, settled / 2 if self._stands_in else settled)
        if settled >= 1 and self._stands_in:
            self._stands_in = False
            self._begin()

    def _least_done(self) -> float:
        """The share of the shortest run that is done."""
        steps, work = self._learner.steps, self._learner.signals * self._learner.atoms.filters.size
        if self._coding.pieces.size:
            return steps / _LEAST_FILTER_STEPS
        return max(steps / _LEAST_STEPS, min(work / _LEAST_WORK, steps / _LEAST_LARGE_STEPS))

    def _settled(self, steps: int) -> float:
        """1 once the objective has stopped falling. Before that, gains fall about as 1/steps."""
        objectives, now = self._objectives, self._objectives[steps]
        gain = objectives[max(step for step in objectives if 2 * step <= steps)] - now
        self._whole_gain = max(self._whole_gain, max(objectives.values()) - now)
        share = _NONE_FOR_FILTERS if self._coding.pieces.size else _NONE_OF_OBJECTIVE
        none = max(share * now, _NONE_OF_FIRST * objectives[0])
        small = max(min(_OF_GAIN * self._whole_gain, _OF_OBJECTIVE * now), none)
        return small / gain if gain > small else 1

    def _measure(self, filters: Array, request: Request) -> float:
        coding, objectives = request.coding, []
        for signals in self._signals:
            own = without_hidden(arrays.contiguous(signals, filters.dtype, "Y"))
            solution = coding.code(filters, *own, min(request.tol, _HELD_OUT_TOL))[1]
            objectives.append(solution.reports["objective"])
        return float(np.concatenate(objectives).mean())


def _scaled(signals: Array, request: Request) -> Array:
    """The signals with their outliers scaled down. Hidden entries stay NaN."""
    return np.where(np.isnan(signals), np.nan, without_outliers(np.nan_to_num(signals), request)[0])
