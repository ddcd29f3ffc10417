"""concat, pad and resize, from copies and gathers. The array functions hold the formulas."""

from ferrule._array.arguments import Shape
from ferrule._array.manipulation import concat_in_parts
from ferrule._array.padding import pad_in_parts
from ferrule._array.resizing import resize_in_parts
from ferrule._core import Array
from ferrule._decompositions.registry import decomposition


@decomposition(takes_complex=True)
def concat(*parts: Array | None, axis: int) -> Array:
    present = [x for x in parts if x is not None]
    return concat_in_parts(present, axis, present[0].dtype)


@decomposition(takes_complex=True)
def pad(x: Array, value: Array | None, *, mode: int, before: Shape, after: Shape) -> Array:
    widths = list(zip(before, after, strict=True))[: x.ndim]
    return pad_in_parts(x, widths, mode, 0 if value is None else value)


@decomposition(takes_shape=True, takes_complex=True)
def resize(x: Array, *, shape: Shape, coordinates: int, mode: int) -> Array:
    return resize_in_parts(x, shape, coordinates, mode)
