"""Prepares any kind of dictionary, so that the calls see one interface for all of them."""

import math
import os
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import scipy
from numpy.typing import DTypeLike

from pylca import _native
from pylca._core import arrays, planner, run_options, tuning
from pylca._core.arrays import FLOAT32, Array, DType
from pylca._core.cached import cached_property
from pylca._core.device import Device
from pylca._core.errors import TooLargeError
from pylca._core.memory_limit import require_memory
from pylca._core.sparse import SparseRows, narrowed, sparse_rows
from pylca._core.state import State
from pylca._core.wrapper import unwrap
from pylca._dictionary import real_form, spectral_norm
from pylca._dictionary.convolution import Convolution
from pylca._dictionary.layout import FLAT, Flat, Grid
from pylca._dictionary.operator import Operator, OperatorDictionary
from pylca._dictionary.stacked import Stacked


class _SharedState(dict[str, Any]):
    """A dictionary's state, which is pickled as a plain dict but can be weakly referenced.

    All the networks and solutions in one pickle then refer to one such object, so Φ is stored once.
    """

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, ({name: value for name, value in self.items() if name != "prepared"},)


def is_dense(Phi: Any) -> bool:
    """Whether Φ will be read as an array."""
    other = hasattr(Phi, "matvec") or isinstance(Phi, OperatorDictionary | Convolution)
    return not (other or arrays.is_sparse(Phi))


