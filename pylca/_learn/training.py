"""Runs a learner over its batches."""

from collections.abc import Callable
from typing import Any

import numpy as np

from pylca._core import run_options
from pylca._core.arrays import Array
from pylca._learn import history
from pylca._learn.coding import Coding
from pylca._learn.learner import Learner
from pylca._learn.schedule import Schedule, UntilSettled
from pylca._learn.source import Source


def train(
    learner: Learner,
    source: Source,
    coding: Coding,
    steps: int | None,
    callback: Callable[[int, Array], Any] | None,
    progress: bool | None,
) -> bool:
    """Returns False if λ was too large for any code."""
    if callback is not None and not callable(callback):
        raise TypeError(f"callback must be callable, not {callback!r}")
    if coding.threads is None:
        coding = coding._replace(threads=source.threads)
    fixed = steps or source.once
    schedule = Schedule(learner, steps) if fixed else UntilSettled(learner, source, coding)
    open_bar = run_options.run(coding.threads, progress).open_bar
    bar, finished, fired = open_bar() if open_bar else None, False, False
    try:
        for batch in source:
            fired |= learner.step(batch, coding, schedule.stage())
            schedule.advance()
            if bar:
                bar.show_note(history.latest(learner.history))
                bar.show(schedule.done)
            answer = callback and callback(learner.steps, learner.dictionary())
            if schedule.done >= 1 or (isinstance(answer, bool | np.bool_) and answer):
                break
        finished = True
    finally:
        if bar:
            bar.close(finished)
    return fired
