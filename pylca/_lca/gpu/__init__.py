"""The GPU back end, with the functions of `pylca._lca.cpu`. Importing it loads PyTorch and Triton.

It has two levels. The core takes and returns tensors on one device, so that `pylca.torch` can call
it too. The modules named `*_batch` put NumPy's arrays on the device in pieces, with `transfer`, and
hand to the CPU engine what the core cannot do.
"""

from pylca._lca.gpu.simulate_batch import simulate
from pylca._lca.gpu.solve_batch import select, solve

__all__ = ["select", "simulate", "solve"]
