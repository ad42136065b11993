"""The LCA as a plain PyTorch loop on a dense matrix, for autograd to differentiate."""

import numpy as np
import torch

from tests import reference


def activation(kind, u, lam, nonneg=False):
    """T(u) by the textbook's cases."""
    u, name = u.relu() if nonneg else u, type(kind).__name__
    if name == "Group":
        same = torch.tensor(kind.groups[:, None] == kind.groups).to(u)
        return u * (1 - lam / (u**2 @ same).clamp(min=1e-100).sqrt()).relu()
    x = u.abs()
    shrunk = (x - lam).relu()
    if name == "ElasticNet":
        shrunk = shrunk / (1 + torch.tensor(np.array(kind.l2)).to(u))
    elif name == "SCAD":
        middle = ((kind.kappa - 1) * x - kind.kappa * lam) / (kind.kappa - 2)
        shrunk = torch.where(x <= 2 * lam, shrunk, torch.where(x <= kind.kappa * lam, middle, x))
    elif name == "MCP":
        shrunk = torch.where(x <= kind.gamma * lam, shrunk * kind.gamma / (kind.gamma - 1), x)
    elif name == "Garrote":
        shrunk = (x - lam**2 / x.clamp(min=1e-30)).relu()
    elif name == "LogSum":
        root = (x - kind.s + ((x + kind.s) ** 2 - 4 * lam * kind.s).clamp(min=1e-30).sqrt()) / 2
        active = reference.activation(kind, x.numpy(force=True), lam.numpy(force=True)) > 0
        shrunk = root * torch.tensor(active).to(u)
    elif name == "Hard":
        shrunk = x * (x > lam) + 0 * lam
    return u.sign() * shrunk


def euler(Phi, Y, lam, u, steps, rate, kind, nonneg=False):
    """The last codes and states."""
    for _ in range(steps):
        a = activation(kind, u, lam, nonneg)
        u = u + rate * ((Y - a @ Phi.T) @ Phi + a - u)
    return activation(kind, u, lam, nonneg), u


def matrix(filters, signal_shape, stride, padding):
    """A convolution's Φ, as a differentiable function of its filters."""
    numbered = 1 + np.arange(filters.numel()).reshape(filters.shape)
    taps = reference.convolution_matrix(numbered, signal_shape, stride, padding)
    return torch.cat([filters.new_zeros(1), filters.flatten()])[torch.tensor(taps)]


def gradients(outputs, inputs):
    """Those of a fixed, random combination of the outputs."""
    rng = np.random.default_rng(0)
    loss = sum(
        own.flatten() @ torch.tensor(rng.normal(size=own.numel())).to(own) for own in outputs
    )
    return torch.autograd.grad(loss, inputs, materialize_grads=True)


def assert_near(actual, expected, tol):
    """Each tensor, relative to its largest entry."""
    for own, other in zip(actual, expected, strict=True):
        assert own.shape == other.shape
        assert (own.double() - other).abs().max() <= tol * other.abs().max()
