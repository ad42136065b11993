"""The command `learn`. Its docstring is its help."""

from argparse import Namespace

import numpy as np

from pylca._cli._files import writing
from pylca._cli._frames import framing_of
from pylca._cli._inputs import dense, read
from pylca._cli._options import picked
from pylca._core.arrays import Array, is_sparse
from pylca._learn import learn_dictionary


def learn(given: Namespace) -> None:
    """Learn a dictionary from signals.

    It writes unit atoms, (M, N), or with --filter-shape unit filters, (K, C, *size), for encode.
    After Ctrl-C it writes the latest ones.
    """
    with writing(given.output, [".npy"], given.overwrite) as file:
        if given.filter_shape and given.frame:
            raise ValueError("--frame is for a matrix, so it does not go with --filter-shape")
        if not given.filter_shape and (given.stride != 1 or given.channels):
            raise ValueError("--stride and --channels are for filters, so they need --filter-shape")
        batches = [batch for source in given.signals for batch in _batches(source, given)]
        options = "k filter_shape stride nonneg nonneg_atoms steps batch_size seed dtype"
        Phi = learn_dictionary(
            batches[0] if len(batches) == 1 else batches,
            given.atoms,
            given.lam,
            init=given.init and dense(read(given.init).array),
            **picked(given, options + " device threads" + " activation" * bool(given.activation)),
        )
        np.save(file, Phi)
    print(f"{given.output}: {given.atoms} {'filters' if Phi.ndim > 2 else 'atoms'}, {Phi.shape}")


def _batches(source: str, given: Namespace) -> list[Array]:
    """The signals of one file, as views: (B, M), or for filters (B, C, *shape)."""
    found = read(source)
    if size := given.filter_shape:
        signals = dense(found.vector if len(size) == 1 else found.array)
        channels = len(signals) if found.rate and not given.channels else given.channels
        return [_with_channels(signals, len(size), channels, source)]
    if framing := framing_of(given):
        signals = framing.whole(dense(found.vector))
    elif found.rate or found.vector.ndim < 2:
        raise ValueError(f"{source} is one recording, so it needs --frame or --filter-shape")
    elif is_sparse(found.array):
        return [found.array]
    else:
        signals = found.array
    if signals.flags.c_contiguous:
        return [signals.reshape(-1, signals.shape[-1])]
    return [signals[place] for place in np.ndindex(signals.shape[:-2])]


def _with_channels(signals: Array, axes: int, channels: int | None, source: str) -> Array:
    if signals.ndim == axes:
        return signals[None, None]
    if signals.ndim != axes + 1:
        return signals
    if len(signals) == 1 or channels in (1, len(signals)):
        return signals[:, None] if channels == 1 else signals[None]
    raise ValueError(
        f"{source} could be {len(signals)} signals of one channel, or one signal of {len(signals)} "
        f"channels; pass --channels 1 or --channels {len(signals)}"
    )
