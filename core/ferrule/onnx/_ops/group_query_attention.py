"""onnxruntime's GroupQueryAttention, the attention of the decoders that its builder writes."""

from collections.abc import Mapping
from typing import Any, Literal

from ferrule._array.creation import arange, zeros
from ferrule._array.elementwise import where
from ferrule._array.gather import as_indices, take_along_axis
from ferrule._array.manipulation import broadcast_to, pad, reshape, split_axis, unbroadcast
from ferrule._base.errors import ArgumentError
from ferrule._core import Array, ops
from ferrule.onnx._ops import kv_cache
from ferrule.onnx._ops.common import along_axis, check_rank, check_shape
from ferrule.onnx._ops.heads import (
    check_pasts,
    default_scale,
    keys_before,
    merge_heads,
    per_score,
    query_positions,
    split_heads,
)
from ferrule.onnx._ops.rotary import angles_at, consecutive
from ferrule.onnx._registry import Output, converter

_OUT_OF_RANGE = 2**31  # As a row of any cache, whose length is an int32.


def _unsupported_window(_: object, attributes: Mapping[str, Any]) -> str:
    window = attributes.get("local_window_size", -1)
    if window == -1:
        return (
            "sliding_window_cache but no window" if attributes.get("sliding_window_cache") else ""
        )
    if not isinstance(window, int) or window < 1:
        return f"local_window_size={window!r}"
    return "" if attributes.get("causal", 1) else "local_window_size and causal=0"


@converter(
    "com.microsoft.GroupQueryAttention",
    host_inputs=["total_sequence_length"],
    index_inputs=["seqlens_k"],
    unsupported_form=_unsupported_window,
    outputs=[Output(shape=3), Output(shape=4), Output(shape=4), "output_qk"],
    caches={3: 1, 4: 2},
)
def group_query_attention(
    query: Array,
    key: Array | None,
    value: Array | None,
    past_key: Array | None,
    past_value: Array | None,
    seqlens_k: Array,
    total_sequence_length: int,
    cos_cache: Array | None = None,
    sin_cache: Array | None = None,
    position_ids: Array | None = None,
    attention_bias: Array | None = None,
    head_sink: Array | None = None,
    k_scale: None = None,
    v_scale: None = None,
    q_norm_weight: Array | None = None,
    k_norm_weight: Array | None = None,
    query_seqlens: None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    causal: Literal[0, 1] = 1,
    do_rotary: Literal[0, 1] = 0,
    k_norm_epsilon: float | None = None,
    k_quant_type: Literal["NONE"] = "NONE",
    kv_cache_bit_width: Literal[0] = 0,
    local_window_size: int = -1,
    q_norm_epsilon: float | None = None,
    qk_norm_epsilon: float = 1e-6,
    qk_output: Literal[0] = 0,
    rotary_interleaved: Literal[0, 1] = 0,
    scale: float = 0.0,
    sliding_window_cache: Literal[0, 1] = 0,
    smooth_softmax: Literal[-1, 0, 1] = -1,
    softcap: float = 0.0,
    v_quant_type: Literal["NONE"] = "NONE",
) -> tuple[Array, Array, Array]:
    """Batch b has `seqlens_k[b] + 1` tokens. Any new tokens beyond those are padding."""
    q, k, v = _heads(query, key, value, num_heads, kv_num_heads)
    (batch, _, count, _), total = q.shape, total_sequence_length
    check_shape("seqlens_k", seqlens_k, (batch,), (batch, 1), *[()] * (batch == 1))
    lengths = reshape(as_indices("seqlens_k", seqlens_k), batch) + 1
    starts = where(lengths > 0, ops.maximum(lengths - count, 0), _OUT_OF_RANGE)

    if q_norm_weight is not None or k_norm_weight is not None:
        q = _normalized("q_norm_weight", q, q_norm_weight, q_norm_epsilon or qk_norm_epsilon)
        k = _normalized("k_norm_weight", k, k_norm_weight, k_norm_epsilon or qk_norm_epsilon)
    if do_rotary:
        if cos_cache is None or sin_cache is None:
            raise ArgumentError("do_rotary needs the inputs cos_cache and sin_cache")
        cos, sin = angles_at(_positions(position_ids, starts, count, total), cos_cache, sin_cache)
        q, k = (
            ops.rope(x, cos[:, None], sin[:, None], interleaved=rotary_interleaved) for x in (q, k)
        )

    window, bias = max(local_window_size, 0), attention_bias
    if bias is not None:
        check_rank("attention_bias", bias, 4)
        check_shape("attention_bias", bias, (*bias.shape[:2], count, total))
    check_pasts(past_key, past_value)
    if sliding_window_cache:
        k, evicted, present_key = kv_cache.slid(past_key, k, starts, lengths, total, window)
        v, _, present_value = kv_cache.slid(past_value, v, starts, lengths, total, window)
        starts, lengths = starts - evicted, lengths - evicted
        bias = bias if bias is None else _columns_from(evicted, bias, k.shape[2])
    else:
        k = present_key = kv_cache.written(past_key, k, starts, total)
        v = present_value = kv_cache.written(past_value, v, starts, total)
    has_sink = head_sink is not None or smooth_softmax == 1
    if has_sink:
        k, v = kv_cache.with_zero_rows(past_key, k), kv_cache.with_zero_rows(past_value, v)
    bias = bias if bias is None else pad(bias, [(0, k.shape[2] - bias.shape[3])])
    bias = per_score("attention_bias", bias, q, k.shape[2])

    options: dict[str, Any] = {"scale": scale or default_scale(q), "softcap": softcap}
    if has_sink:
        check_shape("head_sink", head_sink, (num_heads,))
        sinks = zeros(num_heads, dtype=q.dtype) if head_sink is None else head_sink
        keep = _visible(query_positions(count, starts), lengths, k.shape[2], causal, window)
        bias, keep = _with_sink(q, bias, keep, sinks)
        y = ops.sdpa(q, k, v, bias, keep, None, **options)
    else:
        y = ops.sdpa(q, k, v, bias, None, lengths, causal=causal, window=window, **options)
        if window and count > 1:
            # Padding may see no key. Its NaN would reach every token through the next layer.
            y = where(query_positions(count, starts - lengths) < window - 1, y, 0)
    return merge_heads(y), present_key, present_value


