"""How far a window reaches beyond its final codes: samples that it waits for, and then predicts.

A code depends on later samples through a chain of atoms that overlap. Each link of that chain is as
long as the filters keep their energy. The constants were fitted to the problems that docs/audio.md
describes.
"""

import numpy as np

from pylca._audio.codes import FilterBank
from pylca._core.arrays import Array

# The length of a link leaves out this share of the filters' energy at each end.
_NEGLIGIBLE_ENERGY = 0.04
# Every chain has so many links. It has up to so many more for each cause of a long one.
_FEWEST_LINKS, _LINKS_FOR_BALANCE, _LINKS_FOR_ABRUPTNESS = 2, 16, 8
# Short filters get this many samples, but no more than so many for each that two atoms share.
_LEAST_LOOKAHEAD, _LOOKAHEAD_PER_OVERLAP = 200, 40
_LEAST_PREDICTED, _PREDICTED_PER_OVERLAP = 1000, 20


def default_lookahead(bank: FilterBank, stride: int, nonneg: bool) -> int:
    """Chains are long if there are about as many atoms as samples, or filters end abruptly."""
    energy = _cumulative_energy(bank)
    first, last, end = map(
        int, energy.searchsorted([_NEGLIGIBLE_ENERGY, 1 - _NEGLIGIBLE_ENERGY, 1 - 1e-9])
    )
    redundancy = bank.count / (bank.channels * min(stride, bank.taps))
    balance = min(redundancy, (1 + nonneg) / redundancy, 1)
    # This is 1 if the last taps are as strong as the others, and near 0 if they fade.
    abruptness = min(_NEGLIGIBLE_ENERGY * (last - first) / max(end - last, 1), 1)
    links = _FEWEST_LINKS + int(
        _LINKS_FOR_BALANCE * balance**2 + _LINKS_FOR_ABRUPTNESS * abruptness**2
    )
    least = min(_LEAST_LOOKAHEAD, _LOOKAHEAD_PER_OVERLAP * min(_overlap(bank, stride), end - first))
    return max(last + links * (last - first) - (bank.taps - 1), least) if least else 0


def predicted_samples(bank: FilterBank, stride: int) -> int:
    overlap = _overlap(bank, stride)
    return min(max(_LEAST_PREDICTED, 2 * overlap), _PREDICTED_PER_OVERLAP * overlap)


def _overlap(bank: FilterBank, stride: int) -> int:
    """The samples that the atoms of two neighbouring positions share."""
    return max(bank.taps - stride, 0)


def _cumulative_energy(bank: FilterBank) -> Array:
    """The share of the energy up to each tap, with all filters alike."""
    peaks = np.abs(bank.rows).max(axis=1, keepdims=True)
    energy = np.square(bank.rows / np.where(peaks > 0, peaks, 1))
    energy /= np.maximum(energy.sum(axis=1, keepdims=True), 1)
    pooled: Array = energy.reshape(-1, bank.taps).sum(axis=0).cumsum()
    return pooled / pooled[-1] if pooled[-1] else np.ones(bank.taps)
