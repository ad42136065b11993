"""The C++ extension. Arrays are C-ordered and already of the class's dtype; `lam` is float64."""

from collections.abc import Callable
from typing import Any, TypeAlias, type_check_only

from pylca._core.arrays import Array
from pylca._core.run_options import RunOptions
from pylca._dictionary.convolution import Geometry
from pylca._dictionary.operator import OperatorDictionary
from pylca._hopfield.inputs import Request

_Sparse: TypeAlias = tuple[Array, Array, Array]  # int64 indptr, int32 ascending indices, data
_Rows: TypeAlias = tuple[Array, bool]  # in either order, and whether finite padding follows
_Codes: TypeAlias = Array | _Sparse
# Each signal's λ or its factor, the shares that it scales, and the ranges and atoms of exclusions.
_PenaltyRows: TypeAlias = tuple[Array | None, ...]
# The codes; a record (objective, gap, residual, iterations, outcome) for each signal; how many
# did not converge; and a copy of the signals from `solve`, or the states from `simulate`.
_Coding: TypeAlias = tuple[_Sparse, Array, int, Array]

CONVERGED: int
OUT_OF_ITERATIONS: int
OUT_OF_PRECISION: int
NO_FIXED_POINT: int
COLLINEAR: int
INFEASIBLE: int
NOT_A_NUMBER: int
OVERFLOWED: int
DIVERGED: int
STOPPED: int
UNSUITED: int
FIRST_SATURATION: int
PUSH_NOT_FINITE: int
PUSH_DIVERGED: int
PUSH_BUSY: int
COMPILER: str
METHODS: dict[str, tuple[str, ...]]
OPENMP: int

def c_api() -> dict[str, Any]: ...
def solve_defaults(is_float32: bool, length: int, atoms: int, /) -> tuple[float, int]: ...
def borrow_threads(region: int, /) -> int:
    """Takes the address of a `GOMP_parallel` for this thread, or 0, and returns the last one."""

def default_threads() -> int: ...
def instruction_sets() -> dict[str, bool]: ...
def instruction_set() -> str: ...
def select_instruction_set(name: str, /) -> None: ...
def transposed(matrices: Array, run: tuple[Any, ...], /) -> Array: ...
def are_clean_rows(indptr: Array, indices: Array, data: Array, columns: int, /) -> bool: ...

class Activation:
    @staticmethod
    def built_in(name: str, parameter: float, /) -> Activation: ...
    @staticmethod
    def compiled(activate: int, cost: int, /) -> Activation:
        """From the addresses of C functions, which must outlive it; `cost` may be 0."""
    def activate(self, u: Array, lam: Array, run: RunOptions, /) -> Array: ...
    def cost(self, a: Array, lam: Array, run: RunOptions, /) -> Array: ...
    def by_state(self, a: Array, lam: Array, run: RunOptions, /) -> Array:
        """∂T/∂u of a built-in, at the states that give these codes, which are not 0."""
    def by_lam(self, a: Array, lam: Array, run: RunOptions, /) -> Array: ...

class Penalty:
    def __init__(
        self,
        activation: Activation,
        lam: Array,
        nonneg: bool,
        convex: bool,
        slope: float,
        labels: Array | None,
        ridges: Array | None,
        run: RunOptions,
        /,
    ) -> None: ...

