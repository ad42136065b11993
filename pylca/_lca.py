"""The Locally Competitive Algorithm."""

import math
from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from pylca import _arrays, _lca_inputs, _lca_outcomes, _native, _run
from pylca._activation import Activation
from pylca._arrays import FLOAT32, Array, DType
from pylca._budget import require_memory, total_memory
from pylca._lca_history import NAMES, empty_history
from pylca._lca_results import Simulation, Solution
from pylca._penalty import Penalty, least_silencing_lam
from pylca._scalars import count, flag, number, recorded
from pylca._spectral import squared_norm
from pylca.activations import Group, Soft

_SOFT = Soft()


class LCA:
    """A network τu̇ = Φᵀy − u − (ΦᵀΦ − I)a, a = T(u), that descends ½‖y − Φa‖² + Σ λₙC(aₙ).

    Parameters
    ----------
    Phi : array_like, (M, N)
        The dictionary, one atom to a column. Atoms may have any norm.
    lam : float or array_like, (N,)
        The threshold λ ≥ 0, for all atoms or for each; with `Group`, for each group.
    activation : Activation
        The activation T, which sets the cost C: one of `pylca.activations`, or your own from
        `pylca.jit.activation`.
    nonneg : bool
        Allow only codes that are at least 0.
    dtype : float32 or float64, optional
        The type of every array in and out. By default float32 if `Phi` is, and otherwise float64.
    copy : bool
        False permits the network to keep a reference to `Phi`, which must then not change. A dense
        dictionary is repacked for the kernels either way.
    gram_limit : int, optional
        The most bytes to spend on caching ΦᵀΦ; by default a quarter of the machine's memory.
        Without the cache the results are as exact, but much slower.
    threads, progress
        For computing ΦᵀΦ, as in `solve`.
    """

    def __init__(
        self,
        Phi: ArrayLike,
        lam: ArrayLike,
        activation: Activation = _SOFT,
        *,
        nonneg: bool = False,
        dtype: DTypeLike | None = None,
        copy: bool = True,
        gram_limit: int | None = None,
        threads: int | None = None,
        progress: bool | None = None,
    ) -> None:
        if not isinstance(activation, Activation):
            raise TypeError(
                "activation must be an instance such as pylca.Soft(), or a function wrapped by "
                f"pylca.jit.activation, not {activation!r}"
            )
        flag(copy, "copy")
        given = _arrays.matrix(Phi, "Phi", "(signal length, atoms)")
        self._length, self._atoms = length, atoms = given.shape
        if atoms >= 2**31:
            raise ValueError(f"Phi may have at most 2**31 - 1 atoms, not {atoms}")
        self._dtype = _arrays.float_type(dtype, given.dtype)
        self._gram_limit = None if gram_limit is None else count(gram_limit, "gram_limit", 0)
        self._squared_norm: float | None = None
        self._hints = {atoms: "; Phi holds atoms as columns, so did you mean Phi.T?"}
        self._tol = 1e-4 if self._dtype == FLOAT32 else 1e-8
        self._max_iter = 1000 + 50 * min(length, atoms) + atoms

        native = _native.Dictionary32 if self._dtype == FLOAT32 else _native.Dictionary64
        limit = total_memory() // 4 if self._gram_limit is None else self._gram_limit
        gram = native.cache_bytes(atoms, length)
        # One copy for the kernels, and at worst another on the way to it.
        size = 2 * atoms * (length + 32) * self._dtype.itemsize + (gram if gram <= limit else 0)
        require_memory(size, "Phi and its Gram matrix", "lower gram_limit, or use fewer atoms")
        self._penalty = Penalty(activation, lam, atoms, flag(nonneg, "nonneg"))
        columns = _arrays.contiguous(given.T, self._dtype, "Phi")
        self._dictionary: _native.Dictionary = native(columns, limit, _run.run(threads, progress))
        # These activations add codes to correlations, whose ratio is the square of Φ's scale.
        if abs(self._dictionary.exponent) > 200 and not isinstance(activation, Soft | Group):
            raise ValueError(f"{activation} needs Phi's largest entry within 1e-60 to 1e60")

    @property
    def shape(self) -> tuple[int, int]:
        """(M, N): the length of a signal and the number of atoms."""
        return self._length, self._atoms

    @property
    def dtype(self) -> DType:
        return self._dtype

    @property
    def dictionary(self) -> Array:
        """A copy of Φ in the network's dtype."""
        return np.ldexp(self._dictionary.atoms.T, self._dictionary.exponent)

    @property
    def lam(self) -> float | Array:
        return self._penalty.lam

    @property
    def activation(self) -> Activation:
        return self._penalty.activation

    @property
    def nonneg(self) -> bool:
        return self._penalty.nonneg

    @property
    def max_step(self) -> float:
        """The largest dt/τ at which the objective cannot rise: min(1, 2/(1 + α(‖Φ‖² − 1))).

        α is the largest slope of T. Where T jumps it counts as 1, and the objective may rise.
        """
        return self._safe_rate(self._penalty.slope)

    def _safe_rate(self, slope: float) -> float:
        if self._squared_norm is None:
            unit = math.ldexp(1.0, self._dictionary.exponent)
            self._squared_norm = squared_norm(self._dictionary.atoms) * unit * unit
        return min(1.0, 2 / (1 + slope * max(self._squared_norm - 1, 0)))

    def solve(
        self,
        Y: ArrayLike,
        *,
        lam: ArrayLike | None = None,
        init: Any = None,
        tol: float | None = None,
        max_iter: int | None = None,
        threads: int | None = None,
        progress: bool | None = None,
    ) -> Solution:
        """Find the network's fixed point for each signal, and certify it with a duality gap.

        A cost that is not convex has no gap, and may have many fixed points. This finds one of
        them, by descent from `init`.

        Parameters
        ----------
        Y : array_like, (B, M) or (M,)
        lam : float or array_like, (N,), optional
            Replaces the network's λ for this call.
        init : array_like or sparse, (B, N) or (N,), optional
            Codes to start from.
        tol : float, optional
            The relative gap to reach, or without a gap the residual: by default 1e-4 in float32
            and 1e-8 in float64.
        max_iter : int, optional
            The most passes over the atoms for each signal: by default 1000 + 50·min(M, N) + N.
        threads : int, optional
            By default OpenMP's number, which OMP_NUM_THREADS and threadpoolctl set.
        progress : bool, optional
            Show a bar. By default one appears after two seconds, on a terminal or in a notebook.

        Warns
        -----
        ConvergenceWarning
            If a signal does not reach `tol`.
        """
        signals, batched = _arrays.rows(Y, self._length, self._dtype, "Y", self._hints)
        penalty = self._penalty if lam is None else self._penalty.with_lam(lam)
        if init is not None:
            signals, init, batched = _lca_inputs.pair_with_signals(
                signals, batched, init, self._atoms, "init"
            )
        tol = self._tol if tol is None else min(number(tol, "tol"), 1.0)
        max_iter = self._max_iter if max_iter is None else count(max_iter, "max_iter")
        run = _run.run(threads, progress)
        require_memory(signals.nbytes + 64 * len(signals), "The solution")
        sparse, reports, unconverged, kept = self._dictionary.solve(
            signals, penalty.native, init, tol, max_iter, run
        )
        if unconverged:
            _lca_outcomes.report_solve(reports, self._dtype, tol, max_iter)
        return Solution(
            _batched=batched,
            _sparse=sparse,
            _reports=reports,
            _atoms=self._atoms,
            _network=self,
            _signals=kept,
            _penalty=penalty,
            _run=run,
        )

    def simulate(
        self,
        Y: ArrayLike,
        steps: int,
        *,
        dt: float | None = None,
        tau: float = 1.0,
        lam: ArrayLike | None = None,
        lam_start: ArrayLike | None = None,
        u0: Any = None,
        tol: float | None = None,
        record: str | Iterable[str] = (),
        every: int = 1,
        neurons: ArrayLike | slice | None = None,
        threads: int | None = None,
        progress: bool | None = None,
    ) -> Simulation:
        """Integrate the network by forward Euler: u ← u + (dt/τ)(Φᵀy − u − (ΦᵀΦ − I)a).

        Parameters
        ----------
        Y : array_like, (B, M) or (M,)
        steps : int
        dt, tau : float
            The step and the time constant. By default dt/τ is min(0.1, 0.9·`max_step`).
        lam : float or array_like, (N,), optional
            Replaces the network's λ for this call.
        lam_start : float or array_like, (N,), optional
            λ falls geometrically from this to `lam`, which it reaches after steps // 2 steps.
        u0 : array_like, (B, N) or (N,), optional
            The starting states, by default 0. One signal may go with many starts.
        tol : float, optional
            Stop each signal at the first state, with λ fallen, whose `residual` is at most this.
        record : str or iterable of str
            Any of "states", "codes", "objective", "error" (‖y − Φa‖), "active" and "residual".
        every : int
            Record at step 0 and at every multiple of this.
        neurons : indices, slice or boolean mask, optional
            The neurons whose states and codes are recorded.
        threads, progress
            As in `solve`.

        Raises
        ------
        ValueError
            If dt is above the safe step and the run blows up.
        """
        signals, batched = _arrays.rows(Y, self._length, self._dtype, "Y", self._hints)
        atoms = self._atoms
        steps, every = count(steps, "steps", 0), count(every, "every")
        penalty = self._penalty if lam is None else self._penalty.with_lam(lam)
        falling, slope = None, penalty.slope
        if lam_start is not None:
            falling = penalty.activation._weights(lam_start, atoms, "lam_start")
            _lca_inputs.check_fall(falling, penalty.weights)
            slope = max(slope, penalty.activation._regularity(falling, penalty.nonneg)[0])
        if u0 is not None:
            signals, u0, batched = _lca_inputs.pair_with_signals(signals, batched, u0, atoms, "u0")
        tol = None if tol is None else number(tol, "tol")
        picked = None if neurons is None else _lca_inputs.neuron_indices(neurons, atoms)
        run = _run.run(threads, progress)
        require_memory(len(signals) * (atoms * self._dtype.itemsize + 64), "The states")
        if isinstance(u0, _lca_inputs.SparseRows):
            u0 = _lca_inputs.densify(u0, atoms)
        frames = steps // every + 1
        history: dict[str, Array] = {}
        if names := recorded(record, NAMES):
            width = atoms if picked is None else len(picked)
            history = empty_history(names, frames, len(signals), width, self._dtype)
        tau = number(tau, "tau", positive=True)
        dt, rate = self._step(dt, tau, slope)

        sparse, reports, unconverged, states = self._dictionary.simulate(
            signals,
            penalty.native,
            falling,
            u0,
            steps,
            rate,
            tol,
            history,
            picked,
            every,
            run,
        )
        if unconverged:
            blown_up = reports["outcome"].max() in (_native.OVERFLOWED, _native.DIVERGED)
            if blown_up and rate > self._safe_rate(slope):
                raise _lca_outcomes.blow_up_error(reports, dt, tau, self._safe_rate(slope))
            _lca_outcomes.report_simulate(reports, self._dtype, tol, steps)
        return Simulation(
            _batched=batched,
            _sparse=sparse,
            _reports=reports,
            _atoms=atoms,
            _states=states,
            _history=history,
            _frames=frames,
            _every=every,
            _tol=tol,
            dt=dt,
        )

    def _step(self, dt: float | None, tau: float, slope: float) -> tuple[float, float]:
        """dt and dt/τ."""
        if dt is None:
            rate = min(0.1, 0.9 * self._safe_rate(slope))
            if rate < 1e-300:
                raise ValueError("Phi is so large that no safe dt exists in float64; rescale it")
            return rate * tau, rate
        dt = number(dt, "dt", positive=True)
        if not 1e-300 <= dt / tau < math.inf:
            raise ValueError(f"dt / tau must be finite and at least 1e-300, not {dt / tau}")
        return dt, dt / tau

    def reconstruct(
        self, codes: Any, *, threads: int | None = None, progress: bool | None = None
    ) -> Array:
        """Φa, (B, M), for dense or sparse codes, (B, N)."""
        given, rows, batched = _lca_inputs.codes(codes, self._atoms, self._dtype, "codes")
        require_memory(rows * self._length * self._dtype.itemsize, "The reconstruction")
        signals = self._dictionary.reconstruct(given, rows, _run.run(threads, progress))
        return signals if batched else signals.reshape(-1)

    def objective(
        self, Y: ArrayLike, codes: Any, *, threads: int | None = None, progress: bool | None = None
    ) -> Any:
        """½‖y − Φa‖² + Σ λₙC(aₙ) in float64, (B,), for signals and dense or sparse codes."""
        signals, batched = _arrays.rows(Y, self._length, self._dtype, "Y", self._hints)
        signals, given, batched = _lca_inputs.pair_with_signals(
            signals, batched, codes, self._atoms, "codes"
        )
        run = _run.run(threads, progress)
        values = self._dictionary.objective(signals, given, self._penalty.native, run)
        if (bad := np.isnan(values)).any():
            raise ValueError(f"the activation or its cost returned NaN for row {bad.argmax()}")
        return values if batched else values[0]

    def lam_max(
        self, Y: ArrayLike, *, threads: int | None = None, progress: bool | None = None
    ) -> Any:
        """The smallest scalar λ at which each signal's code is 0, (B,).

        That is max|Φᵀy|, or with `nonneg` the largest of Φᵀy and 0, wherever T's threshold is λ.
        With `Group` it is the largest norm of a group. It is inf if T has no dead zone.
        """
        signals, batched = _arrays.rows(Y, self._length, self._dtype, "Y", self._hints)
        penalty, run = self._penalty, _run.run(threads, progress)
        if penalty.activation._threshold_is_lam:
            values = self._dictionary.lam_max(signals, penalty.native, run)
        else:
            one_side = Penalty(_SOFT, 0.0, self._atoms, True).native
            extremes = [
                sign * self._dictionary.lam_max(sign * signals, one_side, run)
                for sign in ((1,) if penalty.nonneg else (1, -1))
            ]
            values = least_silencing_lam(penalty.activation, np.array(extremes))
        return values if batched else values[0]

    def __reduce__(self) -> tuple[Any, ...]:
        rebuild = partial(type(self), nonneg=self.nonneg, gram_limit=self._gram_limit)
        return rebuild, (self.dictionary, self.lam, self.activation)

    def __repr__(self) -> str:
        lam = self.lam
        shown = f"{lam:g}" if isinstance(lam, float) else f"{lam.min():g}..{lam.max():g}"
        return (
            f"LCA(shape={self.shape}, lam={shown}, activation={self.activation}, "
            f"nonneg={self.nonneg}, dtype={self._dtype})"
        )
