"""ONNX's Attention."""

import functools
import math
from typing import Any, Literal

from ferrule import _core
from ferrule._array import reductions
from ferrule._array.creation import arange, zeros
from ferrule._array.elementwise import where
from ferrule._array.manipulation import pad, reshape, unbroadcast
from ferrule._base.dtypes import bool_, float64
from ferrule._base.errors import ArgumentError
from ferrule._core import Array, ops
from ferrule.onnx._limits import checked_size
from ferrule.onnx._ops import kv_cache
from ferrule.onnx._ops.common import check_rank, check_shape, upcast_if_supported
from ferrule.onnx._ops.heads import (
    check_pasts,
    default_scale,
    keys_before,
    merge_heads,
    per_score,
    query_positions,
    split_heads,
)
from ferrule.onnx._registry import converter
from ferrule.onnx._tensors import DTYPE_CODES


@converter("Attention", since=23, caches={4: 1, 5: 2})
def attention(
    query: Array,
    key: Array,
    value: Array,
    attn_mask: Array | None = None,
    past_key: Array | None = None,
    past_value: Array | None = None,
    nonpad_kv_seqlen: Array | None = None,
    *,
    outputs: int,
    is_causal: Literal[0, 1] = 0,
    kv_num_heads: int | None = None,
    left_window_size: int = -1,
    q_num_heads: int | None = None,
    qk_matmul_output_mode: Literal[0, 1, 2, 3] = 0,
    right_window_size: int = -1,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: Literal[1, 10, 11, 16] = 1,
) -> tuple[Array, ...]:
    """A query that sees no key gives zeros. `softmax_precision` never lowers the precision."""
    if min(left_window_size, right_window_size) < -1:
        raise ArgumentError("left_window_size and right_window_size must be at least -1")
    check_pasts(past_key, past_value)
    if past_key is not None and nonpad_kv_seqlen is not None:
        raise ArgumentError("it takes a past or nonpad_kv_seqlen, but not both")
    q = _heads("Q", query, query.ndim, q_num_heads)
    new_key = _heads("K", key, query.ndim, kv_num_heads)
    present_key = kv_cache.appended(past_key, new_key, 2)
    present_value = kv_cache.appended(past_value, _heads("V", value, query.ndim, kv_num_heads), 2)
    (batch, _, count, _), keys, lengths = q.shape, present_key.shape[2], nonpad_kv_seqlen
    check_shape("nonpad_kv_seqlen", lengths, (batch,))

    is_wide = softmax_precision == DTYPE_CODES[float64]
    dtype = float64 if is_wide else _core.promote(q.dtype, value.dtype)
    q, k, v = (_core.cast(x, dtype) for x in (q, present_key, present_value))
    bias, keep = _bias_and_keep(attn_mask, q, keys)
    left, right = left_window_size, 0 if is_causal else right_window_size
    first = keys - new_key.shape[2] if lengths is None else lengths - count
    in_window = _all_of(*_window(query_positions(count, first), keys, left, right))

    options: dict[str, Any] = {
        "scale": default_scale(q) if scale is None else scale,
        "softcap": max(softcap, 0),
    }
    # `sdpa` takes the queries to be the last keys. Each then sees at least its own.
    is_aligned = lengths is None and (
        in_window is None or (right <= 0 and new_key.shape[2] == count)
    )
    if is_aligned:
        options |= {"causal": int(right == 0), "window": left + 1}
    shown = per_score("attn_mask", keep if is_aligned else _all_of(keep, in_window), q, keys)
    if keys == 0:
        y = zeros((*q.shape[:3], v.shape[3]), dtype=dtype)
    else:
        y = ops.sdpa(q, k, v, per_score("attn_mask", bias, q, keys), shown, lengths, **options)

    visible = _all_of(
        keep,
        in_window,
        None if bias is None else bias != -math.inf,
        None if lengths is None else keys_before(lengths, keys),
    )
    if visible is not None and (attn_mask is not None or not is_aligned):
        y = where(reductions.any(visible, axis=-1, keepdims=True), y, 0)
    y = _core.cast(merge_heads(y) if query.ndim == 3 else y, query.dtype)
    if outputs < 4:
        return y, present_key, present_value
    scores = _scores(q, k, bias, visible, options["scale"], softcap, qk_matmul_output_mode)
    return y, present_key, present_value, _core.cast(scores, query.dtype)


def _heads(name: str, x: Array, rank: int, heads: int | None) -> Array:
    if rank == 3:
        if heads is None:
            raise ArgumentError("inputs of rank 3 need q_num_heads and kv_num_heads")
        return split_heads(name, x, heads)
    check_rank(name, x, 4)
    if heads is not None and heads != x.shape[1]:
        raise ArgumentError(f"{name}, of shape {x.shape}, does not have {heads} heads")
    return x


def _bias_and_keep(mask: Array | None, q: Array, keys: int) -> tuple[Array | None, Array | None]:
    """A mask that is shorter than the keys hides the rest. Neither result is broadcast."""
    if mask is None:
        return None, None
    is_bool = mask.dtype is bool_
    mask = mask if is_bool else _core.cast(mask, q.dtype)
    if mask.ndim and mask.shape[-1] < keys:
        mask = pad(mask, [(0, keys - mask.shape[-1])], False if is_bool else -math.inf)
    mask = unbroadcast(per_score("attn_mask", mask, q, keys))
    return (None, mask) if is_bool else (mask, None)


def _window(positions: Array, keys: int, left: int, right: int) -> list[Array]:
    bounds = [arange(keys) >= positions - left] if left >= 0 else []
    return [*bounds, arange(keys) <= positions + right] if right >= 0 else bounds


def _all_of(*masks: Array | None) -> Array | None:
    given = [mask for mask in masks if mask is not None]
    return functools.reduce(ops.bitwise_and, given) if given else None


def _scores(
    q: Array,
    k: Array,
    bias: Array | None,
    visible: Array | None,
    scale: float,
    softcap: float,
    mode: int,
) -> Array:
    """The output for debugging, which `sdpa` does not keep. Each mode is a step further."""
    (batch, heads, count, size), (_, groups, keys, _) = q.shape, k.shape
    shape = checked_size((batch, heads, count, keys), q.dtype)
    grouped = reshape(upcast_if_supported(q), (batch, groups, heads // groups * count, size))
    scores = reshape(grouped @ upcast_if_supported(k).mT, shape) * scale
    if mode >= 1 and softcap > 0:
        scores = ops.tanh(scores / softcap) * softcap
    if mode >= 2:
        scores = scores if bias is None else scores + bias
        scores = scores if visible is None else where(visible, scores, -math.inf)
    if mode == 3:
        scores = ops.softmax(scores, axis=3)
        scores = scores if visible is None else where(visible, scores, 0)
    return scores
