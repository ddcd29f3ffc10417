"""Sorting and searching.

argsort has no decomposition: a sorting network would take hundreds of passes over the array.
"""

import math

from ferrule._array.creation import arange, zeros
from ferrule._array.elementwise import isnan, where
from ferrule._array.gather import broadcast_along, take
from ferrule._array.inspection import iinfo
from ferrule._array.manipulation import concat_in_parts
from ferrule._array.sorting import top_k_by_sorting
from ferrule._base.dtypes import bool_, int64, is_floating
from ferrule._core import Array, DType, ops
from ferrule._decompositions.reductions import reverse_order
from ferrule._decompositions.registry import decomposition

_MOST_SELECTIONS = 32  # Each takes several passes over the array.


@decomposition
def sort(x: Array, *, axis: int, descending: int) -> Array:
    return ops.gather(x, ops.argsort(x, axis=axis, descending=descending), axis=axis)


@decomposition
def top_k(x: Array, *, axis: int, k: int, largest: int) -> tuple[Array, Array]:
    if k > _MOST_SELECTIONS or x.dtype in x.device._plugin.kernel_dtypes(ops.argsort):
        return top_k_by_sorting(x, k, axis, bool(largest))
    positions = _select_repeatedly(x, axis, k, bool(largest))
    return ops.gather(x, positions, axis=axis), positions


def _select_repeatedly(x: Array, axis: int, k: int, largest: bool) -> Array:
    """An argmax k times. An element that is taken gets the lowest key, and also loses every tie."""
    length, lowest = x.shape[axis], _lowest(x.dtype)
    keys = x if largest else reverse_order(x)
    # Of the elements with the highest key, the one with the highest priority is next.
    countdown = broadcast_along(length - 1 - arange(length, device=x.device), x.shape, axis)
    priorities = countdown + length
    if is_floating(x.dtype):
        is_nan = isnan(x)
        keys = where(is_nan, math.inf if largest else lowest, keys)
        priorities = where(is_nan, countdown + (2 * length if largest else 0), priorities)
    found = []
    for _ in range(k):
        is_highest = keys == ops.max(keys, axes=1 << axis)
        found.append(ops.max(where(is_highest, priorities, -1), axes=1 << axis))
        if len(found) < k:
            is_taken = priorities == found[-1]
            keys, priorities = where(is_taken, lowest, keys), where(is_taken, -1, priorities)
    return length - 1 - concat_in_parts(found, axis, int64) % length


def _lowest(dtype: DType) -> float:
    return -math.inf if is_floating(dtype) else False if dtype is bool_ else iinfo(dtype).min


@decomposition
def searchsorted(sorted_keys: Array, values: Array, *, after_equals: int) -> Array:
    """A binary search: each pass finds one bit of every result, from the highest down."""
    is_nan = isnan(values)
    count = zeros(values.shape, dtype=int64, device=values.device)
    for bit in reversed(range(sorted_keys.size.bit_length())):
        candidate = ops.minimum(count + (1 << bit), sorted_keys.size)
        probe = take(sorted_keys, candidate - 1)
        before = (
            (probe <= values) | is_nan
            if after_equals
            else (probe < values) | (is_nan & ~isnan(probe))
        )
        count = where(before, candidate, count)
    return count
