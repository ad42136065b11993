"""The gradients of `pylca.torch.solve` and `simulate`, against a plain loop and `gradcheck`."""

import numpy as np
import pytest

import pylca
from tests.support import ACTIVATIONS, activations, uneven

torch = pytest.importorskip("torch")

import pylca.torch  # noqa: E402
from tests import torch_reference as plain  # noqa: E402
from tests.torch_reference import assert_near, gradients  # noqa: E402

KINDS = activations(14) | {"l2-by-atom": pylca.ElasticNet(np.linspace(0, 1, 14))}
# The filters' shape, a signal's shape, the stride and the padding.
CONVOLUTIONS = [
    ((3, 2, 5), (2, 12), 1, "same"),
    ((3, 1, 4), (1, 13), 3, "causal"),
    ((2, 2, 7), (2, 4), 1, "same"),
    ((4, 3, 3, 2), (3, 6, 7), (2, 1), "circular"),
    ((3, 2, 2, 3), (2, 7, 8), 3, "valid"),
    ((2, 2, 2, 3, 2), (2, 3, 4, 5), (1, 2, 2), "same"),
]
each_convolution = pytest.mark.parametrize("case", CONVOLUTIONS, ids=str)


def leaves(*arrays, dtype=torch.float64):
    return [torch.tensor(array, dtype=dtype, requires_grad=True) for array in arrays]


def small_problem(rng, kind):
    """Atoms of unlike norms below 1, and a λ for each signal and atom."""
    Phi = pylca.dictionaries.gaussian(24, 14, seed=1) * rng.uniform(0.7, 1, 14)
    lam = uneven(rng, 0.5, kind, 14) * rng.uniform(0.8, 1.2, (3, 1))
    return leaves(Phi, rng.normal(size=(3, 24)), lam)


