"""`pylca.torch.Hopfield` among PyTorch's own machinery."""

import copy
import io
import pickle

import pytest

import pylca
from pylca._core import tuning
from tests.torch_hopfield import assert_close, plain, torch

Hopfield = pylca.torch.Hopfield


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def test_one_update_is_multihead_attention():
    attention = torch.nn.MultiheadAttention(12, 3, bias=False, batch_first=True)
    Q, patterns, values = torch.randn(4, 5, 12), torch.randn(4, 7, 12), torch.randn(4, 7, 12)
    padding = torch.arange(7) >= torch.tensor([[7], [1], [4], [6]])
    expected, _ = attention(Q, patterns, values, key_padding_mask=padding)
    weights = attention.in_proj_weight.chunk(3)
    projected = map(torch.nn.functional.linear, (Q, patterns, values), weights)
    found = Hopfield(12, heads=3)(*projected, exclude=padding[:, None])
    assert_close(attention.out_proj(found), expected, 20)


def test_each_head_has_its_own_patterns_and_beta(alpha):
    layer = Hopfield(6, 9, 4, heads=2, beta=0.4, learn_beta=True, alpha=alpha, steps=2).double()
    layer.log_beta.data[1] = 0
    Q = torch.randn(3, 5, 6)
    heads = zip(layer.patterns.chunk(2, 1), Q.chunk(2, 2), layer.beta, strict=True)
    parts = zip(heads, layer.values.chunk(2, 1), strict=True)
    expected = torch.cat([plain(*own, alpha=alpha, values=v, steps=2) for own, v in parts], 2)
    assert layer.beta.tolist() == pytest.approx([0.4, 1])
    assert_close(layer(Q), expected, 100)
    assert_close(layer(Q[0, 0]), expected[0, 0], 100)
    gradients = (torch.autograd.grad(out.sum(), layer.parameters()) for out in (layer(Q), expected))
    for own, other in zip(*gradients, strict=True):
        assert_close(own, other, 100)


def test_it_is_stored_copied_and_moved():
    layer, Q = Hopfield(4, 6, 2, learn_beta=True), torch.randn(3, 4)
    layer.beta = 2
    torch.save(layer.state_dict(), file := io.BytesIO())
    loaded = Hopfield(4, 6, 2, learn_beta=True, device="meta")
    assert loaded(Q.to("meta")).shape == (3, 2)
    loaded.to_empty(device="cpu").load_state_dict(torch.load(io.BytesIO(file.getvalue())))
    assert list(loaded.state_dict()) == ["patterns", "values", "log_beta"]
    for other in loaded, copy.deepcopy(layer), pickle.loads(pickle.dumps(layer)):
        assert torch.equal(other(Q), layer(Q))
    assert b"._" not in pickle.dumps(Hopfield)
    assert loaded.to(torch.float64)(Q).dtype == torch.float64
    assert repr(Hopfield(4, 6)) == (
        "Hopfield(features=4, n_patterns=6, heads=1, beta=0.5, alpha=1, steps=1)"
    )


@pytest.mark.parametrize("steps", [1, None])
def test_no_grad_autocast_and_half_precision(steps):
    layer, Q = Hopfield(8, 20, beta=0.1, steps=steps), torch.randn(5, 8).bfloat16()
    expected = layer(Q.float())
    gradient = torch.autograd.grad(expected.sum(), layer.patterns)
    for mode in torch.no_grad, torch.inference_mode:
        with mode():
            assert not layer(Q).requires_grad
            assert torch.equal(layer(Q), expected)
    with torch.autocast("cpu"):
        assert torch.equal(out := layer(Q), expected)
        assert torch.equal(*torch.autograd.grad(out.sum(), layer.patterns), *gradient)
    out = layer.bfloat16()(Q)
    assert out.dtype == torch.bfloat16
    assert torch.equal(out, layer.float()(Q).bfloat16())


@pytest.mark.filterwarnings("ignore:.*(fork|worker processes)")
def test_it_runs_in_the_workers_of_a_data_loader():
    layer, Q = Hopfield(32, 300).requires_grad_(False), torch.randn(2, 500, 32)
    expected = layer(Q)
    loader = torch.utils.data.DataLoader(Q, None, num_workers=1, collate_fn=layer, timeout=60)
    assert torch.equal(torch.stack(list(loader)), expected)


def test_patterns_are_prepared_again_only_if_they_change(monkeypatch):
    built, build = [], pylca.Hopfield.__init__
    monkeypatch.setattr(pylca.Hopfield, "__init__", lambda *a, **k: built.append(build(*a, **k)))
    layer = Hopfield(4, tuning.PREPARED_MIN_PATTERNS, 2, alpha=2, steps=3)
    Q = torch.randn(tuning.PREPARED_MIN_QUERIES, 4)
    optimiser = torch.optim.SGD(layer.parameters(), 0.1)
    for change, memories in (
        (lambda: None, 2),
        (lambda: layer(Q).sum().backward(), 0),
        (optimiser.step, 2),
        (lambda: layer.patterns.data.neg_(), 2),
        (lambda: layer.values.detach().numpy().sort(), 1),
        (lambda: setattr(layer, "beta", 0.3), 0),
    ):
        built.clear()
        change()
        expected = plain(layer.patterns, Q[:4], layer.beta, alpha=2, values=layer.values, steps=3)
        assert_close(layer(Q)[:4], expected, 500)
        assert len(built) == memories


@pytest.mark.parametrize("steps", [2, None])
def test_it_compiles_as_one_graph(steps):
    layer = Hopfield(6, 9, 4, heads=2, beta=0.1, learn_beta=steps == 2, alpha=1.5, steps=steps)
    compiled = torch.compile(layer, backend="aot_eager", fullgraph=True, dynamic=True)
    for batch in 5, 7:
        Q, exclude = torch.randn(batch, 6, requires_grad=True), torch.arange(batch)[:, None]
        found, expected = (
            (
                out := call(Q, exclude=exclude),
                *torch.autograd.grad(out.sum(), [Q, *layer.parameters()]),
            )
            for call in (compiled, layer)
        )
        assert all(map(torch.equal, found, expected))


@pytest.mark.parametrize("name", ["hopfield_step", "hopfield_fixed_point"])
def test_the_operators_keep_the_rules_of_pytorch(name):
    patterns, Q = torch.randn(3, 5, 4, requires_grad=True), torch.randn(2, 3, 6, 4)
    values = torch.randn(5, 2, requires_grad=True) if name == "hopfield_step" else None
    beta = torch.full((3, 1, 1), 0.1, requires_grad=True)
    torch.library.opcheck(getattr(torch.ops.pylca, name), (patterns, Q, values, beta, None, 1.0))


@pytest.mark.parametrize(
    ("call", "text"),
    [
        (lambda: Hopfield(5, heads=2), "features is 5, which 2 heads"),
        (lambda: Hopfield(4, value_features=2), "value_features needs n_patterns"),
        (lambda: Hopfield(4, beta=-1), "beta must be finite and above 0"),
        (lambda: Hopfield(4)(torch.ones(4)), "this layer has no patterns"),
        (lambda: Hopfield(4, 2)(torch.ones(3)), r"Q must have shape \(..., 4\)"),
        (lambda: Hopfield(4)(torch.ones(4), torch.ones(4)), "patterns must have a row"),
        (lambda: Hopfield(4, 2, device="meta")(torch.ones(4)), "patterns is on meta, but Q is on"),
    ],
)
def test_bad_input_is_refused(call, text):
    with pytest.raises(ValueError, match=text):
        call()
