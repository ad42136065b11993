"""The export of a Hopfield memory."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pylca._core import arrays, run_options
from pylca._core.arrays import Array
from pylca._core.wrapper import unwrap
from pylca._export._budget import mean_work, sampled
from pylca._export._literals import Tables, literal
from pylca._export._memory_work import update_work
from pylca._export._parts import Export
from pylca._hopfield.calls import require_patterns, retrieve_batch
from pylca._hopfield.inputs import ALPHAS, SIMILARITIES
from pylca._hopfield.memory import Hopfield, compacted, snapshot, store_of
from pylca._hopfield.store import Store

# Operations for each pattern, by α: an exponential, or the search for entmax's threshold. That
# search ends within a dozen passes in practice, although the proved bound is N.
_WEIGHT_OPERATIONS = {1.0: 20, 1.5: 120, 2.0: 120}
_TEST_UPDATES = 3
# Rows and columns whose peaks are above this lose nothing if subnormal numbers become 0, even in a
# product of two entries.
_LEAST_PEAK = 2.0**-40


def memory_export(mem: Hopfield, frames: ArrayLike | None) -> Export:
    mem = snapshot(mem)
    require_patterns(unwrap(mem))
    mem, indices = compacted(mem)
    store = store_of(mem)
    (count, length), dtype = mem.shape, mem.dtype
    if not np.finfo(dtype).tiny <= mem.beta <= np.finfo(dtype).max.item():
        raise ValueError(f"beta is {mem.beta:g}, which {dtype} cannot hold; rescale the patterns")
    parts, tables = _description(mem), Tables()
    value_length = store.values.array.shape[1] if store.values else 0

    def table(
        key: str, rows: Array | None, size: int, centre: str, exponent: int, contrast: int
    ) -> str:
        stride, data = size + -size % 16, tables.add(key, rows)
        shape = f"{count}, {size}, {stride}, 1, {count}"
        return f"{{{data}, {shape}, {centre}, {exponent}, {contrast}}}"

    centre = tables.add("kCentre", parts["centre"], padded=True)
    fields: dict[str, Any] = {
        "patterns": table(
            "kOffsets", parts["offsets"], length, centre, parts["exponent"], parts["contrast"]
        ),
        "values": table(
            "kValues",
            parts["values"],
            value_length,
            "nullptr",
            parts["values_exponent"],
            parts["values_contrast"],
        ),
        "biases": tables.add("kBiases", parts["biases"], padded=True),
        "scales": tables.add("kScales", parts["scales"], padded=True),
        "beta": literal(mem.beta, dtype),
        "spread": literal(min(parts["spread"], np.finfo(dtype).max.item()), dtype),
        "norms": tables.add("kNorms", parts["norms"]),
        **{
            key: literal(parts[key], dtype)
            for key in ("longest", "shortest", "largest_bias", "centre_norm")
        },
    }

    fields["index"] = "int32_t(result.index)"
    if indices[-1] >= count:  # some patterns were removed, and the others keep their indices
        fields["index"] = tables.add("kIndices", indices.astype(np.int32)) + "[result.index]"

    patterns = store.patterns.array
    if frames is None:
        picked = patterns[np.random.default_rng(0).integers(count, size=(2, 4))]
        frames = 0.8 * picked[0] + 0.2 * picked[1]
    queries, _ = arrays.rows(frames, length, dtype, "frames")
    if not len(queries):
        raise ValueError("frames must hold at least one query, for the test vector")
    arrays.require_finite(queries, "frames")
    export = Export(f"memory {dtype}", dtype)
    export.may_flush = dtype != arrays.FLOAT32 or not (
        _is_tiny(parts["offsets"], parts["exponent"])
        or (value_length and _is_tiny(parts["values"], parts["values_exponent"]))
    )
    vector, states = (
        export.vector,
        retrieve_batch(unwrap(mem), queries, max_iter=_TEST_UPDATES).states,
    )
    means = mem.associate(queries) if value_length else np.zeros(1, dtype)
    vector.add("queries", queries), vector.add("expected", states), vector.add("means", means)
    vector.add(
        "tolerances",
        _tolerances(
            mem, retrieve_batch(unwrap(mem), queries, max_iter=_TEST_UPDATES - 1).states, patterns
        ),
    )
    values = store.values
    vector.add("mean_tolerances", _tolerances(mem, queries, values.array) if values else means)
    words = -(-parts["workspace"] // 8)
    export.macros["SIMILARITY"] = SIMILARITIES.index(mem.similarity)
    export.macros["WEIGHTING"] = ALPHAS.index(mem.alpha)
    export.add(
        "memory",
        "hopfield/single_query.hpp",
        tables,
        **fields,
        words=words,
        N=count,
        d=length,
        value_length=value_length,
        count=len(queries),
        updates=_TEST_UPDATES,
    )
    # A masked Euclidean distance needs two products and a square for each entry.
    first = length * (3 if mem.similarity == "euclidean" else 1)
    # Refinement scores twice more, from differences, and also sums differences.
    first += 7 * length * parts["refines"]
    export.operations = count * (first + max(length, value_length) + _WEIGHT_OPERATIONS[mem.alpha])
    export.state_bytes = 8 * (words + 2)
    export.work = mean_work(update_work(mem, query, parts) for query in sampled(queries))
    return export


def _is_tiny(table: Array, exponent: int) -> bool:
    """Whether a row or a column is near underflow, in stored units or in the user's.

    Stored units follow the largest entry, so one fill value can make all other rows tiny.
    """
    peaks = np.concatenate([np.abs(table).max(axis=axis) for axis in (0, 1)]).astype(np.float64)
    return bool(np.ldexp(peaks[peaks > 0], min(exponent, 0)).min(initial=1) < _LEAST_PEAK)


def _description(mem: Hopfield) -> dict[str, Any]:
    """The memory's tables. They are centred only if that keeps the patterns exactly."""
    store, length = store_of(mem), mem.shape[1]
    parts = store.native.describe(mem.beta)
    if parts["centre"] is None:
        return parts
    rows = np.ldexp(parts["offsets"][:, :length] + parts["centre"], parts["exponent"])
    if np.array_equal(rows, store.patterns.array):
        return parts
    values = store.values.array if store.values else None
    empty = Store.empty(length, mem.dtype, mem.alpha, mem.similarity, may_centre=False)
    uncentred = empty.extended(store.patterns.array, values, run_options.DEFAULT, borrow=True)
    return uncentred.native.describe(mem.beta)


def _tolerances(mem: Hopfield, queries: Array, rows: Array) -> Array:
    """How far each entry of the weighted means of `rows` may differ between processors.

    The tolerance follows each column's median spread and the rows that have weight. So neither a
    column in large units nor a distant row loosens the test of the other entries.
    """
    rows, eps = rows.astype(np.float64), float(np.finfo(mem.dtype).eps)
    distances = np.abs(rows - np.median(rows, axis=0))
    spread = [np.median(own[own > 0]) if own.any() else 0 for own in distances.T]
    tolerances = []
    for query in queries:
        weights = np.asarray(mem.weights(query), np.float64)
        deviation = weights @ np.abs(rows - weights @ rows)
        tolerances.append(eps**0.5 * (deviation + spread) + 16 * eps * (weights @ np.abs(rows)))
    return np.array(tolerances, mem.dtype)
