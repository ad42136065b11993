"""An upper estimate of a matrix's spectral norm."""

import math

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
    # Rounding up also hides the last bits, which vary with the threads of the BLAS.
    mantissa, exponent = math.frexp(largest * (1 + _ACCURACY))
    return math.ldexp(math.ceil(mantissa / _ACCURACY) * _ACCURACY, exponent)