def _heads(
    query: Array, key: Array | None, value: Array | None, heads: int, groups: int
) -> list[Array]:
    if groups < 1 or heads < 1 or heads % groups:
        raise ArgumentError(f"num_heads, {heads}, must be a multiple of kv_num_heads, {groups}")
    if key is None and value is None:
        packed = split_heads("the packed query", query, heads + 2 * groups)
        return split_axis(packed, 1, [heads, groups, groups])
    if key is None or value is None:
        raise ArgumentError("it needs both key and value, or neither")
    q = split_heads("query", query, heads)
    check_shape("key", key, (*query.shape[:2], groups * q.shape[3]))
    check_shape("value", value, key.shape)
    return [q, split_heads("key", key, groups), split_heads("value", value, groups)]


def _normalized(name: str, x: Array, weight: Array | None, epsilon: float) -> Array:
    if weight is None:
        raise ArgumentError("it needs both q_norm_weight and k_norm_weight, or neither")
    check_shape(name, weight, x.shape[3:])
    return ops.rms_norm(x, weight, eps=epsilon)


def _positions(position_ids: Array | None, starts: Array, count: int, total: int) -> Array:
    """Of a first prompt's `position_ids`, the op's definition reads only the first."""
    if position_ids is None:
        return consecutive(starts, count)
    check_shape("position_ids", position_ids, (starts.size, count))
    return consecutive(position_ids[:1, 0], count) if total == count else position_ids


def _columns_from(first: Array | int, bias: Array, keys: int) -> Array:
    """The bias of the keys from each batch's `first` on. Those past its end are never visible."""
    columns = query_positions(keys, first).mT
    return take_along_axis(bias, ops.minimum(columns, bias.shape[3] - 1), axis=3)


def _visible(positions: Array, lengths: Array, keys: int, causal: int, window: int) -> Array:
    keep = keys_before(lengths, keys)
    if causal:
        keep = keep & (arange(keys) <= positions)
    return keep & (arange(keys) > positions - window) if window else keep


def _with_sink(q: Array, bias: Array | None, keep: Array, sinks: Array) -> list[Array]:
    """The bias and the mask that make a sink of the last key, which is zeros, as is its value."""
    keys = keep.shape[3]
    is_sink = arange(keys) == keys - 1
    bias = where(is_sink, along_axis(sinks, 1, 4), 0 if bias is None else unbroadcast(bias))
    return [broadcast_to(x, (*q.shape[:3], keys)) for x in (bias, keep | is_sink)]
