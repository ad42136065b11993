"""`pylca.torch.retrieve` and its gradients, on the CPU and on a GPU."""

import numpy as np
import pytest

import pylca
from pylca._core import tuning
from tests.real_memories import KINDS, real_memory
from tests.torch_hopfield import assert_close, plain, torch

retrieve = pylca.torch.retrieve


@pytest.fixture(params=["kernel", "prepared", "gpu"])
def where(request, monkeypatch):
    """The device of the tensors, for each route in turn."""
    if request.param == "gpu":
        return request.getfixturevalue("cuda")
    if request.param == "prepared":
        monkeypatch.setattr(tuning, "PREPARED_MIN_PATTERNS", 1)
        monkeypatch.setattr(tuning, "PREPARED_MIN_QUERIES", 2)
    return torch.device("cpu")


@pytest.fixture
def draw(rng, where):
    def tensor(*shape, dtype=np.float64):
        return leaf(rng.standard_normal(shape).astype(dtype), where)

    return tensor


def leaf(array, where):
    return torch.tensor(array, device=where, requires_grad=True)


def with_gradients(out, inputs):
    """The output, and the gradients of a sum in which every entry has its own weight."""
    weights = torch.arange(out.numel(), dtype=torch.float32).sin().view(out.shape).to(out)
    return out, *torch.autograd.grad(out, inputs, weights)


def assert_as_autograd(inputs, ulps, given=None, updates=None, **options):
    """`inputs` are the patterns, Q, β and any values. `given` are options for pylca alone."""
    if len(inputs) == 4:
        options["values"] = inputs[3]
    found = with_gradients(retrieve(*inputs[:3], **options | (given or {})), inputs)
    options["steps"] = updates or options["steps"]
    expected = with_gradients(plain(*inputs[:3], **options), inputs)
    for own, other in zip(found, expected, strict=True):
        assert (own.device, own.dtype) == (inputs[0].device, inputs[0].dtype)
        assert_close(own, other, ulps, floor=1)


# The shapes of the patterns, Q, β and the values.
SHAPES = {
    "one memory": ((37, 5), (70, 5), (), (37, 3)),
    "heads": ((3, 20, 16), (2, 3, 9, 16), (3, 1, 1), (3, 20, 32)),
    "samples and heads": ((2, 3, 150, 19), (2, 3, 35, 19), (2, 1, 35, 1), (2, 3, 150, 1)),
    "shared queries": ((4, 300, 32), (1, 32), (1,), (300, 7)),
    "values for each sample": ((1, 3), (3, 1, 5, 3), (5, 1), (2, 1, 4)),
    "many queries": ((9, 1), (200, 1), (200, 1), (9, 17)),
}


@pytest.mark.usefixtures("isa")
@pytest.mark.parametrize("shapes", SHAPES.values(), ids=SHAPES)
def test_updates_and_gradients_are_those_of_a_plain_loop(rng, draw, where, dtype, alpha, shapes):
    patterns, Q, _, values = (draw(*shape, dtype=dtype) for shape in shapes)
    beta = leaf((rng.uniform(0.5, 1.5, shapes[2]) / Q.shape[-1] ** 0.5).astype(dtype), where)
    assert_as_autograd([patterns, Q, beta], 200, alpha=alpha, steps=1)
    assert_as_autograd([patterns, Q, beta, values], 1000, alpha=alpha, steps=2)


@pytest.mark.parametrize("steps", [1, 3, None])
def test_gradcheck(rng, draw, where, alpha, steps):
    inputs = draw(2, 5, 3), draw(2, 3), leaf([[[0.1]], [[0.15]]], where).double(), draw(5, 2)
    exclude = torch.tensor([[0], [3]], device=where)

    def call(patterns, Q, beta, values):
        return retrieve(patterns, Q, beta, alpha=alpha, values=values, exclude=exclude, steps=steps)

    assert torch.autograd.gradcheck(call, inputs, eps=1e-5, atol=1e-6, fast_mode=True)


