"""Checks the arguments of `retrieve`, and folds their leading axes into those of `Attention`."""

import math
from typing import NamedTuple, NoReturn

import torch
from torch import Tensor

from pylca._core.exclusions import read_exclusions
from pylca._core.scalars import number
from pylca._hopfield.inputs import checked_alpha
from pylca._hopfield.tensors.attention import Attention

_Shape = tuple[int, ...]


class Arguments(NamedTuple):
    """As the user shaped them. All are on one device, and the first three are of one type."""

    patterns: Tensor
    Q: Tensor
    values: Tensor | None
    beta: Tensor
    exclude: Tensor | None
    alpha: float

    def shapes(self) -> tuple[_Shape, _Shape]:
        """The leading axes of the result, and the same with 1 where the memory does not vary."""
        patterns, Q, values, beta, exclude, _ = self
        if patterns.ndim < 2 or 0 in patterns.shape[-2:]:
            raise ValueError(
                f"patterns must have shape (..., N, d) with N, d > 0, not {tuple(patterns.shape)}"
            )
        count, length = patterns.shape[-2:]
        if Q.ndim == 0 or Q.shape[-1] != length:
            raise ValueError(
                f"Q must have shape (..., {length}) for patterns of shape "
                f"{tuple(patterns.shape)}, not {tuple(Q.shape)}"
            )
        if values is not None and (
            values.ndim < 2 or values.shape[-2] != count or not values.shape[-1]
        ):
            raise ValueError(
                f"values must have shape (..., {count}, e), a row for each pattern, "
                f"not {tuple(values.shape)}"
            )
        if beta.ndim and beta.shape[-1] != 1:
            raise ValueError(
                "beta broadcasts against the scores (..., B, N), and its last axis must be 1, so "
                f"one for each of H heads has shape (H, 1, 1), not {tuple(beta.shape)}"
            )
        if exclude is not None and exclude.dtype == torch.bool and exclude.shape[-1] != count:
            raise ValueError(
                f"exclude must hold indices, or be flags of shape (..., {count}), "
                f"not {tuple(exclude.shape)}"
            )
        memory = self._broadcast([(*x.shape[:-2], 1) for x in (patterns, values) if x is not None])
        batch = self._broadcast(
            [memory, *(x.shape[:-1] for x in (Q, beta, exclude) if x is not None)]
        )
        return batch, (1,) * (len(batch) - len(memory)) + memory

    def _broadcast(self, shapes: list[_Shape]) -> _Shape:
        """As `torch.broadcast_shapes`, which takes as long as a small call."""
        common = [1] * max(map(len, shapes))
        for shape in shapes:
            for axis, size in enumerate(shape, -len(shape)):
                if common[axis] == 1:
                    common[axis] = size
                elif size != 1 and size != common[axis]:
                    given = (f"{name} {tuple(x.shape)}" for name, x in self._tensors().items())
                    raise ValueError(f"the leading axes do not broadcast: {', '.join(given)}")
        return tuple(common)

    def _tensors(self) -> dict[str, Tensor]:
        return {name: x for name, x in self._asdict().items() if isinstance(x, Tensor)}

    def refuse(self, otherwise: Exception) -> NoReturn:
        """Raises an error that says why a pass found its input unsound."""
        for name, rows in self._tensors().items():
            if name in ("patterns", "Q", "values") and (bad := ~rows.isfinite().all(-1)).any():
                raise ValueError(f"{name} has NaN or inf in row {_first(bad)}") from None
        if (exclude := self.exclude) is not None:
            count = self.patterns.shape[-2]
            if exclude.dtype != torch.bool:
                distinct = (exclude % count).sort().values.diff().count_nonzero(-1) + 1
                full = distinct == count
            else:
                full = exclude.all(-1)
            if full.any():
                row = _first(full.expand(self.shapes()[0]))
                raise ValueError(f"exclude leaves no pattern for row {row}") from None
        raise otherwise


def _first(flags: Tensor) -> int | _Shape:
    index = tuple(flags.nonzero()[0].tolist())
    return index[0] if len(index) == 1 else index


class Layout:
    """Axes along which the memory varies become the items, and all others the queries of an item.

    So a memory that many samples share is neither copied nor read once for each.
    """

    def __init__(self, given: Arguments) -> None:
        self.batch, self._memory = given.shapes()
        items = [axis for axis, size in enumerate(self._memory) if size != 1]
        queries = [axis for axis, size in enumerate(self._memory) if size == 1]
        self._groups, self._order = (items, queries), items + queries
        # Axes of length 1 may stay where they are, which saves a small call some views.
        moved = [axis for axis in self._order if self.batch[axis] != 1]
        self._is_permuted = moved != sorted(moved)
        patterns, Q, values, beta, exclude, alpha = given
        beta = beta.double()
        for bound in beta.aminmax() if beta.numel() > 1 else [beta] * beta.numel():
            number(bound.item(), "beta", positive=True)
        self.job = Attention(
            self._by_memory(patterns),
            None if values is None else self._by_memory(values),
            self.folded(Q),
            self._compact(beta),
            None if exclude is None or not exclude.numel() else self._excluded(exclude, patterns),
            checked_alpha(alpha),
        )

    def _by_memory(self, rows: Tensor) -> Tensor:
        if rows.shape[:-2] != self._memory[:-1]:
            rows = rows.expand(*self._memory[:-1], -1, -1)
        return rows.reshape(-1, *rows.shape[-2:])

    def _excluded(self, exclude: Tensor, patterns: Tensor) -> Tensor:
        if exclude.dtype == torch.bool:
            return self._compact(exclude)
        count, (least, most) = patterns.shape[-2], map(int, exclude.aminmax())
        if least < -count or most >= count or (exclude.shape[-1] == count and most <= 1):
            read_exclusions(exclude.numpy(force=True), count, "patterns")  # for its errors
        return self._compact(exclude % count)

    def folded(self, rows: Tensor) -> Tensor:
        """(..., k) as (G, B, k)."""
        return self._reshaped(rows, self.batch)

    def _compact(self, rows: Tensor) -> Tensor:
        """The same, but with 1 for G or B if `rows` does not vary with it."""
        if rows.ndim <= 1:
            return rows.reshape(1, 1, -1)
        own = (1,) * (len(self.batch) + 1 - rows.ndim) + rows.shape[:-1]
        sizes = list(own)
        for axes in self._groups:
            if any(own[axis] != 1 for axis in axes):
                for axis in axes:
                    sizes[axis] = self.batch[axis]
        return self._reshaped(rows, tuple(sizes))

    def _reshaped(self, rows: Tensor, sizes: _Shape) -> Tensor:
        """`sizes` are those of the leading axes, in the order of the user."""
        if rows.shape[:-1] != sizes:
            rows = rows.expand(*sizes, -1)
        if self._is_permuted:
            rows = rows.permute(*self._order, -1)
        items, queries = (math.prod(sizes[axis] for axis in axes) for axes in self._groups)
        return rows.reshape(items, queries, rows.shape[-1])

    def unfolded(self, rows: Tensor) -> Tensor:
        """(G, B, k) as (..., k)."""
        if not self._is_permuted:
            return rows.reshape(*self.batch, rows.shape[-1])
        rows = rows.reshape(*(self.batch[axis] for axis in self._order), rows.shape[-1])
        return rows.permute(*map(self._order.index, range(len(self._order))), -1)

    def unfolded_memories(self, rows: Tensor) -> Tensor:
        """(G, N, k) as (..., N, k)."""
        return rows.reshape(*self._memory[:-1], *rows.shape[1:])
