"""The state of dictionary learning, and one step of it."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from pylca import _arrays, _lca_outcomes, _run
from pylca._activation import Activation
from pylca._arrays import Array
from pylca._budget import require_memory
from pylca._convolution import Convolution
from pylca._lca import LCA
from pylca._lca_calls import solve_batch
from pylca._lca_results import Solution
from pylca._learn import _renewal
from pylca._learn._batches import Batches

# The sums fade by (1 − 1/step) to this power, so they stand for about the latest part of the run.
_FORGETTING = 10
_RENEW_EVERY = 10


class Coding(NamedTuple):
    lam: float
    activation: Activation
    nonneg: bool
    threads: int | None


class Learner:
    """It keeps atoms as filters, (K, C, *size): a plain atom is one that fills its signal."""

    def __init__(
        self,
        batches: Batches,
        atoms: int,
        init: ArrayLike | None,
        dtype: DTypeLike | None,
        rng: np.random.Generator,
    ) -> None:
        self._convolved, self._stride = bool(batches.size), batches.stride or (1,)
        self._dtype = dtype = _arrays.float_type(dtype, batches.dtype)
        self.atoms, self.was_given, self.rng = atoms, init is not None, rng
        self._shape = (batches.width, *batches.size) if batches.size else (1, batches.width)
        taps, padded = math.prod(self._shape), atoms + -atoms % 16
        reaches = [(w - 1) // s for w, s in zip(batches.size, batches.stride, strict=True)]
        shifts = [2 * reach + 1 for reach in reaches] or [1]
        size = 4 * dtype.itemsize * padded * (atoms * math.prod(shifts) + 8 * taps)
        require_memory(size, "Learning", "ask for fewer atoms")
        self._overlaps = np.zeros((atoms, *shifts, padded), dtype)
        self._pulls = np.zeros((taps, padded), dtype)
        self._ages = np.zeros(atoms, int)
        self._unit: float | None = None
        self.steps, self._fired = 0, False
        if init is None:
            start = batches.atom_sized(atoms).reshape(atoms, *self._shape)
            self._filters = _renewal.unit_filters(start, rng, 0.1).astype(dtype)
        else:
            self._filters = _renewal.unit_filters(self._given(init, atoms), rng, 0).astype(dtype)

    def _given(self, init: ArrayLike, atoms: int) -> Array:
        given = _arrays.real_array(init, "init")
        wanted = (atoms, *self._shape) if self._convolved else (self._shape[1], atoms)
        if given.shape != wanted:
            raise ValueError(f"init must have shape {wanted}, not {given.shape}")
        if not np.isfinite(given).all():
            raise ValueError("init has NaN or inf")
        return given if self._convolved else given.T[:, None]

    def dictionary(self) -> Array:
        return self._filters.copy() if self._convolved else self._filters[:, 0].T.copy()

    def require_firing(self, lam: float) -> None:
        if not self._fired:
            raise ValueError(
                f"no atom ever fired, so nothing was learned: lam = {lam:g} is too large here"
            )

    def step(self, batch: Array, coding: Coding, renew: bool) -> None:
        """The dictionary changes at once at the end, so an interruption leaves it whole."""
        filters, batch = self._filters.copy(), _arrays.contiguous(batch, self._dtype, "Y")
        # The sums hold squares of the data, which must stay in range.
        if self._unit is None and batch.any():
            self._unit = math.ldexp(1, math.frexp(np.abs(batch).max())[1] - 1)
        own = Convolution(
            filters,
            batch.shape[1:] if self._convolved else self._shape,
            stride=self._stride,
            padding="same" if self._convolved else "valid",
        )
        Phi = own if self._convolved else filters[:, 0].T
        quietly: dict[str, Any] = {"threads": coding.threads, "progress": False}
        net = LCA(Phi, coding.lam, coding.activation, nonneg=coding.nonneg, **quietly)
        # Codes need only be good enough to show the way.
        tol = 0.05 if self._convolved else 1e-3
        solution = solve_batch(net, batch, None, None, None, tol, None, **quietly)
        _lca_outcomes.refuse_failures(solution)
        indptr, indices, data = solution._sparse
        unit, steps = self._dtype.type(self._unit or 1), self.steps + 1
        net._dictionary.native.learn(
            own._geometry,
            self._overlaps.reshape(-1, self._overlaps.shape[-1]),
            self._pulls,
            (1 - 1 / steps) ** _FORGETTING,
            solution._signals / unit,
            (indptr, indices, data / unit),
            filters.reshape(len(filters), -1),
            _run.run(1, False),
        )
        self._ages += 1
        if renew and steps % _RENEW_EVERY == 0:
            errors = batch - net.reconstruct(solution.sparse, **quietly)
            self._renew(filters, solution, errors if self._convolved else errors[:, None])
        self._filters, self.steps, self._fired = filters, steps, self._fired or len(data) > 0

    def _renew(self, filters: Array, solution: Solution, errors: Array) -> None:
        count = len(filters)
        use = self._overlaps.reshape(count, -1, self._overlaps.shape[-1])
        use = use[:, use.shape[1] // 2].diagonal()
        stride = self._stride if self._convolved else None
        changed = _renewal.recentre(filters, stride, solution.codes, errors) if stride else use[:0]
        worn = _renewal.worn_out(filters, use, self._ages, stride)
        if len(worn):
            fresh = _renewal.loudest_pieces(errors, self._shape[1:], self._stride, len(worn))
            worn = worn[: len(fresh)]
            filters[worn] = _renewal.unit_filters(fresh, self.rng, 0.01)
        changed = np.union1d(changed, worn).astype(int)
        self._overlaps[changed] = self._overlaps[..., changed] = self._pulls[:, changed] = 0
        self._ages[changed] = 0
