"""Sorting, top-k and set membership."""

from typing import Any

from ferrule import _core
from ferrule._array import reductions
from ferrule._array.manipulation import reshape
from ferrule._array.sorting import top_k
from ferrule._core import Array, ops
from ferrule.torch._aten.elementwise import result_type
from ferrule.torch._aten.registry import converter, wrap_dim
from ferrule.torch._common.tensors import Layout


@converter("sort")
def _sort(_: Layout, x: Array, dim: int, descending: bool) -> Any:
    x, axis = wrap_dim(x, dim)
    order = ops.argsort(x, axis=axis, descending=int(descending))
    return ops.gather(x, order, axis=axis), order


@converter("sort.stable")
def _stable_sort(out: Layout, x: Array, _: object, dim: int, descending: bool) -> Any:
    return _sort(out, x, dim, descending)


@converter("topk")
def _topk(_: Layout, x: Array, count: int, dim: int, largest: bool, *__: bool) -> Any:
    vector, axis = wrap_dim(x, dim)
    return top_k(vector, count if x.ndim else 1, axis, largest)


@converter("isin.Tensor_Tensor")
def _isin(_: Layout, x: Array, members: Array, __: bool, invert: bool) -> Any:
    """Compare all pairs, which needs no sort kernel but suits only a few members."""
    if members.size > 64:
        return NotImplemented
    dtype = result_type(x, members)
    pairs = _core.cast(x, dtype)[..., None] == reshape(_core.cast(members, dtype), members.size)
    found = reductions.any(pairs, axis=-1)
    return ~found if invert else found
