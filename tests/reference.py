"""Dense float64 NumPy versions of everything, written from the definitions."""

import numpy as np
from scipy.special import logsumexp, softmax


def f64(*arrays):
    return [np.asarray(array, np.float64) for array in arrays]


def soft(u, lam, nonneg=False):
    return np.maximum(u - lam, 0) if nonneg else np.sign(u) * np.maximum(np.abs(u) - lam, 0)


def objective(Phi, Y, codes, lam):
    Phi, Y, codes = f64(Phi, Y, codes)
    return 0.5 * np.sum((Y - codes @ Phi.T) ** 2, axis=-1) + np.sum(lam * np.abs(codes), axis=-1)


def velocity(Phi, Y, u, a):
    """τu̇."""
    Phi, Y, u, a = f64(Phi, Y, u, a)
    return (Y - a @ Phi.T) @ Phi - u + a


def euler(Phi, Y, lam, steps, rate, *, nonneg=False, u0=None, lam_start=None):
    """The states and codes at steps 0 to `steps`, time first."""
    Phi, Y = f64(Phi, Y)
    u = np.zeros_like(Y @ Phi) + (0 if u0 is None else np.asarray(u0, np.float64))
    states, codes = [], []
    for step in range(steps + 1):
        threshold = lam
        if lam_start is not None and step < steps // 2:
            threshold = lam_start * (lam / lam_start) ** (step / (steps // 2))
        a = soft(u, threshold, nonneg)
        states.append(u)
        codes.append(a)
        u = u + rate * velocity(Phi, Y, u, a)
    return np.array(states), np.array(codes)


def lower_bound(Phi, y, lam, guess, nonneg=False):
    """A number that no code's objective is below, by weak duality.

    `guess` only suggests a dual point. That point is made feasible here, so a bad guess gives a
    weak bound and never a wrong one.
    """
    Phi, y, guess = f64(Phi, y, guess)
    lam = np.broadcast_to(lam, guess.shape)
    support = guess != 0
    norms = np.linalg.norm(Phi[:, support], axis=0)
    active, target = Phi[:, support] / norms, (lam * np.sign(guess))[support] / norms
    theta = y - Phi @ guess
    for _ in range(2):
        theta = theta - np.linalg.lstsq(active.T, active.T @ theta - target, rcond=None)[0]
    pull = Phi.T @ theta if nonneg else np.abs(Phi.T @ theta)
    free = lam == 0
    if np.any(pull[free] > 1e-12 * np.linalg.norm(Phi[:, free], axis=0) * np.linalg.norm(theta)):
        return 0.0
    theta = theta / max(1, np.max(pull[~free] / lam[~free], initial=0))
    return max(theta @ y - 0.5 * theta @ theta, 0.0)


def hopfield_weights(X, Q, beta):
    X, Q = f64(X, Q)
    scores = Q @ (X - X.mean(axis=0)).T
    return softmax(beta * (scores - scores.max(axis=-1, keepdims=True)), axis=-1)


def hopfield_step(X, Q, beta):
    mean = np.mean(X, axis=0, dtype=np.float64)
    return mean + hopfield_weights(X, Q, beta) @ (X - mean)


def hopfield_iterate(X, Q, beta, updates):
    states = f64(Q)
    for _ in range(updates):
        states.append(hopfield_step(X, states[-1], beta))
    return np.array(states)


def hopfield_energy(X, Q, beta):
    X, Q = f64(X, Q)
    return (
        (np.log(len(X)) - logsumexp(beta * Q @ X.T, axis=-1)) / beta
        + 0.5 * np.sum(Q**2, axis=-1)
        + 0.5 * np.sum(X**2, axis=-1).max()
    )
