"""Moves the parts of a call between the engine's arrays and the GPU's tensors.

The engine's rows are flat, and on a convolution their atoms are in the order (*out, K). Tensors
have the shapes of `TensorMatrix` and `TensorFilters`. Use all this inside `device.running`.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from pylca import _native
from pylca._core import arrays, device, methods
from pylca._core.arrays import Array
from pylca._core.sparse import SparseRows
from pylca._core.wrapper import unwrap
from pylca._dictionary.convolution import Axis, Convolution, filter_bank
from pylca._dictionary.prepared import Dictionary
from pylca._dictionary.tensors import TensorDictionary, TensorFilters, TensorMatrix
from pylca._lca.batch import Batch
from pylca._lca.gpu.dictionary import DeviceDictionary
from pylca._lca.penalty import Penalty
from pylca.activations import ElasticNet

# The extension's `Report`.
_REPORT = np.dtype(
    [(name, np.float64) for name in ("objective", "gap", "residual")]
    + [("iterations", np.int64), ("outcome", np.int64), ("methods", np.uint32)],
    align=True,
)


def place(dictionary: Dictionary, gpu: torch.device, gram_limit: int | None) -> None:
    """Copies a real matrix or convolution to the GPU, as the dictionary's `on_device`."""
    given = dictionary.original()
    Phi: TensorDictionary
    with device.running(gpu):
        if isinstance(given, Convolution):
            filters, extents = filter_bank(given)
            axes = [Axis(*axis) for axis in unwrap(given).axes[-len(extents) :].tolist()]
            Phi = TensorFilters(device.upload(filters, gpu), axes, given.padding == "circular")
        else:
            # The solvers add a copy in float64 for their certificates, and one by atoms.
            device.require_memory(2 * given.nbytes + 8 * given.size, gpu, "Phi and its copies")
            by_atoms = given.strides[0] < given.strides[1]
            weight = device.upload(given.T if by_atoms else given, gpu)
            Phi = TensorMatrix(weight.T if by_atoms else weight)
    dictionary.on_device = DeviceDictionary(Phi, gram_limit)


def signals(Phi: DeviceDictionary, batch: Batch, rows: slice) -> Tensor:
    """These rows of Y, checked for NaN and inf."""
    return _finite(Phi, batch.signals, rows, "Y").view(-1, *Phi.signal_shape)


def codes(Phi: DeviceDictionary, batch: Batch, rows: slice, name: str) -> Tensor | None:
    """These rows of `init` or `u0`, dense and checked."""
    if batch.codes is None:
        return None
    if not isinstance(batch.codes, SparseRows):
        return shaped(Phi, _finite(Phi, batch.codes, rows, name))
    starts = batch.codes.indptr[rows.start : rows.stop + 1]
    dense = torch.zeros(len(starts) - 1, Phi.shape[1], dtype=Phi.dtype, device=Phi.device)
    own = slice(starts[0], starts[-1])
    values = device.upload(batch.codes.data[own], Phi.device)
    dense[_places(Phi, np.diff(starts), batch.codes.indices[own])] = values
    return shaped(Phi, dense)


def lam(Phi: DeviceDictionary, penalty: Penalty, batch: Batch, rows: slice) -> Tensor:
    """These rows' λ in float64, inf where an atom is off. It broadcasts against their codes."""
    own, shares, ranges, excluded = (None,) * 4
    if batch.weights is not None:
        own, shares, ranges, excluded = batch.weights.of_rows(rows).native(penalty)
    if own is None:
        weights = by_atom(Phi, penalty.weights, flat=True)
    else:
        weights = device.upload(own, Phi.device)
    if shares is not None and penalty.shares is not None:
        factors = device.upload(shares[None], Phi.device)
        weights = torch.where((factors > 0) & (factors < math.inf), weights * factors, factors)
    if ranges is not None and excluded is not None:
        sizes = ranges[:, 1] - ranges[:, 0]
        entries = np.arange(sizes.sum()) + np.repeat(ranges[:, 1] - np.cumsum(sizes), sizes)
        weights = weights.expand(len(sizes), Phi.shape[1]).contiguous()
        weights[_places(Phi, sizes, excluded[entries])] = math.inf
    return shaped(Phi, weights)


def ridges(Phi: DeviceDictionary, penalty: Penalty) -> Tensor | None:
    """An elastic net's l2, which broadcasts against the codes."""
    if not isinstance(activation := penalty.activation, ElasticNet):
        return None
    return by_atom(Phi, np.ravel(activation.l2) if penalty.ridges is None else penalty.ridges)


def by_atom(Phi: DeviceDictionary, values: Array, flat: bool = False) -> Tensor:
    """A value for each of the engine's atoms, as a batch of one that broadcasts against codes."""
    row = device.upload(
        values[None, :1] if (values == values[0]).all() else values[None], Phi.device
    )
    return row if flat else shaped(Phi, row)


def shaped(Phi: DeviceDictionary, rows: Tensor) -> Tensor:
    """The engine's rows, (B, N) or (B, 1), as a view with the axes of codes."""
    filters, *positions = Phi.code_shape if rows.shape[1] > 1 else [1] * len(Phi.code_shape)
    return rows.view(len(rows), *positions, filters).movedim(-1, 1)


def flat(codes: Tensor) -> Tensor:
    """The inverse of `shaped`."""
    return codes.movedim(1, -1).flatten(1)


def sparse(codes: Tensor) -> SparseRows:
    """Dense codes on the GPU as the engine's sparse rows on the host."""
    rows = flat(codes)
    owners, atoms = rows.nonzero(as_tuple=True)
    starts = torch.searchsorted(
        owners.contiguous(), torch.arange(len(rows) + 1, device=rows.device)
    )
    return SparseRows(*map(device.download, (starts, atoms.int(), rows[owners, atoms])))


def joined(parts: Sequence[SparseRows]) -> SparseRows:
    if len(parts) == 1:
        return parts[0]
    sizes = np.concatenate([[0], *(np.diff(part.indptr) for part in parts)])
    indices, data = [part.indices for part in parts], [part.data for part in parts]
    return SparseRows(np.cumsum(sizes), np.concatenate(indices), np.concatenate(data))


def reports(call: str, method: str, **fields: Tensor) -> Array:
    """The engine's reports from tensors, (B,). By default the gap is NaN and rows converged."""
    columns = device.download(torch.stack([field.double() for field in fields.values()]))
    records = np.zeros(columns.shape[1], _REPORT)
    records["gap"], records["outcome"] = math.nan, _native.CONVERGED
    records["methods"] = methods.bit(call, method)
    for name, column in zip(fields, columns, strict=True):
        records[name] = column
    return records


def _finite(Phi: DeviceDictionary, whole: Array, rows: slice, name: str) -> Tensor:
    tensor = device.upload(whole[rows], Phi.device)
    if not tensor.isfinite().all():
        arrays.require_finite(whole[: rows.stop], name)
    return tensor


def _places(Phi: DeviceDictionary, sizes: Array, atoms: Array) -> tuple[Tensor, Tensor]:
    owners = np.repeat(np.arange(len(sizes)), sizes)
    return device.upload(owners, Phi.device), device.upload(atoms, Phi.device).long()
