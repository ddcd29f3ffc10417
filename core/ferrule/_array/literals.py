"""A fast path of `asarray` for nested lists and tuples of Python numbers, without NumPy."""

import array
from itertools import chain
from typing import Any

from ferrule import _core
from ferrule._base.dtypes import float32, float64, int64
from ferrule._core import Array, Device, DType

_TYPE_CODES = {(float, float32): "f", (float, float64): "d", (int, int64): "q"}


def first_leaf(obj: object) -> object:
    for _ in range(_core.MAX_RANK + 1):  # A list can contain itself.
        if not (isinstance(obj, list | tuple) and obj):
            break
        obj = obj[0]
    return obj


def pack_numbers(obj: object, dtype: DType | None, target: Device) -> Array | None:
    """A CPU array, if obj is rectangular and holds only floats or only ints. Otherwise None."""
    kind = type(first_leaf(obj))
    dtype = dtype or (target._default_float if kind is float else int64)
    if (kind, dtype) not in _TYPE_CODES:
        return None
    items: list[Any] = [obj]
    shape: tuple[int, ...] = ()
    while (kinds := set(map(type, items))) != {kind}:
        if not kinds <= {list, tuple} or len(set(map(len, items))) > 1:
            return None
        shape += (len(items[0]),)
        items = list(chain.from_iterable(items))
    try:
        values = array.array(_TYPE_CODES[kind, dtype], items)
    except OverflowError:
        return None
    return _core.reshape_view(_core.wrap_buffer(values, dtype), shape)
