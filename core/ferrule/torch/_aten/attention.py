"""Scaled dot-product attention and its gradients."""

import math
from collections.abc import Sequence
from typing import Any

from ferrule import _core
from ferrule._array import reductions
from ferrule._array.creation import arange
from ferrule._array.elementwise import where
from ferrule._array.manipulation import reshape, unbroadcast
from ferrule._array.rearranging import repeat
from ferrule._base.dtypes import bool_
from ferrule._core import Array, Device, ops
from ferrule.torch._aten.registry import converter, to_opmath
from ferrule.torch._common.tensors import Layout


def _scale(q: Array, given: float | None) -> float:
    return 1 / math.sqrt(q.shape[-1]) if given is None else given


def _repeat_kv(x: Array, q: Array) -> Array:
    """In grouped-query attention, several query heads share one head of keys and values."""
    return to_opmath(x if x.shape[1] == q.shape[1] else repeat(x, q.shape[1] // x.shape[1], axis=1))  # type: ignore[no-any-return]


def _causal_mask(queries: int, keys: int, device: Device) -> Array:
    return arange(keys, device=device) <= arange(queries, device=device)[:, None]


def _scores(q: Array, k: Array, is_causal: bool, bias: Array | None, scale: float) -> Array:
    scores = ops.matmul(q, k.mT) * scale
    if is_causal:
        scores = where(_causal_mask(q.shape[2], k.shape[2], q.device), scores, -math.inf)
    return scores if bias is None else scores + to_opmath(bias)


def fits_sdpa(q: Sequence[int], k: Sequence[int], v: Sequence[int]) -> bool:
    """Whether these shapes need no broadcasting but that of grouped heads, and have keys."""
    return (
        2 <= len(q) == len(k) <= 4
        and all(length > 0 for length in k)
        and (q[:-3], k[:-1]) == (k[:-3], v[:-1])
        and (len(q) == 2 or q[-3] % k[-3] == 0)
    )


def _is_fully_masked(mask: Array, is_causal: bool, queries: int, keys: int) -> Array:
    is_hidden = ~mask if mask.dtype is bool_ else mask == -math.inf
    if is_causal:
        is_hidden = is_hidden | ~_causal_mask(queries, keys, mask.device)
    return reductions.all(is_hidden, axis=-1, keepdims=True)


def _sdpa(q: Array, k: Array, v: Array, mask: Array | None, is_causal: bool, scale: float) -> Array:
    """The result has four axes. A fully masked row gives zeros, but any other NaN stays."""
    if mask is not None and mask.dtype not in (bool_, q.dtype):
        q, k, v, mask = map(to_opmath, (q, k, v, mask))
    q, k, v = (_core.broadcast_to(x, (1, 1, *x.shape)[-4:]) for x in (q, k, v))
    queries = q.shape[2]
    if mask is not None:
        mask = _core.broadcast_to(mask, (*q.shape[:3], k.shape[2]))
    if is_causal and 0 < queries < k.shape[2]:  # Torch's queries are the first keys, not the last.
        k, v = k[:, :, :queries], v[:, :, :queries]
        mask = None if mask is None else mask[..., :queries]
    bias, keep = (None, mask) if mask is not None and mask.dtype is bool_ else (mask, None)
    output = ops.sdpa(q, k, v, bias, keep, None, scale=scale, causal=int(is_causal))
    if mask is None:
        return output
    return where(_is_fully_masked(unbroadcast(mask), is_causal, queries, k.shape[2]), 0, output)


def attention_without_gradients(
    _: Layout,
    q: Array,
    k: Array,
    v: Array,
    mask: Array | None,
    dropout: float,
    is_causal: bool,
    scale: float | None,
    __: bool,
) -> Any:
    """`scaled_dot_product_attention` itself, which saves nothing for a backward pass."""
    if dropout or not fits_sdpa(q.shape, k.shape, v.shape):
        return NotImplemented
    return _sdpa(q, k, v, mask, is_causal, _scale(q, scale))


@converter("_scaled_dot_product_flash_attention_for_cpu")
def _attention(
    _: Layout,
    q: Array,
    k: Array,
    v: Array,
    dropout: float,
    is_causal: bool,
    bias: Array | None,
    scale: float | None,
) -> Any:
    """Also return each row's logsumexp, which a graph computes only for a backward pass."""
    if dropout or not fits_sdpa(q.shape, k.shape, v.shape):
        return NotImplemented
    scale = _scale(q, scale)
    scores = _scores(to_opmath(q), _repeat_kv(k, q), is_causal, bias, scale)
    row_max = reductions.max(scores, axis=3, keepdims=True)
    logsumexp = row_max + ops.log(reductions.sum(ops.exp(scores - row_max), axis=3, keepdims=True))
    return _sdpa(q, k, v, bias, is_causal, scale), where(row_max == -math.inf, 0, logsumexp)


@converter("_scaled_dot_product_flash_attention_for_cpu_backward")
def _attention_backward(
    _: Layout,
    grad: Array,
    q: Array,
    k: Array,
    v: Array,
    output: Array,
    logsumexp: Array,
    __: float,
    is_causal: bool,
    bias: Array | None,
    scale: float | None,
) -> tuple[Array, Array, Array]:
    def sum_over_group(x: Array) -> Array:
        return reductions.sum(reshape(x, (*k.shape[:2], -1, *x.shape[2:])), axis=2)

    grad, q, scale = to_opmath(grad), to_opmath(q), _scale(q, scale)
    keys, values = _repeat_kv(k, q), _repeat_kv(v, q)
    weights = ops.exp(_scores(q, keys, is_causal, bias, scale) - logsumexp[..., None])
    delta = reductions.sum(grad * to_opmath(output), axis=3, keepdims=True)
    grad_scores = weights * (ops.matmul(grad, values.mT) - delta) * scale
    return (
        ops.matmul(grad_scores, keys),
        sum_over_group(ops.matmul(grad_scores.mT, q)),
        sum_over_group(ops.matmul(weights.mT, grad)),
    )
