"""The LCA layers among PyTorch's own machinery, and the errors of `solve` and `simulate`."""

import copy
import io
import pickle
from types import SimpleNamespace

import numpy as np
import pytest

import pylca
from tests.support import huber

torch = pytest.importorskip("torch")

from pylca.torch import LCA, LCAConv1d, LCAConv2d, LCAConv3d, simulate, solve  # noqa: E402
from tests.torch_reference import assert_near  # noqa: E402

# How to build each layer, and the shape of a signal.
LAYERS = {
    "matrix": (lambda **own: LCA(12, 20, 0.4, **own), (12,)),
    "1d": (lambda **own: LCAConv1d(2, 5, 4, 0.4, stride=2, padding="causal", **own), (2, 11)),
    "2d": (lambda **own: LCAConv2d(2, 4, (3, 2), 0.4, padding="circular", **own), (2, 5, 6)),
    "3d": (lambda **own: LCAConv3d(1, 3, 2, 0.4, padding="valid", **own), (1, 3, 4, 3)),
}
each_kind = pytest.mark.parametrize("steps", [None, 20])


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(params=LAYERS)
def case(request):
    build, shape = LAYERS[request.param]
    return build, torch.randn(3, *shape)


def passes(layer, Y):
    """The codes, and the gradients of the signals and of the parameters."""
    Y = Y.detach().requires_grad_()
    codes = layer(Y)
    return codes, *torch.autograd.grad(codes.float().square().sum(), [Y, *layer.parameters()])


@each_kind
def test_a_layer_is_the_network_of_its_unit_atoms(case, steps):
    build, Y = case
    layer = build(steps=steps, nonneg=True).double()
    layer.weight.data *= 1 + torch.rand_like(layer.weight)
    atoms = layer.weight.detach().numpy().copy()
    atoms /= np.sqrt(np.sum(atoms**2, tuple(range(1, atoms.ndim)), keepdims=True))
    Phi = atoms.T
    if atoms.ndim > 2:
        Phi = pylca.Convolution(atoms, Y.shape[1:], stride=layer.stride, padding=layer.padding)
    net = pylca.LCA(Phi, 0.4, nonneg=True)
    expected = (net.solve(Y) if steps is None else net.simulate(Y, steps)).codes
    codes = layer(Y)
    assert expected.any()
    np.testing.assert_allclose(codes.detach(), expected, atol=1e-6)
    size = () if atoms.ndim == 2 else (Y.shape,)
    np.testing.assert_allclose(
        layer.reconstruct(codes, *size).detach(), net.reconstruct(expected), atol=1e-6
    )
    assert_near([layer(Y[0]), layer(Y[None])], [codes[0], codes[None]], 1e-6)


def test_without_labels_it_learns_planted_atoms():
    atoms = torch.nn.functional.normalize(torch.randn(8, 16))
    layer = LCA(16, 12, 0.2)
    optimiser = torch.optim.Adam(layer.parameters(), 0.03)
    for _ in range(200):
        Y = (torch.randn(64, 8) * (torch.rand(64, 8) < 0.2)) @ atoms
        optimiser.zero_grad()
        (layer.reconstruct(layer(Y).detach()) - Y).square().sum().backward()
        optimiser.step()
    assert (atoms @ layer.dictionary).abs().amax(1).min() > 0.97


@each_kind
def test_lam_is_learned_and_stays_positive(steps):
    layer, Y = LCA(6, 9, 0.1, learn_lam=True, steps=steps), torch.randn(30, 6)
    optimiser, before = torch.optim.SGD([layer.log_lam], 5), layer(Y).count_nonzero()
    for _ in range(5):
        optimiser.zero_grad()
        layer(Y).abs().mean().mul(9).backward()
        optimiser.step()
    assert layer.lam.median() > 0.1
    assert layer.lam.min() > 0
    assert layer(Y).count_nonzero() < before
    assert not layer(Y, lam=100).any()


