"""`solve` with `device="cuda"`: on a GPU if there is one, and otherwise in Triton's interpreter."""

import pickle

import numpy as np
import pytest
from scipy.sparse import csr_array

import pylca
from pylca._cli import main
from pylca._core import device, tuning
from tests import gpu, reference
from tests.support import DEFAULT_TOL, assert_certified, assert_fixed_point, problem
from tests.test_real_data_lca import exact_objective, least_objective, table
from tests.test_select import assert_least_squares, bumps, planted

pytestmark = pytest.mark.usefixtures("cuda")
LASSO, OLS = "gpu-working-set", "gpu-ols"
# The interpreter takes a millisecond for each step of each signal.
SIGNALS = 300 if gpu.ON_GPU else 3


@pytest.fixture(params=["whole", "gram", "no-gram"])
def network(request, monkeypatch):
    """Builds networks that take each route, with working sets that are small enough to grow."""
    if request.param != "whole":
        monkeypatch.setattr(tuning, "GPU_MAX_ATOMS_SOLVED_WHOLE", 0)
        monkeypatch.setattr(tuning, "GPU_LEAST_WORKING_SET", 4)
    limit = 0 if request.param == "no-gram" else None
    return lambda *given, **own: pylca.LCA(*given, **own, gram_limit=limit, device="cuda")


def assert_as_good(net, solution, Y, **options):
    """Its gap is true of an optimum that the CPU engine has found in float64."""
    wide = pylca.LCA(net.dictionary, net.lam, net.activation, nonneg=net.nonneg, dtype=float)
    least = wide.solve(Y, tol=1e-12, **options).objective
    assert (solution.gap <= DEFAULT_TOL[net.dtype.type]).all()
    assert (solution.objective * (1 - solution.gap) <= least * (1 + 1e-12)).all()
    assert (solution.objective >= least * (1 - 1e-11)).all()


def test_the_lasso_is_certified(rng, network, dtype, nonneg):
    Phi, Y, lam = problem(rng, 20, 45, SIGNALS, dtype, 0.4)
    solution = network(Phi, lam, nonneg=nonneg).solve(Y)
    assert solution.method == LASSO
    assert_certified(Phi, Y, lam, solution, nonneg)
    assert_fixed_point(Phi, Y, lam, pylca.Soft(), solution, nonneg)


@pytest.mark.parametrize(
    ("l2", "share"), [(0.3, 0.3), (1e-9, 0.4), (2, 0), (np.arange(30) % 3, 0.3)]
)
def test_the_elastic_net(rng, network, nonneg, l2, share):
    Phi, Y, lam = problem(rng, 20, 30, SIGNALS, np.float32, share)
    net = network(Phi, lam, kind := pylca.ElasticNet(l2), nonneg=nonneg)
    solution = net.solve(Y)
    assert solution.method == LASSO
    assert_fixed_point(Phi, Y, lam, kind, solution, nonneg)
    assert_as_good(net, solution, Y)


def test_weights_exclusions_and_atoms_of_unlike_units(rng, network):
    Phi, Y, lam = problem(rng, 20, 30, 3, np.float32, 0.4)
    norms = np.geomspace(1e-6, 1e6, 30)
    lams = lam * norms * rng.uniform(0.7, 1.3, 30)
    Phi, lams[3] = (Phi * norms * (np.arange(30) != 7)).astype(np.float32), np.inf
    net = network(Phi, lams)
    best = np.abs(Y @ Phi / lams).argmax(axis=1)[:, None]
    for options in (
        {},
        {"exclude": best},
        {"lam": lams * [[1], [2], [9]]},
        {"lam": [[3e5], [1e6], [0.5e6]]},
    ):
        solution = net.solve(Y, **options)
        assert solution.method == LASSO
        assert_as_good(net, solution, Y, **options)


def test_init_is_a_start_and_nothing_more(rng, network):
    Phi, Y, lam = problem(rng, 20, 30, 3, np.float32, 0.4)
    net = network(Phi, lam, nonneg=True)
    first = net.solve(Y)
    for init in first.codes, first.sparse:
        again = net.solve(Y, init=init)
        assert not again.iterations.any()
        assert np.array_equal(again.codes, first.codes)
    assert_certified(Phi, Y, lam, net.solve(Y, init=rng.standard_normal(30)), True)


def test_one_signal(rng, network):
    Phi, (y,), lam = problem(rng, 12, 20, 1, np.float32, 0.4)
    solution = network(Phi, lam).solve(y)
    assert (solution.method, solution.codes.shape) == (LASSO, (20,))
    assert_certified(Phi, y, lam, solution)


def test_an_exact_fit_is_not_the_optimum_of_a_ridge():
    y = np.arange(4.0)
    solution = pylca.solve(np.eye(4), y, 0, pylca.ElasticNet(1), init=y, device="cuda")
    np.testing.assert_allclose(solution.codes, y / 2)


