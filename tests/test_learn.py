import os
import re
import signal
import tracemalloc

import numpy as np
import pytest
import scipy.signal
import scipy.sparse

import pylca
from pylca._core import run_options
from pylca._learn.replacement import nearest_earlier
from tests.support import in_ci_only
from tests.test_convolution import bank


def sparse_signals(rng, length=20, atoms=50, count=4000):
    Phi = pylca.dictionaries.gaussian(length, atoms, seed=rng)
    codes = rng.standard_normal((count, atoms)) * (np.argsort(rng.random((count, atoms))) < 3)
    return Phi, codes @ Phi.T + 0.01 * rng.standard_normal((count, length))


def worst_match(planted, learned):
    return np.abs(planted.T @ learned).max(axis=1).min()


@pytest.mark.parametrize("scale", [1, 1e-25, 1e25])
def test_it_recovers_a_planted_dictionary(rng, dtype, scale):
    Phi, Y = sparse_signals(rng)
    learned = pylca.learn_dictionary((scale * Y).astype(dtype), 50, 0.1 * scale, steps=300, seed=0)
    assert (learned.shape, learned.dtype) == (Phi.shape, dtype)
    np.testing.assert_allclose(np.linalg.norm(learned, axis=0), 1, rtol=1e-6)
    assert worst_match(Phi, learned) > 0.99


def test_with_positive_codes_it_recovers_the_signs(rng):
    Phi = pylca.dictionaries.gaussian(20, 30, seed=rng)
    Y = (rng.exponential(size=(3000, 30)) * (rng.random((3000, 30)) < 0.1)) @ Phi.T
    learned = pylca.learn_dictionary(
        Y, 30, 0.2, activation=pylca.MCP(), nonneg=True, steps=200, seed=0
    )
    assert (Phi.T @ learned).max(axis=1).min() > 0.99


@pytest.mark.usefixtures("isa")
@pytest.mark.parametrize(
    ("shape", "size", "stride"),
    [
        ((3, 900), (9,), 1),
        ((2, 70, 70), (5, 4), 1),
        ((3, 90, 90), (4, 6), 2),
        ((1, 20, 20, 20), (3, 3, 3), 1),
    ],
)
def test_it_recovers_planted_filters(rng, shape, size, stride):
    filters = bank(rng, (3, shape[0], *size), np.float32)
    own = pylca.Convolution(filters, shape, stride=stride)
    codes = rng.standard_normal((12, *own.code_shape)) * (rng.random((12, *own.code_shape)) < 0.004)
    Y = pylca.LCA(own, 1).reconstruct(codes)
    learned = pylca.learn_dictionary(
        Y, 3, 0.15, filter_shape=size, stride=stride, steps=120, seed=0
    )
    assert learned.shape == filters.shape
    for planted in filters:
        assert max(np.abs(scipy.signal.correlate(planted, f)).max() for f in learned) > 0.99


def reference_steps(Phi, batches, masks, lam, nonneg_atoms):
    """The update of docs/algorithms.md, for data that are read once."""
    Phi, average, mean_curvature, horizon, seen, used = Phi.copy(), 0, 0, 0, 0, 0
    for Y, mask in zip(batches, masks, strict=True):
        tol = (6.25 + seen / Phi.shape[1] / 8) ** -0.5 * min(used / seen if seen else 1, 16) / 16
        given = None if mask.all() else mask
        codes = pylca.solve(np.asfortranarray(Phi), Y, lam, mask=given, tol=tol).codes
        assert seen or not codes.any(axis=0).all()  # some atoms are unused
        residuals = mask * (Y - codes @ Phi.T)
        multipliers = np.sum(codes * (residuals @ Phi), axis=0)
        curvatures = np.sum(codes**2, axis=0) + np.maximum(multipliers, 0)
        damping = horizon * mean_curvature * mask.mean() + 2 * np.sum(residuals**2) / len(Y)
        for k, total in enumerate(damping + curvatures):
            change = (codes[:, k] @ residuals - multipliers[k] * Phi[:, k]) / total
            change = np.maximum(change, -Phi[:, k]) if nonneg_atoms else change
            residuals -= np.outer(codes[:, k], change)
            Phi[:, k] = (Phi[:, k] + change) / np.linalg.norm(Phi[:, k] + change)
        mean_curvature = (horizon * mean_curvature + curvatures) / (horizon + len(Y))
        horizon, seen, used = horizon + len(Y) / 64, seen + len(Y), used + np.sum(codes != 0)
        average = average + min(6 * len(Y) / seen, 1) * (Phi - average)
    return average / np.linalg.norm(average, axis=0)


