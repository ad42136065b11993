"""The products of a dictionary that is a tensor, against those of the engine."""

import numpy as np
import pytest

import pylca
from pylca._dictionary.convolution import PADDINGS, placed

torch = pytest.importorskip("torch")

from pylca._core.tensors import full_precision  # noqa: E402
from pylca._dictionary.tensors import TensorFilters  # noqa: E402


@pytest.mark.parametrize("padding", PADDINGS)
@pytest.mark.parametrize(
    ("shape", "size", "stride"),
    [((11,), (4,), (3,)), ((6, 7), (6, 2), (1, 4)), ((4, 5, 3), (2, 3, 1), (2, 1, 7))],
)
def test_filters(shape, size, stride, padding):
    rng = np.random.default_rng(0)
    filters = rng.standard_normal((3, 2, *size))
    own = pylca.Convolution(filters, (2, *shape), stride=stride, padding=padding)
    atoms = pylca.LCA(own, 1.0).reconstruct(np.eye(own.shape[1]).reshape(-1, *own.code_shape))
    atoms = torch.tensor(atoms).flatten(1)
    axes = [placed(*axis, padding) for axis in zip(shape, size, stride, strict=True)]
    Phi = TensorFilters(torch.tensor(filters, requires_grad=True), axes, padding == "circular")
    r, a = (torch.tensor(rng.standard_normal((2, *s))) for s in (own.signal_shape, own.code_shape))

    torch.testing.assert_close(Phi.forward(a).flatten(1), a.flatten(1) @ atoms)
    torch.testing.assert_close(Phi.adjoint(r).flatten(1), r.flatten(1) @ atoms.T)
    torch.testing.assert_close(Phi.squared_norms().flatten(), atoms.square().sum(1))
    (expected,) = torch.autograd.grad((Phi.forward(a) * r).sum(), Phi.weight)
    torch.testing.assert_close(Phi.outer(r, a), expected)


def test_full_precision_undoes_autocast_and_tf32_for_a_while():
    x, cpu = torch.ones(2, 2), torch.device("cpu")
    assert torch.backends.cudnn.conv.fp32_precision == "tf32"
    with torch.autocast("cpu"):
        with full_precision(cpu):
            with full_precision(cpu):
                assert (x @ x).dtype == torch.float32
            assert torch.backends.cudnn.conv.fp32_precision == "ieee"
        assert (x @ x).dtype == torch.bfloat16
    assert torch.backends.cudnn.conv.fp32_precision == "tf32"
