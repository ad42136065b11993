"""The `mask` argument: which entries of each row were observed."""

import math
from typing import Any

import numpy as np

from pylca._core.arrays import (
    Array,
    DType,
    Shape,
    as_array,
    check_shape,
    common_batch,
    real_array,
    rows,
    spread,
)
from pylca._core.memory_limit import require_memory


def flags(observed: Array) -> Array:
    if observed.dtype != bool and not ((observed == 0) | (observed == 1)).all():
        raise ValueError("mask must hold only True, where an entry was observed, and False")
    return observed


def masked_as_nan(value: Any) -> Any:
    """A masked array becomes a plain one, with NaN at its masked entries. Other values stay."""
    return np.where(value.mask, np.nan, value.data) if np.ma.isMaskedArray(value) else value


def observed_entries(mask: Any, length: int, leading: bool = False) -> Array:
    """A new boolean array, of a shape that `arrays.vectors` would take."""
    observed = flags(real_array(mask, "mask"))
    check_shape(observed.shape, length, "mask", leading=leading)
    return np.array(observed, bool, order="C")


def masked_rows(
    value: Any, mask: Any, length: int, dtype: DType, name: str, hints: dict[int, str]
) -> tuple[Array, Array, Shape]:
    """The rows with their hidden entries set to 0, a new mask, and the shape of the batch.

    The mask has one row, or one for each of those rows.
    """
    given, observed = as_array(value, name), observed_entries(mask, length, True)
    given = given.reshape(0, length) if given.shape == (0,) else given
    hint = hints.get(given.shape[-1], "") if given.shape else ""
    check_shape(given.shape, length, name, hint, True)
    batch = common_batch(given.shape[:-1], name, observed.shape[:-1], "mask")
    require_memory(16 * math.prod(batch) * length, f"{name} with its mask")
    if type(given) is not np.ndarray:
        if (np.ma.getmask(given) & observed).any():
            raise ValueError(f"{name} has masked entries that mask calls observed")
        given = np.ma.getdata(given)
    given = real_array(given, name)
    filled, _ = rows(
        np.where(observed, given, given.dtype.type(0)), length, dtype, name, None, True
    )
    own = observed.reshape(-1, length)
    return filled, own if len(own) == 1 else spread(own, observed.shape[:-1], batch), batch
