"""Φa for a convolution at a cost that follows the active neurons, and the tables for a fused Φᵀr.

Adding each active filter to the signal would need atomic sums, whose order varies. Instead, each
line of positions along the last axis is first summed alone. With the last axis outermost, a filter
is then one run of `taps` numbers, and the next position lies `hop` numbers further on, in any
number of dimensions. PyTorch's `fold` adds the lines where they overlap.
"""

import math
from collections.abc import Sequence

import torch
import triton
import triton.language as tl
from torch import Tensor

from pylca._core import tuning
from pylca._dictionary.convolution import Axis
from pylca._dictionary.tensors import TensorFilters
from pylca._lca.gpu.dictionary import DeviceDictionary

_BLOCK, _FILTERS = 256, 128  # the entries of a line that one warp sums, and the codes it reads
_UNUSED = Axis(extent=1, size=1, stride=1, before=0, positions=1)


@triton.jit(do_not_specialize=["positions", "taps", "hop", "length"])
def sum_lines(
    lines: tl.tensor, codes: tl.tensor, table: tl.tensor, positions: tl.tensor,
    filter_count: tl.tensor, taps: tl.tensor, hop: tl.tensor, length: tl.tensor,
    BLOCK: tl.constexpr, FILTERS: tl.constexpr,
) -> None:  # fmt: skip
    """Overlap-add: each program gathers the active filters that reach its block of a line."""
    blocks = tl.cdiv(length, BLOCK)
    line, start = (tl.program_id(0) // blocks).to(tl.int64), tl.program_id(0) % blocks * BLOCK
    entries = start + tl.arange(0, BLOCK)
    total = tl.zeros((BLOCK,), lines.dtype.element_ty)
    first = tl.maximum(start - taps + hop, 0) // hop
    for position in range(first, tl.minimum(tl.cdiv(start + BLOCK, hop), positions)):
        own = codes + (line * positions + position) * filter_count
        offsets = entries - position * hop
        reached = (offsets >= 0) & (offsets < taps)
        for some in range(0, filter_count, FILTERS):
            filters = some + tl.arange(0, FILTERS)
            active = tl.load(own + filters, filters < filter_count, 0.0) != 0
            waiting = tl.where(active, filters, filter_count)
            next_filter = tl.min(waiting)
            while next_filter < filter_count:
                weights = tl.load(table + next_filter * taps + offsets, reached, 0.0)
                total += tl.load(own + next_filter) * weights
                waiting = tl.where(waiting == next_filter, filter_count, waiting)
                next_filter = tl.min(waiting)
    tl.store(lines + line * length + entries, total, entries < length)


class SparseConvolution:
    def __init__(self, Phi: TensorFilters) -> None:
        weight, axes, where = Phi.weight, Phi.axes, Phi.weight.device
        self._Phi, self._covered = Phi, _covered(axes)
        self._by_last_axis = weight.movedim(-1, 1).flatten(1).contiguous()
        width = weight[0, ..., 0].numel()
        self._hop, self.line_length = axes[-1].stride * width, self._covered[-1] * width
        self.line_count = math.prod(axis.positions for axis in axes[:-1])

        # In a padded signal, a tap of the window at a position is at corners[position] + taps[tap].
        shape = (weight.shape[1], *self._covered)
        places = torch.arange(math.prod(shape), dtype=torch.int32, device=where).view(shape)
        corners = places[0][tuple(slice(0, a.positions * a.stride, a.stride) for a in axes)]
        taps = places[(slice(None), *(slice(axis.size) for axis in axes))].flatten()
        # Zeros fill the filters up to whole blocks of the product.
        self.corners, filling = corners.flatten().contiguous(), (0, -len(taps) % 16)
        self.taps = torch.nn.functional.pad(taps, filling).contiguous()
        self.table = torch.nn.functional.pad(weight.flatten(1), filling).contiguous()

    @property
    def is_worth_using(self) -> bool:
        """Whether few positions reach a block of `forward`, which visits them one by one."""
        reach = (self._by_last_axis.shape[1] + _BLOCK) / self._hop
        return min(reach, self._Phi.axes[-1].positions) <= tuning.GPU_SPARSE_MAX_POSITIONS

    def padded(self, signals: Tensor) -> Tensor:
        """The signals in the layout that `corners` and `taps` index."""
        return self._Phi.padded(signals).contiguous()

    def forward(self, codes: Tensor) -> Tensor:
        """Φa, (B, C, *shape), for contiguous codes in the order (B, *out, K)."""
        (filters, taps), length = self._by_last_axis.shape, self.line_length
        *outer, last = self._Phi.axes
        lines = codes.new_empty(len(codes), self.line_count, length)
        sum_lines[len(codes) * self.line_count * triton.cdiv(length, _BLOCK),](
            lines, codes, self._by_last_axis, last.positions, filters, taps, self._hop, length,
            _BLOCK, _FILTERS, num_warps=1,
        )  # fmt: skip
        summed = _folded(lines, outer).view(len(codes), self._covered[-1], -1, *self._covered[:-1])
        return self._Phi.unpadded(summed.movedim(1, -1))


def sparse_convolution(Phi: DeviceDictionary) -> SparseConvolution | None:
    """None for a matrix, and for a convolution whose offsets need more than 32 bits."""
    if not isinstance(filters := Phi.Phi, TensorFilters):
        return None
    padded = Phi.signal_shape[0] * math.prod(_covered(filters.axes))
    if max(padded, filters.weight.numel() + 16 * len(filters.weight)) >= 2**30:
        return None
    return Phi.kept("sparse convolution", lambda: SparseConvolution(filters))


def _covered(axes: Sequence[Axis]) -> list[int]:
    return [axis.before + axis.extent + axis.after for axis in axes]


def _folded(lines: Tensor, outer: Sequence[Axis]) -> Tensor:
    if not outer:
        return lines
    axes = [_UNUSED, *outer][-2:]
    sizes, strides = tuple(axis.size for axis in axes), tuple(axis.stride for axis in axes)
    return torch.nn.functional.fold(lines.mT, tuple(_covered(axes)), sizes, stride=strides)
