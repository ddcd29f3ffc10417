"""Extends a KV cache. A converter passes its `past` inputs to these functions and to no other."""

from typing import NamedTuple

from ferrule._array.arguments import with_length
from ferrule._array.creation import arange
from ferrule._array.elementwise import where
from ferrule._array.gather import take_along_axis
from ferrule._array.manipulation import broadcast_to, pad
from ferrule._base.errors import ArgumentError, DTypeError
from ferrule._core import Array, ops
from ferrule.onnx._limits import checked_size
from ferrule.onnx._ops.common import along_axis, checked_concat


class Window(NamedTuple):
    """One step of a cache that evicts old rows."""

    attended: Array  # The rows that were in the cache before the step, then the new ones.
    evicted: Array | int  # For each batch, the position of the first of those.
    present: Array


def appended(past: Array | None, new: Array, axis: int) -> Array:
    if past is None:
        return new
    _check_past(past, new, axis)
    return checked_concat([past, new], axis)


def written(past: Array | None, new: Array, starts: Array, total: int) -> Array:
    """The cache of shape (B, G, max(total, past length), E), with `new` from row `starts[b]` on.

    The rows before those are the past's, and the rows after them are zeros.
    """
    past = new[:, :, :0] if past is None else past
    _check_past(past, new, 2)
    held, count = past.shape[2], new.shape[2]
    if not count <= total <= held + count:
        raise ArgumentError(
            f"total_sequence_length must be from {count} to {held + count} for {count} new tokens "
            f"and a past of {held}, not {total}"
        )
    length = max(total, held)
    checked_size(with_length(new.shape, 2, length), new.dtype)
    starts = along_axis(starts, 0, 4)
    kept = pad(where(_rows(held) < starts, past, 0), [(0, length - held), (0, 0)])
    return ops.scatter(kept, broadcast_to(starts + _rows(count), new.shape), new, axis=2)


def slid(
    past: Array | None, new: Array, starts: Array, lengths: Array, total: int, window: int
) -> Window:
    """As `written`, for a cache that keeps its length and holds at least the last `window` rows.

    Batch b has `lengths[b]` tokens after the step, which `total` bounds. As in onnxruntime, a full
    cache evicts all but `window - 1` rows at once, and the rest move to its start.
    """
    if past is not None:
        _check_past(past, new, 2)
    if past is None or past.shape[2] < window:
        raise ArgumentError(
            f"with sliding_window_cache, the past must have at least the window's {window} rows "
            f"from the first step on, not {0 if past is None else past.shape[2]}"
        )
    capacity = past.shape[2]
    block = capacity - window + 1
    before, after = (ops.maximum(n - window, 0) // block * block for n in (starts, lengths))
    attended = written(past, new, starts - before, capacity + new.shape[2])
    sources = _rows(capacity) + along_axis(after - before, 0, 4)
    is_held = _rows(capacity) < along_axis(lengths - after, 0, 4)
    present = where(is_held, take_along_axis(attended, where(is_held, sources, 0), axis=2), 0)
    return Window(attended, before, present)


def _rows(count: int) -> Array:
    return along_axis(arange(count), 2, 4)


def _check_past(past: Array, new: Array, axis: int) -> None:
    if past.dtype is not new.dtype:
        raise DTypeError(f"the past must be {new.dtype} as the new rows are, not {past.dtype}")
    if past.ndim != new.ndim or with_length(past.shape, axis, new.shape[axis]) != new.shape:
        raise ArgumentError(
            f"a past of shape {past.shape} and new rows of shape {new.shape} must agree on every "
            f"axis but {axis}"
        )
