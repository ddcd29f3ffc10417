"""Scaled dot-product attention and its gradients."""

import math
from typing import Any

from ferrule._array import reductions
from ferrule._array.creation import arange
from ferrule._array.elementwise import where
from ferrule._array.manipulation import reshape
from ferrule._array.rearranging import repeat
from ferrule._core import Array, ops
from ferrule.torch._aten.registry import converter, to_opmath
from ferrule.torch._common.tensors import Layout


def _scale(q: Array, given: float | None) -> float:
    return 1 / math.sqrt(q.shape[-1]) if given is None else given


def _repeat_kv(x: Array, q: Array) -> Array:
    """In grouped-query attention, several query heads share one head of keys and values."""
    return to_opmath(x if x.shape[1] == q.shape[1] else repeat(x, q.shape[1] // x.shape[1], axis=1))  # type: ignore[no-any-return]


def _scores(q: Array, k: Array, is_causal: bool, bias: Array | None, scale: float) -> Array:
    scores = ops.matmul(q, k.mT) * scale
    if is_causal:
        rows, columns = (arange(length, device=q.device) for length in scores.shape[-2:])
        scores = where(columns <= rows[:, None], scores, -math.inf)
    return scores if bias is None else scores + to_opmath(bias)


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
    """Return the output and each row's logsumexp. A fully masked row gives zeros."""
    if dropout:
        return NotImplemented
    scores = _scores(to_opmath(q), _repeat_kv(k, q), is_causal, bias, _scale(q, scale))
    output = ops.matmul(ops.softmax(scores, axis=3), _repeat_kv(v, q))
    row_max = reductions.max(scores, axis=3, keepdims=True)
    logsumexp = row_max + ops.log(reductions.sum(ops.exp(scores - row_max), axis=3, keepdims=True))
    if bias is None:
        return output, logsumexp
    if is_causal:
        is_masked = row_max == -math.inf
    else:  # Nothing but the softmax then reads the scores, so the three steps can fuse.
        is_masked = reductions.max(bias, axis=-1, keepdims=True) == -math.inf
    return where(is_masked, 0, output), where(is_masked, 0, logsumexp)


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
