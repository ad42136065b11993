"""The derivative of the Hopfield update at one state.

It is β Σ gᵢ(xᵢ − x̄)(kᵢ − k̄)ᵀ, where kᵢ is the gradient of score i, gᵢ = pᵢ^(2−α) on the patterns
that have weight, and the means are weighted by g.
"""

from collections.abc import Iterator

import numpy as np

from pylca._arrays import Array
from pylca._hopfield_inputs import Request
from pylca._hopfield_store import Store

# Up to this size all the eigenvalues are found sooner than Arnoldi finds one.
_DIRECT = 96


class Jacobian:
    """`request` has one query. Patterns are read in blocks, so there may be any number."""

    def __init__(self, store: Store, request: Request, alpha: float, similarity: str) -> None:
        weights = store.native.weights(request)[0]
        self._patterns, self._support = store.patterns.array, np.flatnonzero(weights)
        self._slopes = weights[self._support].astype(np.float64) ** (2 - alpha)
        self._state, self._beta = request.queries[0].astype(np.float64), request.beta
        self._length, self._cosine = len(self._state), similarity == "cosine"
        self._free = np.ones(self._length, bool) if request.mask is None else ~request.mask[0]
        if similarity == "euclidean" and request.mask is not None:
            self._free[:] = False  # the scores see only what is clamped
        # Means are taken from the best pattern, so a sharp state keeps its tiny derivative.
        best = weights.argmax()
        self._origin = self._rows(np.array([best]))
        copies = sum(
            np.array_equal(self._patterns[i], self._patterns[best])
            for i in np.flatnonzero(weights == weights[best])
        )
        self.on_best = copies * float(
            weights[best]
        )  # the weight of that pattern and its duplicates
        self._means = np.zeros((2, 1, self._length))
        for slopes, rows in self._blocks():
            self._means += slopes[None] @ rows / self._slopes.sum()
        self._kept: list[tuple[Array, Array]] = []
        if len(self._support) * self._length <= 1 << 23:
            self._kept = list(self._factors())

    def _rows(self, index: Array) -> Array:
        """Some patterns and their k, (2, n, d). A Euclidean k is x − ξ, and ξ cancels."""
        patterns = keys = self._patterns[index].astype(np.float64)
        if self._cosine:
            size = np.hypot.reduce(np.abs(self._state))
            keys = patterns / np.hypot.reduce(np.abs(patterns), axis=1, keepdims=True)
            direction = self._state / (size or 1)
            keys = (keys - np.outer(keys @ direction, direction)) / (size or np.inf)
        rows: Array = np.stack([patterns, keys]) * self._free
        return rows

    def _blocks(self) -> Iterator[tuple[Array, Array]]:
        step = max((1 << 20) // self._length, _DIRECT)
        for first in range(0, len(self._support), step):
            part = slice(first, first + step)
            yield self._slopes[part], self._rows(self._support[part]) - self._origin

    def _factors(self) -> Iterator[tuple[Array, Array]]:
        """Pairs (A, B) whose AᵀB sum to the Jacobian."""
        if self._kept:
            yield from self._kept
            return
        for slopes, rows in self._blocks():
            left, right = (rows - self._means) * np.sqrt(self._beta * slopes)[:, None]
            yield left, right

    def matrix(self) -> Array:
        return sum(
            (left.T @ right for left, right in self._factors()), np.zeros((self._length,) * 2)
        )

    def product(self, vector: Array) -> Array:
        parts = ((right @ vector) @ left for left, right in self._factors())
        return sum(parts, np.zeros(self._length))

    def spectral_radius(self) -> float:
        """The largest magnitude of an eigenvalue. No large matrix is formed."""
        if self._length <= _DIRECT:
            values = np.linalg.eigvals(self.matrix())
        elif len(self._support) <= _DIRECT:
            ((left, right),) = self._factors()
            values = np.linalg.eigvals(right @ left.T)  # the same, but for zeros
        else:
            from scipy.sparse.linalg import LinearOperator, eigs

            start = self.product(np.random.default_rng(0).standard_normal(self._length))
            # ARPACK's tolerance is absolute for tiny eigenvalues.
            if not (size := np.abs(start).max()) > 0:
                return 0.0
            operator = LinearOperator(
                (self._length,) * 2, matvec=lambda x: self.product(x) / size, dtype=np.float64
            )
            values = size * eigs(operator, 1, v0=start / size, tol=1e-7, return_eigenvectors=False)
        return float(np.abs(values).max())