@type_check_only
class Dictionary:
    # All but `packed`, and `dense` with `copy`, go on reading the arrays that they are given.
    @staticmethod
    def packed(matrix: Array, by_rows: bool, cached: bool, run: RunOptions, /) -> Dictionary: ...
    @staticmethod
    def reduced(matrix: Array, by_rows: bool, copy: bool, run: RunOptions, /) -> Dictionary | None:
        """A dictionary with the reduction of a tall Φ, or None if Φ's scale rules that out."""
    @staticmethod
    def reduction_bytes(atoms: int, /) -> float: ...
    @staticmethod
    def dense(matrix: Array, by_rows: bool, copy: bool, run: RunOptions, /) -> Dictionary: ...
    @staticmethod
    def sparse(atoms: _Sparse, count: int, length: int, run: RunOptions, /) -> Dictionary: ...
    @staticmethod
    def of_operator(
        source: OperatorDictionary, norms: Array, length: int, has_columns: bool, /
    ) -> Dictionary: ...
    @staticmethod
    def convolved(geometry: Geometry, filters: Array, run: RunOptions, /) -> Dictionary: ...
    def learn(
        self,
        atoms: Array,
        signals: Array,
        mask: Array | None,
        codes: _Sparse,
        unit: float,
        dampings: Array,
        noise_damping: float,
        nonneg_atoms: bool,
        wants_residuals: bool,
        run: RunOptions,
        /,
    ) -> tuple[Array, Array, Array]:
        """The moved atoms, their curvatures in `unit`², and the residuals in `unit` if wanted."""
    @staticmethod
    def nearest_earlier(atoms: Array, nonneg: bool, run: RunOptions, /) -> Array: ...
    @staticmethod
    def cache_bytes(atoms: int, length: int, /) -> float: ...
    @property
    def exponent(self) -> int: ...
    @property
    def atoms(self) -> Array: ...
    @property
    def norms(self) -> Array: ...
    def has_changed(self, run: RunOptions, /) -> bool: ...
    def as_complex(self) -> Dictionary: ...
    def mark_complex(self) -> None: ...
    def with_gram(self, run: RunOptions, /) -> Dictionary: ...
    def repeated(self, repeats: int, squared_norm: float, /) -> Dictionary: ...
    def drive(self, signals: Array, run: RunOptions, /) -> Array: ...
    def solve(
        self,
        signals: Array,
        mask: Array | None,
        penalty: Penalty,
        penalties: _PenaltyRows | None,
        init: _Codes | None,
        tol: float,
        max_iter: int,
        callback: Callable[[int, float], Any] | None,
        run: RunOptions,
        /,
    ) -> _Coding: ...
    def solve_within(
        self,
        signals: Array,
        mask: Array | None,
        penalty: Penalty,
        penalties: _PenaltyRows | None,
        init: _Codes | None,
        errors: Array,
        tol: float,
        max_iter: int,
        callback: Callable[[int, float], Any] | None,
        run: RunOptions,
        /,
    ) -> tuple[_Coding, Array]: ...
    def select(
        self,
        signals: Array,
        mask: Array | None,
        penalty: Penalty,
        penalties: _PenaltyRows | None,
        k: int | None,
        errors: Array | None,
        tol: float,
        max_iter: int,
        callback: Callable[[int, float], Any] | None,
        run: RunOptions,
        /,
    ) -> _Coding: ...
    def refit(
        self,
        signals: Array,
        mask: Array | None,
        penalty: Penalty,
        penalties: _PenaltyRows | None,
        codes: _Codes,
        run: RunOptions,
        /,
    ) -> _Coding: ...
    def path(
        self,
        signal: Array,
        mask: Array | None,
        penalties: list[Penalty],
        tol: float,
        max_iter: int,
        run: RunOptions,
        /,
    ) -> tuple[tuple[Array, Array, Array], Array, int, Array]: ...
    def simulate(
        self,
        signals: Array,
        mask: Array | None,
        penalty: Penalty,
        penalties: _PenaltyRows | None,
        lam_start: Array | None,
        start: Array | None,
        steps: int,
        rate: float,
        tol: float | None,
        history: dict[str, Array],
        neurons: Array | None,
        every: int,
        run: RunOptions,
        /,
    ) -> _Coding: ...
    def lam_max(self, signals: Array, penalty: Penalty, run: RunOptions, /) -> Array: ...
    def objective(
        self, signals: Array, codes: _Codes, penalty: Penalty, run: RunOptions, /
    ) -> Array: ...
    def reconstruct(self, codes: _Codes, count: int, run: RunOptions, /) -> Array: ...
    def fixed_point_states(
        self,
        signals: Array,
        mask: Array | None,
        codes: _Codes,
        penalty: Penalty,
        penalties: _PenaltyRows | None,
        run: RunOptions,
        /,
    ) -> Array: ...

