import numpy as np

import pylca


def test_soft_minimises_its_own_cost():
    soft, grid = pylca.Soft(), np.linspace(-3, 3, 6001)
    u = np.linspace(-2.5, 2.5, 21)
    best = grid[np.argmin((grid - u[:, None]) ** 2 / 2 + soft.cost(grid, 0.7), axis=1)]
    np.testing.assert_allclose(soft(u, 0.7), best, atol=1e-9)


def test_soft_is_what_the_network_applies(rng):
    u, lam = rng.standard_normal(40), rng.random(40)
    sim = pylca.LCA(np.eye(40), lam).simulate(np.zeros(40), 0, u0=u)
    assert np.array_equal(sim.codes, pylca.Soft()(u, lam))
