"""The estimator that learns its dictionary."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_array, check_random_state

from pylca._activation.base import Activation
from pylca._core.arrays import Array
from pylca._core.device import DeviceLike
from pylca._core.scalars import count
from pylca._core.state import State
from pylca._learn import history
from pylca._learn.batches import Batches
from pylca._learn.coding import Coding, checked_coding
from pylca._learn.learner import Learner
from pylca._learn.signals import Pieces
from pylca._learn.training import train
from pylca.sklearn._base import Coder, check_feature_names, check_features, unmasked


class DictionaryLearning(Coder):
    """Learns unit atoms online, as `learn_dictionary` does, and codes samples on them.

    Parameters
    ----------
    n_components : int, optional
        By default as many as `dict_init` has, or as there are features.
    lam, k, activation, nonneg, nonneg_atoms, batch_size, device, threads, progress
        As for `learn_dictionary`. Without `lam` and `k`, λ is 1.
    max_iter : int, optional
        The mini-batches that `fit` takes: `steps` of `learn_dictionary`.
    dict_init : array_like, (n_components, n_features), optional
    callback : callable, optional
        Gets the number of steps so far and a copy of the components. Returning True stops.
    transform_lam, transform_k, transform_error : optional
        `lam`, `k` or `error` of `LCA`, which replace `lam` or `k` in `transform`. `transform_k`
        replaces `activation` too.
    transform_refit : bool
        `refit` of `LCA.solve`.
    transform_tol, transform_max_iter, sparse_output
        As for `SparseCoder`.
    random_state : int or RandomState, optional

    Attributes
    ----------
    components_, n_components_, n_features_in_, feature_names_in_
    n_iter_ : int
        The mini-batches so far.
    history_ : dict of arrays
        For each "step": its batch's mean "objective" and nonzero codes ("active"), the share of
        "dead" atoms, and the "held_out" objective, which is NaN where it was not measured. Of a
        long run, fewer and fewer early steps are kept. `pylca.plot.learning` draws it.
    """

    _learner: Learner

    def __init__(
        self,
        n_components: int | None = None,
        lam: float | None = None,
        *,
        k: int | None = None,
        activation: Activation | None = None,
        nonneg: bool = False,
        nonneg_atoms: bool = False,
        max_iter: int | None = None,
        batch_size: int | None = None,
        dict_init: ArrayLike | None = None,
        callback: Callable[[int, Array], Any] | None = None,
        transform_lam: float | None = None,
        transform_k: int | None = None,
        transform_error: float | None = None,
        transform_refit: bool = False,
        transform_tol: float | None = None,
        transform_max_iter: int | None = None,
        sparse_output: bool = False,
        random_state: Any = None,
        device: DeviceLike = None,
        threads: int | None = None,
        progress: bool | None = False,
    ) -> None:
        self.n_components, self.lam, self.k, self.progress = n_components, lam, k, progress
        self.activation, self.nonneg, self.nonneg_atoms = activation, nonneg, nonneg_atoms
        self.max_iter, self.batch_size = max_iter, batch_size
        self.dict_init, self.callback, self.transform_lam = dict_init, callback, transform_lam
        self.transform_k, self.transform_error = transform_k, transform_error
        self.transform_refit, self.device = transform_refit, device
        self.transform_tol, self.transform_max_iter = transform_tol, transform_max_iter
        self.sparse_output, self.random_state, self.threads = sparse_output, random_state, threads

    def fit(self, X: ArrayLike, y: None = None, *, mask: Any = None) -> "DictionaryLearning":
        """Learn afresh. An error changes nothing; Ctrl-C leaves the latest `components_`.

        `mask` is True where an entry of X was observed. The others may be NaN.
        """
        with self._unchanged_on_error():
            samples = self._samples(X, True, mask)
            steps = None if self.max_iter is None else count(self.max_iter, "max_iter")
            batches, coding = self._start(samples, samples, mask, steps is None)
            if not self._train(batches, coding, steps):
                raise ValueError(coding.nothing_fired())
        return self

    def partial_fit(
        self, X: ArrayLike, y: None = None, *, mask: Any = None
    ) -> "DictionaryLearning":
        """Go on learning, with one pass over these samples. An error changes nothing."""
        with self._unchanged_on_error():
            first = not hasattr(self, "_learner")
            samples = self._samples(X, first, mask)
            if first:
                batches, coding = self._start(samples, iter([samples]), iter([mask]), False)
            else:
                self._learner = learner = self._learner.copy()
                coding = self._settings(len(learner.atoms.filters))
                batches = Batches(iter([samples]), iter([mask]), coding.pieces, False, learner.rng)
            if not self._train(batches, coding, None):
                warnings.warn(coding.nothing_fired(), stacklevel=2)
        return self

    def fit_transform(self, X: ArrayLike, y: None = None, **options: Any) -> Any:
        """`fit`, and then `transform` with these options. Both get the `mask`."""
        return self.fit(X, y, mask=options.get("mask")).transform(X, **options)

    def _samples(self, X: ArrayLike, reset: bool, mask: Any = None) -> Any:
        check_feature_names(self.dict_init, X, "dict_init")
        return super()._samples(X, reset, mask)

    def _lam(self) -> float | None:
        return 1.0 if self.lam is None and self.k is None else self.lam

    def _settings(self, atoms: int) -> Coding:
        given = self._lam(), self.k, self.activation, self.nonneg, self.nonneg_atoms, self.threads
        return checked_coding(Pieces(atoms, None, 1, self.batch_size), *given, self.device)

    def _start(self, samples: Array, Y: Any, mask: Any, holds_out: bool) -> tuple[Batches, Coding]:
        init, atoms = None, samples.shape[1]
        if self.dict_init is not None:
            init = check_array(unmasked(self.dict_init, "dict_init"), input_name="dict_init")
            check_features(init, samples, "dict_init")
            atoms, init = len(init), init.T
        wanted = atoms if self.n_components is None else count(self.n_components, "n_components")
        if init is not None and wanted != atoms:
            raise ValueError(f"dict_init has {atoms} atoms, but n_components is {wanted}")
        rng = np.random.default_rng(check_random_state(self.random_state).randint(2**31 - 1))
        coding = self._settings(wanted)
        batches = Batches(Y, mask, coding.pieces, holds_out, rng)
        self._learner = Learner.start(batches, init, None, coding.nonneg_atoms, rng)
        return batches, coding

    def _train(self, batches: Batches, coding: Coding, steps: int | None) -> bool:
        """Returns whether any code was nonzero."""
        learner, callback = self._learner, self.callback
        by_rows = (lambda step, Phi: callback(step, Phi.T)) if callable(callback) else callback
        before = learner.steps
        try:
            return train(learner, batches, coding, steps, by_rows, self.progress)
        finally:
            if learner.steps > before:
                self.components_, self.n_iter_ = learner.atoms.result()[:, 0], learner.steps
                self.n_components_ = len(self.components_)
                self.history_ = history.by_name(learner.history)

    def __getstate__(self) -> State:
        state = super().__getstate__()
        if learner := state["attributes"].pop("_learner", None):
            state["attributes"]["learner"] = learner.state()
        return state

    def __setstate__(self, state: State) -> None:
        # Earlier releases lacked these.
        self.transform_k, self.transform_error, self.transform_refit = None, None, False
        self.k, self.nonneg_atoms, self.device, self.progress = None, False, None, False
        super().__setstate__(state)
        if learner := self.__dict__.pop("learner", None):
            self._learner = Learner.from_state(learner)
            self.history_ = history.by_name(self._learner.history)

    def _coding(self) -> dict[str, Any]:
        lam, k, error = self.transform_lam, self.transform_k, self.transform_error
        if lam is k is error is None:
            lam, k = self._lam(), self.k
        return {
            "lam": lam,
            "activation": self.activation if k is None else None,
            "k": k,
            "error": error,
            "refit": self.transform_refit,
        }