class Dictionary32(Dictionary): ...
class Dictionary64(Dictionary): ...

@type_check_only
class Patches:
    """Filters, one to a row, laid out for the gradient kernels. A matrix has one position."""

    def __init__(self, geometry: Geometry, filters: Array, /) -> None: ...
    def euler_adjoint(
        self,
        dictionary: Dictionary,
        signals: Array,
        penalty: Penalty,
        penalties: _PenaltyRows | None,
        start: Array | None,
        supports: Array,
        rate: float,
        gradients: tuple[Array, Array, Array | None, Array | None],
        run: RunOptions,
        /,
    ) -> None:
        """Writes the gradients of the states, the signals, λ and the filters.

        The first holds that of the last states on entry, and the third is added to.
        """
    def support_gram(
        self, supports: Array, counts: Array, values: Array, run: RunOptions, /
    ) -> Array: ...

class Patches32(Patches): ...
class Patches64(Patches): ...

@type_check_only
class Memory:
    """It starts empty and never changes. A request's queries may be one vector."""

    def __init__(self, similarity: int, weighting: int, may_centre: bool, /) -> None: ...
    def extended(
        self, patterns: _Rows, values: _Rows | None, capacity: int, run: RunOptions, /
    ) -> Memory:
        """It goes on reading the arrays, which begin with this memory's rows."""
    def without(self, rows: Array, removed: Array, run: RunOptions, /) -> Memory:
        """`removed` has these rows and those removed before, ascending. It goes on reading that."""
    def is_stale(self) -> bool:
        """Whether a new memory of the remaining rows must take its place."""
    def step(self, request: tuple[Any, ...], /) -> Array:
        """A plain tuple of a Request's fields will do."""
    def associate(self, request: Request, /) -> Array: ...
    def part(
        self, request: Request, of_values: bool, exact: Array, precise: bool, /
    ) -> tuple[Array, Array, int]:
        """`step` or `associate` in float64, statistics without energy or entropy, and methods.

        `exact` has the float64 states of which the queries are the rounding. With `precise`,
        every score is computed from differences.
        """
    def read(self, request: Request, /) -> Array:
        """A record (energy, weight, entropy, index, mass, longest) for each query."""
    def moments(self, request: Request, /) -> tuple[Array, Array, Array]:
        """The count, mean and spread of the patterns that each query may use; one row if shared."""
    def describe(self, beta: float, /) -> dict[str, Any]: ...
    def weights(self, request: Request, /) -> Array: ...
    def top_weights(
        self, request: Request, top: int, labels: Array | None = None, /
    ) -> tuple[Array, Array, Array]:
        """How many weights each query has, and rows that begin with their indices and values."""
    def search(
        self, request: Request, k: int, labels: Array | None = None, /
    ) -> tuple[Array, Array]:
        """Float64 scores and indices, (B, k). NaN and −1 fill a row that has too few patterns.

        Of tied patterns, those with the least `labels` win; by default the first.
        """
    def retrieve(
        self,
        request: Request,
        tol: float,
        max_iter: int,
        observe: Callable[[Array, Array], None] | None,
        /,
    ) -> tuple[Array, Array, Array, int, int]:
        """The states, iterations, convergence, count of unconverged queries, and methods."""

def stopping_distances(
    tol: float, spreads: Array, beta: float, length: int, norms: Array | None, epsilon: float, /
) -> Array:
    """The move that counts as converged, for each spread. Only cosines have `norms`."""

def largest_plain_score(is_float32: bool, /) -> float:
    """Up to this size of β times a score, in bits, its rounding stays below the default `tol`."""

PAD: int
ATTENTION_QUERIES: int

def attend32(
    weighting: int, shares: int, arrays: dict[str, Array | None], run: RunOptions, /
) -> bool:
    """Attention or its gradients: see `AttentionBatch` in the engine. False for bad input."""