@pytest.mark.usefixtures("isa")
@pytest.mark.parametrize(("observed", "nonneg_atoms"), [(1, False), (0.7, False), (1, True)])
def test_steps_match_block_coordinate_descent_in_numpy(rng, observed, nonneg_atoms):
    Phi = pylca.dictionaries.gaussian(37, 150, seed=rng)
    Phi = np.abs(Phi) if nonneg_atoms else Phi
    batches, masks = 40 * rng.standard_normal((8, 90, 37)) + 3, rng.random((8, 90, 37)) < observed
    options = {"mask": iter(masks), "nonneg_atoms": nonneg_atoms, "batch_size": 90}
    learned = pylca.learn_dictionary(iter(batches), 150, 80, init=Phi, **options)
    expected = reference_steps(Phi, batches, masks, 80, nonneg_atoms)
    np.testing.assert_allclose(learned, expected, atol=1e-7)


@pytest.mark.usefixtures("isa")
@pytest.mark.parametrize(
    ("shape", "size", "stride"), [((2, 40), (7,), 1), ((1, 13, 11), (4, 3), 2)]
)
def test_a_step_moves_the_first_filter_along_its_gradient(rng, shape, size, stride):
    filters, Y = bank(rng, (3, shape[0], *size), np.float64), rng.standard_normal((5, *shape))
    options = {"filter_shape": size, "stride": stride, "init": filters}
    learned = pylca.learn_dictionary(iter([Y]), 3, 0.5, **options)

    def net(own):
        return pylca.LCA(pylca.Convolution(own, shape, stride=stride), 0.5)

    codes = net(filters).solve(Y, tol=0.05).codes
    residuals, taps = Y - net(filters).reconstruct(codes), np.eye(filters[0].size)
    gradient = [
        np.sum(residuals * net(tap.reshape(filters[:1].shape)).reconstruct(codes[:, :1]))
        for tap in taps
    ]
    weights, error, *_ = np.linalg.lstsq(np.c_[filters[0].ravel(), gradient], learned[0].ravel())
    assert error < 1e-20
    assert weights.min() > 0
    assert np.sum((Y - net(learned).reconstruct(codes)) ** 2) < np.sum(residuals**2)


@pytest.mark.parametrize(
    ("shape", "atoms", "options"),
    [
        ((2000, 100), 300, {"steps": 12}),
        ((3, 2, 40, 30), 40, {"steps": 3, "filter_shape": (7, 6), "batch_size": 3}),
    ],
)
def test_any_number_of_threads_learns_the_same_bits(rng, shape, atoms, options):
    Y = rng.standard_normal(shape, np.float32)
    first, *rest = (
        pylca.learn_dictionary(Y, atoms, 2, seed=0, threads=threads, **options)
        for threads in (1, 2, 5)
    )
    assert all(np.array_equal(first, other) for other in rest)


@pytest.mark.usefixtures("isa")
@pytest.mark.parametrize("stride", [(), (2,)])
def test_each_atoms_nearest_earlier_atom(rng, dtype, nonneg, stride):
    filters = bank(rng, (9, 2, 7) if stride else (150, 1, 21), dtype)
    if stride:
        # The middle row sums over the channels, and every second entry is a shift by the stride.
        products = np.array(
            [[scipy.signal.correlate(f, g)[1, ::2] for g in filters] for f in filters]
        )
    else:
        products = (filters[:, 0] @ filters[:, 0].T)[..., None]
    expected = np.tril((products if nonneg else np.abs(products)).max(axis=2), -1).max(axis=1)
    found = nearest_earlier(filters, stride, nonneg, run_options.DEFAULT)
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_dead_and_duplicate_atoms_are_replaced(rng):
    Phi, Y = sparse_signals(rng)
    Y, planted, init = (
        np.pad(Y, [(0, 0), (0, 1)]),
        np.pad(Phi, [(0, 1), (0, 0)]),
        np.zeros((21, 50)),
    )
    init[:, :40], init[20, 40:44], init[:, 44:48] = planted[:, :40], 1, planted[:, :4]
    before = init.copy()
    assert (
        worst_match(planted, pylca.learn_dictionary(Y, 50, 0.1, init=init, steps=200, seed=0))
        > 0.99
    )
    assert np.array_equal(init, before)


