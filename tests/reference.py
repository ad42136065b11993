"""Dense float64 NumPy versions of everything, written from the definitions."""

import numpy as np
import scipy.linalg
from scipy.sparse import csr_array
from scipy.special import logsumexp, softmax


def f64(*arrays):
    return [np.asarray(array, np.float64) for array in arrays]


def soft(u, lam, nonneg=False):
    return np.maximum(u - lam, 0) if nonneg else np.sign(u) * np.maximum(np.abs(u) - lam, 0)


def objective(Phi, Y, codes, lam, kind=None, mask=True):
    """Half the squared error on the observed entries, plus the cost of `kind`, by default λ|a|."""
    Phi, Y, codes = f64(Phi, Y, codes)
    return 0.5 * np.sum((mask * (Y - codes @ Phi.T)) ** 2, axis=-1) + cost(kind, codes, lam)


def velocity(Phi, Y, u, a, mask=True):
    """The right-hand side of the network's equation, τu̇."""
    Phi, Y, u, a = f64(Phi, Y, u, a)
    return (mask * (Y - a @ Phi.T)) @ Phi - u + a


def euler(Phi, Y, lam, steps, rate, *, nonneg=False, u0=None, lam_start=None, T=None):
    """The states and codes at steps 0 to `steps`, time first. T(u, λ) replaces `soft`."""
    Phi, Y = f64(Phi, Y)
    u = np.zeros_like(Y @ Phi) + (0 if u0 is None else np.asarray(u0, np.float64))
    # Most entries of a convolution's matrix are 0.
    matrix = csr_array(Phi) if 8 * np.count_nonzero(Phi) < Phi.size else Phi
    states, codes, adjoint = [], [], matrix.T
    for step in range(steps + 1):
        threshold = lam
        if lam_start is not None and step < steps // 2:
            threshold = lam_start * (lam / lam_start) ** (step / (steps // 2))
        a = T(u, threshold) if T else soft(u, threshold, nonneg)
        states.append(u)
        codes.append(a)
        u = u + rate * ((Y - a @ adjoint) @ matrix - u + a)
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
    for _ in range(2 * support.any()):
        misfit, cutoff = active.T @ theta - target, max(active.shape) * 2.0**-52
        theta = theta - scipy.linalg.lstsq(active.T, misfit, cutoff, lapack_driver="gelsy")[0]
    correlations = Phi.T @ theta if nonneg else np.abs(Phi.T @ theta)
    free = lam == 0
    rounding = 1e-12 * np.linalg.norm(Phi[:, free], axis=0) * np.linalg.norm(theta)
    if np.any(correlations[free] > rounding):
        return 0.0
    theta = theta / max(1, np.max(correlations[~free] / lam[~free], initial=0))
    return max(theta @ y - 0.5 * theta @ theta, 0.0)


def similarities(X, Q, similarity="dot", mask=None):
    """The scores. Dot products leave out a constant for each query, which no weight depends on."""
    X, Q = f64(X, Q)
    if similarity == "cosine":
        return Q @ X.T / np.linalg.norm(Q, axis=-1)[..., None] / np.linalg.norm(X, axis=1)
    mean = X.mean(axis=0)
    if similarity == "dot":
        return Q @ (X - mean).T
    seen, X, Q = np.ones_like(Q) if mask is None else mask, X - mean, Q - mean
    return (Q * seen) @ X.T - seen @ X.T**2 / 2 - np.sum(seen * Q**2, axis=-1)[..., None] / 2


def entmax(z, alpha):
    """α-entmax by bisection on its threshold τ. The largest entry of each row of z must be 0."""
    if alpha == 1:
        return softmax(z, axis=-1)
    z = np.maximum((alpha - 1) * z, -2)
    tau = np.full((*z.shape[:-1], 1), -1.0)
    top = -np.sort(-z)
    for halving in range(1, 56):
        if halving % 4 == 1:  # τ only rises, so columns that lie below it never count again
            top = top[..., : (top > tau).sum(axis=-1).max(initial=0)]
        mass = (np.maximum(top - tau - 0.5**halving, 0) ** (1 / (alpha - 1))).sum(-1, keepdims=True)
        tau += 0.5**halving * (mass >= 1)
    weights = np.maximum(z - tau, 0) ** (1 / (alpha - 1))
    return weights / weights.sum(axis=-1, keepdims=True)


def hopfield_weights(X, Q, beta, alpha=1, similarity="dot", mask=None, exclude=False):
    """Hidden entries of Q are used as given, and `exclude` must be boolean flags."""
    scores = np.where(exclude, -np.inf, similarities(X, Q, similarity, mask))
    return entmax(beta * (scores - scores.max(axis=-1, keepdims=True)), alpha)


def hopfield_step(X, Q, beta, **mode):
    mean = np.mean(X, axis=0, dtype=np.float64)
    states = mean + hopfield_weights(X, Q, beta, **mode) @ (X - mean)
    return np.where(mode.get("mask", False), Q, states)


def hopfield_iterate(X, Q, beta, updates, **mode):
    states = f64(Q)
    for _ in range(updates):
        states.append(hopfield_step(X, states[-1], beta, **mode))
    return np.array(states)


def hopfield_energy(X, Q, beta, alpha=1, similarity="dot", mask=None, exclude=False):
    X, Q = f64(X, Q)
    scores = Q @ X.T if similarity == "dot" else similarities(X, Q, similarity, mask)
    allowed, squares = ~np.broadcast_to(exclude, scores.shape), np.sum(X**2, axis=-1)
    constant = {
        "dot": (np.sum(Q**2, axis=-1) + (squares * allowed).max(axis=-1)) / 2,
        "cosine": 1,
        "euclidean": 0,
    }[similarity]
    if alpha == 1:
        mass = allowed * (np.sqrt(squares) if similarity == "cosine" else 1)
        prior = mass / mass.sum(axis=-1, keepdims=True)
        return constant - logsumexp(np.where(allowed, beta * scores, -np.inf), -1, prior) / beta
    p = hopfield_weights(X, Q, beta, alpha, similarity, mask, exclude)
    unevenness = np.sum(p**alpha, axis=-1) - allowed.sum(axis=-1) ** (1.0 - alpha)
    return constant - np.sum(p * scores, axis=-1) + unevenness / (beta * alpha * (alpha - 1))


def group_sums(kind, x):
    """For each atom on the last axis, the sum of x over the atom's group."""
    _, labels = np.unique(kind.groups, return_inverse=True)
    rows = np.reshape(x, (-1, len(labels)))
    bins = labels + len(labels) * np.arange(len(rows))[:, None]
    return np.bincount(bins.ravel(), rows.ravel())[bins].reshape(np.shape(x))


def activation(kind, u, lam, nonneg=False):
    """T(u) for a built-in activation, by the textbook's cases."""
    u = np.maximum(u, 0.0) if nonneg else np.asarray(u, np.float64)
    x, name = np.abs(u), type(kind).__name__
    shrunk = np.maximum(x - lam, 0)
    with np.errstate(all="ignore"):
        if name == "Group":
            return u * np.nan_to_num(np.maximum(1 - lam / np.sqrt(group_sums(kind, u**2)), 0))
        if name == "ElasticNet":
            shrunk = shrunk / (1 + kind.l2)
        elif name == "SCAD":
            middle = ((kind.kappa - 1) * x - kind.kappa * lam) / (kind.kappa - 2)
            shrunk = np.where(x <= 2 * lam, shrunk, np.where(x <= kind.kappa * lam, middle, x))
        elif name == "MCP":
            shrunk = np.where(x <= kind.gamma * lam, shrunk * kind.gamma / (kind.gamma - 1), x)
        elif name == "Garrote":
            shrunk = np.where(x > lam, x - lam**2 / x, 0)
        elif name == "LogSum":
            root = (x - kind.s + np.sqrt((x + kind.s) ** 2 - 4 * lam * kind.s)) / 2
            lower = (root - x) ** 2 / 2 + lam * kind.s * np.log1p(root / kind.s) < x**2 / 2
            shrunk = np.where((root > 0) & ((lam < kind.s) | lower), root, 0)
        elif name == "Hard":
            shrunk = np.where(x > lam, x, 0)
    return np.sign(u) * shrunk


def cost(kind, codes, lam):
    """The sum of λC(a) over the last axis, from each cost's closed form.

    `kind` is a built-in activation, None for the lasso, or a function that gives λC(a).
    """
    x, lam = f64(np.abs(codes), lam)
    name = "Soft" if kind is None else type(kind).__name__
    with np.errstate(all="ignore"):
        if name == "Soft":
            costs = lam * x
        elif name == "Group":
            # Each atom pays an equal share of its group's cost.
            costs = lam * np.sqrt(group_sums(kind, x**2)) / group_sums(kind, np.ones(x.shape[-1]))
        elif name == "ElasticNet":
            costs = lam * x + kind.l2 * x**2 / 2
        elif name == "SCAD":
            capped = np.minimum(x, kind.kappa * lam)
            middle = (2 * kind.kappa * lam * capped - capped**2 - lam**2) / (2 * (kind.kappa - 1))
            costs = np.where(x <= lam, lam * x, middle)
        elif name == "MCP":
            capped = np.minimum(x, kind.gamma * lam)
            costs = lam * capped - capped**2 / (2 * kind.gamma)
        elif name == "Garrote":
            # The integral of u − a, where u = (a + √(a² + 4λ²))/2 inverts the activation.
            integral = x / (x + np.hypot(x, 2 * lam)) + np.arcsinh(x / (2 * lam))
            costs = np.where(lam > 0, lam**2 * integral, 0)
        elif name == "LogSum":
            costs = lam * kind.s * np.log1p(x / kind.s)
        elif name == "Hard":
            costs = lam**2 / 2 * (x > 0)
        else:
            costs = np.vectorize(kind, otypes=[float])(*f64(codes), lam)
    return costs.sum(axis=-1)


def huber(u, lam):
    """The activation of λ times a cost that is a²/(2·0.1) up to 0.1 and linear beyond."""
    return u - max(min(u * lam / (0.1 + lam), lam), -lam)


def huber_cost(a, lam):
    return lam * (a * a / 0.2 if abs(a) <= 0.1 else abs(a) - 0.05)


def proximal_gradient(Phi, Y, prox, steps=20_000):
    """FISTA with restarts. prox(v, step) minimises ½‖a − v‖² + step·cost(a)."""
    Phi, Y = f64(Phi, Y)
    step = 1 / np.linalg.norm(Phi, 2) ** 2
    a = ahead = np.zeros_like(Y @ Phi)
    run = 0
    for _ in range(steps):
        new = prox(ahead + step * (Y - ahead @ Phi.T) @ Phi, step)
        if np.abs(new - ahead).max() < 1e-15:
            break
        run = 0 if np.sum((ahead - new) * (new - a)) > 0 else run + 1
        a, ahead = new, new + run / (run + 3) * (new - a)
    return new


def convolution_matrix(filters, signal_shape, stride=1, padding="same"):
    """Φ, with signals and codes in C order, one tap at a time."""
    size, extents = np.array(filters.shape[2:]), np.array(signal_shape[1:])
    before = {"valid": 0 * size, "causal": size - 1}.get(padding, (size - 1) // 2)
    out = (extents - (size if padding == "valid" else 1)) // stride + 1
    atoms = np.zeros((len(filters), *out, *signal_shape), filters.dtype)
    positions = np.array(list(np.ndindex(*out)))
    for tap in np.ndindex(*size):
        entries = positions * stride - before + tap
        inside = np.all((entries >= 0) & (entries < extents), axis=1) | (padding == "circular")
        place = (slice(None), *positions[inside].T, slice(None), *(entries[inside] % extents).T)
        atoms[place] = filters[(..., *tap)]
    return atoms.reshape(len(filters) * out.prod(), -1).T


def orthogonal_least_squares(Phi, y, k):
    """The support and the error of orthogonal least squares. The rows of y share the atoms."""
    dtype, support = np.result_type(Phi, y, float), []
    rest, residual = np.array(Phi, dtype), np.array(y, dtype, ndmin=2)
    norms = np.linalg.norm(rest, axis=0)
    for _ in range(k):
        distances = np.linalg.norm(rest, axis=0)
        distances[distances <= 1e-5 * norms] = np.inf
        support.append(np.argmax(np.linalg.norm(residual @ rest.conj(), axis=0) / distances))
        direction = rest[:, support[-1]] / distances[support[-1]]
        rest -= np.outer(direction, direction.conj() @ rest)
        residual -= np.outer(residual @ direction.conj(), direction)
    return sorted(support), np.linalg.norm(residual)
