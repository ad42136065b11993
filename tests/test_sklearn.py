import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn import decomposition
from sklearn.datasets import load_digits
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer
from sklearn.utils import estimator_checks

import pylca
from pylca.sklearn import DictionaryLearning, SparseCoder
from tests.test_learn import sparse_signals, worst_match

ESTIMATORS = [
    SparseCoder(lam=0.1),
    DictionaryLearning(lam=0.1, max_iter=12),
    DictionaryLearning(4, 0.1, activation=pylca.ElasticNet(0.1), nonneg=True, max_iter=3),
]


@estimator_checks.parametrize_with_checks(ESTIMATORS)
def test_the_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore:X (has|does not have valid) feature names")
@pytest.mark.parametrize("estimator", ESTIMATORS[:2], ids=["coder", "learner"])
@pytest.mark.parametrize(
    "check",
    [
        "check_dataframe_column_names_consistency",
        "check_get_feature_names_out_error",
        "check_set_output_transform_pandas",
        "check_transformer_get_feature_names_out",
        "check_transformer_get_feature_names_out_pandas",
    ],
)
def test_the_checks_of_feature_names(estimator, check):
    getattr(estimator_checks, check)(type(estimator).__name__, estimator)


@pytest.mark.parametrize("nonneg", [False, True])
def test_the_coder_agrees_with_scikit_learn(rng, dtype, nonneg):
    Phi, X = sparse_signals(rng, count=30)
    theirs = decomposition.SparseCoder(
        Phi.T, transform_algorithm="lasso_cd", transform_alpha=0.1, positive_code=nonneg
    ).transform(X)
    coder = SparseCoder(Phi.T.tolist(), 0.1, nonneg=nonneg)
    codes = coder.transform(X.astype(dtype))
    assert (codes.dtype, codes.flags.writeable) == (dtype, True)
    np.testing.assert_allclose(codes, theirs, atol=1e-4)
    sparse = coder.set_params(sparse_output=True).fit_transform(X.astype(dtype))
    assert np.array_equal(sparse.toarray(), codes)
    np.testing.assert_allclose(coder.inverse_transform(sparse), theirs @ Phi.T, atol=1e-4)
    objective = np.sum((X - theirs @ Phi.T) ** 2) / 2 + 0.1 * np.abs(theirs).sum()
    assert coder.score(X) == pytest.approx(-objective / len(X))


def test_fit_and_partial_fit_recover_a_planted_dictionary(rng):
    Phi, X = sparse_signals(rng)
    shapes = set()
    whole = DictionaryLearning(
        50, 0.1, max_iter=400, random_state=0, callback=lambda _, atoms: shapes.add(atoms.shape)
    ).fit(X)
    assert worst_match(Phi, whole.components_.T) > 0.99
    assert (shapes, whole.n_iter_) == ({(50, 20)}, 400)
    online = DictionaryLearning(50, 0.1, random_state=0)
    for part in 100 * np.split(X, 4):
        online = pickle.loads(pickle.dumps(online.partial_fit(part)))
    assert worst_match(Phi, online.components_.T) > 0.99
    assert online.n_iter_ == 800
    assert not online.set_params(transform_lam=99).transform(X[:5]).any()


def test_ctrl_c_keeps_the_components_and_stops_the_caller(rng):
    def interrupt(step, _):
        if step == 3:
            raise KeyboardInterrupt

    learner = DictionaryLearning(5, 0.1, callback=interrupt)
    with pytest.raises(KeyboardInterrupt):
        learner.fit(rng.standard_normal((50, 4)))
    assert (learner.components_.shape, learner.n_iter_) == ((5, 4), 3)


def test_a_grid_search_over_a_pipeline_on_two_processes():
    X, y = load_digits(return_X_y=True, as_frame=True)
    learner = DictionaryLearning(64, 0.1, nonneg=True, max_iter=20, random_state=0)
    pipeline = make_pipeline(Normalizer(), learner, RidgeClassifier(0.1))
    grid = {"dictionarylearning__transform_lam": [0.1, 0.97]}
    search = GridSearchCV(pipeline.set_output(transform="pandas"), grid, cv=2, n_jobs=2).fit(X, y)
    assert search.best_index_ == 0
    assert search.best_score_ > 0.88
    codes = search.best_estimator_[:-1].transform(X)
    assert isinstance(codes, pd.DataFrame)
    assert codes.columns[-1] == "dictionarylearning63"


X = np.eye(4)
ERRORS = {
    "4 features, but the dictionary has 7.*Phi.T": lambda: SparseCoder(np.ones((4, 7))).fit(X),
    "X has 4 columns, but there are 2 atoms": lambda: SparseCoder(X[:2]).inverse_transform(X),
    "lam": lambda: SparseCoder(X, -1).fit(X),
    "NaN or inf": lambda: SparseCoder(X * np.nan).transform(X),
    "must be an instance": lambda: DictionaryLearning(activation="soft").fit(X),
    "n_components must": lambda: DictionaryLearning(0).fit(X),
    "dict_init has 4 atoms": lambda: DictionaryLearning(3, dict_init=X).fit(X),
    "lam = 9 is too large": lambda: DictionaryLearning(lam=9, max_iter=2).fit(X),
}


@pytest.mark.parametrize("message", ERRORS)
def test_bad_input_is_named(message):
    with pytest.raises((TypeError, ValueError), match=message):
        ERRORS[message]()