@pytest.mark.parametrize("batch", [(), (3,)], ids=["one memory", "three"])
@pytest.mark.parametrize("beta", [0.01, 1.5], ids=["mixtures", "patterns"])
def test_a_fixed_point_has_the_gradients_of_a_long_loop(draw, where, dtype, alpha, batch, beta):
    patterns, values = draw(*batch, 7, 10, dtype=dtype), draw(*batch, 7, 2, dtype=dtype)
    Q = (patterns[..., :5, :] + 0.3 * draw(5, 10, dtype=dtype)).detach().requires_grad_()
    inputs = [patterns, Q, leaf(dtype(beta), where), values]
    ulps = 1e3 if dtype == np.float32 else 1e7  # tol is 84 and 450,000 of them
    assert_as_autograd(inputs, ulps, alpha=alpha, steps=None, updates=60)


def test_each_query_stops_where_a_memory_stops_it(rng, where, alpha):
    X, Q = rng.standard_normal((2, 3, 12, 4))
    beta, exclude = rng.uniform(0.3, 3, (3, 12, 1)), rng.random((3, 12, 12)) < 0.3
    patterns, queries, betas, flags = (torch.tensor(x, device=where) for x in (X, Q, beta, exclude))
    found = retrieve(patterns, queries, betas, alpha=alpha, exclude=flags).cpu().numpy()
    for at in np.ndindex(3, 12):
        memory = pylca.Hopfield(X[at[0]], beta[at][0], alpha=alpha)
        expected = memory.retrieve(Q[at], exclude=exclude[at]).states
        # This is well below tol, so one update more or less would show.
        np.testing.assert_allclose(found[at], expected, rtol=0, atol=1e-13)


@pytest.mark.parametrize("shape", [(), (6,), (2, 1), (2, 6)], ids=str)
def test_exclusions_as_flags_and_as_indices(rng, draw, where, alpha, shape):
    inputs = [draw(2, 20, 4, dtype=np.float32), draw(2, 6, 4, dtype=np.float32)]
    inputs.append(leaf(np.float32(0.7), where))
    indices = torch.tensor(rng.integers(-20, 20, (*shape, 9)), device=where)
    flags = indices.new_zeros((*shape, 20), dtype=torch.bool).scatter(-1, indices % 20, True)
    for given in flags, indices, indices.int():
        assert_as_autograd(inputs, 500, {"exclude": given}, alpha=alpha, exclude=flags, steps=2)


@pytest.mark.usefixtures("isa")
@pytest.mark.parametrize("kind", sorted(KINDS.keys() - {"dates", "fills of 1e37"}))
def test_raw_data_in_float32(rng, where, alpha, kind):
    """Their scores are too large for float32, but the plain loop in float64 resolves them."""
    X, Q = real_memory(rng, kind, 60, 6, 20, np.float32)
    values = rng.standard_normal((60, 2)).astype(np.float32)
    # Most queries are short, so that several patterns have weight.
    Q[2:] = rng.standard_normal((18, 6))
    patterns, queries, values = (leaf(rows, where) for rows in (X, Q, values))
    options = {"alpha": alpha, "values": values, "steps": 1}
    found, expected = (
        with_gradients(call(patterns, queries, 0.5, **options), [values])
        for call in (retrieve, plain)
    )
    for own, other in zip(found, expected, strict=True):
        assert_close(own, other, 500)


def test_gradients_for_patterns_at_an_offset(rng, draw, where, alpha):
    patterns = leaf(np.float32(1e4 + rng.standard_normal((30, 8))), where)
    Q, values = draw(9, 8, dtype=np.float32), draw(30, 2, dtype=np.float32)
    inputs = [patterns, Q, leaf(np.float32(0.5), where), values]
    assert_as_autograd(inputs, 200, alpha=alpha, steps=1)


@pytest.mark.parametrize("beta", [1e-300, 1e300])
def test_extreme_betas_give_the_mean_and_the_best_pattern(draw, dtype, alpha, beta):
    patterns, Q = draw(11, 4, dtype=dtype), draw(6, 4, dtype=dtype)
    best, mean = patterns[1 + (Q @ patterns[1:].T).argmax(1)], patterns[1:].mean(0).expand(6, 4)
    found = retrieve(patterns, Q, beta, alpha=alpha, exclude=Q.new_zeros(1).long(), steps=1)
    assert_close(found, best if beta > 1 else mean, 20)
    assert all(own.isfinite().all() for own in with_gradients(found, [patterns, Q]))


