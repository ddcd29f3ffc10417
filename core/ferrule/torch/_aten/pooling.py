"""Pooling and its gradients. The batch axis may be missing."""

import functools
import math
from collections.abc import Callable
from typing import Any

from ferrule import _core
from ferrule._array import reductions
from ferrule._array.arguments import Shape
from ferrule._array.creation import arange, ones, zeros
from ferrule._array.elementwise import where
from ferrule._array.gather import take
from ferrule._array.manipulation import moveaxis, reshape
from ferrule._array.products import matmul
from ferrule._array.sliding_windows import max_pool_indices
from ferrule._core import Array, ops
from ferrule.torch._aten.convolution import ConvParams
from ferrule.torch._aten.registry import Ints, converter, expand_param, to_opmath
from ferrule.torch._common.tensors import Layout


def _with_batch_axis(x: Array, rank: int) -> Array:
    return x if x.ndim == rank + 2 else x[None]


def _attrs(rank: int, window: Ints, stride: Ints, padding: Ints, dilation: Ints) -> Any:
    given = {"window": window, "stride": stride or window, "dilation": dilation}
    given |= {"pad_before": padding, "pad_after": padding}
    return {name: expand_param(values, rank) for name, values in given.items()}


def _max_pool(rank: int, _: Layout, x: Array, *arguments: Any) -> tuple[Array, Array]:
    """Return the maxima, and the flat index of each within its own channel."""
    *geometry, ceil_mode = arguments
    x, settings = _with_batch_axis(x, rank), _attrs(rank, *geometry)
    pooled = ops.max_pool(x, ceil_mode=int(ceil_mode), **settings)
    if x.size == 0:
        return pooled, pooled
    positions = max_pool_indices(pooled, x, settings["window"], settings)
    starts = arange(0, x.size, math.prod(x.shape[2:]), device=x.device)
    return pooled, positions - reshape(starts, x.shape[:2] + (1,) * rank)


def _max_pool_backward(rank: int, _: Layout, grad: Array, x: Array, *arguments: Any) -> Array:
    def flat(y: Array) -> Array:
        return reshape(y, (*y.shape[:-rank], math.prod(y.shape[-rank:])))

    grad = flat(to_opmath(grad))
    sums = zeros(flat(x).shape, dtype=grad.dtype, device=x.device)
    return ops.scatter_add(sums, flat(arguments[-1]), grad, axis=grad.ndim - 1)


def _divisors(rank: int, x: Array, pooled: Shape, *arguments: Any) -> Any:
    """How many elements each window averages."""
    window, stride, padding, _, count_include_pad, divisor_override = arguments
    if divisor_override:
        return divisor_override
    settings = _attrs(rank, window, stride, padding, [1])
    counts: Any = 1
    names = "window", "stride", "pad_before"
    axes = zip(x.shape[-rank:], pooled[-rank:], *[settings[name] for name in names], strict=True)
    for axis, (length, count, size, step, pad) in enumerate(axes):
        starts = arange(-pad, count * step - pad, step, device=x.device)
        counted_pad = pad if count_include_pad else 0
        ends = ops.minimum(starts + size, length + counted_pad)
        covered = ends - ops.maximum(starts, -counted_pad)
        counts = reshape(covered, (count,) + (1,) * (rank - 1 - axis)) * counts
    return _core.cast(counts, to_opmath(x).dtype)


def _average_pool(rank: int, out: Layout, x: Array, *arguments: Any) -> Array:
    window, stride, padding, ceil_mode, count_include_pad, divisor_override = arguments
    flags: Any = {"ceil_mode": int(ceil_mode), "count_padding": int(count_include_pad)}
    settings = _attrs(rank, window, stride, padding, [1])
    pooled = ops.avg_pool(_with_batch_axis(x, rank), **flags, **settings)
    if divisor_override:
        counts = _divisors(rank, x, out.shape, *arguments[:-1], None)
        pooled = to_opmath(pooled) * counts / divisor_override
    return pooled


def _average_pool_backward(rank: int, _: Layout, grad: Array, x: Array, *arguments: Any) -> Array:
    window, stride, padding = arguments[:3]
    scaled_grad = to_opmath(grad) / _divisors(rank, x, grad.shape, *arguments)
    planes = math.prod(x.shape[:-rank])
    scaled_grad = reshape(scaled_grad, (planes, 1, *grad.shape[-rank:]))
    w = ones((1, 1, *expand_param(window, rank)), dtype=scaled_grad.dtype, device=x.device)
    params = ConvParams.of(w, stride or window, padding, [1], 1)
    return params.conv_transpose(scaled_grad, w, None, (planes, 1, *x.shape[-rank:]))


def _adaptive_windows(length: int, count: int, like: Array) -> tuple[Array, Array]:
    """Where each of `count` windows starts and ends."""
    bounds = arange(count, device=like.device) * length
    return ops.divide(bounds, count), ops.divide(bounds + (length + count - 1), count)


def _adaptive_pool(rank: int, out: Layout, x: Array, _: Ints) -> Array:
    """One axis at a time. Windows of unequal lengths are padded to the longest, and masked."""
    x = to_opmath(x)
    for axis in range(x.ndim - rank, x.ndim) if 0 not in out.shape else ():
        length, count = x.shape[axis], out.shape[axis]
        if length % count == 0:
            split = (*x.shape[:axis], count, length // count, *x.shape[axis + 1 :])
            x = reductions.mean(reshape(x, split), axis=axis + 1)
            continue
        starts, ends = _adaptive_windows(length, count, x)
        indices = starts[:, None] + arange(length // count + 2, device=x.device)
        values = take(moveaxis(x, axis, -1), ops.minimum(indices, length - 1), axis=-1)
        sums = reductions.sum(where(indices < ends[:, None], values, 0), axis=-1)
        x = moveaxis(sums / _core.cast(ends - starts, x.dtype), -1, axis)
    return x


def _adaptive_pool_backward(rank: int, _: Layout, grad: Array, x: Array) -> Array:
    grad = to_opmath(grad)
    for axis in range(x.ndim - rank, x.ndim):
        starts, ends = _adaptive_windows(x.shape[axis], grad.shape[axis], x)
        indices = arange(x.shape[axis], device=x.device)
        is_inside = (starts[:, None] <= indices) & (indices < ends[:, None])
        scaled_grad = moveaxis(grad, axis, -1) / _core.cast(ends - starts, grad.dtype)
        grad = moveaxis(matmul(scaled_grad, _core.cast(is_inside, grad.dtype)), -1, axis)
    return grad


_FAMILIES: dict[str, Callable[..., Any]] = {
    "max_pool{}d_with_indices": _max_pool,
    "max_pool{}d_with_indices_backward": _max_pool_backward,
    "avg_pool{}d": _average_pool,
    "avg_pool{}d_backward": _average_pool_backward,
    "_adaptive_avg_pool{}d": _adaptive_pool,
    "_adaptive_avg_pool{}d_backward": _adaptive_pool_backward,
}
for _name, _function in _FAMILIES.items():
    for _rank in (2, 3):
        converter(_name.format(_rank))(functools.partial(_function, _rank))
