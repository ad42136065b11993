"""scikit-learn transformers. It needs scikit-learn, which the `sklearn` extra installs.

As there, atoms are the rows of `components_`, which is Φᵀ, and `lam` is its `alpha`.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import check_array, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from pylca._activation import Activation
from pylca._arrays import Array, matrix
from pylca._lca import SOFT
from pylca._lca_results import Solution
from pylca._learn._batches import Batches
from pylca._learn._learner import Coding, Learner
from pylca._learn._training import train
from pylca._one_shot import solve
from pylca._penalty import Penalty
from pylca._scalars import count, flag

__all__ = ["DictionaryLearning", "SparseCoder"]

_FLOATS = [np.float64, np.float32]


class _Coder(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    components_: Array

    def transform(self, X: ArrayLike) -> Any:
        """The codes, (n_samples, n_components), in the dtype of X."""
        solution = self._solve(X)
        if flag(self.sparse_output, "sparse_output"):
            return solution.sparse
        # Nothing else holds the solution, so its array may be written to.
        return solution._dense_codes

    def inverse_transform(self, X: Any) -> Array:
        """The samples that dense or sparse codes stand for, (n_samples, n_features)."""
        atoms, codes = self._atoms(), check_array(X, accept_sparse="csr", dtype=_FLOATS)
        if codes.shape[1] != len(atoms):
            raise ValueError(f"X has {codes.shape[1]} columns, but there are {len(atoms)} atoms")
        samples: Array = codes @ atoms.astype(codes.dtype, copy=False)
        return samples

    def score(self, X: ArrayLike, y: None = None) -> float:
        """Minus the mean objective. It ranks dictionaries at one `lam`, and not values of `lam`."""
        return -float(self._solve(X).objective.mean())

    def _atoms(self) -> Array:
        check_is_fitted(self, "components_")
        return self.components_

    def _activation(self) -> Any:
        return SOFT if self.activation is None else self.activation

    def _coding_lam(self) -> Any:
        return self.lam

    def _solve(self, X: ArrayLike) -> Solution:
        atoms, samples = self._atoms(), validate_data(self, X, reset=False, dtype=_FLOATS)
        _check_features(atoms, samples, "the dictionary")
        return solve(
            atoms.T,
            samples,
            self._coding_lam(),
            self._activation(),
            nonneg=self.nonneg,
            dtype=samples.dtype,
            tol=self.transform_tol,
            max_iter=self.transform_max_iter,
            threads=self.threads,
            progress=False,
        )

    @property
    def _n_features_out(self) -> int:
        return len(self._atoms())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _check_features(atoms: Array, samples: Array, name: str) -> None:
    if atoms.shape[1] != samples.shape[1]:
        hint = "; here atoms are rows, so pass Phi.T" * (len(atoms) == samples.shape[1])
        raise ValueError(
            f"X has {samples.shape[1]} features, but {name} has {atoms.shape[1]}{hint}"
        )


class SparseCoder(_Coder):
    """Codes samples on a fixed dictionary: `LCA.solve` as a transformer.

    Parameters
    ----------
    dictionary : array_like, (n_components, n_features), optional
        With one, `fit` may be left out. By default the atoms are the samples that `fit` is given.
    lam, activation, nonneg
        As for `LCA`; by default the lasso.
    transform_tol, transform_max_iter, threads
        `tol`, `max_iter` and `threads` of `LCA.solve`.
    sparse_output : bool
        Whether `transform` returns a CSR array.

    Attributes
    ----------
    components_, n_components_, n_features_in_, feature_names_in_
    """

    def __init__(
        self,
        dictionary: ArrayLike | None = None,
        lam: ArrayLike = 1.0,
        *,
        activation: Activation | None = None,
        nonneg: bool = False,
        transform_tol: float | None = None,
        transform_max_iter: int | None = None,
        sparse_output: bool = False,
        threads: int | None = None,
    ) -> None:
        self.dictionary, self.lam, self.activation, self.nonneg = (
            dictionary,
            lam,
            activation,
            nonneg,
        )
        self.transform_tol, self.transform_max_iter = transform_tol, transform_max_iter
        self.sparse_output, self.threads = sparse_output, threads

    def fit(self, X: ArrayLike, y: None = None) -> "SparseCoder":
        samples = validate_data(self, X, dtype=_FLOATS)
        atoms = samples.copy() if self.dictionary is None else self._atoms()
        _check_features(atoms, samples, "the dictionary")
        Penalty(
            self._activation(), self.lam, len(atoms), flag(self.nonneg, "nonneg")
        )  # checks them
        self.components_, self.n_components_ = atoms, len(atoms)
        return self

    def _atoms(self) -> Array:
        if self.dictionary is None:
            return super()._atoms()
        return matrix(self.dictionary, "dictionary", "(n_components, n_features)")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.requires_fit = self.dictionary is None
        return tags


class DictionaryLearning(_Coder):
    """Learns unit atoms online, as `learn_dictionary` does, and codes samples on them.

    Parameters
    ----------
    n_components : int, optional
        By default as many as `dict_init` has, or as there are features.
    lam, activation, nonneg, batch_size, threads
        As for `learn_dictionary`.
    max_iter : int, optional
        The mini-batches that `fit` takes: `steps` of `learn_dictionary`.
    dict_init : array_like, (n_components, n_features), optional
    callback : callable, optional
        Gets the number of steps so far and a copy of the components. Returning True stops.
    transform_lam : float, optional
        Replaces `lam` in `transform`.
    transform_tol, transform_max_iter, sparse_output
        As for `SparseCoder`.
    random_state : int or RandomState, optional

    Attributes
    ----------
    components_, n_components_, n_features_in_, feature_names_in_
    n_iter_ : int
        The mini-batches so far.
    """

    def __init__(
        self,
        n_components: int | None = None,
        lam: float = 1.0,
        *,
        activation: Activation | None = None,
        nonneg: bool = False,
        max_iter: int | None = None,
        batch_size: int | None = None,
        dict_init: ArrayLike | None = None,
        callback: Callable[[int, Array], Any] | None = None,
        transform_lam: float | None = None,
        transform_tol: float | None = None,
        transform_max_iter: int | None = None,
        sparse_output: bool = False,
        random_state: Any = None,
        threads: int | None = None,
    ) -> None:
        self.n_components, self.lam = n_components, lam
        self.activation, self.nonneg = activation, nonneg
        self.max_iter, self.batch_size = max_iter, batch_size
        self.dict_init, self.callback, self.transform_lam = dict_init, callback, transform_lam
        self.transform_tol, self.transform_max_iter = transform_tol, transform_max_iter
        self.sparse_output, self.random_state, self.threads = sparse_output, random_state, threads

    def fit(self, X: ArrayLike, y: None = None) -> "DictionaryLearning":
        """Learn afresh. After Ctrl-C, `components_` holds the latest dictionary."""
        samples = validate_data(self, X, dtype=_FLOATS)
        steps = None if self.max_iter is None else count(self.max_iter, "max_iter")
        self._train(self._start(samples, samples), steps)
        self._learner.require_firing(self.lam)
        return self

    def partial_fit(self, X: ArrayLike, y: None = None) -> "DictionaryLearning":
        """Go on learning, with one pass over these samples."""
        first = not hasattr(self, "_learner")
        samples = validate_data(self, X, reset=first, dtype=_FLOATS)
        if first:
            batches = self._start(samples, iter([samples]))
        else:
            batches = Batches(iter([samples]), None, 1, self.batch_size, self._learner.rng)
        self._train(batches, None)
        return self

    def _start(self, samples: Array, source: Any) -> Batches:
        init, atoms = None, samples.shape[1]
        if self.dict_init is not None:
            init = check_array(self.dict_init, input_name="dict_init")
            _check_features(init, samples, "dict_init")
            atoms = len(init)
        wanted = atoms if self.n_components is None else count(self.n_components, "n_components")
        if init is not None and wanted != atoms:
            raise ValueError(f"dict_init has {atoms} atoms, but n_components is {wanted}")
        rng = np.random.default_rng(check_random_state(self.random_state).randint(2**31 - 1))
        batches = Batches(source, None, 1, self.batch_size, rng)
        self._learner = Learner(batches, wanted, None if init is None else init.T, None, rng)
        return batches

    def _train(self, batches: Batches, steps: int | None) -> None:
        learner, callback = self._learner, self.callback
        by_rows = (lambda step, Phi: callback(step, Phi.T)) if callable(callback) else callback
        coding = Coding(self.lam, self._activation(), self.nonneg, self.threads)
        try:
            train(learner, batches, coding, steps, by_rows, False)
        finally:
            self.components_, self.n_iter_ = learner.dictionary().T.copy(), learner.steps
            self.n_components_ = learner.atoms

    def _coding_lam(self) -> Any:
        return self.lam if self.transform_lam is None else self.transform_lam
