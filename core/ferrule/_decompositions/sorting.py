"""Sorting and searching.

argsort has no decomposition: a sorting network would take hundreds of passes over the array.
"""

from ferrule._array.creation import zeros
from ferrule._array.elementwise import isnan, where
from ferrule._array.gather import take
from ferrule._base.dtypes import int64
from ferrule._core import Array, ops
from ferrule._decompositions.registry import decomposition


@decomposition
def sort(x: Array, *, axis: int, descending: int) -> Array:
    return ops.gather(x, ops.argsort(x, axis=axis, descending=descending), axis=axis)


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