def test_memmaps_and_iterables_and_seeds(rng, tmp_path):
    Phi, Y = sparse_signals(rng)
    np.save(tmp_path / "y.npy", Y)

    def learn(source, steps=30, seed=0, **options):
        return pylca.learn_dictionary(source, 50, 0.1, steps=steps, seed=seed, **options)

    expected = learn(Y, threads=1)
    for source in np.load(tmp_path / "y.npy", mmap_mode="r"), Y.tolist():
        assert np.array_equal(learn(source, threads=2), expected)
    assert not np.array_equal(learn(Y, seed=1), expected)
    assert worst_match(Phi, learn(np.array_split(Y, 7), 300, seed=1)) > 0.99
    counts = []
    once = (part for _ in range(40) for part in np.array_split(Y, 29))
    assert worst_match(Phi, learn(once, None, callback=lambda step, _: counts.append(step))) > 0.99
    assert counts == list(range(1, 314))


class Loader:
    """An iterable that can begin again, and has no length."""

    def __init__(self, batches):
        self.batches, self.handed_out = batches, 0

    def __iter__(self):
        for batch in self.batches:
            self.handed_out += 1
            yield batch


@in_ci_only
def test_long_lists_and_iterables_are_read_whole(rng):
    batches = list(rng.standard_normal((1100, 4, 3)))

    def steps_taken(source, **options):
        steps = []
        pylca.learn_dictionary(
            source, 3, 0.1, batch_size=4, callback=lambda step, _: steps.append(step), **options
        )
        return steps[-1]

    loader = Loader(batches)
    assert steps_taken(batches) >= 1100
    assert steps_taken(loader) >= 1100 <= loader.handed_out
    assert steps_taken(batches, steps=5) == 5


@pytest.mark.parametrize("parts", [2, 200])
def test_the_start_of_a_sorted_list_counts_as_much_as_its_end(rng, parts):
    Phi = pylca.dictionaries.gaussian(16, 12, seed=rng)
    codes = rng.standard_normal((2, 6000, 6)) * (rng.random((2, 6000, 6)) < 0.3)
    Y = np.vstack([codes[0] @ Phi.T[:6], codes[1] @ Phi.T[6:]])

    def match(seed):
        options = {"batch_size": 30, "steps": 400, "seed": seed}
        return worst_match(Phi, pylca.learn_dictionary(np.split(Y, parts), 12, 0.1, **options))

    # With batches this small, about one start in three ends in a local optimum.
    assert any(match(seed) > 0.98 for seed in range(5))


def test_atoms_start_from_more_than_the_first_row_of_a_stream(rng):
    rows = iter(rng.standard_normal((600, 30)))
    learned = pylca.learn_dictionary(rows, 10, 0.1, steps=1, seed=0)
    assert np.abs(learned.T @ learned - np.eye(10)).max() < 0.7


def test_an_array_that_lacks_an_axis_needs_one_reading(rng):
    trials = rng.standard_normal((100, 512))

    def shape(Y, **options):
        return pylca.learn_dictionary(Y, 2, 1, filter_shape=(64,), steps=1, **options).shape

    with pytest.raises(ValueError, match="100 signals of one channel, or one signal of 100 chan"):
        shape(trials)
    assert shape(trials[:, None]) == shape(trials[:1]) == (2, 1, 64)
    assert shape(trials[None, :3]) == shape([trials[:3]]) == (2, 3, 64)
    assert shape(trials[:3], init=rng.standard_normal((2, 3, 64))) == (2, 3, 64)


def test_signals_of_different_shapes(rng):
    images = [rng.standard_normal((2, *shape)) for shape in ((9, 80), (50, 50), (4, 4))]
    assert pylca.learn_dictionary(images, 5, 1, filter_shape=(4, 3), steps=12).shape == (5, 2, 4, 3)


def test_memory_does_not_grow_with_the_data(rng):
    def peak(batches):
        tracemalloc.start()
        pylca.learn_dictionary((rng.standard_normal((512, 16)) for _ in range(batches)), 20, 1)
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    assert peak(300) < peak(30) + 200_000


