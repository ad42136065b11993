"""Models of every kind that can be exported."""

import numpy as np

import pylca
from tests.real_memories import houses
from tests.support import activations, drifting, needs, noisy_memory, uneven

on_host = needs("make", "cc", "c++")


def stream(name="soft", dtype="f4", lam=0.1, fixed=False, nonneg=False, limit=None, **options):
    rng = np.random.default_rng(1)
    Phi = pylca.dictionaries.gaussian(27, 61, seed=rng, dtype=dtype)
    kind = activations(61).get(name, name)
    lam = uneven(rng, lam, kind, 61) if nonneg else lam
    own = pylca.LCA(Phi, lam, kind, nonneg=nonneg, gram_limit=limit).stream(12, **options)
    return own.quantize(drifting(rng, Phi, 40)) if fixed else own


def memory(beta, dtype="f4", offset=0, **options):
    X, _ = noisy_memory(np.random.default_rng(1), 70, 21, 1, dtype)
    return pylca.Hopfield(X + offset, beta, **options)


MOSTLY_OFF = np.resize([0.1, np.inf, np.inf], 61)
MODELS = {
    "soft": lambda: stream(lam_start=0.5),
    "all-active": lambda: stream(lam=0),
    "log-sum": lambda: stream("jumping-log-sum", nonneg=True, limit=0, lam_start=0.5, warm=False),
    "group": lambda: stream("group"),
    "by-atom": lambda: stream(pylca.ElasticNet(np.arange(61) % 4), lam=MOSTLY_OFF, lam_start=0.5),
    "float64": lambda: stream("garrote", "f8"),
    "fixed": lambda: stream(fixed=True),
    "fixed-wide": lambda: stream(fixed=True, lam=1e-3, dt=1e-4),
    "fixed-all-active": lambda: stream(fixed=True, lam=0, limit=0),
    "fixed-scad": lambda: stream("scad", fixed=True, nonneg=True, limit=0, lam_start=0.5),
    "implicit": lambda: stream(method="implicit", dt_start=20),
    "implicit-group": lambda: stream("group", method="implicit", nonneg=True, warm=False),
    "implicit64": lambda: stream(
        pylca.ElasticNet(np.arange(61) % 4), "f8", MOSTLY_OFF, method="implicit"
    ),
    "implicit-fixed": lambda: stream(fixed=True, method="implicit", dt_start=20),
    "implicit-fixed-net": lambda: stream(
        "elastic-net", fixed=True, nonneg=True, method="implicit", warm=False
    ),
    "softmax": lambda: memory(0.2, offset=100, similarity="euclidean", values=np.arange(70)),
    "entmax": lambda: memory(2, alpha=1.5, similarity="cosine", values=np.eye(70, 3)),
    "sparsemax64": lambda: memory(0.05, "f8", alpha=2),
    "softmax64": lambda: memory(30, "f8", similarity="cosine"),
    "houses": lambda: pylca.Hopfield(
        houses(np.random.default_rng(0)), 2, similarity="euclidean", dtype="f4"
    ),
}
