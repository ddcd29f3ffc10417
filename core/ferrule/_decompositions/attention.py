"""Attention and rotary embedding."""

import functools
import math

from ferrule import _core
from ferrule._array.creation import arange
from ferrule._array.elementwise import clip, isnan, where
from ferrule._array.manipulation import broadcast_to, concat, reshape, stack, unbroadcast
from ferrule._array.reductions import max as max_of
from ferrule._base.dtypes import working_dtype
from ferrule._core import Array, ops
from ferrule._decompositions.registry import decomposition


def _masked(scores: Array, bias: Array | None, keep: Array | None) -> Array:
    scores = scores if keep is None else where(keep, scores, -math.inf)
    return scores if bias is None else scores + bias


@decomposition
def attention(
    q: Array, k: Array, v: Array, bias: Array | None, keep: Array | None, *, scale: float
) -> Array:
    scores = _masked(ops.matmul(q, k.mT) * scale, bias, keep)
    return ops.matmul(ops.softmax(scores, axis=scores.ndim - 1), v)


def _visible(
    q: Array, keys: int, keep: Array | None, lengths: Array | None, causal: int, window: int
) -> Array | None:
    """Which keys each query sees, as a mask that broadcasts to the scores. None is all."""
    queries = q.shape[2]
    masks = [] if keep is None else [unbroadcast(keep)]
    if lengths is None and not (causal or window):  # Comparing the lengths would add a guard.
        return masks[0] if masks else None
    columns = arange(keys, device=q.device)
    positions = arange(queries, device=q.device)[:, None]
    if lengths is None:
        positions = positions + max(keys - queries, 0)
    else:
        counts = reshape(clip(lengths, 0, keys), (-1, 1, 1, 1))
        positions = positions + ops.maximum(counts - queries, 0)
        masks.append(columns < counts)
    if causal and queries > 1:
        masks.append(columns <= positions)
    if window:
        masks.append(columns > positions - window)
    return functools.reduce(ops.bitwise_and, masks) if masks else None


@decomposition(takes_half=True)  # A device may have `attention` in half precision.
def sdpa(
    q: Array,
    k: Array,
    v: Array,
    bias: Array | None,
    keep: Array | None,
    lengths: Array | None,
    *,
    scale: float,
    softcap: float,
    causal: int,
    window: int,
    zero_nan_weights: int,
    zero_masked_rows: int,
) -> Array:
    """The heads of a group become more rows of queries, so that no key or value is repeated."""
    (batch, heads, queries, size), (_, groups, keys, _) = q.shape, k.shape
    rows = batch, groups, heads // groups * queries

    def per_score(x: Array) -> Array:
        x = unbroadcast(broadcast_to(x, (batch, heads, queries, keys)))
        if x.shape[1] == 1:  # One group's rows then serve every group.
            x = broadcast_to(x, (x.shape[0], heads // groups, queries, keys))
            return broadcast_to(reshape(x, (x.shape[0], 1, rows[2], keys)), (*rows, keys))
        return reshape(broadcast_to(x, (batch, heads, queries, keys)), (*rows, keys))

    visible = _visible(q, keys, keep, lengths, causal, window)
    bias, keep = (None if x is None else per_score(x) for x in (bias, visible))
    q = reshape(q, (*rows, size))
    if softcap or zero_nan_weights or zero_masked_rows:
        dtype = q.dtype
        q, k, v = (_core.cast(x, working_dtype(dtype)) for x in (q, k, v))
        scores = ops.matmul(q, k.mT) * scale
        scores = _masked(ops.tanh(scores / softcap) * softcap if softcap else scores, bias, keep)
        weights = ops.softmax(scores, axis=3)
        if zero_nan_weights:
            weights = where(isnan(weights), 0, weights)
        elif zero_masked_rows:
            weights = where(max_of(scores, axis=3, keepdims=True) == -math.inf, 0, weights)
        out = _core.cast(ops.matmul(weights, v), dtype)
    else:
        out = ops.attention(q, k, v, bias, keep, scale=scale)
    return reshape(out, (batch, heads, queries, v.shape[3]))


@decomposition
def rope(x: Array, cos: Array, sin: Array, *, interleaved: int) -> Array:
    pairs = cos.shape[-1]
    if interleaved:
        a, b = x[..., 0 : 2 * pairs : 2], x[..., 1 : 2 * pairs : 2]
    else:
        a, b = x[..., :pairs], x[..., pairs : 2 * pairs]
    parts = [a * cos - b * sin, b * cos + a * sin]
    if interleaved:
        parts = [reshape(stack(parts, axis=-1), (*x.shape[:-1], 2 * pairs))]
    if 2 * pairs < x.shape[-1]:
        parts.append(x[..., 2 * pairs :])
    return concat(parts, axis=-1) if len(parts) > 1 else parts[0]
