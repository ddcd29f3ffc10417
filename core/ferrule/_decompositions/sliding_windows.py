"""Convolution and pooling, from overlapping strided views of the input."""

import itertools
import math

from ferrule import _core
from ferrule._array.arguments import Shape
from ferrule._array.creation import ones, zeros
from ferrule._array.manipulation import matrix_transpose, moveaxis, reshape
from ferrule._array.reductions import axes_mask
from ferrule._array.sliding_windows import PerAxis, covered_lengths, padded_windows, window_view
from ferrule._core import Array, ops
from ferrule._decompositions.registry import decomposition


def _with_bias(y: Array, bias: Array | None) -> Array:
    return y if bias is None else y + reshape(bias, (-1,) + (1,) * (y.ndim - 2))


@decomposition(takes_shape=True)
def conv(
    x: Array,
    w: Array,
    bias: Array | None,
    *,
    shape: Shape,
    stride: PerAxis,
    dilation: PerAxis,
    pad_before: PerAxis,
    pad_after: PerAxis,
    groups: int,
) -> Array:
    """im2col, and then a matrix product for each group."""
    patches = padded_windows(x, shape, w.shape[2:], stride, dilation, pad_before, 0)
    patches = moveaxis(patches, range(2, x.ndim), range(2 - x.ndim, 0))
    columns = reshape(patches, (shape[0], groups, -1, math.prod(shape[2:])))
    filters = reshape(w, (groups, shape[1] // groups, -1))
    return _with_bias(reshape(ops.matmul(filters, columns), shape), bias)


@decomposition(takes_shape=True)
def conv_transpose(
    x: Array,
    w: Array,
    bias: Array | None,
    *,
    shape: Shape,
    stride: PerAxis,
    dilation: PerAxis,
    pad_before: PerAxis,
    pad_after: PerAxis,
    groups: int,
) -> Array:
    """A matrix product for each group, and then col2im."""
    count, window = x.shape[2:], w.shape[2:]
    filters = matrix_transpose(reshape(w, (groups, w.shape[0] // groups, -1)))
    pixels = reshape(x, (shape[0], groups, -1, math.prod(count)))
    products = reshape(ops.matmul(filters, pixels), (*shape[:2], *window, *count))

    covered = covered_lengths(count, window, stride, dilation)
    kept = [slice(start, start + n) for start, n in zip(pad_before, shape[2:], strict=False)]
    extent = [max(needed, part.stop) for needed, part in zip(covered, kept, strict=True)]
    uncropped = zeros((*shape[:2], *extent), dtype=x.dtype, device=x.device)
    targets = window_view(uncropped, count, window, stride, dilation)
    # The windows overlap, but their elements at one kernel offset never do.
    for offset in itertools.product(*map(range, window)):
        target = targets[..., *offset]
        target += products[:, :, *offset]
    return _with_bias(uncropped[..., *kept], bias)


def _reduce_windows(op: _core.Op, windows: Array, shape: Shape) -> Array:
    reduced = op(windows, axes=axes_mask(range(len(shape), windows.ndim)))
    return reshape(reduced, windows.shape[: len(shape)])


@decomposition(takes_shape=True)
def max_pool(
    x: Array,
    *,
    shape: Shape,
    window: PerAxis,
    stride: PerAxis,
    dilation: PerAxis,
    pad_before: PerAxis,
    **_: object,
) -> Array:
    windows = padded_windows(x, shape, window, stride, dilation, pad_before, -math.inf)
    return _reduce_windows(ops.max, windows, shape)


@decomposition(takes_shape=True)
def avg_pool(
    x: Array,
    *,
    shape: Shape,
    window: PerAxis,
    stride: PerAxis,
    dilation: PerAxis,
    pad_before: PerAxis,
    pad_after: PerAxis,
    count_padding: int,
    **_: object,
) -> Array:
    def sums(values: Array, before: PerAxis) -> Array:
        windows = padded_windows(values, shape, window, stride, dilation, before, 0)
        return _reduce_windows(ops.sum, windows, shape)

    counted = list(x.shape[2:])
    if count_padding:
        counted = [sum(parts) for parts in zip(counted, pad_before, pad_after, strict=False)]
    weights = ones((1, 1, *counted), dtype=x.dtype, device=x.device)
    return sums(x, pad_before) / sums(weights, (0, 0, 0) if count_padding else pad_before)
