"""pylca in one process with libraries that bring their own OpenMP."""

import importlib.util

import pytest

from tests.support import run_python


@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs PyTorch")
@pytest.mark.parametrize(
    "order", ["pylca, torch, sklearn.cluster", "sklearn.cluster, torch, pylca"]
)
def test_beside_pytorch_and_scikit_learn(order):
    code = """
        import threadpoolctl
        X = np.random.default_rng(0).standard_normal((3000, 32), np.float32)
        keys, memory = torch.from_numpy(X), pylca.Hopfield(X, 0.2)
        for _ in range(3):
            expected = torch.softmax(0.2 * keys @ keys.T, 1) @ keys
            np.testing.assert_allclose(memory.step(keys, threads=2), expected, atol=1e-4)
            centres = sklearn.cluster.KMeans(40, max_iter=3).fit(X).cluster_centers_
            assert pylca.solve(centres.T, keys, 1, threads=2).converged.all()
        with threadpoolctl.threadpool_limits(1):
            assert pylca._native.default_threads() == torch.get_num_threads() == 1
    """
    run_python(code, preamble=f"import numpy as np, {order}")
