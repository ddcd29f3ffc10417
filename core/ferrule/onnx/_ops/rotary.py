"""RotaryEmbedding, as ONNX and onnxruntime each define it."""

from collections.abc import Mapping
from typing import Any, Literal

from ferrule._array.creation import arange
from ferrule._array.gather import as_indices
from ferrule._array.manipulation import permute_dims, reshape
from ferrule._base.errors import ArgumentError
from ferrule._core import Array, ops
from ferrule.onnx._ops.common import check_rank, check_shape, rows_at
from ferrule.onnx._ops.heads import split_heads
from ferrule.onnx._registry import Output, converter


def angles_at(positions: Array, cos_cache: Array, sin_cache: Array) -> tuple[Array, Array]:
    """The cosines and sines, of shape (B, S, R), for positions of shape (B, S)."""
    check_rank("cos_cache", cos_cache, 2)
    check_shape("sin_cache", sin_cache, cos_cache.shape)
    cos, sin = (rows_at("position_ids", table, positions) for table in (cos_cache, sin_cache))
    return cos, sin


def consecutive(first: Array, count: int) -> Array:
    """Positions of shape (first.size, count)."""
    return reshape(as_indices("position_ids", first), (first.size, 1)) + arange(count)


def _rotated(x: Array, cos: Array, sin: Array, heads: int, width: int, interleaved: int) -> Array:
    """Rotate the first `width` elements of each head, or all if that is 0."""
    is_split = x.ndim == 4
    rows = permute_dims(x if is_split else split_heads("the input", x, heads), (0, 2, 1, 3))
    width = width or rows.shape[3]
    if width != 2 * cos.shape[2]:
        raise ArgumentError(
            f"to rotate {width} elements of each head, the rows of cos_cache must be half as "
            f"long, not {cos.shape[2]}"
        )
    if is_split:
        return ops.rope(x, cos[:, None], sin[:, None], interleaved=interleaved)
    y = ops.rope(rows, cos[:, :, None], sin[:, :, None], interleaved=interleaved)
    return reshape(y, x.shape)


def _batch_and_length(x: Array) -> tuple[int, int]:
    if x.ndim not in (3, 4):
        raise ArgumentError(f"the input must have rank 3 or 4, but has shape {x.shape}")
    return x.shape[0], x.shape[-2]


@converter("RotaryEmbedding", since=23)
def rotary_embedding(
    x: Array,
    cos_cache: Array,
    sin_cache: Array,
    position_ids: Array | None = None,
    *,
    interleaved: Literal[0, 1] = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Array:
    batch, length = _batch_and_length(x)
    if position_ids is None:
        check_rank("cos_cache, with no position_ids,", cos_cache, 3)
        cos, sin = cos_cache, sin_cache
    else:
        check_shape("position_ids", position_ids, (batch, length), (1, length))
        cos, sin = angles_at(position_ids, cos_cache, sin_cache)
    return _rotated(x, cos, sin, num_heads, rotary_embedding_dim, interleaved)


def _scaled(_: object, attributes: Mapping[str, Any]) -> str:
    return "" if attributes.get("scale", 1) == 1 else f"scale={attributes['scale']!r}"


@converter("com.microsoft.RotaryEmbedding", outputs=[Output()], unsupported_form=_scaled)
def contrib_rotary_embedding(
    x: Array,
    position_ids: Array,
    cos_cache: Array,
    sin_cache: Array,
    *,
    interleaved: Literal[0, 1] = 0,
    is_packed_batching: Literal[0] = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Array:
    """A single position is that of the first token. With no `num_heads`, a head is all rotated."""
    batch, length = _batch_and_length(x)
    check_shape("position_ids", position_ids, (batch, length), (1,), ())
    positions = position_ids if position_ids.ndim == 2 else consecutive(position_ids, length)
    cos, sin = angles_at(positions, cos_cache, sin_cache)
    if x.ndim == 3 and not num_heads and not rotary_embedding_dim:
        num_heads = x.shape[2] // max(2 * cos.shape[2], 1)
    return _rotated(x, cos, sin, num_heads, rotary_embedding_dim, interleaved)
