"""The gradients of upsampling, one axis at a time. Torch's decompositions do the upsampling."""

from ferrule import _core
from ferrule._array.arguments import with_length
from ferrule._array.creation import arange, zeros
from ferrule._array.gather import broadcast_along
from ferrule._base.dtypes import float32, int64
from ferrule._core import Array, DType, ops
from ferrule.torch._aten.registry import Ints, converter, to_opmath
from ferrule.torch._common.sizes import quotient, real_operand
from ferrule.torch._common.tensors import Layout


def _step(length: int, count: int, scale: float | None, dtype: DType, out: Layout) -> float | Array:
    """How far apart in the input two neighbours in the output are."""
    return 1 / scale if scale else real_operand(quotient(length, count), dtype, out.device)


def _index_add(grad: Array, axis: int, length: int, sources: Array) -> Array:
    """Add each slice of `grad` along the axis to its source, among the input's `length`."""
    sums = zeros(with_length(grad.shape, axis, length), dtype=grad.dtype, device=grad.device)
    positions = ops.minimum(_core.cast(sources, int64), length - 1)
    return ops.scatter_add(sums, broadcast_along(positions, grad.shape, axis), grad, axis=axis)


@converter("upsample_nearest1d_backward", "upsample_nearest2d_backward")
def _nearest_backward(out: Layout, grad: Array, _: Ints, __: Ints, *scales: float | None) -> Array:
    grad = to_opmath(grad)
    for axis, scale in enumerate(scales, start=2):
        length, count = out.shape[axis], grad.shape[axis]
        is_scaled = scale and count not in (length, 2 * length)
        step = _step(length, count, scale if is_scaled else None, float32, out)
        sources = arange(count, dtype=float32, device=grad.device) * step
        grad = _index_add(grad, axis, length, sources)
    return grad


@converter("upsample_linear1d_backward", "upsample_bilinear2d_backward")
def _linear_backward(
    out: Layout, grad: Array, _: Ints, __: Ints, align_corners: bool, *scales: float | None
) -> Array:
    grad = to_opmath(grad)
    for axis, scale in enumerate(scales, start=2):
        length, count = out.shape[axis], grad.shape[axis]
        indices = arange(count, dtype=grad.dtype, device=grad.device)
        if align_corners:
            sources = indices * _step(length - 1, max(count - 1, 1), None, grad.dtype, out)
        else:
            is_scaled = scale and count != length
            step = _step(length, count, scale if is_scaled else None, grad.dtype, out)
            sources = ops.maximum((indices + 0.5) * step - 0.5, 0)
        below = ops.floor(sources)
        upper_grad = grad * broadcast_along(sources - below, grad.shape, axis)
        lower = _index_add(grad - upper_grad, axis, length, below)
        grad = lower + _index_add(upper_grad, axis, length, below + 1)
    return grad
