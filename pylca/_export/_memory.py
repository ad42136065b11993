"""The files of a Hopfield memory."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pylca import _arrays
from pylca._arrays import Array
from pylca._export._sources import C_TYPES, Budget, Tables, literal, model_files
from pylca._hopfield import Hopfield
from pylca._hopfield_inputs import ALPHAS, SIMILARITIES

# Bounds, which the tests hold against a Cortex-M4.
_CODE, _STACK = 18_000, 2_048
# For each pattern: an exponential, or the passes that a sparse weighting's threshold takes. Those
# end within a dozen rounds in practice, though only N is proved.
_WEIGHT_OPERATIONS = {1.0: 20, 1.5: 120, 2.0: 120}
_TEST_UPDATES = 3


def memory_files(
    mem: Hopfield, name: str, frames: ArrayLike | None
) -> tuple[dict[str, str], Budget]:
    mem = mem._frozen()
    (count, length), dtype = mem.shape, mem.dtype
    if count == 0:
        raise ValueError("the memory holds no patterns yet; add some first")
    if not np.finfo(dtype).tiny <= mem.beta <= np.finfo(dtype).max.item():
        raise ValueError(f"beta is {mem.beta:g}, which {dtype} cannot hold; rescale the patterns")
    parts, tables = mem._store.native.describe(mem._default_tol), Tables()
    value_length = mem._store.values.array.shape[1] if mem._store.values else 0

    def table(key: str, rows: Array | None, size: int, centre: str, exponent: int) -> str:
        stride, data = size + -size % 16, tables.add(key, rows)
        return f"{{{data}, {count}, {size}, {stride}, 1, {count}, {centre}, {exponent}, 0}}"

    centre = tables.add("kCentre", parts["centre"], padded=True)
    fields: dict[str, Any] = {
        "patterns": table("kOffsets", parts["offsets"], length, centre, parts["exponent"]),
        "values": table(
            "kValues", parts["values"], value_length, "nullptr", parts["values_exponent"]
        ),
        "biases": tables.add("kBiases", parts["biases"], padded=True),
        "scales": tables.add("kScales", parts["scales"], padded=True),
        "similarity": SIMILARITIES.index(mem.similarity),
        "weighting": ALPHAS.index(mem.alpha),
        "beta": literal(mem.beta, dtype),
        "settled": literal(parts["settled"], dtype),
    }

    patterns = mem._store.patterns.array
    if frames is None:
        picked = patterns[np.random.default_rng(0).integers(count, size=(2, 4))]
        frames = 0.8 * picked[0] + 0.2 * picked[1]
    queries, _ = _arrays.rows(frames, length, dtype, "frames")
    if not len(queries):
        raise ValueError("frames must hold at least one query, for the test vector")
    _arrays.require_finite(queries, "frames")
    vector, states = Tables(), mem._retrieve(queries, max_iter=_TEST_UPDATES).states
    means = mem.associate(queries) if value_length else np.zeros(1, dtype)
    vector.add("queries", queries), vector.add("expected", states), vector.add("means", means)
    # Processors sum in different orders.
    rounding = np.sqrt(np.finfo(dtype).eps)
    spread = rounding * np.ptp(patterns, axis=0).max() + 4 * rounding**2 * np.abs(patterns).max()
    words = -(-parts["workspace"] // 8)
    files = model_files(
        "memory",
        name,
        C_TYPES[dtype.name],
        **fields,
        tables=tables,
        vector=vector,
        words=words,
        N=count,
        d=length,
        value_length=value_length,
        count=len(queries),
        updates=_TEST_UPDATES,
        tolerance=literal(spread, dtype),
        value_tolerance=literal(rounding * np.abs(means).max(), dtype),
    )
    # A mask doubles the first product of a distance, which also squares each entry.
    first = length * (3 if mem.similarity == "euclidean" else 1)
    operations = count * (first + max(length, value_length) + _WEIGHT_OPERATIONS[mem.alpha])
    return files, Budget(tables.bytes, _CODE, 8 * (words + 2), _STACK, operations)
