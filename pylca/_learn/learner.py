"""The state of online dictionary learning, and one step of it."""

import copy
import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from pylca._core import arrays, run_options
from pylca._core.arrays import Array
from pylca._core.state import State
from pylca._learn import history, outliers, replacement
from pylca._learn.atoms import Atoms, Update
from pylca._learn.coding import Coding
from pylca._learn.shard import Request, learn_from
from pylca._learn.signals import Pieces
from pylca._learn.source import Batch, Source

# Steps between replacements, and the most steps that a trial may take.
_REPLACE_EVERY, _TRIAL_STEPS = 10, 6
# Signals for each atom between two searches for duplicates. A search costs half a product with Φ
# for each atom, so it then takes a fixed small share of the time.
_SIGNALS_PER_SEARCH = 32
# An atom is dead if it has had no code for this share of the run, in which time an average atom has
# had at least so many.
_DEAD_SHARE, _DEAD_CODES = 0.25, 100
# A trial cannot measure the effect of fewer than one atom in this many.
_LEAST_TRIED = 512


class Stage(NamedTuple):
    early: bool  # `Soft` stands in for a cost that is not convex, and heavy tails are clipped
    replaces: bool  # whether atoms may be replaced


class Trial(NamedTuple):
    """A candidate that learns beside the dictionary, with some atoms replaced."""

    atoms: Atoms
    replaced: Array
    steps: int


