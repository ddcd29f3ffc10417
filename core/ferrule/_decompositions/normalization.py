"""Softmax and the norms, from reductions and elementwise ops."""

import math

from ferrule import _core
from ferrule._array.elementwise import where
from ferrule._array.gather import broadcast_along
from ferrule._array.manipulation import reshape
from ferrule._array.reductions import mean as mean_of
from ferrule._core import Array, ops
from ferrule._decompositions.registry import decomposition


@decomposition
def softmax(x: Array, *, axis: int) -> Array:
    weights = ops.exp(x - ops.max(x, axes=1 << axis))
    return weights / ops.sum(weights, axes=1 << axis)


@decomposition
def log_softmax(x: Array, *, axis: int) -> Array:
    # The largest term is exactly 1. The others are summed without it, or they would round away.
    shifted = x - ops.max(x, axes=1 << axis)
    is_largest = shifted == 0
    smaller = ops.sum(where(is_largest, 0, ops.exp(shifted)), axes=1 << axis)
    ties = ops.sum(_core.cast(is_largest, x.dtype), axes=1 << axis) - 1
    return shifted - ops.log1p(smaller + ties)


def _affine(x: Array, weight: Array | None, bias: Array | None) -> Array:
    x = x if weight is None else x * weight
    return x if bias is None else x + bias


@decomposition
def layer_norm(x: Array, weight: Array | None, bias: Array | None, *, eps: float) -> Array:
    centered = x - mean_of(x, axis=-1, keepdims=True)
    variance = mean_of(centered * centered, axis=-1, keepdims=True)
    return _affine(centered / ops.sqrt(variance + eps), weight, bias)


@decomposition
def rms_norm(x: Array, weight: Array | None, *, eps: float) -> Array:
    return _affine(x / ops.sqrt(mean_of(x * x, axis=-1, keepdims=True) + eps), weight, None)


@decomposition
def group_norm(
    x: Array, weight: Array | None, bias: Array | None, *, groups: int, eps: float
) -> Array:
    batch, channels, *spatial = x.shape
    rows = reshape(x, (batch, groups, channels // groups * math.prod(spatial)))
    y = reshape(ops.layer_norm(rows, None, None, eps=eps), x.shape)
    weight, bias = (v if v is None else broadcast_along(v, x.shape, 1) for v in (weight, bias))
    return _affine(y, weight, bias)


@decomposition
def batch_norm(
    x: Array, mean: Array, variance: Array, weight: Array | None, bias: Array | None, *, eps: float
) -> Array:
    def per_channel(vector: Array) -> Array:
        return reshape(vector, (-1,) + (1,) * (x.ndim - 2))

    scale = _affine(1 / ops.sqrt(variance + eps), weight, None)
    shift = None if bias is None else per_channel(bias)
    return _affine(x - per_channel(mean), per_channel(scale), shift)