class Dictionary:
    """`Phi` is a matrix, dense or sparse, a `Convolution` or an operator. `LCA` has the rest."""

    native: "_native.Dictionary"
    # Returns Φ in a form that the constructor accepts.
    original: Callable[[], Any]
    # Whether `has_gram` is true only of `with_gram()`. This one then serves the calls that would
    # not repay the matrix, also once it is built, so that no result depends on earlier calls.
    defers_gram = False
    # The GPU that the user named, and the GPU back end's copy of Φ, if Φ is of a kind for it.
    device: "Device | None" = None
    on_device: Any = None
    device_gram_limit: int | None = None
    _has_real_form = False  # whether a dense complex Φ is stored as that

    def __init__(
        self,
        Phi: Any,
        dtype: DTypeLike | None,
        copy: bool,
        gram_limit: int,
        run: run_options.RunOptions,
        pack: bool = False,
        defer_gram: bool = False,
    ) -> None:
        Phi = arrays.complex_array(Phi, "Phi") if is_dense(Phi) else Phi
        is_complex = arrays.is_complex(getattr(Phi, "dtype", None)) or arrays.is_complex(dtype)
        given: Any = Phi
        if hasattr(Phi, "matvec"):
            given = Operator(real_form.RealFormOperator(Phi) if is_complex else Phi)
        elif is_complex and isinstance(Phi, OperatorDictionary | Convolution):
            raise TypeError(f"a {type(Phi).__name__} is real, so dtype must be float32 or float64")
        self.layout: Flat = FLAT
        self.is_operator, sparse = isinstance(given, OperatorDictionary), arrays.is_sparse(given)
        if len(given.shape) != 2 or 0 in given.shape:
            raise ValueError(
                "Phi must be a non-empty matrix, (signal length, atoms), "
                f"not of shape {given.shape}"
            )
        self.dtype: DType = arrays.part_type(dtype, given.dtype)  # real, as the kernels have it
        parts = 2 if is_complex and not self.is_operator else 1
        self.shape: tuple[int, int] = parts * int(given.shape[0]), parts * int(given.shape[1])
        if max(self.shape) >= 2**31:
            raise ValueError(f"Phi may have at most 2**31 - 1 rows and atoms, not {self.shape}")
        self.gram_limit, self.has_gram, self._packed = gram_limit, False, pack
        self._is_sparse = sparse
        self.is_reduced = False  # whether `solve` runs on a square problem in place of a tall one
        self._kind = _native.Dictionary32 if self.dtype == FLOAT32 else _native.Dictionary64
        self._state: Callable[[], _SharedState | None] = lambda: None
        # What to add to the error for a signal of this length.
        self.hints = {self.shape[1]: "; Phi holds atoms as columns, so did you mean Phi.T?"}
        self._bytes = 64 * sum(self.shape)
        require_memory(self._bytes, "A network of this size", "use fewer atoms")
        if self.is_operator:
            self.native = self._kind.of_operator(
                given, given.norms, self.shape[0], given.has_columns
            )
            self._source: OperatorDictionary = given
            self.original = given.original
        elif isinstance(given, Convolution):
            self._take_convolution(given, run)
        elif sparse:
            self._take_sparse(real_form.of_matrix(given, self.dtype) if is_complex else given, run)
        else:
            self._take_dense(given, not copy, defer_gram, run)
        if is_complex:
            self.layout = Stacked(FLAT, (self.shape[0] // 2, self.shape[1] // 2), True)
            self.native.mark_complex()
            form = self.original
            if self.is_operator:
                self.original = lambda: form().operator
            elif sparse or self._has_real_form:
                self.original = lambda: real_form.complex_matrix(form())

    @property
    def user_shape(self) -> tuple[int, int]:
        return self.layout.shape if isinstance(self.layout, Stacked) else self.shape

    @property
    def suits_gpu(self) -> bool:
        """Whether Φ is a real, dense matrix or a convolution."""
        return not (self.is_operator or self._is_sparse or self.layout.is_complex)

    @property
    def user_dtype(self) -> DType:
        return np.result_type(self.dtype, np.complex64) if self.layout.is_complex else self.dtype

    def _take_convolution(self, given: Convolution, run: run_options.RunOptions) -> None:
        filters = arrays.contiguous(given.filters, self.dtype, "filters")
        own = Convolution(filters, given.signal_shape, stride=given.stride, padding=given.padding)
        self.native = self._kind.convolved(
            unwrap(own), own.filters.reshape(len(own.filters), -1), run
        )
        self.layout, self.original = Grid(own.signal_shape, own.code_shape), lambda: own

    def _take_sparse(self, given: Any, run: run_options.RunOptions) -> None:
        require_memory(40 * given.nnz, "Phi", "use fewer atoms")
        atoms = sparse_rows(given.T, self.dtype, "Phi", "column")
        self.native = self._kind.sparse(atoms, *self.shape[::-1], run)
        self._bytes += 2 * atoms.data.nbytes
        shape = self.shape
        # This also keeps `atoms` alive, which the kernels read in place.
        self.original = lambda: scipy.sparse.csc_array(
            (atoms.data, atoms.indices, narrowed(atoms.indptr)), shape=shape, copy=True
        )

    def _take_dense(
        self, given: Array, borrow: bool, defer: bool, run: run_options.RunOptions
    ) -> None:
        size = math.prod(self.shape) * self.dtype.itemsize
        gram = self._kind.cache_bytes(*self.shape[::-1])
        packed, self.has_gram = planner.dense_storage(size, gram, self.gram_limit, borrow)
        cached = self.has_gram and not (defer and planner.defers_gram(*self.shape))
        if self.has_gram and not cached:
            self.defers_gram, packed = True, not planner.is_worth_borrowing(size)
            self._with_gram: Dictionary | None = None
            # A lock for each process, since a fork can copy one that another thread holds.
            self._locks: dict[int, threading.Lock] = {}
            self._packed |= planner.paths_are_reduced(*self.shape)
        if given.shape != self.shape:
            keeps_parts = planner.keeps_complex_parts(*self.shape, self.dtype.itemsize)
            if keeps_parts and not (cached or self._packed):
                return self._take_parts(given, borrow, run)
            given, self._has_real_form = real_form.of_matrix(given, self.dtype), True
        self._bytes += size
        self._packed |= packed
        usable = given.dtype == self.dtype and given.flags.aligned and given.flags.forc
        if self._packed:
            # The kernels keep one copy, and converting Φ needs a temporary one.
            needed = (2 - usable) * size + 512 * self.shape[1] + cached * gram
            require_memory(needed, "Phi and its Gram matrix", "lower gram_limit")
        if not usable:
            given, borrow = arrays.contiguous(given.T, self.dtype, "Phi").T, True
        by_rows = given.flags.f_contiguous
        matrix, reduced = given.T if by_rows else given, None
        extra = gram + self._kind.reduction_bytes(self.shape[1])
        if extra <= self.gram_limit and planner.is_worth_reducing(*self.shape):
            reduced = self._kind.reduced(matrix, by_rows, self._packed, run)
        self.is_reduced = reduced is not None
        if self._packed:
            native = reduced or self._kind.packed(matrix, by_rows, cached, run)
            self.original = lambda: np.ldexp(native.atoms.T, native.exponent)
        elif borrow:
            if not reduced:
                require_memory(given.size, "Phi and its 8-bit copy", "use fewer atoms")
            native = reduced or self._kind.dense(matrix, by_rows, False, run)
            self.original = lambda: arrays.read_only(given)
        else:
            require_memory(given.size + size, "Phi and its 8-bit copy", "pass copy=False")
            native = self._kind.dense(matrix, by_rows, True, run)
            self.original = lambda: native.atoms.T
        self.native = native

    def _take_parts(self, given: Array, borrow: bool, run: run_options.RunOptions) -> None:
        """Stores a complex Φ as the real dictionary of its parts, which is half its real form."""
        parts = real_form.parts(given, self.dtype)
        by_rows = parts.flags.f_contiguous
        copy = not borrow and np.may_share_memory(parts, given)
        self._bytes += parts.nbytes
        require_memory(
            parts.size + copy * parts.nbytes, "Phi and its 8-bit copy", "use fewer atoms"
        )
        try:
            native = self._kind.dense(parts.T if by_rows else parts, by_rows, copy, run)
        except ValueError:
            # The kernels' message counts the parts of an atom as two columns.
            arrays.require_finite(given.T, "Phi", "column")
            raise
        stored = native.atoms.T if copy else arrays.read_only(parts)
        self.native, self.original = native.as_complex(), lambda: real_form.joined(stored)

    def with_gram(self, run: run_options.RunOptions = run_options.DEFAULT) -> "Dictionary":
        """This dictionary with the Gram matrix that it has deferred, unless that does not fit."""
        if not self.defers_gram:
            return self
        with self._locks.setdefault(os.getpid(), threading.Lock()), suppress(TooLargeError):
            if self._with_gram is None and self._packed:
                require_memory(self._kind.cache_bytes(*self.shape[::-1]), "The Gram matrix")
                twin = object.__new__(Dictionary)
                vars(twin).update(vars(self))
                twin.native, twin.defers_gram = self.native.with_gram(run), False
                self._with_gram = twin
            elif self._with_gram is None:
                self._with_gram = Dictionary(self.original(), None, True, self.gram_limit, run)
        return self._with_gram or self

    def run(self, threads: int | None, progress: bool | None) -> run_options.RunOptions:
        """The options for a call. An operator is Python code, so it runs on the caller's thread."""
        run = run_options.run(threads, progress)
        return run._replace(threads=1) if self.is_operator else run

    def has_changed(self, run: run_options.RunOptions) -> bool:
        """Whether the caller has changed a borrowed array, or what an operator computes."""
        return self._source.has_changed() if self.is_operator else self.native.has_changed(run)

    def columns(self, atoms: Array, threads: int | None = None) -> Array:
        """The listed atoms as rows."""
        count = len(atoms)
        require_memory(count * self.shape[0] * self.dtype.itemsize, "The atoms", "use fewer")
        picks = SparseRows(np.arange(count + 1), atoms.astype(np.int32), np.ones(count, self.dtype))
        return self.native.reconstruct(picks, count, self.run(threads, False))

    def packed(self) -> "Dictionary":
        """This dictionary if it is packed, or else a dense, packed copy. Streams need one."""
        if (whole := self.with_gram()) is not self:
            return whole
        if self._packed:
            return self
        matrix = self.layout.user_neurons(self.columns(np.arange(self.user_shape[1]))).T
        return Dictionary(matrix, None, True, self.gram_limit, run_options.DEFAULT, pack=True)

    def restricted(self, observed: Array, run: run_options.RunOptions) -> "Dictionary":
        """A copy of this dense dictionary in which the rows that are not observed are 0."""
        Phi = self.original()
        return Dictionary(Phi * observed[: len(Phi), None], None, True, self.gram_limit, run)

    @cached_property
    def complex_copy(self) -> "Dictionary | None":
        """This real Φ as a complex one, if that is cheap and serves complex signals faster."""
        length, atoms = self.shape
        small = self.has_gram and atoms <= tuning.COMPLEX_COPY_MAX_ATOMS and not self.is_reduced
        if self._is_sparse or (
            small and self._kind.cache_bytes(2 * atoms, 2 * length) <= self.gram_limit
        ):
            dtype = np.result_type(self.dtype, np.complex64)
            with suppress(TooLargeError):
                return Dictionary(
                    self.original(), dtype, True, self.gram_limit, run_options.DEFAULT
                )
        return None

    @cached_property
    def squared_norm(self) -> float:
        """The squared spectral norm ‖Φ‖², slightly overestimated."""
        if (whole := self.with_gram()) is not self:
            return whole.squared_norm
        unit, run = math.ldexp(1.0, self.native.exponent), self.run(None, False)
        if self._packed:
            return spectral_norm.squared_norm(self.native.atoms, run) * unit * unit
        if isinstance(self.layout, Grid) and (
            bound := spectral_norm.of_convolution(self.original(), unit)
        ):
            return bound * unit * unit

        def product(x: Array) -> Array:
            code = self.native.drive(x.astype(self.dtype)[None], run) / unit
            signal = self.native.reconstruct(code.astype(self.dtype), 1, run)
            return signal.ravel().astype(np.float64) / unit

        return spectral_norm.largest_eigenvalue(product, self.shape[0]) * unit * unit

    def __sizeof__(self) -> int:
        return self._bytes

    def state(self) -> State:
        """Φ in the user's units, and how to store it. The kernels' own layout is never pickled."""
        if (state := self._state()) is not None:
            return state
        Phi, sparse = self.original(), None
        if not self.is_operator and arrays.is_sparse(Phi):
            Phi, sparse = None, {name: getattr(Phi, name) for name in ("data", "indices", "indptr")}
        state = _SharedState(
            Phi=Phi,
            csc=sparse,
            shape=self.user_shape,
            dtype=self.user_dtype.name,
            gram_limit=self.gram_limit if self.has_gram or self.is_reduced else 0,
        )
        if self.defers_gram:
            state["defer_gram"] = True
        self._state = weakref.ref(state)
        return state

    @staticmethod
    def from_state(state: State) -> "Dictionary":
        """The objects that shared a dictionary when they were pickled together share it again."""
        if "base" in state:
            return Repeated(Dictionary.from_state(state["base"]), **state["stacking"])
        if "prepared" not in state:
            Phi, csc, limit = state["Phi"], state["csc"], state["gram_limit"]
            if csc:
                parts = csc["data"], csc["indices"], csc["indptr"]
                Phi = scipy.sparse.csc_array(parts, shape=state["shape"])
            # One thread does this, as it mostly runs in one of many workers that share the cores.
            # An unpickled array is already a private copy, so it is borrowed where possible.
            run = run_options.run(1, False)
            dtype, defer = state["dtype"], "defer_gram" in state
            state["prepared"] = Dictionary(Phi, dtype, limit > 0, limit, run, defer_gram=defer)
        prepared: Dictionary = state["prepared"]
        return prepared

    def __reduce__(self) -> tuple[Any, ...]:
        # Only Dask pickles a bare dictionary, to move a shard between workers.
        return Dictionary.from_state, (self.state(),)


class Repeated(Dictionary):
    """I ⊗ Φ, without a copy of Φ: for joint rows, and for complex signals on a real Φ."""

    def __init__(self, base: Dictionary, is_complex: bool, joint: int | None) -> None:
        self._base, self._stacking = base, {"is_complex": is_complex, "joint": joint}
        is_complex |= base.layout.is_complex
        self.layout = Stacked(base.layout.base, base.user_shape, is_complex, joint)
        repeats = self.layout.blocks // base.layout.blocks
        self.shape = repeats * base.shape[0], repeats * base.shape[1]
        if max(self.shape) >= 2**31:
            raise ValueError(
                f"a joint problem may have at most 2**31 - 1 codes, not {self.shape[1]}"
            )
        require_memory(64 * sum(self.shape), "A joint problem of this size", "use fewer rows")
        self.dtype, self.is_operator, self.original = base.dtype, base.is_operator, base.original
        self.has_gram, self.hints = False, {}
        self._copy = None if joint else base.complex_copy
        bound = base.squared_norm if isinstance(base.layout, Grid) else math.inf
        if self._copy:
            self.native = self._copy.native
        else:
            self.native = base.with_gram().native.repeated(repeats, bound)
        if not joint:
            self.native.mark_complex()

    def has_changed(self, run: run_options.RunOptions) -> bool:
        return self._base.has_changed(run)

    @cached_property
    def squared_norm(self) -> float:
        return self._base.squared_norm

    def __sizeof__(self) -> int:
        return self._base.__sizeof__()

    def state(self) -> State:
        return {"base": self._base.state(), "stacking": self._stacking}
