"""What the converters of attention share: the layout of heads, and masks by position."""

import math
from typing import TypeVar

from ferrule._array.creation import arange
from ferrule._array.manipulation import broadcast_to, permute_dims, reshape
from ferrule._base.errors import ArgumentError
from ferrule._core import Array
from ferrule.onnx._ops.common import along_axis, check_rank

_Optional = TypeVar("_Optional", Array, Array | None)


def split_heads(name: str, x: Array, heads: int) -> Array:
    """View (B, S, H * E) as (B, H, S, E)."""
    check_rank(name, x, 3)
    batch, length, hidden = x.shape
    if heads < 1 or hidden < 1 or hidden % heads:
        raise ArgumentError(f"cannot split {name}, of shape {x.shape}, into {heads} heads")
    return permute_dims(reshape(x, (batch, length, heads, hidden // heads)), (0, 2, 1, 3))


def merge_heads(x: Array) -> Array:
    batch, heads, length, size = x.shape
    return reshape(permute_dims(x, (0, 2, 1, 3)), (batch, length, heads * size))


def check_pasts(past_key: object, past_value: object) -> None:
    if (past_key is None) != (past_value is None):
        raise ArgumentError("it needs both past_key and past_value, or neither")


def default_scale(q: Array) -> float:
    return 1 / math.sqrt(q.shape[3])


def per_score(name: str, x: _Optional, q: Array, keys: int) -> _Optional:
    """Broadcast a mask or a bias to the (B, H, L, S) that `sdpa` takes."""
    if x is None:
        return None
    shape = (*q.shape[:3], keys)
    pairs = zip(reversed(x.shape), reversed(shape), strict=False)
    if x.ndim > 4 or any(length != 1 and length != wanted for length, wanted in pairs):
        raise ArgumentError(
            f"{name}, of shape {x.shape}, does not broadcast to the scores' {shape}"
        )
    return broadcast_to(x, shape)


def query_positions(count: int, first: Array | int) -> Array:
    """Of shape (B or 1, 1, count, 1). `first` is the first query's, for each batch or for all."""
    rows = along_axis(arange(count), 2, 4)
    return rows + (along_axis(first, 0, 4) if isinstance(first, Array) else first)


def keys_before(ends: Array, keys: int) -> Array:
    """The mask, of shape (B, 1, 1, keys), of the first `ends[b]` keys."""
    return arange(keys) < along_axis(ends, 0, 4)
