"""Reads a dequantized operand as its codes, scale and zero point, through the reader's view."""

from typing import NamedTuple

from ferrule._array.arguments import Shape
from ferrule._base.sizes import example
from ferrule._graph.ir import View, contiguous_strides
from ferrule._graph.layouts import are_equal, composed, reshaped
from ferrule._graph.passes.quantization.editing import producer


class Quantized(NamedTuple):
    """The inputs of `dequantize`, each in the shape of the view that reads its result."""

    codes: View
    scale: View
    zero_point: View

    def varies_only_along(self, *axes: int) -> bool:
        return all(varies_only_along(view, *axes) for view in (self.scale, self.zero_point))


def quantized(view: View | None) -> Quantized | None:
    if view is None or (node := producer(view, "dequantize")) is None:
        return None
    codes, scale, zero_point = (through(view, node.operand(index)) for index in range(3))
    return Quantized(codes, scale, zero_point) if codes and scale and zero_point else None


def through(view: View, source: View) -> View | None:
    """What the view would read of an input of the elementwise node that made its value."""
    if varies_only_along(source):
        return broadcast(source, view.shape)
    if are_equal(source.strides, contiguous_strides(source.shape)):
        shift = view.offset // view.dtype.itemsize * source.dtype.itemsize
        return source._replace(shape=view.shape, strides=view.strides, offset=source.offset + shift)
    found = composed(view, source) if are_equal([view.offset], [0]) else None
    return found and reshaped(found, view.shape)


def varies_only_along(view: View, *axes: int) -> bool:
    return not any(example(step) for axis, step in enumerate(view.strides) if axis not in axes)


def broadcast(view: View, shape: Shape = ()) -> View:
    """The first element, in every position of a shape."""
    return view._replace(shape=shape, strides=(0,) * len(shape))


def along(view: View, *axes: int) -> View:
    """The first element of each other axis."""
    shape, strides = (tuple([each[axis] for axis in axes]) for each in (view.shape, view.strides))
    return view._replace(shape=shape, strides=strides)
