"""Writes each similarity as a dot product of keys and queries, so that attention can compute it.

The softmax and entmax ignore what all scores share. With patterns c + y and a state c + r about a
centre c, that leaves these scores:

| Similarity | Key | Query |
|---|---|---|
| dot | y | c + r |
| Euclidean | (y, −½‖y‖²) | (r, 1) |
| Euclidean over the observed entries m | (y, −½y²) | (m·r, m) |
| cosine, with c = 0 | y/‖y‖ | r/‖r‖ |
"""

import math

import torch
from torch import Tensor
from torch.linalg import vector_norm

from pylca._hopfield.tensors.attention import centres, largest_plain_score

# Numbers in this range can be multiplied in threes, and summed, without overflow or underflow.
_RANGES = {torch.float32: 2.0**36, torch.float64: 2.0**300}


class CentredPatterns:
    """The patterns of one memory on a GPU, with their keys in each type that is asked for."""

    def __init__(self, patterns: Tensor, similarity: str) -> None:
        """It takes over `patterns`."""
        self._similarity = similarity
        self._kept: dict[tuple[torch.dtype, bool], tuple[Tensor, Tensor]] = {}
        centre = torch.zeros_like(patterns[:1]) if similarity == "cosine" else centres(patterns)
        self._offsets, self.centre = patterns.sub_(centre), centre.double()
        shortest, self._longest = map(float, _norms(self._offsets).aminmax())
        self._shortest = shortest if similarity == "cosine" else self._longest
        self._centre_norm = float(_norms(self.centre))

    def dtype_for(self, beta: float, states: Tensor, observed: Tensor | None) -> torch.dtype | None:
        """The narrowest type whose scores are exact enough from these centred states on, if any."""
        if observed is not None and self._similarity == "euclidean":
            states = states * observed
        # Later states are means of the patterns, apart from their observed entries.
        reach = (max if observed is None else math.hypot)(
            float(_norms(states).max()), self._longest
        )
        lengths = [reach, self._shortest]
        if self._similarity == "cosine":
            peaks = states.abs().amax(1)
            size, lengths = 1.0, [*lengths, float(peaks.where(peaks > 0, 1).min())]
        else:
            rest = self._centre_norm if self._similarity == "dot" else self._longest / 2
            size, lengths = (reach + rest) * self._longest, [*lengths, reach + rest]
        own = self._offsets.dtype
        for dtype in own, torch.float64:
            most, gain = _RANGES[dtype], torch.finfo(own).eps / torch.finfo(dtype).eps
            in_range = all(1 / most < length < most for length in lengths)
            if in_range and beta * size <= gain * largest_plain_score(own):
                return dtype
        return None

    def keys_and_offsets(self, dtype: torch.dtype, has_mask: bool) -> tuple[Tensor, Tensor]:
        """Each is (1, N, length). The next centred state is a weighted mean of the offsets."""
        by_entry = has_mask and self._similarity == "euclidean"
        if (dtype, by_entry) not in self._kept:
            offsets = self._offsets.to(dtype)
            self._kept[dtype, by_entry] = self._keys(offsets, by_entry)[None], offsets[None]
        return self._kept[dtype, by_entry]

    def _keys(self, offsets: Tensor, by_entry: bool) -> Tensor:
        if self._similarity == "euclidean":
            squares = offsets.square() if by_entry else offsets.square().sum(1, True)
            return torch.cat([offsets, squares.mul_(-0.5)], 1)
        return _unit(offsets) if self._similarity == "cosine" else offsets

    def queries(self, states: Tensor, observed: Tensor | None) -> Tensor:
        """What multiplies the keys, (B, length), for centred states."""
        if self._similarity == "dot":
            return states + self.centre.to(states.dtype)
        if self._similarity == "cosine":
            return _unit(states)
        if observed is None:
            return torch.cat([states, torch.ones_like(states[:, :1])], 1)
        return torch.cat(
            [states.where(observed, 0), observed.expand_as(states).to(states.dtype)], 1
        )


def _norms(rows: Tensor) -> Tensor:
    norms: Tensor = vector_norm(rows, dim=1, dtype=torch.float64)
    return norms


def _unit(rows: Tensor) -> Tensor:
    """A row of zeros stays as it is."""
    norms: Tensor = vector_norm(rows, dim=1, keepdim=True)
    return rows / norms.where(norms > 0, 1)