def test_it_is_stored_copied_and_moved(case):
    build, Y = case
    layer = build(learn_lam=True, activation=pylca.ElasticNet(0.1))
    torch.save(layer.state_dict(), file := io.BytesIO())
    loaded = build(learn_lam=True, activation=pylca.ElasticNet(0.1), device="meta")
    assert loaded(Y.to("meta")).shape == layer(Y).shape
    loaded.to_empty(device="cpu").load_state_dict(torch.load(io.BytesIO(file.getvalue())))
    assert list(loaded.state_dict()) == ["weight", "log_lam"]
    for other in loaded, copy.deepcopy(layer), pickle.loads(pickle.dumps(layer)):
        assert torch.equal(other(Y), layer(Y))
    assert b"._" not in pickle.dumps(type(layer))
    assert loaded.to(torch.float64)(Y).dtype == torch.float64


def test_repr():
    assert repr(LCAConv2d(3, 8, 5, 0.25, nonneg=True, steps=9)) == (
        "LCAConv2d(3, 8, kernel_size=(5, 5), stride=(1, 1), padding='same', lam=0.25, nonneg=True, "
        "steps=9)"
    )


@each_kind
def test_no_grad_autocast_and_half_precision(case, steps):
    build, Y = case
    layer, Y = build(steps=steps), Y.bfloat16()
    expected = passes(layer, Y.float())
    for mode in torch.no_grad, torch.inference_mode:
        with mode():
            assert not layer(Y).requires_grad
            assert torch.equal(layer(Y), expected[0])
    with torch.autocast("cpu"):
        assert all(map(torch.equal, passes(layer, Y.float()), expected))
    assert [own.dtype for own in passes(layer.bfloat16(), Y)] == 3 * [torch.bfloat16]


@pytest.mark.filterwarnings("ignore:.*(fork|worker processes)")
def test_it_runs_in_the_workers_of_a_data_loader():
    layer, Y = LCA(32, 64, 0.5).requires_grad_(False), torch.randn(2, 500, 32)
    expected = torch.stack([layer(own) for own in Y])
    loader = torch.utils.data.DataLoader(Y, None, num_workers=1, collate_fn=layer, timeout=60)
    assert torch.equal(torch.stack(list(loader)), expected)


@each_kind
def test_a_weight_is_prepared_again_only_if_it_changes(case, steps, monkeypatch):
    built, prepare = [], pylca.torch._engine.prepare
    monkeypatch.setattr("pylca.torch._engine.prepare", lambda *a: built.append(0) or prepare(*a))
    build, Y = case
    layer = build(steps=steps)
    optimiser = torch.optim.SGD(layer.parameters(), 0.1)
    for change, prepares in (
        (lambda: None, True),
        (lambda: layer(Y).sum().backward(), False),
        (optimiser.step, True),
        (lambda: layer.weight.data.neg_(), True),
        (lambda: layer.weight.detach().numpy().sort(), True),
        (lambda: setattr(layer, "lam", 0.3), False),
    ):
        built.clear()
        change()
        codes = layer(Y)
        assert bool(built) == prepares
        assert torch.equal(codes, copy.deepcopy(layer)(Y))


@each_kind
@pytest.mark.parametrize("name", ["matrix", "2d"])
def test_it_compiles_as_one_graph(name, steps):
    torch.compiler.reset()
    build, shape = LAYERS[name]
    layer = build(steps=steps, learn_lam=True, activation=pylca.SCAD() if steps else None)
    compiled = torch.compile(layer, backend="aot_eager", fullgraph=True)
    for batch in 5, 7:
        Y = torch.randn(batch, *shape)
        assert_near(passes(compiled, Y), [own.double() for own in passes(layer, Y)], 1e-5)


@pytest.mark.parametrize("steps", [None, 5, 300])
def test_the_operators_keep_the_rules_of_pytorch(steps):
    Phi, Y = (torch.randn(shape, requires_grad=True) for shape in [(3, 2, 4), (2, 2, 9)])
    lam = torch.full((1, 3, 1), 0.5, dtype=torch.float64, requires_grad=True)
    settings = Phi.detach(), True, [2], "same", False, "Soft", 0.0, None
    own = (None, None) if steps is None else (None, steps, None, 1.0, True)
    operator = torch.ops.pylca.solve if steps is None else torch.ops.pylca.simulate
    torch.library.opcheck(operator, (Phi, Y, lam, *own, *settings))


