"""Runs a learner over its batches."""

from collections.abc import Callable
from itertools import islice
from typing import Any

import numpy as np

from pylca import _run
from pylca._arrays import Array
from pylca._lca import SOFT
from pylca._learn._batches import Batches
from pylca._learn._learner import Coding, Learner
from pylca._penalty import Penalty
from pylca._scalars import flag, number


def train(
    learner: Learner,
    batches: Batches,
    coding: Coding,
    steps: int | None,
    callback: Callable[[int, Array], Any] | None,
    progress: bool | None,
) -> None:
    if callback is not None and not callable(callback):
        raise TypeError(f"callback must be callable, not {callback!r}")
    coding = coding._replace(lam=number(coding.lam, "lam"), nonneg=flag(coding.nonneg, "nonneg"))
    convex = Penalty(coding.activation, coding.lam, learner.atoms, coding.nonneg).convex
    # Unshrunk codes leave too little error to move atoms that are still far off.
    early = coding if convex or learner.was_given else coding._replace(activation=SOFT)
    planned = steps or (None if batches.once else batches.usual_steps)
    open_bar = _run.run(coding.threads, progress).open_bar
    bar, finished = open_bar() if open_bar else None, False
    try:
        for step, batch in enumerate(islice(batches, planned), 1):
            # A run of unknown length counts as a usual one that never reaches its last part.
            done = step / planned if planned else min(learner.steps / batches.usual_steps, 0.6)
            # Atoms that were replaced late would have no time to settle.
            learner.step(batch, early if done < 0.5 else coding, renew=done <= 0.7)
            if bar:
                bar.show(done if planned else 0)
            answer = callback and callback(learner.steps, learner.dictionary())
            if isinstance(answer, bool | np.bool_) and answer:
                break
        finished = True
    finally:
        if bar:
            bar.close(finished)
