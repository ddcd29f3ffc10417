"""onnxruntime's MultiHeadAttention, and its Attention, which also projects the input."""

import math
from typing import Literal

from ferrule._array.creation import full
from ferrule._array.elementwise import where
from ferrule._array.gather import as_indices
from ferrule._array.inspection import finfo
from ferrule._array.manipulation import permute_dims, reshape, split_axis, stack, unstack
from ferrule._base.errors import ArgumentError
from ferrule._core import Array, ops
from ferrule.onnx._ops import kv_cache
from ferrule.onnx._ops.common import Ints, check_rank, check_shape
from ferrule.onnx._ops.heads import (
    check_pasts,
    default_scale,
    keys_before,
    merge_heads,
    per_score,
    split_heads,
)
from ferrule.onnx._ops.matmul import matmul
from ferrule.onnx._registry import Output, converter


@converter(
    "com.microsoft.MultiHeadAttention",
    index_inputs=["key_padding_mask"],
    outputs=[Output(shape=3), Output(shape=4), Output(shape=4), "qk"],
    caches={6: 1, 7: 2},
)
def multi_head_attention(
    query: Array,
    key: Array | None = None,
    value: Array | None = None,
    bias: Array | None = None,
    key_padding_mask: Array | None = None,
    attention_bias: Array | None = None,
    past_key: Array | None = None,
    past_value: Array | None = None,
    past_sequence_length: None = None,
    cache_indirection: None = None,
    *,
    num_heads: int,
    mask_filter_value: float = -10000.0,
    scale: float = 0.0,
    unidirectional: Literal[0, 1] = 0,
) -> tuple[Array, Array, Array]:
    check_pasts(past_key, past_value)
    q, k, v = _heads(query, key, value, num_heads)
    if bias is not None:
        sizes = [num_heads * x.shape[3] for x in (q, k, v)]
        check_shape("bias", bias, (sum(sizes),))
        biases = [reshape(x, (num_heads, 1, -1)) for x in split_axis(bias, 0, sizes)]
        q = q + biases[0]
        if key is None or key.ndim != 4:  # Those of rank 4 are a cache, and have had their biases.
            k, v = k + biases[1], v + biases[2]
    if unidirectional and q.shape[2] != 1 and q.shape[2] != k.shape[2]:
        raise ArgumentError(
            f"unidirectional needs a key for each of {q.shape[2]} queries, not {k.shape[2]} keys"
        )
    k, v = kv_cache.appended(past_key, k, 2), kv_cache.appended(past_value, v, 2)
    masks = key_padding_mask, mask_filter_value, attention_bias
    return _attend(q, k, v, *masks, scale, unidirectional), k, v


@converter(
    "com.microsoft.Attention",
    index_inputs=["mask_index"],
    outputs=[Output(shape=3), Output(shape=5)],
    caches={4: 1},
)
def projected_attention(
    x: Array,
    weights: Array,
    bias: Array | None = None,
    mask_index: Array | None = None,
    past: Array | None = None,
    attention_bias: Array | None = None,
    past_sequence_length: None = None,
    *,
    outputs: int,
    num_heads: int,
    do_rotary: Literal[0] = 0,
    mask_filter_value: float = -10000.0,
    past_present_share_buffer: Literal[0] = 0,
    qkv_hidden_sizes: Ints | None = None,
    rotary_embedding_dim: int = 0,  # It has a meaning only with `do_rotary`.
    scale: float = 0.0,
    unidirectional: Literal[0, 1] = 0,
) -> tuple[Array, Array | None]:
    check_rank("the input", x, 3)
    check_rank("weights", weights, 2)
    check_shape("bias", bias, weights.shape[1:])
    packed = matmul(x, weights) if bias is None else matmul(x, weights) + bias
    masks = mask_index, mask_filter_value, attention_bias
    return packed_attention(
        packed, qkv_hidden_sizes, num_heads, past, outputs > 1, masks, scale, unidirectional
    )


