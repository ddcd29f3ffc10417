"""Softmax and the norms. Torch's decompositions give their gradients."""

import math
from typing import Any

from ferrule import _core
from ferrule._array import reductions
from ferrule._array.elementwise import where
from ferrule._array.manipulation import reshape
from ferrule._core import Array, ops
from ferrule.torch._aten.registry import Ints, converter, to_opmath, wrap_dim
from ferrule.torch._common.tensors import Layout

_Optional = Array | None


@converter("_softmax")
def _softmax(out: Layout, x: Array, dim: int, _: object) -> Array:
    x, axis = wrap_dim(_core.cast(x, out.dtype), dim)
    return ops.softmax(x, axis=axis)


@converter("_safe_softmax")
def _safe_softmax(out: Layout, x: Array, dim: int, _: object) -> Array:
    """A fully masked row gives zeros."""
    x, axis = wrap_dim(x, dim)
    if x.size == 0:
        return x
    is_masked = reductions.max(x, axis=axis, keepdims=True) == -math.inf
    return where(is_masked, 0, _softmax(out, x, axis, None))


@converter("_log_softmax")
def _log_softmax(out: Layout, x: Array, dim: int, _: bool) -> Array:
    x, axis = wrap_dim(_core.cast(x, out.dtype), dim)
    return ops.log_softmax(x, axis=axis)


@converter("native_layer_norm")
def _layer_norm(
    _: Layout, x: Array, normalized_shape: Ints, weight: _Optional, bias: _Optional, eps: float
) -> Any:
    if x.size == 0 or eps < 0:
        return NotImplemented
    rows = reshape(to_opmath(x), (*x.shape[: -len(normalized_shape)], -1))
    vectors = [part if part is None else reshape(to_opmath(part), -1) for part in (weight, bias)]
    variance, mean = reductions.var_mean(rows, (rows.ndim - 1,), 0)
    return ops.layer_norm(rows, *vectors, eps=eps), mean, 1 / ops.sqrt(variance + eps)


@converter("native_group_norm")
def _group_norm(
    _: Layout, x: Array, weight: _Optional, bias: _Optional, batch: int, *settings: Any
) -> Any:
    channels, area, groups, eps = settings
    if x.size == 0 or eps < 0:
        return NotImplemented
    x = reshape(to_opmath(x), (batch, channels, area))
    variance, mean = reductions.var_mean(reshape(x, (batch, groups, -1)), (2,), 0)
    y = ops.group_norm(x, to_opmath(weight), to_opmath(bias), groups=groups, eps=eps)
    return y, mean, 1 / ops.sqrt(variance + eps)


@converter("_native_batch_norm_legit_functional")
def _batch_norm(
    _: Layout,
    x: Array,
    weight: _Optional,
    bias: _Optional,
    running_mean: Any,
    running_variance: Any,
    training: bool,
    momentum: float,
    eps: float,
) -> tuple[Array, ...]:
    """Return the output, the mean and rstd that it used, and the updated running statistics."""
    x, mean, variance = to_opmath(x), to_opmath(running_mean), to_opmath(running_variance)
    running = mean, variance
    if training:
        moments = reductions.var_mean(x, (0, *range(2, x.ndim)), 0)
        variance, mean = (reshape(part, x.shape[1]) for part in moments)
        if running_mean is not None:
            count = x.size // max(x.shape[1], 1)
            unbiased = variance * count / (count - 1)
            running = tuple(
                (1 - momentum) * old + momentum * new
                for old, new in zip(running, (mean, unbiased), strict=True)
            )
    y = ops.batch_norm(x, mean, variance, to_opmath(weight), to_opmath(bias), eps=eps)
    return y, mean, 1 / ops.sqrt(variance + eps), *running


@converter("native_batch_norm", "_native_batch_norm_legit")
def _batch_norm_in_place(out: Layout, *arguments: Any) -> tuple[Array, ...]:
    *_, mean, variance, training, _, _ = arguments
    results = _batch_norm(out, *arguments)
    if training and mean is not None:
        for target, new in zip((mean, variance), results[3:], strict=True):
            ops.copy(_core.cast(new, target.dtype), out=target)
    return results[:3]


@converter("_native_batch_norm_legit.no_stats")
def _batch_norm_no_stats(out: Layout, x: Array, weight: Any, bias: Any, *settings: Any) -> Any:
    return _batch_norm(out, x, weight, bias, None, None, *settings)[:3]


@converter("_native_batch_norm_legit_no_training")
def _batch_norm_no_training(out: Layout, *arguments: Any) -> tuple[Array, ...]:
    x, weight, bias, mean, variance, momentum, eps = arguments
    return _batch_norm(out, x, weight, bias, mean, variance, False, momentum, eps)[:3]
