"""The fused ops, taken apart again."""

import math

from ferrule._array.elementwise import where
from ferrule._core import Array, ops
from ferrule._decompositions.registry import decomposition

# By the values of FR_ACTIVATION_*.
ACTIVATIONS = {1: "relu", 2: "gelu", 3: "sigmoid", 4: "tanh"}


def _finished(y: Array, residual: Array | None, activation: int) -> Array:
    y = y if residual is None else y + residual
    return getattr(ops, ACTIVATIONS[activation])(y) if activation else y


@decomposition
def fused_conv(
    x: Array,
    w: Array,
    bias: Array | None,
    residual: Array | None,
    *,
    activation: int,
    **settings: object,
) -> Array:
    return _finished(ops.conv(x, w, bias, **settings), residual, activation)


@decomposition
def fused_conv_transpose(
    x: Array,
    w: Array,
    bias: Array | None,
    residual: Array | None,
    *,
    activation: int,
    **settings: object,
) -> Array:
    return _finished(ops.conv_transpose(x, w, bias, **settings), residual, activation)


@decomposition
def fused_matmul(
    a: Array, b: Array, bias: Array | None, residual: Array | None, *, activation: int
) -> Array:
    y = ops.matmul(a, b)
    return _finished(y if bias is None else y + bias, residual, activation)


@decomposition
def attention(
    q: Array, k: Array, v: Array, bias: Array | None, keep: Array | None, *, scale: float
) -> Array:
    scores = ops.matmul(q, k.mT) * scale
    scores = scores if keep is None else where(keep, scores, -math.inf)
    scores = scores if bias is None else scores + bias
    return ops.matmul(ops.softmax(scores, axis=scores.ndim - 1), v)