def packed_attention(
    packed: Array,
    sizes: Ints | None,
    num_heads: int,
    past: Array | None,
    has_present: bool,
    masks: tuple[Array | None, float, Array | None],
    scale: float,
    unidirectional: int,
) -> tuple[Array, Array | None]:
    """What follows the projection. The cache holds the keys and the values, stacked."""
    width = packed.shape[2]
    sizes = sizes or [width // 3] * 3
    if len(sizes) != 3 or min(sizes) < 1 or sum(sizes) != width:
        raise ArgumentError(f"cannot split weights of {width} columns into Q, K and V as {sizes}")
    parts = zip("QKV", split_axis(packed, 2, sizes), strict=True)
    q, k, v = (split_heads(name, part, num_heads) for name, part in parts)
    present = None
    if past is not None or has_present:
        present = kv_cache.appended(past, stack([k, v]), 3)
        k, v = unstack(present)
    return _attend(q, k, v, *masks, scale, unidirectional), present


def _heads(query: Array, key: Array | None, value: Array | None, heads: int) -> list[Array]:
    if key is None and value is None:
        return _unpacked("query, with no key,", query, heads, 3)
    if key is None:
        raise ArgumentError("it has a value, but no key")
    q = split_heads("query", query, heads)
    if value is None:
        return [q, *_unpacked("key, with no value,", key, heads, 2)]
    if key.ndim != 4:
        return [q, split_heads("key", key, heads), split_heads("value", value, heads)]
    check_shape("key", key, (q.shape[0], heads, key.shape[2], q.shape[3]))
    check_rank("value", value, 4)
    return [q, key, value]


def _unpacked(name: str, x: Array, heads: int, count: int) -> list[Array]:
    check_rank(name, x, 5)
    check_shape(name, x, (*x.shape[:2], heads, count, x.shape[4]))
    return list(unstack(permute_dims(x, (3, 0, 2, 1, 4))))


def _attend(
    q: Array,
    k: Array,
    v: Array,
    mask: Array | None,
    filter_value: float,
    bias: Array | None,
    scale: float,
    causal: int,
) -> Array:
    """A key that the mask hides has `filter_value` added to its score, so it is not quite gone."""
    keys = k.shape[2]
    if bias is not None:
        check_rank("attention_bias", bias, 4)
        check_shape("attention_bias", bias, (*bias.shape[:2], q.shape[2], keys))
    if mask is not None:
        if math.isfinite(filter_value):
            filter_value = max(filter_value, finfo(q.dtype).min)
        hidden = full((), filter_value, dtype=q.dtype)
        penalty = where(_kept(as_indices("the mask", mask), q, keys), 0, hidden)
        bias = penalty if bias is None else bias + penalty
    bias = per_score("attention_bias", bias, q, keys)
    y = ops.sdpa(q, k, v, bias, None, None, scale=scale or default_scale(q), causal=causal)
    return merge_heads(y)


def _kept(mask: Array, q: Array, keys: int) -> Array:
    """Which keys each query sees, with rank 4.

    A vector has each batch's end, then either its start or offsets that only a GPU kernel reads.
    """
    batch, _, count, _ = q.shape
    if mask.ndim == 1:
        check_shape("the mask", mask, (batch,), (2 * batch,), (3 * batch + 2,))
        kept = keys_before(mask[:batch], keys)
        return kept & ~keys_before(mask[batch:], keys) if mask.size == 2 * batch else kept
    if mask.ndim == 4 and mask.shape[2] == mask.shape[3] >= keys:  # For every pair of positions.
        check_shape("the mask", mask, (batch, 1, *mask.shape[2:]))
        return mask[:, :, keys - count : keys, :keys] > 0
    check_shape("the mask", mask, (batch, keys), (batch, count, keys), (batch, 1), (1, 1))
    return (mask[:, None, None] if mask.ndim == 2 else mask[:, None]) > 0
