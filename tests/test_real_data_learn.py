"""Learning from data as users have them, judged by planted atoms or by the lasso objective."""

import numpy as np
import pytest
import scipy.signal

import pylca
from pylca.sklearn import DictionaryLearning
from tests.support import in_ci_only
from tests.test_convolution import bank
from tests.test_learn import worst_match

LAM = 0.1


@pytest.fixture(params=[0, pytest.param(1, marks=in_ci_only)])
def rng(request):
    return np.random.default_rng(request.param)


def mixtures(rng, Phi, count=5000, noise=0.01):
    shape = count, Phi.shape[1]
    codes = rng.standard_normal(shape) * (np.argsort(rng.random(shape)) < 3)
    return codes @ Phi.T + noise * rng.standard_normal((count, len(Phi)))


def planted(rng):
    Phi = pylca.dictionaries.gaussian(16, 24, seed=rng)
    return Phi, mixtures(rng, Phi)


def learn(Y, atoms=24, steps=200, **options):
    return pylca.learn_dictionary(Y, atoms, LAM, steps=steps, seed=0, **options)


def objective(Phi, Y, nonneg=False):
    """The objective of codes certified in float64, since LARS fails on atoms this similar."""
    codes = pylca.solve(Phi, Y, LAM, nonneg=nonneg, tol=1e-6).codes
    return (np.sum((Y - codes @ Phi.T) ** 2) / 2 + LAM * np.abs(codes).sum()) / len(Y)


def in_pairs(rows, cosine=0.98):
    """Unit rows, where each odd row has the given cosine with the row before it."""
    first, second = rows[::2], rows[1::2]
    across = second - first * np.sum(first * second, axis=1, keepdims=True)
    across /= np.linalg.norm(across, axis=1, keepdims=True)
    return np.stack([first, cosine * first + np.sqrt(1 - cosine**2) * across], 1).reshape(
        rows.shape
    )


def convolved(rng, filters, shape):
    own = pylca.Convolution(filters, shape)
    codes = rng.standard_normal((12, *own.code_shape)) * (rng.random((12, *own.code_shape)) < 0.004)
    return pylca.LCA(own, 1).reconstruct(codes) + 0.01 * rng.standard_normal((12, *shape))


def worst_filter_match(filters, learned):
    return min(max(np.abs(scipy.signal.correlate(f, g)).max() for g in learned) for f in filters)


@pytest.mark.parametrize(
    ("value", "count"), [(1000, 1), (1e20, 1), (-9999, 30), (999999, 500), (9.97e36, 1000)]
)
def test_spikes_and_fill_values_leave_the_atoms(rng, dtype, value, count):
    Phi, Y = planted(rng)
    Y.flat[rng.choice(Y.size, count)] = value
    assert worst_match(Phi, learn(Y.astype(dtype))) > 0.98


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("start", [0, 20_000])
def test_a_run_of_fill_values_in_a_stream(rng, start):
    Phi, Y = planted(rng)
    Y = np.tile(Y, (30, 1)).astype(np.float32)
    Y[start : start + 1200] = 1e20

    def match(seed):
        learner = DictionaryLearning(24, LAM, random_state=seed)
        for part in np.split(Y, 300):
            learner.partial_fit(part)
        return worst_match(Phi, learner.components_.T)

    # Learning is not convex: on clean data too, about one start in twenty ends in a local optimum.
    assert any(match(seed) > 0.98 for seed in range(3))


@pytest.mark.parametrize(
    ("shape", "size", "value", "count"),
    [((3, 900), (9,), 1000, 1), ((3, 900), (9,), 999999, 40), ((2, 70, 70), (5, 4), 1e20, 12)],
)
def test_spikes_and_fill_values_leave_the_filters(rng, shape, size, value, count):
    filters = bank(rng, (3, shape[0], *size), np.float64)
    Y = convolved(rng, filters, shape).astype(np.float32)
    Y.flat[rng.choice(Y.size, count)] = value
    assert worst_filter_match(filters, learn(Y, 3, None, filter_shape=size)) > 0.99


def test_rare_events_in_faint_noise_are_not_outliers(rng):
    Phi = pylca.dictionaries.gaussian(16, 4, seed=rng)
    Y = 1e-5 * rng.standard_normal((20_000, 16))
    Y[::100] += Phi.T[rng.integers(4, size=200)] * rng.uniform(1, 3, (200, 1))
    assert worst_match(Phi, learn(Y, 4)) > 0.99


def test_heavy_tails(rng):
    Phi, Y = planted(rng)
    Y *= np.exp(1.5 * rng.standard_normal((len(Y), 1)))
    assert objective(learn(Y, steps=300), Y[:300]) < 1.05 * objective(Phi, Y[:300])


@pytest.mark.parametrize(
    "change", [lambda Y: Y + 10, lambda Y: Y * np.r_[100, np.ones(15)]], ids=["offset", "units"]
)
def test_an_offset_or_one_large_column(rng, change):
    Y = change(planted(rng)[1])
    # Most of each signal lies along one direction, so atoms close to it code the rest cheaply.
    main = np.linalg.svd(Y, full_matrices=False)[2]
    around = np.vstack([main[0] + 0.2 * main[1:], main[0] - 0.2 * main[1:]])
    simple = (around / np.linalg.norm(around, axis=1, keepdims=True)).T
    assert objective(learn(Y, 30), Y[:100]) < objective(simple, Y[:100])


def test_two_similar_stains(rng):
    stains = np.array([[0.60, 0.62, 0.50], [0.44, 0.60, 0.67]]).T
    stains /= np.linalg.norm(stains, axis=0)
    Y = rng.gamma(2, 0.5, (4000, 2)) * (rng.random((4000, 2)) < 0.6) @ stains.T
    learned = learn(Y, 2, 150, nonneg=True)
    assert objective(learned, Y[:300], nonneg=True) < 1.001 * objective(
        stains, Y[:300], nonneg=True
    )


def test_similar_atoms_are_kept(rng):
    Phi = in_pairs(pylca.dictionaries.gaussian(16, 24, seed=rng).T).T
    Y = mixtures(rng, Phi)
    assert objective(learn(Y, init=Phi), Y[:500]) < objective(Phi, Y[:500])


def test_similar_filters_are_kept(rng):
    filters = in_pairs(bank(rng, (4, 3, 9), np.float64).reshape(4, -1)).reshape(4, 3, 9)
    learned = learn(convolved(rng, filters, (3, 900)), 4, 60, filter_shape=9, init=filters)
    assert np.sum(filters * learned, axis=(1, 2)).min() > 0.995


def test_a_rare_atom_is_kept(rng):
    Phi = pylca.dictionaries.gaussian(16, 13, seed=rng)
    Y = mixtures(rng, Phi[:, 1:])
    Y[::200] += 2 * Phi[:, 0]
    matches = []
    learn(Y, 13, init=Phi, callback=lambda _, now: matches.append(now[:, 0] @ Phi[:, 0]))
    assert min(matches) > 0.9


def test_with_nonnegative_codes_an_atom_does_not_repeat_its_negative(rng):
    Phi = pylca.dictionaries.gaussian(16, 8, seed=rng)
    learned = learn(mixtures(rng, Phi), 16, nonneg=True)
    assert (np.c_[Phi, -Phi].T @ learned).max(axis=1).min() > 0.98