def test_a_callback_and_ctrl_c_keep_the_latest_dictionary(rng, capsys):
    _, Y = sparse_signals(rng)
    seen = []

    def stop(step, dictionary):
        seen.append(dictionary)
        return step == 5

    stopped = pylca.learn_dictionary(Y, 50, 0.1, seed=0, callback=stop, progress=True)
    assert len(seen) == 5
    assert np.array_equal(stopped, seen[-1])
    assert re.search(r"100%.*objective 0\.\d+, \d+\.\d active, 0\.0% dead", capsys.readouterr().err)

    def interrupt(step, _):
        if step == 5:
            os.kill(os.getpid(), signal.SIGINT)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.warns(UserWarning, match="interrupted after 5 steps"):
            assert np.array_equal(
                pylca.learn_dictionary(Y, 50, 0.1, seed=0, callback=interrupt), stopped
            )
    finally:
        signal.signal(signal.SIGINT, previous)


ONES, learn = np.ones((4, 1, 6)), pylca.learn_dictionary
ERRORS = {
    "Y is empty": lambda: learn(np.empty((0, 5)), 3, 0.1),
    "so there is nothing to learn": lambda: learn(iter([]), 3, 0.1),
    "nothing to learn from": lambda: learn([], 3, 0.1, filter_shape=3),
    r"must be \(B, M\), not \(4, 1, 6\)": lambda: learn(ONES, 3, 0.1),
    "with 4 axes for this filter_shape": lambda: learn(ONES[:, 0], 3, 0.1, filter_shape=(2, 2)),
    r"\(7,\) are larger than the signals": lambda: learn(ONES, 3, 0.1, filter_shape=7),
    "stride must be one number or 1": lambda: learn(ONES, 3, 0.1, filter_shape=2, stride=(1, 1)),
    "needs filter_shape": lambda: learn(ONES[:, 0], 3, 0.1, stride=2),
    "signals of [56] and of [56] entries": lambda: learn([ONES[:, 0], ONES[:, 0, 1:]], 3, 0.1),
    "NaN or inf in row 2": lambda: learn(np.diag([1, 1, np.nan]), 3, 0.1),
    "NaN or inf in row 0 of batch 1": lambda: learn([np.eye(2), np.eye(2) * np.nan], 3, 0.1),
    "NaN or inf in row 700 of batch 0": lambda: learn([np.c_[[1] * 700 + [np.inf]]], 3, 0.1),
    r"init must have shape \(6, 3\)": lambda: learn(ONES[:, 0], 3, 0.1, init=np.ones((3, 6))),
    "lam = 99 is too large": lambda: learn(ONES[:, 0], 3, 99, steps=3),
    "pass lam or k": lambda: learn(ONES[:, 0], 3),
    "lam does not go with k": lambda: learn(ONES[:, 0], 3, 0.1, k=2),
    "k does not go with filter_shape": lambda: learn(ONES, 3, k=2, filter_shape=2),
    "k does not go with activation": lambda: learn(ONES[:, 0], 3, k=2, activation=pylca.MCP()),
    "k must be at least 1": lambda: learn(ONES[:, 0], 3, k=0),
    "no signal has a code": lambda: learn(0 * ONES[:, 0], 3, k=1),
    "do not go with nonneg_atoms": lambda: learn(
        np.eye(2), 2, 0.1, init=-np.eye(2), nonneg_atoms=1
    ),
    r"mask of shape \(5,\)": lambda: learn(ONES[:, 0], 3, 0.1, mask=np.ones(5)),
    "mask must hold only": lambda: learn(ONES[:, 0], 3, 0.1, mask=np.full(6, 0.5)),
    "mask has fewer batches": lambda: learn([np.eye(2)] * 2, 3, 0.1, mask=[np.eye(2)]),
    "mask has more batches": lambda: learn([np.eye(2)], 3, 0.1, mask=[np.eye(2)] * 2),
    "NaN or inf in row 1": lambda: learn(np.diag([np.nan] * 2), 3, 0.1, mask=[False, True]),
    "sparse Y does not go with filter_shape": lambda: learn(
        scipy.sparse.eye_array(1, 9), 3, 0.1, filter_shape=2
    ),
    "Learning would take": lambda: learn(ONES[:, 0], 10**11, 0.1),
}


@pytest.mark.parametrize("seed", range(8))
def test_a_bad_row_is_named_whichever_part_of_a_list_is_read_first(seed):
    with pytest.raises(ValueError, match=r"row [78]\d\d of batch 0"):
        learn([np.c_[[1] * 700 + [np.inf] * 200]], 3, 0.1, seed=seed)


@pytest.mark.parametrize("message", ERRORS)
def test_bad_input_is_named(message):
    with pytest.raises((ValueError, TypeError), match=message):
        ERRORS[message]()
