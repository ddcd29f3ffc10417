"""Extends a KV cache: into a new array or, if a state owns it, in place.

A converter passes its `past` inputs to these functions and to no other.
"""

from typing import NamedTuple

from ferrule._array.arguments import Shape, with_length
from ferrule._array.creation import arange
from ferrule._array.elementwise import where
from ferrule._array.gather import take_along_axis
from ferrule._array.manipulation import broadcast_to, pad, slice_axis
from ferrule._base.errors import ArgumentError, DTypeError
from ferrule._base.sizes import example
from ferrule._core import Array, ops
from ferrule._graph.kv_cache import declare_cache
from ferrule.onnx._limits import checked_size
from ferrule.onnx._ops.common import along_axis, checked_concat


class Cache(NamedTuple):
    """What a converter gets in place of `past` if a state owns the cache."""

    position: int  # Among the state's caches.
    buffer: Array
    axis: int
    length: int  # Of the past.
    added: int  # How many rows this run adds.
    visible: int  # How many attention may read, which is more than those two together.


class CacheMismatchError(Exception):
    """The new rows have a shape that the state did not expect. It may allocate again, and retry."""

    def __init__(self, position: int, shape: Shape) -> None:
        super().__init__(position, shape)
        self.position, self.shape = position, shape


class Window(NamedTuple):
    """One step of a cache that evicts old rows."""

    attended: Array  # The rows that were in the cache before the step, then the new ones.
    evicted: Array | int  # For each batch, the position of the first of those.
    present: Array


def appended(past: Array | Cache | None, new: Array, axis: int) -> Array:
    if past is None:
        return new
    if isinstance(past, Cache):
        _check_rows(past, new)
        rows = arange(past.length, past.length + past.added)
        return _extended(past, along_axis(rows, past.axis, new.ndim), new)
    _check_past(past, new, axis)
    return checked_concat([past, new], axis)


def scattered(cache: Array | Cache, rows: Array, new: Array, axis: int) -> Array:
    """A cache of fixed length, with `new` in these rows along an axis."""
    if not isinstance(cache, Cache):
        return ops.scatter(cache, broadcast_to(rows, new.shape), new, axis=axis)
    _check_rows(cache, new)
    return _scatter_in_place(cache, rows, new)


def written(past: Array | Cache | None, new: Array, starts: Array, total: int) -> Array:
    """The cache of shape (B, G, max(total, past length), E), with `new` from row `starts[b]` on.

    The rows before those are the past's, and the rows after them are zeros.
    """
    if isinstance(past, Cache):
        _check_rows(past, new)
        if total != past.length + past.added:
            raise ArgumentError(
                f"total_sequence_length must be {past.length + past.added} for {past.added} new "
                f"tokens and a state that holds {past.length}, not {total}"
            )
        rows = along_axis(starts, 0, 4) + _rows(past.added)
        # A row past the total is an index error, as it is without a state.
        return _extended(past, where(rows < total, rows, past.buffer.shape[2]), new)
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
    past: Array | Cache | None, new: Array, starts: Array, lengths: Array, total: int, window: int
) -> Window:
    """As `written`, for a cache that keeps its length and holds at least the last `window` rows.

    Batch b has `lengths[b]` tokens after the step, which `total` bounds. As in onnxruntime, a full
    cache evicts all but `window - 1` rows at once, and the rest move to its start. A state has
    room for every row, so it evicts none.
    """
    if isinstance(past, Cache):
        present = written(past, new, starts, total)
        return Window(present, 0, present)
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


def with_zero_rows(past: Array | Cache | None, present: Array) -> Array:
    """The result of `written` or `slid`, and then at least one row of zeros.

    A state's buffer has those already, so it is not copied.
    """
    if isinstance(past, Cache):
        return slice_axis(past.buffer, 2, slice(past.visible))
    return pad(present, [(0, 1), (0, 0)])


def _extended(cache: Cache, rows: Array, new: Array) -> Array:
    buffer, total = _scatter_in_place(cache, rows, new), cache.length + cache.added
    declare_cache(buffer, cache.axis, cache.added, total, cache.visible)
    return slice_axis(buffer, cache.axis, slice(total))


def _scatter_in_place(cache: Cache, rows: Array, new: Array) -> Array:
    """The rows are data, so that the launch is the same for every token."""
    index = broadcast_to(rows, new.shape)
    return ops.scatter(cache.buffer, index, new, axis=cache.axis, out=cache.buffer)


def _check_rows(cache: Cache, new: Array) -> None:
    if new.shape != with_length(cache.buffer.shape, cache.axis, cache.added):
        raise CacheMismatchError(cache.position, tuple(map(example, new.shape)))
    _check_past(cache.buffer, new, cache.axis)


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