def test_a_wide_support_keeps_its_digits(rng, where, alpha):
    patterns = leaf(np.float32(rng.standard_normal((20_000, 1))), where)
    beta = {1: 0.3, 1.5: 2e-3, 2: 1e-5}[alpha]
    Q = torch.ones(2, 1, device=where)
    found, expected = (call(patterns, Q, beta, alpha=alpha, steps=1) for call in (retrieve, plain))
    assert_close(found, expected, 100)


def test_any_strides_and_empty_batches(draw):
    patterns, Q = draw(2, 32, 6, 3).permute(3, 0, 2, 1)[..., ::2], draw(16).expand(5, 16)
    values = draw(3, 2, 6, 48)[..., 3:19]
    for keys in (
        patterns,
        patterns[:1].expand(3, -1, -1, -1),
        values,
        values[..., :1, :].expand_as(values),
    ):
        assert_as_autograd([keys, Q, draw().exp() / 4, values], 200, steps=2)
    for steps in 1, None:
        assert retrieve(patterns, Q[0], 1.0, steps=steps).shape == (3, 2, 16)
        for keys, queries in (patterns, Q[:0]), (patterns[:0], Q):
            out, *gradients = with_gradients(
                retrieve(keys, queries, 1, steps=steps), [keys, queries]
            )
            assert out.shape == (len(keys), 2, len(queries), 16)
            assert not any(own.any() for own in gradients)


def test_the_result_may_be_changed_in_place(draw):
    patterns, Q = draw(2, 5, 3), draw(3, 2, 4, 3)
    found, expected = (
        with_gradients(call(patterns, Q, 0.5, steps=1).relu_(), [patterns, Q])
        for call in (retrieve, plain)
    )
    for own, other in zip(found, expected, strict=True):
        assert_close(own, other, 100)


@pytest.mark.parametrize("steps", [2, None])
def test_the_same_bits_on_any_number_of_threads(draw, alpha, steps):
    inputs = [draw(2, 100, 32, dtype=np.float32), draw(2, 150, 32, dtype=np.float32)]
    threads, runs = torch.get_num_threads(), []
    try:
        for team in 1, 3:
            torch.set_num_threads(team)
            runs.append(with_gradients(retrieve(*inputs, 1.0, alpha=alpha, steps=steps), inputs))
    finally:
        torch.set_num_threads(threads)
    assert all(map(torch.equal, *runs))


def test_a_batch_goes_through_a_gpu_in_pieces(rng, cuda, monkeypatch, alpha):
    monkeypatch.setattr(tuning, "GPU_PIECE_BYTES", 200)
    shapes = (3, 9, 4), (3, 30, 4), (3, 1, 1), (3, 9, 2)
    inputs = [leaf(np.float32(rng.uniform(0.1, 2, shape)), cuda) for shape in shapes]
    for exclude in None, torch.eye(30, 9, dtype=torch.bool, device=cuda):
        assert_as_autograd(inputs, 500, alpha=alpha, exclude=exclude, steps=1)


def test_a_slow_retrieval_and_a_missing_gradient_are_not_silent(where, monkeypatch):
    pair = leaf([[[1.0], [-1.0]]] * 2, where)
    # At β = 1 the fixed point 0 has the Jacobian 1.
    out = retrieve(pair, pair.new_zeros(1), 1.0)
    with pytest.warns(pylca.ConvergenceWarning, match="2 of 2 .* gradient does not exist"):
        out.sum().backward()
    monkeypatch.setattr("pylca._native.retrieve_defaults", lambda _: (1e-5, 7))
    with pytest.warns(pylca.ConvergenceWarning, match="2 of 2 .* still moving after 7"):
        retrieve(pair, pair.new_ones(1), 1.0)


