"""Runs the engine's retrieval loop on states that are tensors, so each query stops on its own."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from pylca import _native
from pylca._core import device
from pylca._core.arrays import Array


class Outcome(NamedTuple):
    states: Tensor  # in float64, if the iteration came to need it
    iterations: Array
    converged: Array


def iterate(
    states: Tensor,
    update: Callable[[Tensor, Array], Tensor],
    stopping: Callable[[Array, Array], Array],
    max_iter: int,
) -> Outcome:
    """Updates each of the `states`, (B, d), until it stops moving. They may be overwritten.

    `update(states, rows)` gives the next states of some rows, in the type of those it is given.
    `stopping(norms, rows)` gives the moves that count as converged for states of these norms.
    The iteration goes on in float64 once the rounding of float32 could hide or fake a move.
    """

    def attempt(rows: Array, widen: bool) -> tuple[Array, Array] | None:
        """The moves and their stopping distances, or None if float32 will not do."""
        nonlocal states
        states = states.double() if widen else states
        index = None if len(rows) == len(states) else device.upload(rows, states.device)
        old = states if index is None else states.index_select(0, index)
        new = update(old, rows)
        sizes = [torch.linalg.vector_norm(part, dim=1) for part in (new, new - old)]
        norms, moves = device.download(torch.stack(sizes)).astype(np.float64)
        distances, rounding = stopping(norms, rows), torch.finfo(old.dtype).eps * norms
        if old.dtype == torch.float64:
            distances = np.where(distances > 0, np.maximum(distances, 4 * rounding), 0)
        # The square of a smaller move than this one underflows.
        elif (distances < np.maximum(rounding, 2.0**-50)).any():
            return None
        states = new if index is None else states.index_copy_(0, index, new)
        return moves, distances

    def advance(rows: Array, stalled: bool) -> Any:
        return attempt(rows, stalled) or attempt(rows, True)

    iterations, converged, _ = _native.iterate(len(states), max_iter, advance, lambda _: None)
    return Outcome(states, iterations, converged)