@pytest.mark.parametrize("seed", range(2))
def test_raw_tables_reach_the_optimum(dtype, seed):
    (Phi, y, lam), twin = table(np.random.default_rng(seed), dtype)
    solution = pylca.solve(Phi, y, lam, device="cuda")
    reached = exact_objective(Phi, y, solution.codes, lam, pylca.Soft())
    assert solution.gap <= DEFAULT_TOL[dtype]
    assert reached * (1 - solution.gap) <= least_objective(*twin, pylca.Soft()) * (1 + 1e-11)


@pytest.mark.parametrize("scale", [1e-30, 1e30])
@pytest.mark.parametrize("which", ["Phi", "Y"])
def test_any_units(rng, dtype, scale, which):
    Phi, Y, lam = problem(rng, 10, 16, 2, dtype, 0.5)
    scale = dtype(scale) ** (1 if dtype == np.float32 or which == "Phi" else 6)
    expected = pylca.solve(Phi, Y, lam, tol=1e-6).codes, pylca.solve(Phi, Y, k=3).codes
    given, back = ((Phi * scale, Y), scale) if which == "Phi" else ((Phi, Y * scale), 1 / scale)
    for sparsity, codes in zip([{"lam": lam * float(scale)}, {"k": 3}], expected, strict=True):
        found = pylca.solve(*given, **sparsity, device="cuda").codes
        np.testing.assert_allclose(found * back, codes, atol=1e-3)


def test_rows_that_are_left_finish_on_the_cpu(rng, dtype, monkeypatch):
    """Similar atoms are slow to descend on. The rows between the hard ones stay where they are."""
    monkeypatch.setattr(tuning, "GPU_MAX_ROUNDS", 2)
    monkeypatch.setattr(tuning, "GPU_STEPS_PER_ATOM", 1)
    Phi = bumps(30, 40, dtype)
    Y = np.array(
        [0 * Phi[:, 0], rng.random(30), Phi[:, 9], rng.random(30), 1e-9 * Phi[:, 0]], dtype
    )
    lam = 0.01 * np.abs(Y @ Phi).max() * np.ones(40)
    solution = pylca.solve(Phi, Y, lam, device="cuda")
    assert solution.method.endswith(f"+{LASSO}")
    assert not solution.iterations[[0, 4]].any()
    assert (solution.iterations[[1, 3]] > 2).all()
    assert_certified(Phi, Y, lam, solution)
    with pytest.warns(pylca.ConvergenceWarning, match="max_iter"):
        assert pylca.solve(Phi, Y, 1e-3 * lam, max_iter=2, device="cuda").iterations.max() == 2


def test_codes_too_dense_for_a_working_set_finish_on_the_cpu(rng, monkeypatch):
    for name, value in {
        "MAX_ATOMS_SOLVED_WHOLE": 0,
        "LEAST_WORKING_SET": 4,
        "MAX_WORKING_SET": 8,
    }.items():
        monkeypatch.setattr(tuning, f"GPU_{name}", value)
    Phi, Y, lam = problem(rng, 20, 45, 2, np.float32, 0.05)
    solution = pylca.solve(Phi, Y, lam, device="cuda")
    assert solution.method.endswith(f"+{LASSO}")
    assert_certified(Phi, Y, lam, solution)


def test_what_has_no_kernel_runs_on_the_cpu(rng):
    Phi, Y, lam = problem(rng, 12, 20, 4, np.float32, 0.4)
    filters = pylca.Convolution(Phi.T[:3, None, :4], (1, 12))
    for given, signals, options in [
        (Phi, Y, {"lam": lam, "activation": pylca.SCAD()}),
        (Phi, Y, {"lam": lam, "mask": Y > -1}),
        (Phi, Y, {"lam": lam, "joint": True}),
        (Phi, Y, {"lam": lam, "callback": lambda *_: False}),
        (Phi, Y, {"error": 1}),
        (Phi, Y, {"k": 3, "error": 1}),
        (Phi, Y, {"k": 0}),
        (Phi, Y * 1j, {"lam": lam}),
        (Phi, Y[:0], {"lam": lam}),
        (Phi * 1j, Y, {"lam": lam}),
        (csr_array(Phi), Y, {"lam": lam}),
        (filters, Y[:, None], {"lam": lam}),
    ]:
        own = {name: value for name, value in options.items() if name != "activation"}
        net = pylca.LCA(given, own.pop("lam", None), options.get("activation"), device="cuda")
        expected = pylca.solve(given, signals, **options).objective
        for found in (
            net.solve(signals, **own),
            pylca.solve(given, signals, **options, device="cuda"),
        ):
            assert "gpu" not in found.method
            np.testing.assert_allclose(found.objective, expected, rtol=1e-3)


def test_k_atoms_are_those_of_orthogonal_least_squares(rng, dtype):
    Phi, Y, _ = problem(rng, 24, 1100, SIGNALS + 2, dtype)
    Phi *= np.geomspace(1e-4, 1e4, 1100, dtype=dtype) * (np.arange(1100) != 5)
    solution = pylca.LCA(Phi, k=6, device="cuda").solve(Y)
    assert solution.method == OLS
    assert (solution.iterations == 6).all()
    assert_least_squares(Phi, Y, solution)
    for y, codes in zip(Y[:5], solution.codes, strict=False):
        assert list(np.flatnonzero(codes)) == reference.orthogonal_least_squares(Phi, y, 6)[0]


