"""The attention and rotary embedding of `ferrule.nn`."""

import math
from typing import Any

from ferrule import _core
from ferrule._array.arguments import (
    Shape,
    check_same_device,
    checked_array,
    checked_int,
    checked_matrices,
    checked_real,
)
from ferrule._array.creation import zeros
from ferrule._array.gather import as_indices
from ferrule._array.inspection import result_type
from ferrule._array.manipulation import broadcast_shapes, broadcast_to, reshape, unbroadcast
from ferrule._base import dtypes
from ferrule._base.errors import ArgumentError, DTypeError
from ferrule._core import Array, ops

_NAME = "scaled_dot_product_attention"


def rope(x: Array, cos: Array, sin: Array, *, interleaved: bool = False) -> Array:
    """Rotary position embedding: rotate R pairs of elements along the last axis of x, (..., D).

    cos and sin are (..., R), with 2 R <= D, and broadcast against the other axes of x. Pair i is
    the elements i and R + i, as in Llama, or if `interleaved` 2 i and 2 i + 1, as in GPT-J.
    Elements from 2 R on are unchanged.
    """
    return ops.rope(x, cos, sin, interleaved=int(bool(interleaved)))


def scaled_dot_product_attention(
    query: Array,
    key: Array,
    value: Array,
    attn_mask: Array | None = None,
    *,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
    window: int | None = None,
    softcap: float | None = None,
    lengths: Array | None = None,
) -> Array:
    """softmax(query @ key.mT * scale + attn_mask) @ value, as in PyTorch.

    query is (..., H, L, E), key is (..., H, S, E) and value is (..., H, S, V). The axes before the
    last two broadcast, and may be absent. A query that sees no key gives zeros.

    attn_mask: broadcasts to (..., H, L, S). A bool is true where a query sees a key.
    is_causal: a query sees the keys up to its position. Query i is at position i, even if L != S,
        unless `lengths` is given.
    scale: 1 / sqrt(E) by default.
    enable_gqa: key and value may have G heads, each for H / G consecutive heads of query.
    window: with is_causal, a query sees only this many keys, ending at its position.
    softcap: scores become softcap * tanh(scores / softcap), before the mask.
    lengths: how many keys of a KV cache are valid, as integers that broadcast to the axes before H.
        They are clamped to [0, S]. The queries are the last valid keys, so query i is at position
        max(lengths - L, 0) + i. The unused values must be finite.
    """
    _check_arrays(query, key, value, attn_mask, lengths)
    batch, heads, groups = _batch_and_heads(query, key, value, enable_gqa)
    (queries, size), (keys, width) = query.shape[-2:], value.shape[-2:]
    rank = max(query.ndim, key.ndim, value.ndim)
    shape = (*batch, heads, queries, width)[-rank:]
    attrs: dict[str, Any] = {
        "scale": 1 / math.sqrt(size) if scale is None else checked_real(_NAME, "scale", scale),
        "softcap": _checked_softcap(softcap),
        "causal": int(bool(is_causal)),
        "window": _checked_window(window, is_causal),
        "zero_masked_rows": int(any(x is not None for x in (attn_mask, lengths, window))),
    }
    if attn_mask is not None:
        _check_broadcasts("attn_mask", attn_mask, (*shape[:-1], keys), "the scores")
    if lengths is not None:
        _check_broadcasts("lengths", lengths, batch, "the axes before the heads")
    if keys == 0 or 0 in shape:
        return zeros(shape, dtype=query.dtype, device=query.device)

    is_bias = attn_mask is not None and attn_mask.dtype is not dtypes.bool_
    dtype = result_type(query, attn_mask) if is_bias and attn_mask is not None else query.dtype
    q = _batched(_core.cast(query, dtype), batch, (heads, queries, size))
    k = _batched(_core.cast(key, dtype), batch, (groups, keys, size))
    v = _batched(_core.cast(value, dtype), batch, (groups, keys, width))
    mask = attn_mask
    if mask is not None:
        mask = _core.cast(unbroadcast(mask), dtype) if is_bias else mask
        mask = _batched(mask, batch, (heads, queries, keys))
    if lengths is not None:
        lengths = _batched(as_indices(_NAME, lengths), batch, ())
    elif is_causal and queries < keys:  # The op would align the queries with the last keys.
        k, v = k[:, :, :queries], v[:, :, :queries]
        mask = None if mask is None else mask[..., :queries]
    bias, keep = (mask, None) if is_bias else (None, mask)
    out = ops.sdpa(q, k, v, bias, keep, lengths, **attrs)
    return reshape(_core.cast(out, query.dtype), shape)