def small_convolution(rng, case):
    shape, signal_shape, stride, padding = case
    filters = rng.normal(size=shape) / np.sqrt(2 * np.prod(shape[1:]))
    inputs = leaves(filters, rng.normal(size=(2, *signal_shape)), rng.uniform(0.3, 0.5, shape[0]))
    Phi = plain.matrix(inputs[0], signal_shape, stride, padding)
    dense = Phi, inputs[1].flatten(1), inputs[2].repeat_interleave(Phi.shape[1] // shape[0])
    return inputs, dense, {"stride": stride, "padding": padding}


def settled(Phi, Y, lam, codes, kind, nonneg):
    """The plain loop from the fixed point, whose gradient converges to that of the fixed point."""
    u = (codes + (Y - codes @ Phi.T) @ Phi).detach()
    return plain.euler(
        Phi, Y, lam, u, 1000 if isinstance(kind, pylca.MCP) else 300, 0.6, kind, nonneg
    )[0]


@pytest.fixture(params=["factors", "products"])
def linear_solver(request, monkeypatch):
    if request.param == "products":
        monkeypatch.setattr("pylca._core.tuning.MAX_FACTORED_SUPPORT", 0)


@pytest.mark.parametrize("name", KINDS)
def test_solve_against_a_plain_loop(rng, name, nonneg, monkeypatch):
    inputs = small_problem(rng, kind := KINDS[name])
    codes = pylca.torch.solve(*inputs, kind, nonneg=nonneg, tol=1e-13)
    expected = settled(*inputs, codes, kind, nonneg)
    assert 0 < codes.count_nonzero() < codes.numel()
    assert_near([codes], [expected], 1e-6)

    def found(codes):
        """The weights of a group can only change together."""
        *others, by_lam = gradients([codes], inputs)
        same = kind.groups[:, None] == kind.groups if name == "group" else np.eye(14)
        return *others, by_lam @ torch.tensor(same).double()

    assert_near(found(codes), wanted := found(expected), 1e-6)
    monkeypatch.setattr("pylca._core.tuning.MAX_FACTORED_SUPPORT", 0)
    codes = pylca.torch.solve(*inputs, kind, nonneg=nonneg, tol=1e-13)
    assert_near(found(codes), wanted, 1e-6)


@pytest.mark.parametrize("name", KINDS)
def test_simulate_against_a_plain_loop(rng, name, nonneg, isa, monkeypatch):
    monkeypatch.setattr("pylca._core.tuning.MIN_STEPS_PER_CHECKPOINT", 1)
    inputs = [*small_problem(rng, kind := KINDS[name]), *leaves(rng.normal(size=(3, 14)))]
    options = {"activation": kind, "nonneg": nonneg, "return_states": True}
    found = pylca.torch.simulate(*inputs[:3], 23, dt=0.4, tau=2, u0=inputs[3], **options)
    expected = plain.euler(*inputs, 23, 0.2, kind, nonneg)
    assert_near(found, expected, 1e-12)
    assert_near(gradients(found, inputs), gradients(expected, inputs), 1e-11)


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_gradcheck(rng, name):
    kind = KINDS[name]
    Phi, Y, lam = small_problem(rng, kind)
    if name == "group":  # one for each group
        (lam,) = leaves(rng.uniform(0.4, 0.6, len(set(kind.groups))))

    def both(Phi, Y, lam, u0):
        codes = pylca.torch.solve(Phi, Y, lam, kind, tol=1e-14)
        options = {"activation": kind, "dt": 0.2, "u0": u0, "return_states": True}
        return codes, *pylca.torch.simulate(Phi, Y, lam, 9, **options)

    inputs = Phi, Y, lam, *leaves(rng.normal(size=14))
    assert torch.autograd.gradcheck(both, inputs, eps=1e-5, atol=1e-6, fast_mode=True)


@each_convolution
@pytest.mark.parametrize("name", ["soft", "mcp", "group"])
def test_convolutions(rng, case, name, isa):
    inputs, dense, options = small_convolution(rng, case)
    filters, positions = case[0][0], dense[0].shape[1] // case[0][0]
    kind = own = KINDS[name]
    if name == "group":  # of pairs of filters, at each position
        own = pylca.Group(np.arange(filters) // 2)
        kind = pylca.Group((own.groups[:, None] * positions + np.arange(positions)).ravel())
        inputs[2:] = leaves(0.5)
        dense = *dense[:2], inputs[2]

    def calls(*inputs):
        simulated = pylca.torch.simulate(*inputs, 12, dt=0.2, activation=own, **options)
        return simulated, pylca.torch.solve(*inputs, own, tol=1e-13, **options)

    found = [codes.flatten(1) for codes in calls(*inputs)]
    start = torch.zeros_like(found[0])
    expected = plain.euler(*dense, start, 12, 0.2, kind)[0], fixed_point(*dense, found[1], kind)
    assert_near(found, expected, 1e-6)
    assert_near(gradients(found, inputs), gradients(expected, inputs), 1e-6)
    assert torch.autograd.gradcheck(calls, inputs, eps=1e-5, atol=1e-5, fast_mode=True)


def fixed_point(Phi, Y, lam, codes, kind):
    """One Newton step on the fixed-point equation, which has the gradient of its solution."""

    def step(a, y):
        return plain.activation(kind, a + (y - a @ Phi.T) @ Phi, lam) - a

    rows = []
    for a, y in zip(codes.detach(), Y, strict=True):
        jacobian = torch.autograd.functional.jacobian(step, (a, y), vectorize=True)[0]
        rows.append(a - torch.linalg.solve(jacobian, step(a, y)))
    return torch.stack(rows)


@pytest.mark.parametrize("shape", [(), (14,), (5, 1), (2, 1, 14), (2, 5, 1)], ids=str)
def test_the_forms_of_lam_and_leading_axes(rng, shape):
    Phi = small_problem(rng, None)[0]
    inputs = Phi, *leaves(rng.normal(size=(5, 24)), rng.uniform(0.3, 0.7, shape))
    found = pylca.torch.simulate(*inputs, 150, dt=0.5), pylca.torch.solve(*inputs, tol=1e-13)
    expected = plain.euler(*inputs, torch.zeros_like(found[0]), 150, 0.5, None)[0]
    assert found[0].shape == found[1].shape == np.broadcast_shapes((5, 14), shape)
    assert_near(gradients(found, inputs), gradients([expected, expected], inputs), 1e-5)


@pytest.mark.parametrize("steps", [0, 1, 128, 129, 300])
def test_checkpoints_in_float32(rng, steps, isa):
    """Many signals, so that threads share them, and atoms of unlike units."""
    Phi = pylca.dictionaries.gaussian(20, 50, seed=0) * np.geomspace(0.05, 1.5, 50)
    arrays = Phi, 100 + 300 * rng.normal(size=(70, 20)), 90.0, 100 * rng.normal(size=(70, 50))
    narrow = leaves(*arrays, dtype=torch.float32)
    wide = [own.detach().double().requires_grad_() for own in narrow]
    found = pylca.torch.simulate(*narrow[:3], steps, dt=0.05, u0=narrow[3])
    expected = plain.euler(*wide, steps, 0.05, None)[0]
    assert_near(gradients([found], narrow), gradients([expected], wide), 1e-4)


def test_what_simulate_keeps_grows_as_the_root_of_the_steps(rng):
    def problem(kind):
        if kind is not None:
            return small_problem(rng, kind)
        return leaves(pylca.dictionaries.gaussian(2, 64, seed=1), rng.normal(size=(3, 2)), 1)

    def kept(steps, kind):
        codes = pylca.torch.simulate(*problem(kind), steps, activation=kind)
        sizes = []
        with torch.autograd.graph.saved_tensors_hooks(lambda x: sizes.append(x.nbytes), id):
            pylca.torch.simulate(*problem(kind), steps, activation=kind)
        return sum(sizes) / codes.nbytes

    assert kept(100, None) < 4
    assert kept(90_000, None) < 315
    assert kept(10_000, KINDS["group"]) < 115


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_duplicate_atoms_give_the_least_norm_gradient(rng, linear_solver, dtype):
    atoms = pylca.dictionaries.gaussian(20, 12, seed=0)
    Phi, Y = leaves(np.hstack([atoms, atoms[:, :6]]), rng.normal(size=(4, 20)), dtype=dtype)
    lam = torch.full((18,), 0.3, dtype=dtype, requires_grad=True)
    codes = pylca.torch.solve(Phi, Y, lam)
    # Any split between duplicates is optimal, and this one puts both on the support.
    codes.data[:, :6] = codes.data[:, 12:] = (codes[:, :6] + codes[:, 12:]) / 2
    weights = torch.tensor(rng.normal(size=(4, 18)), dtype=dtype)
    found = torch.autograd.grad(codes, (Phi, Y, lam), weights)

    Phi, Y, a, g = (own.detach().double().numpy() for own in (Phi, Y, codes, weights))
    v = np.zeros_like(a)
    for row, on in enumerate(a != 0):
        v[row, on] = np.linalg.pinv(Phi[:, on].T @ Phi[:, on], 1e-10) @ g[row, on]
    expected = (Y - a @ Phi.T).T @ v - Phi @ v.T @ a, v @ Phi.T, -(np.sign(a) * v).sum(0)
    assert_near(found, map(torch.tensor, expected), 1e-3 if dtype == torch.float32 else 1e-6)


def test_atoms_of_unlike_units_and_atoms_that_are_off(rng, linear_solver):
    norms = np.geomspace(1e-4, 1e4, 14)
    Phi, lam = pylca.dictionaries.gaussian(24, 14, seed=0) * norms, 0.3 * norms
    Phi[:, 3], lam[5] = 0, np.inf
    inputs = leaves(Phi, rng.normal(size=(6, 24)), lam)
    inputs[1].data[2] = 0
    codes = pylca.torch.solve(*inputs, tol=1e-13)
    rows = []
    for a, y in zip(codes.detach(), inputs[1], strict=True):
        active, sign = inputs[0][:, a != 0], a[a != 0].sign()
        values = torch.linalg.solve(active.T @ active, y @ active - inputs[2][a != 0] * sign)
        rows.append(torch.zeros_like(a).masked_scatter(a != 0, values))
    norms = torch.tensor(norms)
    found, expected = (gradients([own * norms], inputs) for own in (codes, torch.stack(rows)))
    scales = norms, 1, norms
    assert_near(
        *([x * s for x, s in zip(own, scales, strict=True)] for own in (found, expected)), 1e-6
    )


def test_gradients_do_not_depend_on_the_threads(rng):
    filters = rng.normal(size=(8, 2, 3, 3)) / 5
    inputs = leaves(filters, rng.normal(size=(12, 2, 16, 16)), 0.5, dtype=torch.float32)
    before, found = torch.get_num_threads(), []
    for threads in 1, 3:
        torch.set_num_threads(threads)
        found.append(gradients([pylca.torch.simulate(*inputs, 30)], inputs[:2]))
    torch.set_num_threads(before)
    assert all(map(torch.equal, *found))


@pytest.mark.parametrize("steps", [None, 10])
def test_an_overflowed_gradient_stays_visible(rng, linear_solver, steps):
    """`GradScaler` relies on this to skip a step."""
    Phi, Y, lam = small_problem(rng, None)
    codes = pylca.torch.simulate(Phi, Y, lam, steps) if steps else pylca.torch.solve(Phi, Y, lam)
    assert not torch.autograd.grad(codes, Phi, torch.full_like(codes, np.inf))[0].isfinite().all()
