"""`pylca.torch.solve` and `simulate` on a GPU's tensors, against autograd through a plain loop."""

import pytest

import pylca
from pylca._core import tuning
from tests import gpu
from tests import torch_reference as plain
from tests.gpu import torch
from tests.test_torch_gradients import (
    CONVOLUTIONS,
    KINDS,
    settled,
    small_convolution,
    small_problem,
)
from tests.torch_reference import assert_near, gradients


def assert_like(cuda, call, inputs, expected, kernel, tol):
    """The codes and their gradients stay on the device, and `kernel` or none has run."""
    moved = [own.detach().to(cuda).requires_grad_() for own in inputs]
    with gpu.launches() as launched:
        codes = call(*moved)
        found = codes.flatten(1), *gradients([codes], moved)
    assert kernel in {own[1] for own in launched} if kernel else not launched
    assert {own.device for own in found} == {cuda}
    assert_near([own.cpu() for own in found], [expected, *gradients([expected], inputs)], tol)


@pytest.mark.parametrize("name", ["soft", "l2-by-atom", "scad"])
@pytest.mark.parametrize("factored", [0, 99])
def test_solve(rng, cuda, monkeypatch, name, factored):
    monkeypatch.setattr(tuning, "MAX_FACTORED_SUPPORT", factored)
    inputs, kind = small_problem(rng, KINDS[name]), KINDS[name]

    def call(*given):
        return pylca.torch.solve(*given, kind, tol=1e-10)

    expected = settled(*inputs, call(*inputs), kind, False)
    assert_like(cuda, call, inputs, expected, name != "scad" and "descend", 1e-6)


def test_rows_that_the_gpu_cannot_certify(rng, cuda):
    Phi, Y, lam = small_problem(rng, None)
    lam.data[1, 3] = 0

    def call(Phi, Y):
        return pylca.torch.solve(Phi, Y, lam.detach().to(Y.device), tol=1e-10)

    expected = settled(Phi, Y, lam.detach(), call(Phi, Y), pylca.Soft(), False)
    assert_like(cuda, call, [Phi, Y], expected, "descend", 1e-6)


@pytest.mark.parametrize("name", ["soft", "l2-by-atom", "mcp", "garrote"])
def test_simulate(rng, cuda, name):
    inputs, kind = small_problem(rng, KINDS[name]), KINDS[name]
    inputs.append(torch.tensor(rng.normal(size=(3, 14)), requires_grad=True))

    def call(Phi, Y, lam, u0):
        return pylca.torch.simulate(Phi, Y, lam, 7, activation=kind, u0=u0)

    expected, _ = plain.euler(*inputs, 7, 0.1, kind)
    assert_like(cuda, call, inputs, expected, name != "garrote" and "gram_steps", 1e-10)


@pytest.mark.parametrize("case", [CONVOLUTIONS[1], CONVOLUTIONS[4]], ids=str)
def test_convolutions(rng, cuda, case):
    inputs, dense, options = small_convolution(rng, case)
    start = torch.zeros(2, dense[0].shape[1], dtype=torch.float64)
    expected, _ = plain.euler(*dense, start, 5, 0.4, pylca.Soft())

    def call(*given):
        return pylca.torch.simulate(*given, 5, dt=0.4, **options)

    assert_like(cuda, call, inputs, expected, "step_tiles", 1e-10)


def test_bad_input_gets_the_usual_errors(cuda):
    layer, Y = pylca.torch.LCA(4, 9, 0.1).to(cuda), torch.ones(3, 4, device=cuda)
    with pytest.raises(ValueError, match="blew up"):
        pylca.torch.simulate(layer.dictionary, Y, 0.1, 15, dt=4)
    with pytest.raises(ValueError, match="lam"):
        layer(Y, lam=-1)
    Y[2, 1] = torch.nan
    with pytest.raises(ValueError, match="NaN or inf in row 2"):
        layer(Y)
