"""The work of one Hopfield update in an export, whose route depends on the query's scores.

It estimates the choices of kernels/hopfield/single_query.hpp and refine.hpp, in stored units.
"""

from typing import Any, NamedTuple

import numpy as np

from pylca._core.arrays import Array
from pylca._export._budget import Work, shortcuts
from pylca._hopfield.memory import Hopfield

# By the bytes of a float: kLargestPlainScore, and the depth in bits below which a weight is 0.
_LARGEST_PLAIN = {4: 2.0**9, 8: 2.0**20}
_DEPTH = {4: 64, 8: 512}


class _Scores(NamedTuple):
    """Each array has an entry for each pattern, in bits of softmax weight."""

    below: Array  # how far each score is below the best
    sizes: Array  # the magnitudes of the terms, which bound a score's rounding
    vector: Array  # the query as it is multiplied
    misled: bool  # whether rounding makes another pattern look best
    may_refine: bool


def update_work(mem: Hopfield, query: Array, parts: dict[str, Any]) -> Work:
    """`parts` describes the memory's tables."""
    (count, length), width = mem.shape, mem.dtype.itemsize
    offsets, work = parts["offsets"][:, :length], {"call": 1.0, "entry": length}
    # Scores that overflow here only spoil the estimate.
    with np.errstate(all="ignore"):
        scores = _scores(mem, query, parts)
        scored = offsets * (scores.vector != 0), count * length
        if mem.alpha == 1 and not scores.may_refine:
            weighted = int(np.sum(scores.below < _DEPTH[width]))
            work |= {"online pattern": count, "online entry": count * length}
            work["weighted entry"] = weighted * length
            return work | shortcuts(scored, (offsets, weighted * length))
        depth = np.finfo(mem.dtype).nmant + 1 + count.bit_length() + parts["contrast"]
        window = min(depth, _DEPTH[width]) if mem.alpha == 1 else 1 / np.log(2) / (mem.alpha - 1)
        refinement, about_best = _refinement(scores, window, length, mem.dtype)
        if mem.alpha == 1:
            kept, work["exponential"] = int(np.sum(scores.below < window)), count
        else:
            supports = _supports(-scores.below / window, mem.alpha)
            kept, work[f"pattern at alpha {mem.alpha:g}"] = supports[-1], count
            work |= {"pass": len(supports) * count, "candidate": sum(supports)}
    work |= refinement | {"listed entry": count * length, "kept pattern": kept}
    work["entry about the best" if about_best else "kept entry"] = kept * length
    return work | shortcuts(scored, (offsets, kept * length))


def _scores(mem: Hopfield, query: Array, parts: dict[str, Any]) -> _Scores:
    length, exponent = len(query), parts["exponent"]
    vector, gain = np.ldexp(query.astype(np.float64), -exponent), mem.beta / np.log(2)
    scales, biases = 1.0, np.zeros(mem.shape[0])
    if mem.similarity == "cosine":
        vector /= np.linalg.norm(vector) or 1
        scales, sizes = parts["scales"], np.full(len(biases), gain)
    else:
        gain, centre = np.ldexp(gain, 2 * exponent), parts["centre"]
        centred = vector if centre is None else vector - centre
        if mem.similarity == "euclidean" or centred @ centred < vector @ vector:
            vector, biases = centred, parts["biases"]
        reach = np.linalg.norm(vector) + parts["centre_norm"] * (mem.similarity == "dot")
        sizes = gain * (reach * parts["norms"].astype(np.float64) + np.abs(biases))
    largest = sizes.max()
    if mem.similarity == "euclidean":
        # Patterns beyond this norm have too little weight for their rounding to matter.
        norm = reach + np.sqrt((reach + parts["shortest"]) ** 2 + 48 / gain)
        largest = min(largest, gain * norm * (reach + norm / 2))
    exact, rounded = (
        parts["offsets"][:, :length] @ vector.astype(own) * scales + biases.astype(own)
        for own in (np.float64, mem.dtype)
    )
    misled, may_refine = (
        exact.argmax() != rounded.argmax(),
        largest > _LARGEST_PLAIN[mem.dtype.itemsize],
    )
    return _Scores(gain * (exact.max() - exact), sizes, vector, misled, may_refine)


def _refinement(scores: _Scores, window: float, length: int, dtype: Any) -> tuple[Work, bool]:
    """The work of scoring again from differences, and whether the update sums differences too."""
    below, sizes, plain = scores.below, scores.sizes, _LARGEST_PLAIN[dtype.itemsize]
    if not sizes.max() > plain:
        return {}, False
    rounding, best = (length + 8) * float(np.finfo(dtype).eps), below.argmin()
    least_below = below - rounding * (sizes + sizes[best])
    contenders = least_below <= window
    alike = sizes.max() <= 2 * sizes[best]
    size = sizes.max(where=contenders | alike, initial=0)
    work: Work = {"checked pattern": len(below), "bounded pattern": contenders.sum() * (not alike)}
    if contenders.sum() > 1 and size > plain:
        if size * rounding < 1:
            window = min(window, np.log2(size / plain * contenders.sum()) + 0.5)
        direct = least_below <= window
        # A better pattern becomes the reference, and those before it are scored once more.
        rescored = direct.sum() + scores.misled * direct[:best].sum()
        references = 1 + scores.misled * np.log(direct.sum())
        work |= {"refined pattern": len(below), "reference entry": references * length}
        work |= {"direct pattern": rescored, "direct entry": rescored * length}
    return work, size > plain * length


def _supports(z: Array, alpha: float) -> list[int]:
    """The number of candidates in each pass of the search for entmax's threshold."""
    tau, counts = -1.0, []
    while len(z := z[z > tau]):
        counts.append(len(z))
        level = 1 / len(z) if alpha == 2 else np.sqrt(max(1 / len(z) - z.var(), 0))
        norm = np.linalg.norm(z - tau)
        step = z.mean() - level - tau if alpha == 2 else norm * (norm - 1) / np.sum(z - tau)
        if (level > 0 and z.mean() - level <= z.min()) or not tau + step > tau:
            break
        tau += step
    return counts or [1]