def _check_arrays(
    query: Array, key: Array, value: Array, mask: Array | None, lengths: Array | None
) -> None:
    for x in (query, key, value):
        checked_matrices(_NAME, x)
    for other in (key, value, mask, lengths):
        if other is not None:
            check_same_device(_NAME, query, checked_array(_NAME, other))
    if not (_is_real_float(query) and query.dtype is key.dtype is value.dtype):
        raise DTypeError(
            f"{_NAME}: query, key and value must have one real float dtype, not {query.dtype}, "
            f"{key.dtype} and {value.dtype}"
        )
    if mask is not None and not (mask.dtype is dtypes.bool_ or _is_real_float(mask)):
        raise DTypeError(f"{_NAME}: attn_mask must be bool or a real float, not {mask.dtype}")
    if lengths is not None and not dtypes.is_integer(lengths.dtype):
        raise DTypeError(f"{_NAME}: lengths must be integers, not {lengths.dtype}")
    size = query.shape[-1]
    if size == 0 or key.shape[-1] != size or key.shape[-2] != value.shape[-2]:
        raise ArgumentError(
            f"{_NAME}: query, key and value must be (..., L, E), (..., S, E) and (..., S, V) with "
            f"E > 0, not {query.shape}, {key.shape} and {value.shape}"
        )


def _is_real_float(x: Array) -> bool:
    return dtypes.is_floating(x.dtype) and not dtypes.is_complex(x.dtype)


def _batch_and_heads(
    query: Array, key: Array, value: Array, enable_gqa: bool
) -> tuple[Shape, int, int]:
    """Return the axes before the heads, the heads of the result, and those of key and value."""
    try:
        *shared, groups = broadcast_shapes(key.shape[:-2], value.shape[:-2], (1,))
        batch = broadcast_shapes(query.shape[:-3], tuple(shared))
    except ArgumentError:
        raise ArgumentError(
            f"{_NAME}: the leading axes of query, key and value do not broadcast: {query.shape}, "
            f"{key.shape} and {value.shape}"
        ) from None
    heads = query.shape[-3] if query.ndim > 2 else 1
    if groups in (heads, 1) or (enable_gqa and groups > 0 and heads % groups == 0):
        return batch, heads, groups
    if heads == 1:
        return batch, groups, groups
    raise ArgumentError(
        f"{_NAME}: query has {heads} heads and key has {groups}; they must be equal or, with "
        "enable_gqa=True, the first a multiple of the second"
    )


def _checked_softcap(softcap: float | None) -> float:
    if softcap is not None and not 0 < checked_real(_NAME, "softcap", softcap) < math.inf:
        raise ArgumentError(f"{_NAME}: softcap must be positive and finite, not {softcap}")
    return softcap or 0.0


def _checked_window(window: int | None, is_causal: bool) -> int:
    if window is None:
        return 0
    if checked_int(_NAME, "window", window) < 1:
        raise ArgumentError(f"{_NAME}: window must be at least 1, not {window}")
    if not is_causal:
        raise ArgumentError(f"{_NAME}: window needs is_causal=True")
    return int(window)


def _check_broadcasts(name: str, x: Array, shape: Shape, target: str) -> None:
    pairs = zip(reversed(x.shape), reversed(shape), strict=False)
    if x.ndim > len(shape) or any(given not in (wanted, 1) for given, wanted in pairs):
        raise ArgumentError(
            f"{_NAME}: {name} has shape {x.shape}, which does not broadcast to {target}, {shape}"
        )


def _batched(x: Array, batch: Shape, rest: Shape) -> Array:
    """Broadcast x to (*batch, *rest), with the batch as one axis. A copy repeats none of `rest`."""
    x = broadcast_to(x, (*batch, *rest))
    if len(batch) == 1:
        return x
    own = unbroadcast(x).shape[len(batch) :]
    count = math.prod(batch)
    flat = reshape(broadcast_to(unbroadcast(x), (*batch, *own)), (count, *own))
    return broadcast_to(flat, (count, *rest))