@pytest.mark.parametrize("steps", [1, None])
def test_an_overflowed_gradient_passes_through(draw, steps):
    """`GradScaler` looks for it there."""
    patterns = draw(5, 3)
    (retrieve(patterns, draw(2, 3), 0.1, steps=steps) * torch.inf).sum().backward()
    assert not patterns.grad.isfinite().any()


@pytest.mark.parametrize("steps", [1, None])
def test_a_second_derivative_is_refused(draw, steps):
    patterns = draw(5, 3)
    out = retrieve(patterns, draw(2, 3), 0.1, steps=steps)
    (gradient,) = torch.autograd.grad(out.sum(), patterns, create_graph=True)
    with pytest.raises(NotImplementedError, match="first derivatives only"):
        gradient.square().sum().backward()


@pytest.mark.parametrize("steps", [1, None])
@pytest.mark.parametrize("bad", [torch.nan, -torch.inf])
@pytest.mark.parametrize("name", ["patterns", "Q", "values"])
def test_nan_and_inf_are_named(draw, dtype, alpha, steps, bad, name):
    given = {name: draw(2, 6, 3, dtype=dtype).detach() for name in ("patterns", "Q", "values")}
    given[name][1, 4, 2] = bad
    with pytest.raises(ValueError, match=rf"{name} has NaN or inf in row \(1, 4\)"):
        retrieve(**given, beta=2.0, alpha=alpha, steps=steps)


@pytest.mark.parametrize(
    ("change", "error", "text"),
    [
        ({"patterns": torch.ones(3)}, ValueError, r"patterns must have shape \(..., N, d\)"),
        ({"patterns": np.ones((4, 3))}, TypeError, "patterns must be a tensor"),
        ({"patterns": torch.ones(3, 4, 3)}, ValueError, "leading axes do not broadcast"),
        ({"Q": torch.ones(5, 4)}, ValueError, r"Q must have shape \(..., 3\)"),
        ({"Q": torch.ones(3, dtype=torch.cfloat)}, TypeError, "Q must be a dense, real"),
        ({"values": torch.ones(4)}, ValueError, r"values must have shape \(..., 4, e\)"),
        ({"beta": 0}, ValueError, "beta must be finite and above 0"),
        ({"beta": "1"}, TypeError, "beta"),
        ({"beta": torch.tensor([[[1.0]], [[torch.nan]]])}, ValueError, "beta must be finite"),
        ({"beta": torch.ones(2)}, ValueError, r"has shape \(H, 1, 1\)"),
        ({"alpha": 3}, ValueError, "alpha must be 1"),
        ({"steps": 0}, ValueError, "steps must be at least 1"),
        ({"exclude": torch.zeros(4)}, TypeError, "for an additive mask"),
        ({"exclude": torch.tensor([4])}, ValueError, "exclude has 4, but there are 4"),
        ({"exclude": torch.tensor([0, 1, 1, 0])}, ValueError, "could be flags"),
        ({"exclude": torch.ones(3).bool()}, ValueError, r"flags of shape \(..., 4\)"),
        ({"exclude": torch.ones(5, 4).tril().bool()}, ValueError, r"no pattern for row \(0, 3\)"),
        ({"exclude": torch.tensor([3, 2, 1, -4, 1])}, ValueError, "leaves no pattern"),
    ],
)
def test_bad_input_is_refused(where, change, error, text):
    given = {"patterns": torch.eye(4, 3), "Q": torch.ones(2, 5, 3), "beta": 1.0} | change
    given = {name: x.to(where) if torch.is_tensor(x) else x for name, x in given.items()}
    for steps in 1, None:
        with pytest.raises(error, match=text):
            retrieve(**{"steps": steps} | given)


@pytest.mark.parametrize("name", ["Q", "values", "beta", "exclude"])
def test_mixed_devices_are_refused(name):
    given = dict.fromkeys(["patterns", "Q", "values", "beta"], torch.ones(1, 1))
    with pytest.raises(ValueError, match=f"is on cpu, but {name} is on meta"):
        retrieve(**given | {name: torch.ones(1, 1, dtype=torch.long, device="meta")})
