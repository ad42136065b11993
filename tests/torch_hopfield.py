"""Hopfield retrieval as a plain PyTorch loop, for autograd to differentiate."""

import pytest

torch = pytest.importorskip("torch")


def weights(z, alpha):
    """The softmax, or entmax by sorting (Peters et al., 2019), which pylca does not do."""
    if alpha == 1:
        return z.softmax(-1)
    z = ((alpha - 1) * (z - z.amax(-1, True))).clamp(min=-2)
    ordered, sizes = z.sort(descending=True).values, torch.arange(1, z.shape[-1] + 1)
    means = ordered.cumsum(-1) / sizes
    if alpha == 2:
        taus = means - 1 / sizes.double()
    else:
        squares = (1 - ordered.square().cumsum(-1)) / sizes + means.square()
        taus = means - squares.clamp(min=1e-30).sqrt()
    tau = taus.gather(-1, (taus < ordered).cumprod(-1).sum(-1, True) - 1)
    return (z - tau).clamp(min=0) ** (1 / (alpha - 1))


def plain(patterns, Q, beta, *, alpha=1, values=None, exclude=None, steps=1):
    """`pylca.torch.retrieve` in float64 on the CPU. `exclude` must be flags."""
    patterns, Q = patterns.double().cpu(), Q.double().cpu()
    beta = beta.double().cpu() if torch.is_tensor(beta) else beta
    for step in range(1, steps + 1):
        scores = beta * (Q @ patterns.mT)
        if exclude is not None:
            scores = torch.where(exclude.cpu(), -torch.inf, scores)
        read = values.double().cpu() if values is not None and step == steps else patterns
        Q = weights(scores, alpha) @ read
    return Q


def assert_close(actual, expected, ulps, floor=0):
    """Within so many roundings of `actual`'s type, at the size of the largest entry."""
    assert actual.shape == expected.shape
    allowed = ulps * torch.finfo(actual.dtype).eps * max(expected.abs().max().item(), floor)
    assert (actual.double().cpu() - expected.double().cpu()).abs().max() <= allowed
