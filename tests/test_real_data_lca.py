"""The LCA on data as they come: offsets, unlike units, outliers, fill values and weights of 0."""

import pickle
import warnings
from fractions import Fraction
from itertools import product

import numpy as np
import pytest
import scipy.linalg
import scipy.optimize
from scipy.sparse import csr_array
from scipy.sparse.linalg import aslinearoperator
from sklearn.datasets import load_diabetes
from sklearn.preprocessing import scale

import pylca
from pylca import analysis
from tests import reference
from tests.support import (
    ACTIVATIONS,
    DEFAULT_TOL,
    activations,
    assert_close,
    in_ci_only,
    problem,
    uneven,
)

ROUTES = {
    "gram": pylca.LCA,
    "no-gram": lambda Phi, *rest, **options: pylca.LCA(Phi, *rest, gram_limit=0, **options),
    "sparse": lambda Phi, *rest, **options: pylca.LCA(csr_array(Phi), *rest, **options),
    "operator": lambda Phi, *rest, **options: pylca.LCA(aslinearoperator(Phi), *rest, **options),
}


def solve_and_warnings(net, Y, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        solution = net.solve(Y, **options)
    assert len(caught) == (not np.all(solution.converged))
    return solution, "".join(str(warning.message) for warning in caught)


def exact_objective(Phi, y, code, lam, activation):
    """The residual is in rational arithmetic, so nothing cancels."""
    exact, used = np.vectorize(lambda x: Fraction(float(x)), otypes=[object]), code != 0
    residual = exact(y) - exact(Phi[:, used]) @ exact(code[used])
    return float(residual @ residual) / 2 + reference.cost(activation, code, lam)


def least_objective(Phi, y, lam, activation):
    """The optimum by FISTA, for a well-conditioned problem."""
    code = reference.proximal_gradient(
        Phi, y, lambda v, step: reference.activation(activation, v, step * lam), 3000
    )
    return reference.objective(Phi, y, code, lam, activation)


def timestamps(offset, length=500):
    """An intercept, a time with an offset, and 20 other atoms; and the same without the offset."""
    r = np.random.default_rng(0)
    t, G = np.linspace(0, 10, length), r.standard_normal((length, 20))
    Phi, y = np.c_[np.ones(length), offset + t, G], t + G[:, 0] + 0.1 * r.standard_normal(length)
    centred = Phi.copy()
    centred[:, 1] -= offset + 5  # exactly
    return Phi, centred, y


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("grouped", [False, True], ids=["soft", "group"])
@pytest.mark.parametrize("offset", [2e3, 1.7e9, 1.7e12, 1e14, 1e15])
def test_an_intercept_and_a_timestamp_reach_the_optimum(isa, route, grouped, offset):
    Phi, centred, y = timestamps(offset, 200)
    lam = np.r_[0, 0, [2.0] * 20]
    activation = pylca.Group(np.arange(22) // 2) if grouped else pylca.Soft()
    solution, message = solve_and_warnings(ROUTES[route](Phi, lam, activation), y)
    least = least_objective(centred, y, lam, activation)
    reached = exact_objective(Phi, y, solution.codes, lam, activation)
    assert reached * (1 - solution.gap) <= least * (1 + 1e-12)
    # The intercept's code is near the offset, and can be no more exact than its last digit.
    assert reached <= least * (1 + 1e-8) + len(y) * np.spacing(offset) ** 2
    assert solution.objective == pytest.approx(reached, rel=1e-8)
    assert solution.converged or (offset > 1e10 and "nearly collinear" in message)


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("grouped", [False, True], ids=["soft", "group"])
@pytest.mark.parametrize("offset", [1.7e9, 1.7e12, 1e14])
def test_the_gap_is_true_where_collinear_atoms_cannot_be_eliminated(isa, route, grouped, offset):
    Phi, centred, y = timestamps(offset, 200)
    Phi[:, 0] *= -1
    lam = np.r_[0, 0, [2.0] * 20]
    activation = pylca.Group(np.arange(22) // 2) if grouped else pylca.Soft()
    solution, _ = solve_and_warnings(ROUTES[route](Phi, lam, activation, nonneg=True), y)
    # This is the objective of the codes (offset, 1, 1, 0, ...), which are at least 0.
    attainable = np.sum((y - (centred[:, 1] + 5) - Phi[:, 2]) ** 2) / 2 + 2
    assert solution.objective * (1 - solution.gap) <= attainable
    assert solution.converged == (solution.gap <= 1e-8)


@pytest.mark.parametrize("limit", [None, 0])
@pytest.mark.parametrize("grouped", [False, True], ids=["soft", "group"])
def test_a_collinear_atom_is_found_among_many(rng, limit, grouped):
    Phi, _, y = timestamps(1e14, 200)
    Phi = np.c_[Phi, 0.01 * rng.standard_normal((200, 1500))]
    lam = np.r_[0, 0, [2.0] * 1520]
    activation = pylca.Group(np.arange(1522) // 2) if grouped else pylca.Soft()
    solution, _ = solve_and_warnings(pylca.LCA(Phi, lam, activation, gram_limit=limit), y)
    assert exact_objective(Phi, y, solution.codes, lam, activation) < 3.5


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("grouped", [False, True], ids=["soft", "group"])
def test_dependent_unpenalised_atoms_are_certified(rng, dtype, nonneg, route, grouped):
    dummies = np.eye(4)[rng.integers(4, size=60)]
    Phi = np.c_[np.ones(60), dummies, dummies[:, 0], rng.standard_normal((60, 10))].astype(dtype)
    y, lam = (3 + rng.standard_normal(60)).astype(dtype), np.r_[[0] * 6, [2.0] * 10]
    activation = pylca.Group(np.arange(16) // 2) if grouped else pylca.Soft()
    solution = ROUTES[route](Phi, lam, activation, nonneg=nonneg).solve(y)
    assert solution.gap <= DEFAULT_TOL[dtype]
    assert np.abs(solution.codes).max() < 100


def table(rng, dtype, length=60, atoms=12):
    """Columns in unlike units and with offsets, a free intercept, and an outlier or a fill value.

    Returns it, its well-conditioned equivalent, and the weights of each.
    """
    units = 2.0 ** rng.integers(-20, 20, atoms)
    digits = np.finfo(dtype).nmant / 2
    offsets = np.round(2 ** rng.uniform(0, digits, atoms + 1)) * (rng.random(atoms + 1) < 0.4)
    X = rng.standard_normal((length, atoms))
    X[:, 1] = X[:, 0] + 0.1 * X[:, 1]
    y = X[:, :4].sum(axis=1) + 0.3 * rng.standard_normal(length)
    X[rng.integers(length), rng.integers(atoms)] = rng.choice([1, 1e3, 999999, 1e20])
    y[rng.integers(length)] *= rng.choice([1, 1000])
    X, y = ((X + offsets[1:]) * units).astype(dtype), (y + offsets[0]).astype(dtype)
    lam = np.r_[0, 3 * units * (rng.random(atoms) < 0.8)]
    centred = X.astype(float) - offsets[1:] * units
    plain = np.c_[np.ones(length), centred]
    norms = np.linalg.norm(plain, axis=0)
    twin = plain / norms, y.astype(float) - offsets[0], lam / norms
    return (np.c_[np.ones(length, dtype), X], y, lam), twin


@pytest.mark.parametrize("seed", range(8))
def test_raw_tables_reach_the_optimum(dtype, seed):
    (Phi, y, lam), twin = table(np.random.default_rng(seed), dtype)
    least = least_objective(*twin, pylca.Soft())
    for route, activation in product(ROUTES, [pylca.Soft(), pylca.Group(np.arange(len(lam)))]):
        solution = ROUTES[route](Phi, lam, activation).solve(y)
        reached = exact_objective(Phi, y, solution.codes, lam, activation)
        assert solution.gap <= DEFAULT_TOL[dtype], route
        assert reached * (1 - solution.gap) <= least * (1 + 1e-11), route


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("name", ["soft", "group", "elastic-net", "hard"])
@pytest.mark.parametrize("fill", [999999, 1e20])
def test_fill_values_in_hidden_rows_change_nothing(rng, dtype, route, name, fill):
    Phi, Y, lam = problem(rng, 30, 40, 40 if route == "gram" else 3, dtype)
    activation, mask = activations(40)[name], rng.random(Y.shape) < 0.8
    mask[:, 3] = False
    clean = ROUTES[route](Phi, lam, activation).solve(Y, mask=mask)
    Phi[3, ::3] = Y[:, 3] = fill
    filled = ROUTES[route](Phi, lam, activation).solve(Y, mask=mask)
    np.testing.assert_allclose(filled.objective, clean.objective, rtol=2 * DEFAULT_TOL[dtype])


@pytest.mark.parametrize("fill", [999999, 1e20])
def test_a_free_atom_takes_up_a_fill_value(rng, dtype, fill):
    Phi, (y,), lam = problem(rng, 30, 40, 1, dtype)
    least = least_objective(Phi[1:], y[1:], lam, pylca.Soft())
    y[0] = fill
    net = pylca.LCA(np.c_[np.eye(30, 1, dtype=dtype), Phi], np.r_[0, [lam] * 40])
    codes = solve_and_warnings(net, y)[0].codes[1:]
    assert reference.objective(Phi[1:], y[1:], codes, lam) <= least * (1 + DEFAULT_TOL[dtype])


@pytest.mark.parametrize("name", ["soft", "group", "mcp", "hard"])
def test_one_huge_signal_leaves_the_other_rows_alone(rng, dtype, network, name):
    Phi, Y, lam = problem(rng, 48, 100, 9, dtype, 0.4)
    net = network(Phi, lam, activations(100)[name])
    alone = net.solve(Y[1:]).objective, net.simulate(Y[1:], 30).states
    Y[0, 5] = 1e20
    together, _ = solve_and_warnings(net, Y)
    np.testing.assert_allclose(together.objective[1:], alone[0], rtol=DEFAULT_TOL[dtype])
    assert_close(net.simulate(Y, 30).states[1:], alone[1])


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("seed", range(4))
def test_each_simulated_neuron_is_accurate_at_its_own_scale(dtype, route, seed):
    rng = np.random.default_rng(seed)
    Phi, Y, lam = problem(rng, 48, 400, 2, np.float64, 0.6)
    units = 10 ** rng.uniform(-6, 0, 400)
    Phi = (Phi * units).astype(dtype)
    Y, lam = (Y + 10 * (seed % 2)).astype(dtype), lam * units * (rng.random(400) < 0.99)
    states = ROUTES[route](Phi, lam).simulate(Y, 300, dt=0.1).states
    expected = reference.euler(Phi, Y, lam, 300, 0.1)[0][-1]
    assert_close(states / units, expected / units, dtype=dtype)


def test_an_outlier_leaves_the_rest_of_a_simulated_convolution_alone(rng, dtype):
    filters, y = rng.standard_normal((4, 1, 9)) / 3, rng.standard_normal((1, 3000))
    net = pylca.LCA(pylca.Convolution(filters, (1, 3000)), 1.5, dtype=dtype)
    clean = net.simulate(y, 100).states
    y[0, 100] = 1e20
    assert_close(net.simulate(y, 100).states[:, 1500:], clean[:, 1500:])


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("name", ["soft", "group"])
def test_fitting_a_fill_value_alone_is_no_exact_fit(rng, route, name):
    Phi, (y,), lam = problem(rng, 20, 60, 1, np.float32)
    Phi = scipy.linalg.block_diag(Phi, np.full((2, 1), np.float32(0.7)))
    net = ROUTES[route](Phi, lam, activations(61)[name])
    solution, _ = solve_and_warnings(net, np.r_[y, 1e20, 1e20])
    assert solution.converged == (solution.gap <= 1e-4)


def test_an_outlier_does_not_end_greedy_selection(rng, dtype):
    Phi, Y, lam = problem(rng, 40, 600, 4, dtype, 0.3)
    clean = pylca.LCA(Phi, lam, pylca.Hard()).solve(Y).codes
    net = pylca.LCA(scipy.linalg.block_diag(Phi, dtype(0.7)), lam, pylca.Hard())
    assert_close(net.solve(np.c_[Y, [999999] * 4]).codes[:, :600], clean, 1000)


def test_the_solution_set_of_columns_in_unlike_units(rng):
    X, units = rng.standard_normal((50, 6)), np.array([1, 1e-6, 1, 1e14, 1, 1e3])
    found = analysis.solution_set(pylca.LCA(X * units, 0.1 * units).solve(X.sum(axis=1)))
    rate = np.linalg.norm(np.linalg.pinv(X) / units[:, None], 2) ** -2
    assert found.unique
    assert found.rate == pytest.approx(rate, rel=1e-6, abs=0)


def test_an_outlier_ties_only_the_atoms_that_touch_it():
    net = pylca.LCA([[1, 0.9], [0, 0]], 1, dtype=np.float32)
    assert analysis.solution_set(net.solve([3, 999999])).unique


def test_hard_is_as_good_by_every_method(rng, dtype):
    Phi, Y, lam = problem(rng, 64, 2048, 6, dtype, 0.1)
    batch = pylca.LCA(Phi, lam, pylca.Hard()).solve(Y).objective
    others = [ROUTES[route](Phi, lam, pylca.Hard()).solve(Y).objective for route in ROUTES]
    others.append([pylca.solve(Phi, y, lam, pylca.Hard()).objective for y in Y])
    others.append(pylca.solve(Phi, Y, lam, pylca.Hard(), mask=np.ones(Y.shape, bool)).objective)
    np.testing.assert_allclose(others, np.broadcast_to(batch, np.shape(others)), rtol=1e-4)


def greedy_objective(Phi, y, lam):
    """Orthogonal least squares, by deflating all the atoms."""
    rest, y, count = Phi.astype(float), y.astype(float), 0
    while (gains := (y @ rest) ** 2 / (np.sum(rest**2, axis=0) + 1e-9)).max() > lam**2:
        unit = rest[:, gains.argmax()] / np.linalg.norm(rest[:, gains.argmax()])
        rest, y, count = rest - np.outer(unit, unit @ rest), y - unit * (unit @ y), count + 1
    return (y @ y + count * lam**2) / 2


@pytest.mark.parametrize("route", ["no-gram", "sparse", "operator"])
@pytest.mark.parametrize("masked", [False, True], ids=["whole", "masked"])
@in_ci_only
def test_hard_is_as_good_on_working_sets(rng, route, masked):
    Phi, Y, lam = problem(rng, 48, 8500, 2 if route == "operator" else 16, np.float32, 0.1)
    mask = rng.random(Y.shape) < (0.8 if masked else 1)
    solution = ROUTES[route](Phi, lam, pylca.Hard()).solve(Y, mask=mask if masked else None)
    greedy = [greedy_objective(Phi[seen], y[seen], lam) for y, seen in zip(Y, mask, strict=True)]
    assert solution.objective.mean() <= 1.02 * np.mean(greedy)


def test_max_iter_ends_greedy_selection_on_working_sets(rng):
    Phi, Y, lam = problem(rng, 48, 8500, 1, np.float32, 0.1)
    solution, message = solve_and_warnings(pylca.LCA(Phi, lam, pylca.Hard()), Y[0], max_iter=3)
    assert "raise max_iter" in message
    assert solution.sparse.nnz == solution.iterations == 3


@pytest.fixture(scope="module")
def diabetes():
    return load_diabetes(return_X_y=True)


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("padding", [0, 9000])
@in_ci_only
def test_without_a_fixed_point_hard_returns_the_lowest_codes(diabetes, dtype, route, padding):
    X, y = scale(diabetes[0]).astype(dtype), diabetes[1] - diabetes[1].mean()
    X = np.c_[X, np.zeros((len(X), padding), dtype)]
    solution, message = solve_and_warnings(ROUTES[route](X, 100, pylca.Hard()), y)
    assert "where the activation jumps" in message
    assert solution.objective == pytest.approx(greedy_objective(X[:, :10], y, 100), rel=1e-6)
    assert solution.objective < 665_748
    costs = solution.sparse.nnz * 100**2 / 2
    assert solution.objective == pytest.approx(reference.objective(X, y, solution.codes, 0) + costs)


def test_path_and_lam_max_keep_a_free_intercept(diabetes):
    X, y = diabetes
    net = pylca.LCA(np.c_[np.ones(len(X)), X], np.r_[0, np.ones(10)])
    assert net.lam_max(y) == pytest.approx(949.4, abs=0.05)
    path = net.path(y, net.lam_max(y) * np.array([1, 0.99, 0.01]))
    np.testing.assert_allclose(path.codes[:, 0], 152.13, atol=0.005)
    assert list(np.count_nonzero(path.codes[:2], axis=1)) == [1, 2]


@pytest.mark.parametrize("name", ACTIVATIONS)
@pytest.mark.parametrize("zeros", [False, True], ids=["positive", "zeros"])
def test_lam_max_with_weights_is_where_the_penalised_codes_vanish(rng, dtype, nonneg, name, zeros):
    Phi, Y, _ = problem(rng, 20, 50, 3, dtype)
    activation = activations(50)[name]
    weights = uneven(rng, 7, activation, 50)
    weights[weights <= np.sort(weights)[2] * zeros] = 0
    net = pylca.LCA(Phi, weights, activation, nonneg=nonneg)
    for y, lam in zip(Y, net.lam_max(Y), strict=True):
        # Other costs have more fixed points, so this starts from the fit of the free atoms.
        start = net.solve(y, lam=1e6).codes
        assert not net.solve(y, lam=1.001 * lam, init=start).codes[weights > 0].any()
        assert net.solve(y, lam=0.999 * lam, init=start).codes[weights > 0].any()


def test_lam_max_fits_free_atoms_of_any_kind_of_dictionary(dtype, network, nonneg):
    Phi, _, y = timestamps(2000)
    Phi, y = Phi.astype(dtype), (y + 1000).astype(dtype)
    fit = scipy.optimize.lsq_linear(*reference.f64(Phi[:, :2], y), (0 if nonneg else -np.inf, 1e9))
    correlations = -fit.fun @ Phi[:, 2:] / np.linspace(0.1, 1, 20)
    net = network(Phi, np.r_[0, 0, np.linspace(0.3, 3, 20)], nonneg=nonneg)
    assert net.lam_max(y) == pytest.approx(
        (correlations if nonneg else np.abs(correlations)).max(), rel=1e-5
    )


@pytest.mark.parametrize("name", ["soft", "group"])
def test_a_scalar_lam_is_the_largest_weight(rng, name):
    Phi, Y, lam = problem(rng, 20, 50, 3, np.float64)
    activation = activations(50)[name]
    weights = uneven(rng, 7, activation, 50)
    weights[weights == weights.min()] = 0
    shares = weights / weights.max()
    net, scaled = (pylca.LCA(Phi, w, activation) for w in (weights, lam * shares))
    assert_close(net.solve(Y, lam=lam).codes, scaled.solve(Y).codes)
    assert_close(net.path(Y[0], [lam]).codes[0], scaled.solve(Y[0]).codes)
    expected = scaled.simulate(Y, 20, lam_start=4 * lam * shares).states
    assert_close(net.simulate(Y, 20, lam=lam, lam_start=4 * lam).states, expected)
    streams = [scaled.stream(20, lam_start=start) for start in (4 * lam, 4 * lam * shares)]
    assert_close(streams[0].push(Y[0]), streams[1].push(Y[0]))


def test_a_scalar_lam_scales_the_weights_of_filters(rng):
    convolution = pylca.Convolution(rng.standard_normal((3, 1, 5)), (1, 30))
    net, y = pylca.LCA(convolution, [1.0, 2.0, 4.0]), rng.standard_normal((1, 30))
    lam = net.lam_max(y)
    assert net.solve(y, lam=1.001 * lam).sparse.nnz == 0 < net.solve(y, lam=0.999 * lam).sparse.nnz
    assert_close(net.solve(y, lam=2).codes, net.solve(y, lam=[0.5, 1, 2]).codes)


def test_a_network_copies_a_read_only_memmap(monkeypatch, tmp_path, rng):
    monkeypatch.setattr("pylca._core.tuning.SMALL_BYTES", 0)
    Phi, Y, lam = problem(rng, 64, 200, 2, np.float32)
    np.save(tmp_path / "Phi.npy", Phi)
    net = pylca.LCA(np.load(tmp_path / "Phi.npy", mmap_mode="r"), lam, gram_limit=0)
    before = net.solve(Y).codes
    np.load(tmp_path / "Phi.npy", mmap_mode="r+")[:] = Phi[::-1]
    assert np.array_equal(net.solve(Y).codes, before)


@pytest.mark.parametrize("form", [np.array, np.asfortranarray, aslinearoperator])
@pytest.mark.parametrize("length", [20, 64])
def test_states_are_refused_once_a_borrowed_dictionary_has_changed(monkeypatch, rng, form, length):
    monkeypatch.setattr("pylca._core.tuning.SMALL_BYTES", 0)
    Phi, Y, lam = problem(rng, length, 200, 1, np.float32)
    given = form(Phi)
    read, unread = (pylca.solve(given, Y, lam) for _ in range(2))
    states = read.states
    getattr(given, "A", given)[3, 150] *= -1
    assert np.array_equal(pickle.loads(pickle.dumps(read)).states, states)
    for solution in unread, pickle.loads(pickle.dumps(unread)):
        assert np.array_equal(solution.codes, read.codes)
        with pytest.raises(ValueError, match="Phi has changed"):
            _ = solution.states
        with pytest.raises(ValueError, match="Phi has changed"):
            analysis.solution_set(solution)


@pytest.mark.parametrize("kind", ["small", "sparse", "convolution"])
def test_states_outlive_changes_to_every_other_input(rng, kind):
    values, Y = rng.standard_normal((3, 1, 8)), rng.standard_normal((2, 1, 8))
    lam, mask = np.full(3, 0.1), np.arange(8) > 0
    if kind == "convolution":
        Phi, mask = pylca.Convolution(values, (1, 8)), mask[None]
    else:
        Phi, Y = values[:, 0].T if kind == "small" else csr_array(values[:, 0].T), Y[:, 0]
    read, unread = (pylca.solve(Phi, Y, lam, mask=mask) for _ in range(2))
    states = read.states
    for array in Phi.data if kind == "sparse" else values, Y, lam, mask:
        array[...] = 1
    assert np.array_equal(unread.states, states)
