"""Matrix products and attention."""

import math
from typing import Any

from ferrule._array import reductions
from ferrule._array.creation import arange
from ferrule._array.elementwise import where
from ferrule._array.manipulation import reshape
from ferrule._array.products import matmul
from ferrule._array.rearranging import repeat
from ferrule._base.dtypes import is_floating
from ferrule._core import Array, ops
from ferrule.torch._aten.table import converter, widened
from ferrule.torch._tensors import Layout


@converter("mm", "bmm", "mv", "dot")
def _product(_: Layout, a: Array, b: Array) -> Any:
    return matmul(a, b) if a.dtype is b.dtype else NotImplemented


@converter("addmm", "addmv", "baddbmm")
def _add_product(_: Layout, x: Array, a: Array, b: Array, beta: Any, alpha: Any) -> Any:
    """Half floats are computed in float32, since the product alone may overflow.

    A plain linear layer is the exception. It keeps the device's half-precision matmul, and needs no
    float32 copy of its weights, so its product is rounded before its bias is added.
    """
    if not x.dtype is a.dtype is b.dtype:
        return NotImplemented
    if not is_floating(x.dtype):
        beta, alpha = int(beta), int(alpha)
    is_linear = alpha == 1 and (beta == 0 or (beta == 1 and x.ndim < b.ndim == 2))
    if not is_linear:
        x, a, b = widened(x), widened(a), widened(b)
    product = matmul(a, b) if alpha == 1 else matmul(a, b) * alpha
    if beta == 0:  # Then even NaN in x is ignored.
        return product
    return product + (x if beta == 1 else x * beta)


def _scale(q: Array, given: float | None) -> float:
    return 1 / math.sqrt(q.shape[-1]) if given is None else given


def _for_each_head(x: Array, q: Array) -> Array:
    """Several heads of the queries may share one of the keys and values."""
    return widened(x if x.shape[1] == q.shape[1] else repeat(x, q.shape[1] // x.shape[1], axis=1))  # type: ignore[no-any-return]


def _scores(q: Array, k: Array, is_causal: bool, bias: Array | None, scale: float) -> Array:
    scores = ops.matmul(q, k.mT) * scale
    if is_causal:
        rows, columns = (arange(length, device=q.device) for length in scores.shape[-2:])
        scores = where(columns <= rows[:, None], scores, -math.inf)
    return scores if bias is None else scores + widened(bias)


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
    """Also the logarithm of each softmax's denominator. A query that sees nothing gives zeros."""
    if dropout:
        return NotImplemented
    scores = _scores(widened(q), _for_each_head(k, q), is_causal, bias, _scale(q, scale))
    mixed = ops.matmul(ops.softmax(scores, axis=3), _for_each_head(v, q))
    largest = reductions.max(scores, axis=3, keepdims=True)
    log_total = largest + ops.log(reductions.sum(ops.exp(scores - largest), axis=3, keepdims=True))
    if bias is None:
        return mixed, log_total
    if is_causal:
        is_blind = largest == -math.inf
    else:  # Nothing but the softmax then reads the scores, so the three steps can fuse.
        is_blind = reductions.max(bias, axis=-1, keepdims=True) == -math.inf
    return where(is_blind, 0, mixed), where(is_blind, 0, log_total)


@converter("_scaled_dot_product_flash_attention_for_cpu_backward")
def _attention_backward(
    _: Layout,
    grad: Array,
    q: Array,
    k: Array,
    v: Array,
    mixed: Array,
    log_total: Array,
    __: float,
    is_causal: bool,
    bias: Array | None,
    scale: float | None,
) -> tuple[Array, Array, Array]:
    def summed_over_sharers(x: Array) -> Array:
        return reductions.sum(reshape(x, (*k.shape[:2], -1, *x.shape[2:])), axis=2)

    grad, q, scale = widened(grad), widened(q), _scale(q, scale)
    keys, values = _for_each_head(k, q), _for_each_head(v, q)
    weights = ops.exp(_scores(q, keys, is_causal, bias, scale) - log_total[..., None])
    average = reductions.sum(grad * widened(mixed), axis=3, keepdims=True)
    of_scores = weights * (ops.matmul(grad, values.mT) - average) * scale
    return (
        ops.matmul(of_scores, keys),
        summed_over_sharers(ops.matmul(of_scores.mT, q)),
        summed_over_sharers(ops.matmul(weights.mT, grad)),
    )
