"""The Locally Competitive Algorithm."""

from collections.abc import Iterable
from typing import Any

from numpy.typing import ArrayLike, DTypeLike

from pylca._activation.base import Activation
from pylca._core import device as devices
from pylca._core.arrays import Array, DType
from pylca._core.device import DeviceLike
from pylca._core.state import State, current, versioned
from pylca._core.wrapper import Wrapper
from pylca._lca import back_end, calls, outcomes
from pylca._lca.batch import problem_for, read_signals, signal_rows
from pylca._lca.calls import simulate_batch, solve_batch
from pylca._lca.lam_max import lam_max
from pylca._lca.path import solve_path
from pylca._lca.problem import Callback, Problem, prepare
from pylca._lca.results import Path, Simulation, Solution
from pylca._stream.floating import Stream
from pylca._stream.setup import Method, StreamBuilder
from pylca._stream.tuning import tune


class LCA(Wrapper[Problem]):
    """A network τu̇ = Φᵀy − u − (ΦᵀΦ − I)a, a = T(u), that descends ½‖y − Φa‖² + Σ λₙC(aₙ).

    Parameters
    ----------
    Phi : array_like, sparse matrix, LinearOperator, Convolution or pylca.dask.Sharded, (M, N)
        The dictionary, one atom to a column. Atoms may have any norm. With a `Convolution`, signals
        are (B, C, *shape) and dense codes (B, K, *out) in every call, and weights are by filter.
        If Φ or the signals are complex, so are the codes: T then acts on their modulus, and Φᵀ is
        the conjugate transpose.
    lam : float or array_like, (N,), optional
        The threshold λ ≥ 0, for all atoms or for each; with `Group`, for each group. An infinite
        weight switches its atom off. Without `lam`, `k` or `error`, each call must give one.
    activation : Activation, optional
        The activation T, which sets the cost C: one of `pylca.activations`, or your own from
        `pylca.jit.activation`. By default it is `Soft()`, or with `k`, `Hard()`.
    k, error : optional
        In place of `lam`, as in `solve`. Here `error` is one number.
    nonneg : bool
        Allow only codes that are at least 0.
    dtype : float32, float64, complex64 or complex128, optional
        The precision of every array in and out: by default single if `Phi` has that, and otherwise
        double. A complex type makes the network complex even if `Phi` is real.
    copy : bool
        False lets the network use a large array in place, which must then not change. Pass it
        for a memmap that should stay on disk. An operator is never copied.
    gram_limit : int, optional
        The most bytes to spend on caching ΦᵀΦ; by default 256 MiB. The cache speeds up batches.
        By default a large one is built only once the calls would have repaid it, which can change
        later results within `tol`. If a limit is given, it is built at once.
    device : str or torch.device, optional
        "cuda" or "cuda:1" runs `solve` and `simulate` on that GPU, which needs the `torch` extra.
        Arguments and results stay NumPy's. What the GPU has no kernel for, or cannot certify, runs
        on the CPU, as the result's `method` shows. On the GPU the default `gram_limit` is 4 GiB.
    threads, progress
        For preparing Φ, as in `solve`.
    """

    def __init__(
        self,
        Phi: Any,
        lam: ArrayLike | None = None,
        activation: Activation | None = None,
        *,
        k: int | None = None,
        error: float | None = None,
        nonneg: bool = False,
        dtype: DTypeLike | None = None,
        copy: bool = True,
        gram_limit: int | None = None,
        device: DeviceLike = None,
        threads: int | None = None,
        progress: bool | None = None,
    ) -> None:
        gpu = devices.parse(device)
        self._inner = prepare(
            Phi, lam, activation, nonneg, dtype, copy, gram_limit, threads, progress, k, error
        )
        back_end.place(self._inner.dictionary, gpu, gram_limit)

    @property
    def shape(self) -> tuple[int, int]:
        """(M, N): the length of a signal and the number of atoms."""
        return self._inner.dictionary.user_shape

    @property
    def dtype(self) -> DType:
        return self._inner.dictionary.user_dtype

    @property
    def device(self) -> str:
        """Where it runs: "cpu", or a GPU such as "cuda:0"."""
        return devices.name_of(self._inner.dictionary.device)

    @property
    def dictionary(self) -> Any:
        """Φ: a copy in the network's dtype, a read-only view if it is large, or the operator."""
        return self._inner.dictionary.original()

    @property
    def lam(self) -> float | Array | None:
        return self._inner.penalty.lam if self._inner.sparsity is None else None

    @property
    def k(self) -> int | None:
        return None if self._inner.sparsity is None else self._inner.sparsity.k

    @property
    def error(self) -> float | None:
        return None if self._inner.sparsity is None else self._inner.sparsity.error

    @property
    def activation(self) -> Activation:
        return self._inner.penalty.activation

    @property
    def nonneg(self) -> bool:
        return self._inner.penalty.nonneg

    @property
    def max_step(self) -> float:
        """The largest dt/τ at which the objective cannot rise: min(1, 2/(1 + α(‖Φ‖² − 1))).

        α is the largest slope of T. Where T jumps it counts as 1, and the objective may rise.
        """
        return self._inner.safe_rate(self._inner.penalty.slope)

    def solve(
        self,
        Y: Any,
        *,
        lam: ArrayLike | None = None,
        k: int | None = None,
        error: ArrayLike | None = None,
        exclude: Any = None,
        joint: bool = False,
        refit: bool = False,
        mask: ArrayLike | None = None,
        init: Any = None,
        tol: float | None = None,
        max_iter: int | None = None,
        callback: Callback | None = None,
        threads: int | None = None,
        progress: bool | None = None,
    ) -> Solution:
        """Find the network's fixed point for each signal, and certify it with a duality gap.

        A cost that is not convex has no gap, and may have many fixed points. This finds one of
        them, by descent from `init`. If it finds none, it returns the best codes that it saw.

        Parameters
        ----------
        Y : array_like or sparse, (..., M)
            The dense outputs keep its leading axes, which are written B below. Whatever else has
            an entry for each signal broadcasts against them.
        lam : float or array_like, optional
            Replaces the network's λ, `k` or `error` for this call. It broadcasts against the codes:
            (N,) is a weight for each atom, (B, 1) a λ for each signal, and (B, N) both. If the
            network has a weight for each atom, one number is the largest finite weight, and the
            others keep their proportions. An infinite weight switches its atom off.
        k : int, optional
            In place of λ: select at most this many atoms for each signal, greedily, and give them
            their least-squares codes. The network's activation must be `Hard` or `Soft`.
        error : float or array_like, (B,), optional
            In place of λ: require ‖y − Φa‖ ≤ error. With `Soft` or `Group`, this finds the code of
            least norm (basis pursuit denoising), in the proportions of the network's weights, and
            certifies it. With `Hard` or `k`, it selects atoms until the first limit is reached. An
            error below the rounding of the codes, such as 0, asks for a fit that is exact to that.
        exclude : indices or flags, optional
            Atoms that a signal may not use: indices, (k,) for all signals or (B, k); a list of
            lists; or booleans, (N,) or (B, N), which may be sparse.
        joint : bool
            The rows along Y's last batch axis share one support: T acts on the norm of each atom's
            codes across them. They are then one problem, with one `lam`, `error`, `objective` and
            `gap`, and its error is the norm of all their residuals together.
        refit : bool
            Replace the codes by least squares on the atoms that were found, to undo the shrinkage.
        mask : array_like of bool, (B, M) or (M,), optional
            True where an entry was observed. The others are ignored, even if they are NaN.
        init : array_like or sparse, (B, N) or (N,), optional
            Codes to start from.
        tol : float, optional
            The relative gap to reach, or without a gap the residual: by default 1e-4 in float32
            and 1e-8 in float64.
        max_iter : int, optional
            The most passes over the atoms for each signal: by default 1000 + 50·min(M, N) + N,
            or 8 times that for basis pursuit denoising.
        callback : callable, optional
            Called as `callback(iteration, gap)` on your thread, whenever a signal's gap has been
            measured and is still above `tol`; without a gap, it gets the residual. In a batch it
            hears of the signals that are in work, in no fixed order. Returning True ends the whole
            call: each signal keeps its codes so far, with their true gap, and there is no warning.
        threads : int, optional
            By default OpenMP's number, which OMP_NUM_THREADS and threadpoolctl set.
        progress : bool, optional
            Show a bar. By default one appears after two seconds, on a terminal or in a notebook.

        Warns
        -----
        ConvergenceWarning
            If a signal does not reach `tol`.
        """
        data = solve_batch(
            self._inner, Y, lam, mask, init, tol, max_iter, threads, progress, callback,
            k, error, exclude, joint, refit,
        )  # fmt: skip
        outcomes.report(data)
        return Solution(data)

    def path(
        self,
        y: ArrayLike,
        lams: ArrayLike,
        *,
        mask: ArrayLike | None = None,
        tol: float | None = None,
        max_iter: int | None = None,
        threads: int | None = None,
        progress: bool | None = None,
    ) -> Path:
        """Solve one signal, (M,), at each of `lams`, starting from the codes at the next larger λ.

        `lams` is (L,), or (L, N) for a weight on each atom. Each is read as `solve` reads `lam`.
        """
        data, checked = solve_path(self._inner, y, lams, mask, tol, max_iter, threads, progress)
        outcomes.report(data)
        return Path(data, checked)

    def simulate(
        self,
        Y: ArrayLike,
        steps: int,
        *,
        dt: float | None = None,
        tau: float = 1.0,
        lam: ArrayLike | None = None,
        lam_start: ArrayLike | None = None,
        mask: ArrayLike | None = None,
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
        Y : array_like, (..., M)
        steps : int
        dt, tau : float
            The step and the time constant. By default dt/τ is min(0.1, 0.9·`max_step`).
        lam : float or array_like, optional
            As in `solve`.
        lam_start : float or array_like, (N,), optional
            λ falls geometrically from this to `lam`, which it reaches after steps // 2 steps.
            A number is the largest weight, with the others in the proportions of `lam`.
        mask : array_like of bool, (B, M) or (M,), optional
            As in `solve`.
        u0 : array_like, (B, N) or (N,), optional
            The starting states, by default 0. One signal may go with many starts.
        tol : float, optional
            Stop each signal once λ has reached `lam` and its `residual` is at most this.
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
        data = simulate_batch(
            self._inner, Y, steps, dt, tau, lam, lam_start, mask, u0, tol,
            record, every, neurons, threads, progress,
        )  # fmt: skip
        outcomes.report(data)
        return Simulation(data)

    def stream(
        self,
        steps: int,
        *,
        method: Method = "euler",
        dt: float | None = None,
        tau: float = 1.0,
        dt_start: float | None = None,
        lam_start: ArrayLike | None = None,
        warm: bool = True,
    ) -> Stream:
        """A network that takes `steps` steps on each frame. `tune` picks these settings for you.

        Parameters
        ----------
        method : "euler" or "implicit"
            The steps of `simulate`, or Douglas–Rachford steps, of which far fewer reach `solve`.
            Those are stable at any dt, and need `Soft`, `ElasticNet` or `Group`.
        dt, tau, lam_start
            As in `simulate`. λ falls anew in each frame, and only with Euler steps.
        dt_start : float, optional
            Implicit steps fall geometrically from this to `dt` in each frame. If neither is given,
            they fall from up to 32 times τ over the largest squared norm of an atom, to half of it.
        warm : bool
            Whether a frame starts from the states that the previous frame left, or from 0.
        """
        builder = StreamBuilder(self._inner)
        return Stream(builder.set_up(steps, method, dt, tau, dt_start, lam_start, warm))

    def tune(self, frames: ArrayLike, tol: float = 0.02, *, max_steps: int = 1000) -> Stream:
        """The cheapest stream whose median `distance` on typical frames, (T, M), is within `tol`.

        It fits the schedule to some of the frames, which should be in order, and checks it on the
        others. The stream's `settings` say what was picked, and its `tuning` what it costs. If
        `tol` is out of reach, this gives a `ConvergenceWarning` and returns the closest stream.
        """
        return tune(self._inner, frames, tol, max_steps)

    def reconstruct(
        self, codes: Any, *, threads: int | None = None, progress: bool | None = None
    ) -> Array:
        """Φa, (B, M), for dense or sparse codes, (B, N)."""
        return calls.reconstruct(self._inner, codes, threads, progress)

    def objective(
        self,
        Y: Any,
        codes: Any,
        *,
        joint: bool = False,
        threads: int | None = None,
        progress: bool | None = None,
    ) -> Any:
        """½‖y − Φa‖² + Σ λₙC(aₙ) in float64, (B,), for signals and dense or sparse codes."""
        return calls.objective(self._inner, Y, codes, joint, threads, progress)

    def lam_max(
        self,
        Y: Any,
        *,
        joint: bool = False,
        threads: int | None = None,
        progress: bool | None = None,
    ) -> Any:
        """The smallest scalar λ at which each signal's code is 0, (B,).

        That is max|Φᵀy|, or with `nonneg` the largest of Φᵀy and 0, wherever T's threshold is λ.
        With `Group` it is the largest norm of a group. It is inf if T has no dead zone.

        If the network has a weight for each atom, this is the largest weight, with the others in
        proportion. Atoms of weight 0 are then fitted first, and only the other codes are 0.
        """
        Y = read_signals(Y)
        problem = problem_for(self._inner, Y, None, joint)
        batch = signal_rows(problem, Y, None)
        values = lam_max(problem, batch.signals, problem.dictionary.run(threads, progress))
        return values.reshape(batch.shape)[()]

    def __getstate__(self) -> State:
        return versioned(**self._inner.state(), **back_end.state(self._inner.dictionary))

    def __setstate__(self, state: State) -> None:
        self._inner = Problem.from_state(state := current("LCA", state))
        back_end.restore(self._inner.dictionary, state)

    def __sizeof__(self) -> int:
        """An estimate, which tells Dask's scheduler that the network is expensive to move."""
        return self._inner.dictionary.__sizeof__()

    def __repr__(self) -> str:
        lam, limits = self.lam, {"k": self.k, "error": self.error}
        shown = "".join(
            f"{name}={value:g}, " for name, value in limits.items() if value is not None
        )
        if lam is not None:
            shown = (
                f"lam={lam:g}, "
                if isinstance(lam, float)
                else f"lam={lam.min():g}..{lam.max():g}, "
            )
        return (
            f"LCA(shape={self.shape}, {shown}activation={self.activation}, "
            f"nonneg={self.nonneg}, dtype={self.dtype})"
        )
