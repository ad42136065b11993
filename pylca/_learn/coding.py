"""How learning codes its mini-batches."""

import math
from typing import Any, NamedTuple

import numpy as np

from pylca._activation.base import Activation
from pylca._core import device as devices
from pylca._core.arrays import Array
from pylca._core.scalars import count, flag, number
from pylca._dictionary.convolution import Convolution
from pylca._lca import outcomes
from pylca._lca.calls import solve_batch
from pylca._lca.data import SolutionData
from pylca._lca.one_shot import prepare_for_batch
from pylca._lca.penalty import Penalty
from pylca._lca.problem import SOFT, Problem, chosen_activation, prepare
from pylca._learn.signals import Pieces
from pylca.activations import Group, Soft

# The update needs only rough codes. These are the gaps for filters, and for costs other than norms.
_FILTER_TOL, _OTHER_TOL = 0.05, 1e-3
# The lasso's gap starts at this, and falls as the atoms settle. It is lower in proportion for codes
# of fewer than so many atoms, which are cheap, and which a large gap could leave empty.
_FIRST_TOL, _ROUGH_ACTIVE = 0.4, 16


class Coding(NamedTuple):
    """The checked arguments. Exactly one of `lam` and `k` is given."""

    lam: float | None
    k: int | None
    activation: Activation
    convex: bool
    nonneg: bool
    nonneg_atoms: bool
    pieces: Pieces
    threads: int | None
    device: str  # a name, since a Dask worker looks for that GPU on its own machine

    def stand_in(self) -> "Coding":
        """How to code early in a run.

        A cost that is not convex hardly shrinks codes, which leaves too little residual to move
        poor atoms. So `Soft` stands in for it.
        """
        return self if self.convex or self.k else self._replace(activation=SOFT, convex=True)

    def tol(self, signals_per_atom: float, active: float) -> float:
        """The gap for a step, after so many signals with so many atoms in each code."""
        if self.pieces.size:
            return _FILTER_TOL
        if not isinstance(self.activation, Soft | Group):
            return _OTHER_TOL
        rough = 1 / math.sqrt(signals_per_atom / 8 + _FIRST_TOL**-2)
        return max(rough * min(active / _ROUGH_ACTIVE, 1), _OTHER_TOL)

    def code(
        self, filters: Array, signals: Array, observed: Array | None, tol: float
    ) -> tuple[Problem, SolutionData]:
        def prepared(Phi: Any, copy: bool, gram_limit: int) -> Problem:
            given = Phi, self.lam, self.activation, self.nonneg, None, copy, gram_limit
            return prepare(*given, self.threads, False, self.k)

        Phi: Any = filters[:, 0].T
        if self.pieces.size:
            Phi = Convolution(filters, signals.shape[1:], stride=self.pieces.stride)
        problem = prepare_for_batch(
            prepared, Phi, self.activation, None, signals, observed, self.threads, None, self.k,
            False, devices.parse(self.device),
        )  # fmt: skip
        solution = solve_batch(
            problem, signals, mask=observed, tol=tol, threads=self.threads, progress=False
        )
        outcomes.refuse_failures(solution)
        return problem, solution

    def nothing_fired(self) -> str:
        cause = f"lam = {self.lam:g} is too large here" if self.lam else "no signal has a code"
        return f"no atom ever fired, so nothing was learned: {cause}"


def checked_coding(
    pieces: Pieces,
    lam: Any,
    k: Any,
    activation: Activation | None,
    nonneg: Any,
    nonneg_atoms: Any,
    threads: int | None,
    device: devices.DeviceLike,
) -> Coding:
    if lam is None and k is None:
        raise TypeError("pass lam or k, to say how sparse the codes should be")
    activation = chosen_activation(activation, lam, k, None)
    if k is not None and pieces.size:
        raise ValueError("k does not go with filter_shape; use lam")
    lam, k = None if lam is None else number(lam, "lam"), None if k is None else count(k, "k")
    nonneg, nonneg_atoms = flag(nonneg, "nonneg"), flag(nonneg_atoms, "nonneg_atoms")
    pieces.require_memory(0)  # the penalty has an entry for each atom, and Y is not read yet
    convex = k is None and Penalty(activation, lam or 0.0, pieces.atoms, nonneg).convex
    name = devices.name_of(devices.parse(device))
    return Coding(lam, k, activation, convex, nonneg, nonneg_atoms, pieces, threads, name)


def without_hidden(batch: Array) -> tuple[Array, Array | None]:
    """The batch with 0 in place of NaN, and which entries were observed, unless all were."""
    hidden = np.isnan(batch)
    return (np.where(hidden, 0, batch), ~hidden) if hidden.any() else (batch, None)