@each_kind
def test_an_empty_batch(case, steps):
    build, Y = case
    codes, by_signal, by_weight = passes(layer := build(steps=steps), Y[:0])
    assert codes.shape == layer(Y)[:0].shape
    assert (by_signal.shape, by_weight.count_nonzero()) == (Y[:0].shape, 0)


@each_kind
def test_a_second_derivative_is_refused(steps):
    layer = LCA(4, 6, 0.1, steps=steps)
    loss = layer(torch.randn(3, 4)).square().sum()
    (gradient,) = torch.autograd.grad(loss, layer.weight, create_graph=True)
    with pytest.raises(NotImplementedError, match="first derivatives only"):
        gradient.sum().backward()


@pytest.mark.parametrize("call", [solve, lambda **own: simulate(steps=3, **own)])
@pytest.mark.parametrize(
    ("change", "error", "text"),
    [
        ({"Y": torch.ones(4, device="meta")}, ValueError, "Phi is on cpu, but Y is on meta"),
        ({"lam": torch.ones(6, device="meta")}, ValueError, "but lam is on meta"),
        ({"Y": np.ones(4)}, TypeError, "Y must be a tensor"),
        ({"Y": torch.ones(6)}, ValueError, r"did you mean Phi\.T"),
        ({"Y": torch.full((2, 4), torch.nan)}, ValueError, "NaN or inf in row 0"),
        ({"Phi": torch.full((4, 6), torch.nan)}, ValueError, "Phi has NaN"),
        ({"Phi": torch.ones(4)}, ValueError, "Phi must be a matrix"),
        ({"Phi": torch.ones(4, 6) * 1j}, TypeError, "dense, real tensor"),
        ({"lam": -1}, ValueError, "lam"),
        ({"lam": torch.ones(5)}, ValueError, r"one per atom, \(6,\)"),
        ({"stride": 2}, ValueError, "need filters"),
        ({"activation": "huber"}, TypeError, "needs a built-in activation"),
    ],
)
def test_bad_input_is_refused(call, change, error, text):
    given = {"Phi": torch.eye(4, 6), "Y": torch.ones(4), "lam": 0.1} | change
    if "activation" in change:
        given["activation"] = huber()
    with pytest.raises(error, match=text):
        call(**given)


def stored_layer(**changes):
    """What a layer of lca-pytorch keeps."""
    weights = torch.nn.functional.normalize(torch.randn(4, 18)).view(4, 2, 3, 3)
    settings = {"lambda_": 0.25, "tau": 20, "lca_iters": 30, "stride": 2, "pad": "same"}
    flags = dict.fromkeys(["nonneg", "input_zero_mean", "input_unit_var", "req_grad"], True)
    others = {"weights": weights, "transfer_func": "soft_threshold", "no_time_pad": True}
    return SimpleNamespace(**settings | flags | others | changes)


def test_a_layer_of_lca_pytorch_keeps_its_codes():
    layer, images = stored_layer(), 3 + 5 * torch.randn(2, 2, 8, 8)
    axes = (1, 2, 3)
    standard = (images - images.mean(axes, keepdim=True)) / images.std(axes, keepdim=True)
    padded, W = torch.nn.functional.pad(standard, [1] * 4), layer.weights
    u = torch.zeros(2, 4, 4, 4)
    for _ in range(layer.lca_iters):
        acts = (u - layer.lambda_).relu()
        fit = torch.conv_transpose2d(acts, W, stride=2, output_padding=1)
        u = u + (torch.conv2d(padded - fit, W, stride=2) + acts - u) / layer.tau
    model = pylca.torch.from_lca_pytorch(layer)
    assert_near([model(images)], [acts.double()], 1e-5)
    assert model.lca.weight.requires_grad
    with pytest.raises(ValueError, match="normalize_weights"):
        pylca.torch.from_lca_pytorch(stored_layer(weights=2 * W))