class Learner:
    def __init__(self, atoms: Atoms, was_given: bool, rng: np.random.Generator) -> None:
        self.atoms, self.was_given, self.rng = atoms, was_given, rng
        self.steps, self.signals, self.codes = 0, 0, 0
        self.history = history.EMPTY
        # The peaks of the latest signals that had a code. Outliers are judged against these.
        self.peaks: Array = np.empty(0)
        self.trial: Trial | None = None
        self.failed_trials = 0  # consecutive ones
        self.last_search = 0  # the signals at the time

    @classmethod
    def start(
        cls,
        source: Source,
        init: ArrayLike | None,
        dtype: DTypeLike | None,
        nonneg_atoms: bool,
        rng: np.random.Generator,
    ) -> "Learner":
        dtype, pieces = arrays.float_type(dtype, source.dtype), source.pieces
        shape = (source.width, *pieces.size) if pieces.size else (1, source.width)
        # The dictionary and a candidate, their averages, and the copies that a step makes.
        pieces.require_memory(9 * dtype.itemsize * (math.prod(shape) + 16))
        if init is None:
            start = source.sample().reshape(-1, *shape)
        else:
            start = _given(init, pieces, shape, nonneg_atoms)
        noise = 0.1 if init is None else 0
        filters = replacement.unit_filters(start, dtype, nonneg_atoms, noise, rng)
        return cls(Atoms.of(filters, bool(pieces.size)), init is not None, rng)

    def state(self) -> State:
        trial = self.trial and self.trial._asdict() | {"atoms": self.trial.atoms._asdict()}
        plain = {"atoms": self.atoms._asdict(), "rng": self.rng.bit_generator.state, "trial": trial}
        return vars(self) | plain

    @classmethod
    def from_state(cls, state: State) -> "Learner":
        rng = np.random.Generator(getattr(np.random, state["rng"]["bit_generator"])())
        rng.bit_generator.state = state["rng"]
        self, trial = cls(Atoms(**state["atoms"]), state["was_given"], rng), state["trial"]
        trial = trial and Trial(**trial | {"atoms": Atoms(**trial["atoms"])})
        vars(self).update(state, atoms=self.atoms, rng=rng, trial=trial)
        return self

    def copy(self) -> "Learner":
        """A copy that can go on learning without changing this learner."""
        twin = copy.copy(self)
        twin.rng = copy.deepcopy(self.rng)
        return twin

    def request(self, coding: Coding, stage: Stage) -> Request:
        early = stage.early and not self.was_given
        coding = coding.stand_in() if early else coding
        dictionaries = [self.atoms, self.trial.atoms] if self.trial else [self.atoms]
        tol = coding.tol(
            self.signals / coding.pieces.atoms, self.codes / self.signals if self.steps else 1
        )
        return Request(dictionaries, coding, tol, 1, self.peaks, early, 0, False, 0)

    def step(self, batch: Batch, coding: Coding, stage: Stage) -> bool:
        """Returns False if λ was too large for any code. A batch of outliers does not count."""
        restarts = self._forget_outliers()
        replaces = stage.replaces and (self.steps + 1) % _REPLACE_EVERY == 0
        dead = np.flatnonzero(self._is_dead() & replaces | (restarts and not self.was_given))
        weak = np.setdiff1d(self._atoms_to_try(coding), dead) if replaces else dead[:0]
        request = self.request(coding, stage)._replace(
            shards=batch.shards,
            new_atoms=len(dead) + len(weak),
            recentres=replaces and self.atoms.convolved,
            seed=int(self.rng.integers(2**63)),
        )
        replies = batch.map(partial(learn_from, request))
        update, *candidate = (
            own.merged([reply.updates[n] for reply in replies])
            for n, own in enumerate(request.dictionaries)
        )
        atoms = self.atoms.after(update)
        if self.trial:
            atoms = self._continue_trial(self.trial, update, candidate[0]) or atoms
        if (surroundings := replies[0].surroundings) is not None:
            moved = replacement.recentred(
                atoms.result(), coding.pieces.stride, surroundings, coding.nonneg_atoms
            )
            atoms = atoms.moved(*moved)
        if request.new_atoms:
            found = self.rng.permutation(np.concatenate([reply.residuals for reply in replies]))
            if restarts:
                found = np.resize(found, atoms.filters.shape)
            else:
                dead = dead[atoms.idle[dead] > 0]  # this batch may have used some
            atoms = self._replace(atoms, dead, weak, found, coding.nonneg_atoms)
        self.peaks = outliers.remembered(self.peaks, [reply.peaks for reply in replies])
        self.signals, self.codes = self.signals + update.positions, self.codes + update.codes
        self.atoms, self.steps = atoms, self.steps + 1
        self.history = history.appended(self.history, self.steps, update, self._is_dead().mean())
        return update.codes > 0 or any(reply.all_outliers for reply in replies)

    def dictionary(self) -> Array:
        filters = self.atoms.result()
        return filters if self.atoms.convolved else arrays.transposed(filters[None, :, 0])[0]

    def _replace(self, atoms: Atoms, dead: Array, weak: Array, found: Array, nonneg: bool) -> Atoms:
        """The residuals that were found replace the dead atoms, and then weak ones on trial."""
        new = replacement.unit_filters(found, found.dtype, nonneg, 0.1, self.rng)
        atoms, spare = atoms.replaced(dead[: len(new)], new[: len(dead)]), new[len(dead) :]
        if len(tried := weak[: len(spare)]):
            self.trial = Trial(atoms.replaced(tried, spare[: len(tried)]), tried, 0)
        return atoms

    def _is_dead(self) -> Array:
        if not self.codes:
            return np.zeros(len(self.atoms.idle), bool)
        per_code = self.signals * len(self.atoms.idle) / self.codes
        return self.atoms.idle > max(_DEAD_SHARE * self.signals, _DEAD_CODES * per_code)

    def _forget_outliers(self) -> bool:
        """Drops what was learned from outliers at the start, which could not be recognised then."""
        largest = float(self.atoms.use.max()) / math.sqrt(self.atoms.filters[0].size)
        # The limit is at least ten times the least peak, and finding it takes a sort.
        if not len(self.peaks) or largest <= 100 * self.peaks.min():
            return False
        if largest <= 10 * outliers.limits(self.peaks, False).outlier:
            return False
        self.atoms = Atoms.of(self.atoms.filters, self.atoms.convolved)
        self.trial, self.failed_trials = None, 0
        return True

    def _atoms_to_try(self, coding: Coding) -> Array:
        """The atoms to replace in the next trial.

        After each failed trial, new ones are rarer and replace a quarter as many atoms. Otherwise a
        useful atom among the replaced ones would make every trial fail.
        """
        atoms, none = self.atoms, np.empty(0, int)
        if self.signals - self.last_search < _SIGNALS_PER_SEARCH * len(atoms.use):
            return none
        if self.failed_trials and self.rng.integers(self.failed_trials**2):
            return none
        self.last_search = self.signals
        # A new atom needs some steps before its use means anything.
        mature = atoms.age >= (_REPLACE_EVERY - 1) * self.signals / self.steps
        run = run_options.run(coding.threads, False)
        weak = replacement.weak_atoms(atoms, mature, coding.pieces.stride, coding.nonneg, run)
        weak = self.rng.permutation(weak)[: max(len(weak) >> 2 * self.failed_trials, 1)]
        return weak if _LEAST_TRIED * len(weak) >= len(atoms.use) else none

    def _continue_trial(self, trial: Trial, own: Update, other: Update) -> Atoms | None:
        """Returns the candidate if it takes over.

        A new atom needs some steps to pay off, and a similar or rare atom may be useful. Neither
        dictionary had learned from this batch, so it is a held-out test. The candidate must win by
        a standard error, and by the usual gain of any replaced atoms that this batch lacks.
        """
        candidate = trial.atoms.after(other)
        usual = self.atoms.use[trial.replaced] * math.sqrt(own.positions)
        unseen = math.hypot(*usual[own.root_curvatures[trial.replaced] < usual / 2])
        with np.errstate(all="ignore"):  # if the objectives overflow, the trial fails
            excess = other.objectives - own.objectives
            wins = excess.sum() + math.hypot(*(excess - excess.mean())) + unseen * unseen / 2 <= 0
        if wins:
            self.trial, self.failed_trials = None, 0
            return candidate
        if trial.steps + 1 < _TRIAL_STEPS:
            self.trial = Trial(candidate, trial.replaced, trial.steps + 1)
        else:
            self.trial, self.failed_trials = None, self.failed_trials + 1
        return None


def _given(init: Any, pieces: Pieces, shape: tuple[int, ...], nonneg_atoms: bool) -> Array:
    given = arrays.real_array(init, "init")
    wanted = (pieces.atoms, *shape) if pieces.size else (shape[1], pieces.atoms)
    if given.shape != wanted:
        raise ValueError(f"init must have shape {wanted}, not {given.shape}")
    if not np.isfinite(given).all():
        raise ValueError("init has NaN or inf")
    if nonneg_atoms and given.min() < 0:
        raise ValueError("init has negative entries, which do not go with nonneg_atoms")
    return given if pieces.size else given.T[:, None]
