"""The modern Hopfield network."""

import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from pylca import _arrays, _native, _run
from pylca._arrays import FLOAT32, Array, DType
from pylca._budget import require_memory
from pylca._errors import ConvergenceWarning
from pylca._hopfield_history import NAMES, Recorder
from pylca._hopfield_results import Retrieval
from pylca._scalars import count, flag, number, recorded


class Hopfield:
    """A memory ξ ← X softmax(βXᵀξ) that descends −lse(β, Xᵀξ) + ½‖ξ‖² + ln(N)/β + ½max‖xᵢ‖².

    Parameters
    ----------
    patterns : array_like, (N, d)
        One pattern to a row.
    beta : float
        The inverse temperature β > 0.
    dtype : float32 or float64, optional
        The type of every state. By default float32 if `patterns` is, and otherwise float64.
    copy : bool
        False permits the memory to keep a reference to `patterns`, which must then not change.
        An array is repacked for the kernels either way.
    threads, progress
        For storing the patterns, as in `retrieve`.
    """

    def __init__(
        self,
        patterns: ArrayLike,
        beta: float,
        *,
        dtype: DTypeLike | None = None,
        copy: bool = True,
        threads: int | None = None,
        progress: bool | None = None,
    ) -> None:
        flag(copy, "copy")
        given = _arrays.matrix(patterns, "patterns", "(patterns, length)")
        self._count, self._length = given.shape
        self._beta = number(beta, "beta", positive=True)
        self._dtype = _arrays.float_type(dtype, given.dtype)
        self._hints = {self._count: "; patterns are rows, so did you mean patterns.T?"}
        self._tol = 1e-5 if self._dtype == FLOAT32 else 1e-10
        stored = _arrays.contiguous(given, self._dtype, "patterns")
        require_memory(stored.nbytes * 9 / 8 + 16 * self._count, "The patterns", "store fewer")
        native = _native.Memory32 if self._dtype == FLOAT32 else _native.Memory64
        self._memory: _native.Memory = native(stored, _run.run(threads, progress))

    @property
    def shape(self) -> tuple[int, int]:
        """(N, d): the number of patterns and their length."""
        return self._count, self._length

    @property
    def dtype(self) -> DType:
        return self._dtype

    @property
    def beta(self) -> float:
        return self._beta

    @property
    def patterns(self) -> Array:
        """A copy of the stored patterns."""
        offsets, centre = self._memory.offsets, self._memory.centre
        return np.ldexp(offsets if centre is None else offsets + centre, self._memory.exponent)

    def step(
        self,
        Q: ArrayLike,
        *,
        beta: float | None = None,
        threads: int | None = None,
        progress: bool | None = None,
    ) -> Array:
        """One update of each query, (B, d). The other arguments are as in `retrieve`."""
        queries = _arrays.vectors(Q, self._length, self._dtype, "Q", self._hints)
        require_memory(queries.nbytes, "The states")
        return self._memory.step(queries, self._beta_for(beta), _run.run(threads, progress))

    def energy(
        self,
        Q: ArrayLike,
        *,
        beta: float | None = None,
        threads: int | None = None,
        progress: bool | None = None,
    ) -> Any:
        """The energy of each query in float64, (B,). The other arguments are as in `retrieve`."""
        queries, batched = _arrays.rows(Q, self._length, self._dtype, "Q", self._hints)
        readings = self._memory.read(queries, self._beta_for(beta), _run.run(threads, progress))
        return readings["energy"].copy() if batched else readings["energy"][0]

    def retrieve(
        self,
        Q: ArrayLike,
        *,
        beta: float | None = None,
        tol: float | None = None,
        max_iter: int | None = None,
        record: str | Iterable[str] = (),
        threads: int | None = None,
        progress: bool | None = None,
    ) -> Retrieval:
        """Update each query until it stops moving.

        Parameters
        ----------
        Q : array_like, (B, d) or (d,)
        beta : float, optional
            Replaces the memory's β for this call.
        tol : float, optional
            A query stops once an update moves it by at most `tol` times the root mean square
            distance of the patterns from their mean: by default 1e-5 in float32, 1e-10 in float64.
        max_iter : int, optional
            The most updates for each query: by default 10,000.
        record : str or iterable of str
            Any of "states", "energy" and "change" (how far the latest update moved the state).
        threads : int, optional
            By default OpenMP's number, which OMP_NUM_THREADS and threadpoolctl set.
        progress : bool, optional
            Show a bar. By default one appears after two seconds, on a terminal or in a notebook.

        Warns
        -----
        ConvergenceWarning
            If a query is still moving after `max_iter` updates.
        """
        queries, batched = _arrays.rows(Q, self._length, self._dtype, "Q", self._hints)
        beta = self._beta_for(beta)
        tol = self._tol if tol is None else number(tol, "tol")
        max_iter = 10_000 if max_iter is None else count(max_iter, "max_iter")
        run = _run.run(threads, progress)
        require_memory(2 * queries.nbytes + 64 * len(queries), "The states")
        recorder = None
        if names := recorded(record, NAMES):
            quiet = run._replace(open_bar=None, open_at_once=False)
            recorder = Recorder(
                names, queries, lambda states: self._memory.read(states, beta, quiet)
            )
        states, iterations, converged, unconverged = self._memory.retrieve(
            queries, beta, tol, max_iter, recorder, run
        )
        if unconverged:
            warnings.warn(
                f"{unconverged} of {len(queries)} queries were still moving after {max_iter} "
                f"updates (the first is row {converged.argmin()}); raise max_iter, or tol "
                f"(now {tol:g})",
                ConvergenceWarning,
                stacklevel=2,
            )
        return Retrieval(
            _batched=batched,
            _states=states,
            _iterations=iterations,
            _converged=converged,
            _history=recorder.history() if recorder else {},
            _memory=self._memory,
            _beta=beta,
            _run=run,
        )

    def _beta_for(self, beta: float | None) -> float:
        return self._beta if beta is None else number(beta, "beta", positive=True)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.patterns, self._beta)

    def __repr__(self) -> str:
        return f"Hopfield(shape={self.shape}, beta={self._beta:g}, dtype={self._dtype})"
