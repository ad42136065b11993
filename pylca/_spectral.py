"""An upper estimate of a matrix's spectral norm."""

import math
from collections.abc import Callable

import numpy as np

from pylca._arrays import Array

# Up to this size a full eigendecomposition beats Lanczos, and is too short to delay Ctrl-C.
_DIRECT = 128
_ACCURACY = 2.0**-20


def squared_norm(matrix: Array) -> float:
    """‖matrix‖², at most about 3e-6 of itself too large."""
    wide = np.asarray(matrix if matrix.shape[0] <= matrix.shape[1] else matrix.T, np.float64)
    size = len(wide)
    if not wide.any():
        return 0.0
    if size <= _DIRECT:
        largest = np.linalg.eigvalsh(wide @ wide.T)[-1]
    else:
        from scipy.sparse.linalg import LinearOperator, eigsh

        gram = LinearOperator((size, size), matvec=lambda x: wide @ (x @ wide), dtype=np.float64)
        start = np.random.default_rng(0).standard_normal(size)
        # Lanczos approaches from below, to within its tolerance.
        (largest,) = eigsh(gram, 1, v0=start, tol=_ACCURACY / 2, return_eigenvectors=False)
    return _rounded_up(largest * (1 + _ACCURACY), _ACCURACY)


def largest_eigenvalue(product: Callable[[Array], Array], size: int) -> float:
    """That of a positive semidefinite operator whose products are dear: about 1% too large."""
    from scipy.sparse.linalg import LinearOperator, eigsh

    start = np.random.default_rng(0).standard_normal(size)
    if size <= 12:
        largest = np.linalg.eigvalsh([product(row) for row in np.eye(size)])[-1]
    elif not (start := product(start)).any():
        return 0.0
    else:
        operator = LinearOperator((size, size), matvec=product, dtype=np.float64)
        (largest,) = eigsh(operator, 1, v0=start, ncv=12, tol=0.005, return_eigenvectors=False)
    return _rounded_up(largest * 1.01, 2.0**-10)


def _rounded_up(value: float, step: float) -> float:
    """This also hides the last bits, which vary with the threads of the BLAS."""
    mantissa, exponent = math.frexp(value)
    return math.ldexp(math.ceil(mantissa / step) * step, exponent)
