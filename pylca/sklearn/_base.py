"""What both estimators share: coding samples on their atoms."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import check_array
from sklearn.utils.validation import check_is_fitted, validate_data

from pylca._core.arrays import Array, is_sparse, real_array
from pylca._core.masks import masked_as_nan
from pylca._core.scalars import flag
from pylca._core.state import State, current, versioned
from pylca._core.wrapper import unwrap
from pylca._lca.results import Solution
from pylca.sklearn._solving import solve_samples

FLOATS = [np.float64, np.float32]


class Coder(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    components_: Any

    def transform(
        self,
        X: ArrayLike,
        *,
        lam: ArrayLike | None = None,
        error: ArrayLike | None = None,
        exclude: Any = None,
        mask: Any = None,
    ) -> Any:
        """The codes, (n_samples, n_components), in the dtype of X.

        The options are as in `LCA.solve`, so they may have a row for each sample.
        """
        solution = self._solve(X, lam=lam, error=error, exclude=exclude, mask=mask)
        if flag(self.sparse_output, "sparse_output"):
            return solution.sparse
        # Nothing else holds the solution, so its array may be written to.
        return unwrap(solution).dense_codes

    def fit_transform(self, X: ArrayLike, y: None = None, **options: Any) -> Any:
        """`fit`, and then `transform` with these options."""
        return self.fit(X, y).transform(X, **options)

    def inverse_transform(self, X: Any) -> Array:
        """The samples that dense or sparse codes stand for, (n_samples, n_features)."""
        atoms, codes = (
            self._atoms(),
            check_array(unmasked(X, "X"), accept_sparse="csr", dtype=FLOATS),
        )
        if codes.shape[1] != (count := atoms.shape[0]):
            raise ValueError(f"X has {codes.shape[1]} columns, but there are {count} atoms")
        product = codes @ atoms.astype(codes.dtype, copy=False)
        samples: Array = product.toarray() if is_sparse(product) else product
        return samples

    def score(self, X: ArrayLike, y: None = None, *, mask: Any = None) -> float:
        """Minus the mean objective. It can compare dictionaries, but not values of `lam`.

        With `k` that is half the squared error.
        """
        return -float(self._solve(X, mask=mask).objective.mean())

    def _atoms(self) -> Any:
        if not hasattr(self, "components_"):  # the check takes longer than a small solve
            check_is_fitted(self, "components_")
        return self.components_

    def _samples(self, X: ArrayLike, reset: bool, mask: Any = None) -> Any:
        options = {"dtype": FLOATS, "accept_sparse": "csr", "ensure_all_finite": mask is None}
        X = X if mask is None else masked_as_nan(X)
        return validate_data(self, unmasked(X, "X"), reset=reset, **options)

    @contextmanager
    def _unchanged_on_error(self) -> Iterator[None]:
        """Restores the attributes after an error. After Ctrl-C, new components are kept."""
        before = self.__dict__.copy()
        try:
            yield
        except BaseException as error:
            learned = self.__dict__.get("components_") is not before.get("components_")
            if not (learned and isinstance(error, KeyboardInterrupt)):
                self.__dict__.clear()
                self.__dict__.update(before)
            raise

    def _coding(self) -> dict[str, Any]:
        """`lam`, `activation`, `k`, `error` and `refit`, for `transform`."""
        raise NotImplementedError

    def _solve(self, X: ArrayLike, **by_sample: Any) -> Solution:
        atoms, samples = self._atoms(), self._samples(X, False, by_sample.get("mask"))
        check_features(atoms, samples, "the dictionary")
        settings = self._coding() | {
            "nonneg": self.nonneg,
            "tol": self.transform_tol,
            "max_iter": self.transform_max_iter,
            "device": self.device,
            "threads": self.threads,
        }
        return solve_samples(atoms, samples, settings, **by_sample)

    @property
    def _n_features_out(self) -> int:
        return int(self._atoms().shape[0])

    def __getstate__(self) -> State:
        return versioned(attributes=dict(super().__getstate__()))

    def __setstate__(self, state: State) -> None:
        super().__setstate__(current("estimator", state)["attributes"])

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        tags.input_tags.sparse = True
        return tags


def unmasked(value: Any, name: str) -> Any:
    """Refuses masked entries, whose hidden values scikit-learn's validation would pass on.

    It also reads the tensors that scikit-learn cannot: bfloat16, and those with only DLPack.
    """
    ours = isinstance(value, np.ma.MaskedArray | Sequence) or (
        not isinstance(value, np.ndarray)
        and (hasattr(value, "__dask_graph__") or hasattr(value, "__dlpack__"))
    )
    return real_array(value, name) if ours and not hasattr(value, "columns") else value


def check_features(atoms: Array, samples: Array, name: str) -> None:
    if atoms.shape[1] != samples.shape[1]:
        hint = "; here atoms are rows, so pass Phi.T" * (atoms.shape[0] == samples.shape[1])
        raise ValueError(
            f"X has {samples.shape[1]} features, but {name} has {atoms.shape[1]}{hint}"
        )


def check_feature_names(atoms: Any, X: Any, name: str) -> None:
    """As in scikit-learn, only columns that are all strings count as names."""
    ours, given = (list(getattr(frame, "columns", ())) for frame in (atoms, X))
    if ours and given and ours != given and all(isinstance(own, str) for own in ours + given):
        fault = "are in another order" if sorted(ours) == sorted(given) else "differ"
        raise ValueError(
            f"The feature names of X should match those of {name}, but they {fault}; "
            f"select the columns of {name} from X"
        )
