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
from ferrule.torch._aten.table import Ints, converter, per_axis
from ferrule.torch._tensors import Layout


class Geometry(NamedTuple):
    """How the positions of a convolution's input, the wide side, map to those of its result."""

    stride: Ints
    padding: Ints
    dilation: Ints
    groups: int

    @classmethod
    def of(cls, w: Array, stride: Ints, padding: Ints, dilation: Ints, groups: int) -> "Geometry":
        stride, padding, dilation = (per_axis(x, w.ndim - 2) for x in (stride, padding, dilation))
        return cls(stride, padding, dilation, groups)

    def narrow(self, wide: Array, w: Array, bias: Array | None, shape: Shape) -> Array:
        """Convolve. Output padding may have left room for more windows than `shape` has."""
        y = ops.conv(wide, w, bias, pad_after=self.padding, **self._settings())
        return y if y.shape == shape else y[tuple(map(slice, shape))]

    def widen(self, narrow: Array, w: Array, bias: Array | None, shape: Shape) -> Array:
        axes = zip(narrow.shape[2:], w.shape[2:], shape[2:], *self[:3], strict=True)
        after = [
            (count - 1) * step + (size - 1) * gap + 1 - before - length
            for count, size, length, step, before, gap in axes
        ]
        return ops.conv_transpose(narrow, w, bias, pad_after=after, **self._settings())

    def correlate(self, wide: Array, narrow: Array, window: Shape) -> Array:
        """The weights' gradient: each tap's products, summed over the batch and the positions."""
        patches = padded_windows(
            wide, narrow.shape, window, self.stride, self.dilation, self.padding, 0
        )
        summed = [0, *range(2, wide.ndim)]
        count = math.prod([narrow.shape[axis] for axis in summed])
        columns = moveaxis(patches, summed, range(-len(summed), 0))
        rows = reshape(moveaxis(narrow, 1, 0), (self.groups, -1, count))
        return ops.matmul(rows, reshape(columns, (self.groups, -1, count)).mT)

    def _settings(self) -> dict[str, object]:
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
    geometry = Geometry.of(w, stride, padding, dilation, groups)
    return (geometry.widen if transposed else geometry.narrow)(x, w, bias, out.shape)


@converter("convolution_backward")
def _backward(_: Layout, grad: Array, x: Array, w: Array, __: Ints, *settings: Any) -> Any:
    stride, padding, dilation, transposed, _output_padding, groups, wanted = settings
    if x.size == 0:
        return [zeros_like(x), zeros_like(w), reductions.sum(grad, axis=[0, *range(2, x.ndim)])]
    geometry = Geometry.of(w, stride, padding, dilation, groups)
    wide, narrow = (grad, x) if transposed else (x, grad)
    spread = geometry.narrow if transposed else geometry.widen
    return (
        spread(grad, w, None, x.shape) if wanted[0] else None,
        geometry.correlate(wide, narrow, w.shape[2:]) if wanted[1] else None,
        reductions.sum(grad, axis=[0, *range(2, x.ndim)]) if wanted[2] else None,
    )