def test_k_with_exclusions_and_nonneg(rng, nonneg):
    Phi, Y, _ = problem(rng, 12, 30, 12, np.float32)
    options = {"k": 7, "nonneg": nonneg, "exclude": (Y @ Phi).argmax(axis=1)[:, None]}
    solution, expected = (pylca.solve(Phi, Y, **options, device=own) for own in ("cuda", "cpu"))
    assert OLS in solution.method
    np.testing.assert_allclose(solution.codes, expected.codes, atol=1e-4)


def test_k_leaves_to_the_cpu_what_rounding_would_decide(rng):
    Phi, noise, _ = problem(rng, 24, 30, 1, np.float32)
    codes, Y = planted(rng, Phi, 2, 2)
    solution = pylca.solve(np.c_[Phi, Phi], np.r_[Y, noise, 0 * noise], k=5, device="cuda")
    assert list(np.diff(solution.sparse.indptr)) == [2, 2, 5, 0]
    np.testing.assert_allclose(solution.codes[:2, :30] + solution.codes[:2, 30:], codes, atol=1e-5)
    raw = Phi + np.float32(300)
    assert_least_squares(raw, noise, found := pylca.solve(raw, noise, k=5, device="cuda"))
    assert found.method != OLS


@pytest.mark.parametrize("sparsity", [{"lam": 1.2}, {"k": 3}], ids=str)
def test_pieces_and_the_settings_of_pytorch_change_nothing(rng, cuda, monkeypatch, sparsity):
    Phi, Y, _ = problem(rng, 16, 24, 6, np.float32)
    net = pylca.LCA(Phi, **sparsity, device="cuda")
    expected = net.solve(Y)
    with gpu.coarse_products(cuda):
        assert np.array_equal(net.solve(Y).codes, expected.codes)
    monkeypatch.setattr(tuning, "GPU_PIECE_BYTES", 1 << 13)
    found = net.solve(Y.reshape(2, 3, 16))
    np.testing.assert_allclose(found.objective.ravel(), expected.objective, rtol=1e-4)
    Y[4, 2] = np.nan
    with pytest.raises(ValueError, match="Y has NaN or inf in row 4"):
        net.solve(Y)


def test_a_dictionary_that_does_not_fit_is_refused(monkeypatch):
    monkeypatch.setattr(device, "free_memory", lambda gpu: 1 << 24)
    with pytest.raises(pylca.TooLargeError, match=r"Phi and its copies would take .* cuda:0 has"):
        pylca.LCA(np.ones((100, 20_000), np.float32), 1.0, device="cuda")


def test_a_pickle_keeps_the_device_if_it_is_there(rng, monkeypatch):
    Phi, Y, lam = problem(rng, 8, 12, 2, np.float32, 0.6)
    stored = pickle.dumps(pylca.LCA(Phi, lam, device="cuda"))
    assert b"torch" not in stored
    net = pickle.loads(stored)
    assert net.device == "cuda:0"
    assert pickle.loads(pickle.dumps(net.solve(Y))).method == LASSO
    monkeypatch.setattr(device, "find_spec", lambda name: None)
    with pytest.warns(UserWarning, match="will run on the CPU"):
        assert_certified(Phi, Y, lam, pickle.loads(stored).solve(Y))


def test_learning_the_estimators_and_the_command_line(rng, tmp_path, monkeypatch):
    Phi, Y, lam = problem(rng, 6, 8, 8, np.float32, 0.6)
    monkeypatch.chdir(tmp_path)
    np.save("Phi.npy", Phi), np.save("Y.npy", Y)

    def command(words, device, name):
        main([*words.split(), "--device", device, "-o", f"{device}.{name}", "--overwrite"])
        return np.load(f"{device}.{name}")

    learner = pylca.sklearn.DictionaryLearning(8, k=2, max_iter=2, batch_size=8, random_state=0)
    for call in [
        lambda own: pylca.learn_dictionary(Y, 8, k=2, steps=2, batch_size=8, seed=0, device=own),
        lambda own: learner.set_params(device=own).fit(Y).transform(Y),
        lambda own: pylca.sklearn.SparseCoder(Phi.T, lam, device=own).transform(Y),
        lambda own: pylca.sklearn.SparseCoder(Phi.T, device=own).transform(Y, lam=lam),
        lambda own: command(f"encode Phi.npy Y.npy --lam {lam}", own, "npz")["objective"],
        lambda own: command("encode Phi.npy Y.npy -k 2 --gram-limit 0", own, "npz")["objective"],
        lambda own: command(
            "learn Y.npy --atoms 4 -k 1 --steps 1 --batch-size 8 --seed 0", own, "npy"
        ),
    ]:
        with gpu.launches() as launched:
            expected = call("cpu")
            assert not launched
            np.testing.assert_allclose(call("cuda"), expected, atol=2e-3)
            assert launched
    retrieved = command("retrieve Y.npy Y.npy --beta 9", "cuda", "npz")["states"]
    np.testing.assert_allclose(retrieved, pylca.Hopfield(Y, 9).retrieve(Y).states, atol=1e-4)