attend64 = attend32

def retrieve_defaults(is_float32: bool, /) -> tuple[float, int]:
    """The default `tol` and `max_iter`."""

def iterate(
    count: int,
    max_iter: int,
    update: Callable[[Array, bool], tuple[Array, Array]],
    observe: Callable[[Array], None],
    /,
) -> tuple[Array, Array, int]:
    """Runs the retrieval loop. Returns the iterations, the convergence, and how many failed.

    `update(rows, precise)` updates those states. It returns how far each moved, and the move that
    counts as converged. `observe(iterations)` is called after each iteration.
    """

class Memory32(Memory): ...
class Memory64(Memory): ...

class WindowLasso:
    def __init__(
        self,
        geometry: tuple[Any, ...],
        filters: Array,
        lam: Array,
        nonneg: bool,
        run: RunOptions,
        /,
    ) -> None: ...
    def solve(
        self,
        signal: Array,
        seen: tuple[int, int],
        positions: tuple[int, int, int],
        max_rounds: int,
        atoms: Array,
        values: Array,
        run: RunOptions,
        /,
    ) -> tuple[Array, Array, bool]:
        """The atoms, their values, and whether they converged. See `WindowTask` in the kernels."""

def predict_linearly(signal: Array, count: int, run: RunOptions, /) -> Array:
    """So many more samples of each row."""

# The filters, one to a row, and for each atom the place of its first tap and its filter.
_Placed = tuple[Array, Array, Array]

def add_filters(atoms: _Placed, weights: Array, signal: Array, run: RunOptions, /) -> None: ...
def correlate_filters(atoms: _Placed, signal: Array, run: RunOptions, /) -> Array: ...

@type_check_only
class AnyStream:
    """An outcome is 0 for success. None or False means that another thread is using it."""

    def push(self, frame: Any, codes: Array, run: RunOptions, /) -> int:
        """UNSUITED, unless both are plain arrays that the kernels can use as they are."""
    def run(self, frames: Array, run: RunOptions, /) -> tuple[Array, int, int]:
        """The codes, the outcome, and the row that has it."""
    def read_memory(self) -> Array | None: ...
    def write_memory(self, memory: Array, /) -> bool: ...
    def residual(self) -> float | None: ...

@type_check_only
class Stream(AnyStream):
    def __init__(
        self,
        dictionary: Dictionary,
        penalty: Penalty,
        steps: int,
        rate: float,
        lam_start: Array | None,
        warm: bool,
        may_blow_up: bool,
        /,
    ) -> None: ...
    def push_complex(self, frame: Any, codes: Array, run: RunOptions, /) -> int: ...
    def describe(self) -> dict[str, Any]: ...
    @property
    def address(self) -> int: ...
    @property
    def exponents(self) -> tuple[int, int]:
        """Euler only: the unit of the states, and the factor on frames, as powers of two."""
    @property
    def rates(self) -> tuple[float, float]:
        """Implicit only: dt/τ at the last and at the first step."""
    def read_states(self) -> Array | None: ...

@type_check_only
class Factors:
    def __init__(self, dictionary: Dictionary, penalty: Penalty, run: RunOptions, /) -> None: ...
    def stream(self, steps: int, rate: float, rate_start: float, warm: bool, /) -> Stream:
        """An implicit stream. A rate of 0 means the default."""

@type_check_only
class FixedStream(AnyStream):
    def __init__(self, tables: object, /) -> None:
        """`tables` is one of the classes of `pylca._stream.tables`."""
    def run_integers(self, frames: Array, run: RunOptions, /) -> tuple[Array, int, int]: ...
    @property
    def workspace_bytes(self) -> int: ...

class Factors32(Factors): ...
class Factors64(Factors): ...
class Stream32(Stream): ...
class Stream64(Stream): ...
class FixedStream32(FixedStream): ...
class FixedStream64(FixedStream): ...
