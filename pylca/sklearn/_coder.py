"""The estimator with a fixed dictionary."""

from typing import Any

from numpy.typing import ArrayLike
from sklearn.utils import check_array

from pylca._activation.base import Activation
from pylca._core.arrays import is_sparse, matrix
from pylca._core.device import DeviceLike
from pylca._core.state import State
from pylca.sklearn._base import Coder, check_feature_names, check_features
from pylca.sklearn._solving import check_settings


class SparseCoder(Coder):
    """Codes samples on a fixed dictionary: `LCA.solve` as a transformer.

    The samples may be sparse. They are then made dense a few at a time.

    Parameters
    ----------
    dictionary : array_like or sparse, (n_components, n_features), optional
        With one, `fit` may be left out. By default the atoms are the samples that `fit` is given.
        If it and the samples are data frames, their columns must be the same, in the same order.
    lam, activation, k, error, nonneg, device
        As for `LCA`. Without `k` and `error`, the default is the lasso with λ = 1.
    refit : bool
        As in `LCA.solve`.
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
        dictionary: Any = None,
        lam: ArrayLike | None = None,
        *,
        activation: Activation | None = None,
        k: int | None = None,
        error: float | None = None,
        refit: bool = False,
        nonneg: bool = False,
        transform_tol: float | None = None,
        transform_max_iter: int | None = None,
        sparse_output: bool = False,
        device: DeviceLike = None,
        threads: int | None = None,
    ) -> None:
        self.dictionary, self.lam, self.activation = dictionary, lam, activation
        self.k, self.error, self.refit, self.nonneg = k, error, refit, nonneg
        self.transform_tol, self.transform_max_iter = transform_tol, transform_max_iter
        self.sparse_output, self.device, self.threads = sparse_output, device, threads

    def fit(self, X: ArrayLike, y: None = None) -> "SparseCoder":
        with self._unchanged_on_error():
            samples = self._samples(X, reset=True)
            atoms = samples.copy() if self.dictionary is None else self._atoms()
            check_features(atoms, samples, "the dictionary")
            check_settings(atoms.shape[0], nonneg=self.nonneg, **self._coding())
            self.components_, self.n_components_ = atoms, atoms.shape[0]
        return self

    def _coding(self) -> dict[str, Any]:
        lam = 1.0 if self.lam is self.k is self.error is None else self.lam
        names = "activation", "k", "error", "refit"
        return {"lam": lam} | {name: getattr(self, name) for name in names}

    def _samples(self, X: ArrayLike, reset: bool, mask: Any = None) -> Any:
        check_feature_names(self.dictionary, X, "the dictionary")
        return super()._samples(X, reset, mask)

    def _atoms(self) -> Any:
        if self.dictionary is None:
            return super()._atoms()
        if is_sparse(self.dictionary):
            return check_array(self.dictionary, accept_sparse="csr", input_name="dictionary")
        return matrix(self.dictionary, "dictionary", "(n_components, n_features)")

    def __setstate__(self, state: State) -> None:
        # Earlier releases lacked these.
        self.k, self.error, self.refit, self.device = None, None, False, None
        super().__setstate__(state)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.requires_fit = self.dictionary is None
        return tags
