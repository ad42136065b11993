"""Compiles each kernel for real GPUs, with the arguments that calls of full size give it."""

import re
from pathlib import Path

import numpy as np
import pytest

import pylca
from pylca._core import tuning
from tests import gpu
from tests.support import problem


def calls(rng):
    """They use each optional argument, each type, and blocks of one warp and of several."""
    patches, Y, lam = problem(rng, 8, 256, 2, np.float32)
    large = problem(rng, 8, tuning.GPU_GRAM_ROWS_MAX_ATOMS // 4, 2, np.float32)[0]
    filters = pylca.Convolution(rng.normal(size=(128, 3, 7, 7)).astype("f4") / 99, (3, 8, 8))
    images, net = np.ones((2, 3, 8, 8)), pylca.ElasticNet(0.1)
    options = {"lam_start": 2 * lam, "tol": 0.1, "u0": np.ones(256)}

    def network(Phi, *given, **own):
        return pylca.LCA(Phi, lam, *given, **own, device="cuda")

    yield lambda: network(patches).solve(Y)
    yield lambda: network(large, net, nonneg=True, dtype=float).solve(Y)
    yield lambda: network(large).solve(Y, init=np.full(len(large.T), 0.01))
    yield lambda: network(large).solve(Y, k=2)
    yield lambda: network(patches, nonneg=True, dtype=float).solve(Y, k=2)
    yield lambda: network(large).simulate(Y, 2)
    yield lambda: network(patches, net, nonneg=True, dtype=float).simulate(Y, 2, **options)
    yield lambda: network(patches, pylca.SCAD(), gram_limit=0).simulate(Y, 2, **options)
    yield lambda: network(filters, nonneg=True).simulate(images, 2)
    yield lambda: network(filters, pylca.MCP(), dtype=float).simulate(images, 2)


def test_every_kernel_compiles_and_stays_in_registers(rng, cuda, monkeypatch):
    monkeypatch.setattr(tuning, "GPU_MAX_ROUNDS", 1)
    monkeypatch.setattr(tuning, "GPU_STEPS_PER_ATOM", 0)
    with gpu.launches() as launched, pytest.warns(pylca.ConvergenceWarning):  # noqa: PT031
        for call in calls(rng):
            call()
    binaries = gpu.compiled(launched)
    sources = Path(pylca.__file__).parent.glob("_lca/gpu/*.py")
    pattern = r"@triton\.jit.*\ndef ([a-z]\w+)"
    kernels = {name for path in sources for name in re.findall(pattern, path.read_text())}
    for arch in gpu.ARCHITECTURES:
        assert {own.name for own in binaries if own.arch == arch} == kernels - {"activate"}
    for own in binaries:
        assert own.spills <= 32, own.name  # a few scalars, and no vector
        # An atomic sum would change from run to run.
        assert not re.search(r"\b(atom|red)\.", own.ptx), own.name
        # The one product on tensor cores adds three of TF32.
        assert "tf32" not in own.ptx or own.name == "step_tiles"
