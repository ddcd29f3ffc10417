"""Convolution, plain and transposed, and its gradients."""

import math
from typing import Any, NamedTuple

from ferrule._array import reductions
from ferrule._array.arguments import Shape
from ferrule._array.creation import zeros_like
from ferrule._array.manipulation import moveaxis, reshape
from ferrule._array.sliding_windows import padded_windows
from ferrule._base.errors import DTypeError
from ferrule._core import Array, ops
from ferrule.torch._aten.registry import Ints, converter, expand_param
from ferrule.torch._common.tensors import Layout


class ConvParams(NamedTuple):
    """What a convolution shares with its transpose and its gradients."""

    stride: Ints
    padding: Ints
    dilation: Ints
    groups: int

    @classmethod
    def of(cls, w: Array, stride: Ints, padding: Ints, dilation: Ints, groups: int) -> "ConvParams":
        stride, padding, dilation = (
            expand_param(x, w.ndim - 2) for x in (stride, padding, dilation)
        )
        return cls(stride, padding, dilation, groups)

    def conv(self, x: Array, w: Array, bias: Array | None, shape: Shape) -> Array:
        """Crop to `shape`: a transpose's output padding may have left room for more windows."""
        y = ops.conv(x, w, bias, pad_after=self.padding, **self._attrs())
        return y if y.shape == shape else y[tuple(map(slice, shape))]

    def conv_transpose(self, x: Array, w: Array, bias: Array | None, shape: Shape) -> Array:
        axes = zip(x.shape[2:], w.shape[2:], shape[2:], *self[:3], strict=True)
        after = [
            (count - 1) * stride + (size - 1) * dilation + 1 - before - length
            for count, size, length, stride, before, dilation in axes
        ]
        return ops.conv_transpose(x, w, bias, pad_after=after, **self._attrs())

    def weight_grad(self, x: Array, grad: Array, window: Shape) -> Array:
        """The gradient of `conv`'s weights: that of its result, times the im2col of its input."""
        patches = padded_windows(x, grad.shape, window, self.stride, self.dilation, self.padding, 0)
        reduced_axes = [0, *range(2, x.ndim)]
        count = math.prod([grad.shape[axis] for axis in reduced_axes])
        columns = moveaxis(patches, reduced_axes, range(-len(reduced_axes), 0))
        rows = reshape(moveaxis(grad, 1, 0), (self.groups, -1, count))
        return ops.matmul(rows, reshape(columns, (self.groups, -1, count)).mT)

    def _attrs(self) -> dict[str, Any]:
        return {
            "stride": self.stride,
            "dilation": self.dilation,
            "pad_before": self.padding,
            "groups": self.groups,
        }


@converter("convolution")
def _convolution(out: Layout, x: Array, w: Array, bias: Array | None, *settings: Any) -> Any:
    stride, padding, dilation, transposed, _, groups = settings
    if 0 in out.shape:
        return x
    if any(part is not None and part.dtype is not x.dtype for part in (w, bias)):
        raise DTypeError("convolution: the input, the weights and the bias differ in dtype")
    params = ConvParams.of(w, stride, padding, dilation, groups)
    return (params.conv_transpose if transposed else params.conv)(x, w, bias, out.shape)


@converter("convolution_backward")
def _convolution_backward(
    _: Layout, grad: Array, x: Array, w: Array, __: Ints, *settings: Any
) -> Any:
    stride, padding, dilation, transposed, _output_padding, groups, output_mask = settings
    if x.size == 0:
        return [zeros_like(x), zeros_like(w), reductions.sum(grad, axis=[0, *range(2, x.ndim)])]
    params = ConvParams.of(w, stride, padding, dilation, groups)
    conv_input, conv_output = (grad, x) if transposed else (x, grad)
    input_grad = params.conv if transposed else params.conv_transpose
    return (
        input_grad(grad, w, None, x.shape) if output_mask[0] else None,
        params.weight_grad(conv_input, conv_output, w.shape[2:]) if output_mask[1] else None,
        reductions.sum(grad, axis=[0, *range(2, x.ndim)]) if output_mask[2] else None,
    )
