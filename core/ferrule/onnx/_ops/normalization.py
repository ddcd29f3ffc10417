"""Batch, layer, group, instance, mean-variance, Lp and local response normalization."""

import math
from typing import Literal

from ferrule import _core
from ferrule._array.arguments import checked_axes, checked_axis
from ferrule._array.elementwise import isfinite, where
from ferrule._array.manipulation import broadcast_to, reshape, squeeze
from ferrule._array.reductions import var_mean
from ferrule._array.sliding_windows import padded_windows
from ferrule._base.errors import ArgumentError
from ferrule._core import Array, ops
from ferrule.onnx._ops.common import (
    Ints,
    check_rank,
    in_float32,
    upcast,
    upcast_if_supported,
)
from ferrule.onnx._ops.reductions import max_or_min, sum_over
from ferrule.onnx._registry import converter
from ferrule.onnx._tensors import DTYPES


@converter("BatchNormalization", since=14, precision="float32")
def batch_normalization(
    x: Array,
    scale: Array,
    bias: Array,
    running_mean: Array,
    running_variance: Array,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
) -> tuple[Array, ...]:
    running = statistics = running_mean, running_variance
    channels = reshape(x, (x.size, 1)) if x.ndim == 1 else x
    if training_mode:
        others, wide = (0, *range(2, x.ndim)), upcast(channels)
        variance, center = (squeeze(part, others) for part in var_mean(wide, others, 0))
        statistics = center, variance
    y = ops.batch_norm(channels, *statistics, scale, bias, eps=epsilon)
    updated = [
        _core.cast(upcast(old) * momentum + new * (1 - momentum), old.dtype)
        for old, new in zip(running, statistics, strict=True)
        if training_mode
    ]
    return _core.cast(reshape(y, x.shape), x.dtype), *updated


@converter("BatchNormalization", precision="float32")
def legacy_batch_normalization(
    x: Array,
    *parameters: Array,
    outputs: Literal[1],  # More would ask for training, whose outputs these opsets leave vague.
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
) -> Array:
    """Without `spatial`, each position of each channel has statistics of its own."""
    rows = x if spatial else reshape(x, (x.shape[0], math.prod(x.shape[1:])))
    vectors = [reshape(parameter, parameter.size) for parameter in parameters]
    return reshape(batch_normalization(rows, *vectors, epsilon=epsilon)[0], x.shape)


@converter("LayerNormalization", since=17, precision="float32")
def layer_normalization(
    x: Array,
    scale: Array,
    bias: Array | None = None,
    *,
    outputs: int,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> tuple[Array, ...]:
    axis = checked_axis("LayerNormalization", axis, x.ndim)
    features = x.shape[axis:]
    rows = reshape(x, (*x.shape[:axis], math.prod(features)))
    if scale.shape == features and (bias is None or bias.shape == features):
        vectors = [None if part is None else reshape(part, part.size) for part in (scale, bias)]
        y = reshape(ops.layer_norm(rows, *vectors, eps=epsilon), x.shape)
    else:
        y = reshape(ops.layer_norm(upcast_if_supported(rows), None, None, eps=epsilon), x.shape)
        y = y * broadcast_to(scale, x.shape)
        y = _core.cast(y if bias is None else y + broadcast_to(bias, x.shape), x.dtype)
    if outputs == 1:
        return (y,)
    variance, center = var_mean(upcast(x), tuple(range(axis, x.ndim)), 0)
    return y, *[
        _core.cast(z, DTYPES[stash_type]) for z in (center, 1 / ops.sqrt(variance + epsilon))
    ]


@converter("GroupNormalization", since=21, precision="float32")
def group_normalization(
    x: Array,
    scale: Array,
    bias: Array,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Array:
    check_rank("the input", x, 2, or_more=True)
    vectors = [broadcast_to(reshape(part, part.size), x.shape[1]) for part in (scale, bias)]
    y = ops.group_norm(upcast_if_supported(x), *vectors, groups=num_groups, eps=epsilon)
    return _core.cast(y, x.dtype)


@converter("GroupNormalization", precision="float32")
def legacy_group_normalization(
    x: Array, scale: Array, bias: Array, *, num_groups: int, epsilon: float = 1e-5
) -> Array:
    """Before opset 21, the scale and the bias are per group, not per channel."""
    groups = reshape(x, (x.shape[0], num_groups, math.prod(x.shape[1:]) // num_groups))
    return reshape(instance_normalization(groups, scale, bias, epsilon=epsilon), x.shape)


@converter("InstanceNormalization", precision="float32")
def instance_normalization(x: Array, scale: Array, bias: Array, *, epsilon: float = 1e-5) -> Array:
    check_rank("the input", x, 2, or_more=True)
    return group_normalization(x, scale, bias, num_groups=x.shape[1], epsilon=epsilon)


@converter("MeanVarianceNormalization", since=9, precision="float32")
@in_float32
def mean_variance_normalization(
    x: Array, *, axes: Ints = (0, 2, 3), epsilon: float = 1e-9
) -> Array:
    """Before opset 29, ONNX's function body is valid only in float32."""
    chosen = checked_axes("MeanVarianceNormalization", axes or None, x.ndim)
    variance, center = var_mean(x, chosen, 0)
    return (x - center) / (ops.sqrt(variance) + epsilon)


def factored_norm(x: Array, axes: tuple[int, ...], p: int) -> tuple[Array, Array]:
    """The p-norm as two factors: a scale, and the norm of x / scale, which cannot overflow."""
    magnitudes = ops.abs(x)
    largest = max_or_min(ops.max, magnitudes, axes)
    scale = where(isfinite(largest) & (largest > 0), largest, 1)
    return scale, sum_over((magnitudes / scale) ** p, axes) ** (1 / p)


@converter("LpNormalization", precision="float32")
@in_float32
def lp_normalization(x: Array, *, axis: int = -1, p: Literal[1, 2] = 2) -> Array:
    scale, scaled_norm = factored_norm(x, (checked_axis("LpNormalization", axis, x.ndim),), p)
    return x / scale / where(scaled_norm == 0, 1, scaled_norm)


@converter("LRN", precision="float32")
@in_float32
def lrn(
    x: Array, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Array:
    if size < 1:
        raise ArgumentError(f"size must be positive, not {size}")
    check_rank("the input", x, 2, or_more=True)
    batch, channels = x.shape[:2]
    before, after = min((size - 1) // 2, channels), min(size // 2, channels)
    squares = reshape(x * x, (batch, 1, channels, math.prod(x.shape[2:])))
    geometry = squares.shape, (before + 1 + after, 1), (1, 1), (1, 1), (before, 0)
    sums = sum_over(padded_windows(squares, *geometry, 0), (4,))
    return x / (reshape(sums, x.shape) * (alpha / size) + bias) ** beta
