"""Resize. It is the op `resize` where that can express it.

The rest, such as cubic weights or a scale that is not the ratio of the lengths, goes one axis at a
time. The host computes indices and weights, and the device applies them.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np

from ferrule import _core
from ferrule._array import reductions, resizing
from ferrule._array.arguments import checked_axes
from ferrule._array.composites import host_tables
from ferrule._array.creation import arange, full
from ferrule._array.elementwise import clip, where
from ferrule._array.gather import take
from ferrule._array.manipulation import reshape
from ferrule._array.resizing import Coordinates, ResizeMode
from ferrule._base.dtypes import bool_, float32, float64, int64, is_floating
from ferrule._base.errors import ArgumentError
from ferrule._base.sizes import canonical, is_symbolic
from ferrule._core import Array, DType, ops
from ferrule.onnx._limits import checked_size
from ferrule.onnx._ops.common import (
    Floats,
    Ints,
    along_axis,
    as_list,
    saturate_cast,
    upcast,
)
from ferrule.onnx._ratios import Ratio, multiply
from ferrule.onnx._registry import converter
from ferrule.onnx._tensors import constant_array

_Policy = Literal["stretch", "not_larger", "not_smaller"]
_Transformation = Literal[
    "align_corners",
    "asymmetric",
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "tf_crop_and_resize",
    "tf_half_pixel_for_nn",
]

_ONE = Ratio(1, 1)
_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "ceil": ops.ceil,
    "floor": ops.floor,
    "round_prefer_ceil": lambda x: ops.floor(x + 0.5),
    "round_prefer_floor": lambda x: ops.ceil(x - 0.5),
}

_OP_MODES = {
    "linear": ResizeMode.LINEAR,
    "ceil": ResizeMode.CEIL,
    "floor": ResizeMode.FLOOR,
    "round_prefer_ceil": ResizeMode.ROUND_HALF_UP,
    "round_prefer_floor": ResizeMode.ROUND_HALF_DOWN,
}


class _Axis(NamedTuple):
    number: int
    old: int
    new: int
    scale: Ratio
    crop: tuple[float, float]

    @property
    def is_scaled_exactly(self) -> bool:
        """Whether the scale is the ratio of the lengths, whatever value a symbolic one takes."""
        numerator, denominator = self.scale
        return len(set(canonical([self.new * denominator, self.old * numerator]))) == 1

    def coordinates(self, transformation: _Transformation) -> Array:
        """The input coordinate of each output element. One that should be 0 is exactly 0."""
        steps = arange(self.new, dtype=float64)
        if any(map(is_symbolic, self.scale)):
            scale = full((), self.scale.numerator, dtype=float64) / self.scale.denominator
        else:
            scale = full((), self.scale.value(float64), dtype=float64)
        centers = (steps + 0.5) / scale - 0.5
        match transformation:
            case "asymmetric":
                return steps / scale
            case "tf_half_pixel_for_nn":
                return centers + 0.5
            case "half_pixel_symmetric":
                return ((2 * steps + 1 - self.new) / scale + (self.old - 1)) / 2
            case "align_corners":
                return steps * (self.old - 1) / max(self.new - 1, 1)
            case "tf_crop_and_resize":
                start, end = self.crop
                if self.new <= 1:
                    return (steps + (start + end) / 2) * (self.old - 1)
                last = self.new - 1
                return ((last - steps) * start + steps * end) * (self.old - 1) / last
            case "pytorch_half_pixel" if self.new == 1:
                return steps
        return centers


@converter("Resize", since=11, host_inputs=["roi", "scales", "sizes"], precision="float32")
def resize(
    x: Array,
    roi: list[Floats] | Floats | float | None = None,
    scales: Floats | float | None = None,
    sizes: Ints | None = None,
    *,
    antialias: int = 0,
    axes: Ints | None = None,
    coordinate_transformation_mode: _Transformation = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: _Policy = "stretch",
    mode: Literal["nearest", "linear", "cubic"] = "nearest",
    nearest_mode: Literal[
        "round_prefer_floor", "round_prefer_ceil", "floor", "ceil"
    ] = "round_prefer_floor",
) -> Array:
    crops = coordinate_transformation_mode == "tf_crop_and_resize"
    # Exporters pass anything for an input that they do not use.
    region = np.ravel(roi).tolist() if crops and roi is not None else None
    factors = as_list(scales) if scales else None
    resized = _resized_axes(x, axes, region, factors, sizes, keep_aspect_ratio_policy)
    y = x if mode == "nearest" else upcast(x) if is_floating(x.dtype) else _core.cast(x, float32)
    is_filtered = mode != "nearest" and antialias and any(map(_shrinks, resized))
    op_mode = None if is_filtered else _OP_MODES.get(nearest_mode if mode == "nearest" else mode)
    op_coordinates = _op_coordinates(resized, coordinate_transformation_mode)
    if op_mode is not None and op_coordinates is not None and x.size:
        lengths = dict(enumerate(x.shape)) | {axis.number: axis.new for axis in resized}
        y = resizing.resize(y, tuple(lengths.values()), op_coordinates, op_mode)
        return _cast_back(y, x.dtype)
    kernel, support = (_cubic(cubic_coeff_a), 2) if mode == "cubic" else (_linear, 1)
    outside = []
    for axis in resized:
        with host_tables(axis.old, axis.new, *axis.scale):
            coordinates = axis.coordinates(coordinate_transformation_mode)
            # Scales are float32, so only in that precision does 3 / 0.6 land on 5.
            rounded = _core.cast(_core.cast(coordinates, float32), float64)
            if mode == "nearest":
                positions, weights = _ROUNDINGS[nearest_mode](rounded), None
            else:
                spread = 1 / axis.scale.value(float64) if antialias and _shrinks(axis) else 1
                positions, weights = _taps(coordinates, kernel, support, spread)
                if exclude_outside:
                    weights = weights * ((positions >= 0) & (positions < axis.old))
                sums = ops.cumulative_sum(weights, axis=0)[-1]
                weights = _core.cast(weights / where(sums == 0, 1, sums), y.dtype)
                weights = weights.to_device(x.device)
            indices = _core.cast(clip(positions, 0, axis.old - 1), int64).to_device(x.device)
            if crops:
                is_outside = ((rounded < 0) | (rounded > axis.old - 1)).to_device(x.device)
                outside.append(along_axis(is_outside, axis.number, x.ndim))
        y = take(y, indices, axis=axis.number)
        if weights is not None:
            shape = weights.shape + (1,) * (x.ndim - axis.number - 1)
            y = reductions.sum(y * reshape(weights, shape), axis=axis.number)
    for is_outside in outside:
        y = where(is_outside, constant_array(extrapolation_value, y.dtype), y)
    return _cast_back(y, x.dtype)


def _op_coordinates(axes: list[_Axis], transformation: _Transformation) -> Coordinates | None:
    """The op's name for the same coordinates, if it has one and some axis changes."""
    if not axes:
        return None
    if transformation == "align_corners":
        return Coordinates.ALIGN_CORNERS
    if not all(axis.is_scaled_exactly for axis in axes):
        return None
    if transformation in ("half_pixel", "half_pixel_symmetric") or (
        transformation == "pytorch_half_pixel" and all(axis.new != 1 for axis in axes)
    ):
        return Coordinates.HALF_PIXEL
    return Coordinates.ASYMMETRIC if transformation == "asymmetric" else None


def _cast_back(y: Array, dtype: DType) -> Array:
    is_rounded = is_floating(y.dtype) and not is_floating(dtype) and dtype is not bool_
    return saturate_cast(y, dtype) if is_rounded else _core.cast(y, dtype)


@converter("Resize", "Upsample", host_inputs=["scales"], precision="float32")
def legacy_resize(
    x: Array, scales: Floats, *, mode: Literal["nearest", "linear"] = "nearest"
) -> Array:
    """These opsets do not say which element is nearest, so this follows onnxruntime."""
    if len(scales) != x.ndim:
        raise ArgumentError(f"{len(scales)} scales for shape {x.shape}")
    for rounding in ("ceil", "floor"):
        if axes := [axis for axis in range(x.ndim) if (scales[axis] < 1) == (rounding == "ceil")]:
            x = resize(
                x,
                scales=[scales[axis] for axis in axes],
                axes=axes,
                coordinate_transformation_mode="asymmetric",
                mode=mode,
                nearest_mode=rounding,
            )
    return x


def _resized_axes(
    x: Array,
    axes: Ints | None,
    roi: Floats | None,
    scales: Floats | None,
    sizes: Ints | None,
    policy: _Policy,
) -> list[_Axis]:
    """The axes that change, with those that shrink most first."""
    axes = checked_axes("Resize", axes or None, x.ndim)
    old = [x.shape[axis] for axis in axes]
    roi = roi or [0.0] * len(axes) + [1.0] * len(axes)
    if bool(scales) == bool(sizes) or not len(scales or sizes or ()) == len(axes) == len(roi) / 2:
        raise ArgumentError(f"needs either scales or sizes, and any roi, for {len(axes)} axes")
    if sizes:
        ratios = [Ratio(m, n) if n else _ONE for m, n in zip(sizes, old, strict=True)]
        if policy != "stretch":
            ratios = [(min if policy == "not_larger" else max)(ratios, key=_by_value)] * len(axes)
            sizes = [int(ratios[0].value(float64) * length + 0.5) for length in old]
    elif scales and all(0 < scale < math.inf for scale in scales):
        ratios = list(map(Ratio.of, scales))
        sizes = [
            multiply(ratio, Ratio.of(n)).floor(float32)
            for ratio, n in zip(ratios, old, strict=True)
        ]
    else:
        raise ArgumentError(f"scales must be positive and finite, not {scales}")
    lengths = dict(enumerate(x.shape)) | dict(zip(axes, sizes, strict=True))
    checked_size(list(lengths.values()), x.dtype)
    crops = zip(roi[: len(axes)], roi[len(axes) :], strict=True)
    resized = map(_Axis, axes, old, sizes, [r if r.numerator else _ONE for r in ratios], crops)
    changed = [
        a
        for a in resized
        if (a.new, a.scale.numerator, a.crop) != (a.old, a.scale.denominator, (0, 1))
    ]
    return sorted(changed, key=lambda axis: _by_value(axis.scale))


def _shrinks(axis: _Axis) -> bool:
    return axis.scale.numerator < axis.scale.denominator


def _compare(a: Ratio, b: Ratio) -> int:
    return a.numerator * b.denominator - b.numerator * a.denominator


_by_value = functools.cmp_to_key(_compare)


def _linear(distances: Array) -> Array:
    return ops.maximum(1 - distances, 0)


def _cubic(a: float) -> Callable[[Array], Array]:
    return lambda d: where(d <= 1, cubic_near(d, a), where(d < 2, cubic_far(d, a), 0))


def cubic_near(distance: Any, a: float) -> Any:
    """Keys' cubic kernel, up to a distance of 1."""
    return (distance * (a + 2) - (a + 3)) * distance * distance + 1


def cubic_far(distance: Any, a: float) -> Any:
    """The same, from 1 to 2."""
    return (((distance - 5) * distance + 8) * distance - 4) * a


def _taps(
    coordinates: Array, kernel: Callable[[Array], Array], support: int, spread: float
) -> tuple[Array, Array]:
    """The positions within `support * spread` of each coordinate, and the kernel's values there."""
    side = math.ceil(support * spread)
    checked_size((2 * side, coordinates.size), float64)
    positions = ops.floor(coordinates) + arange(1 - side, side + 1, dtype=float64)[:, None]
    return positions, kernel(ops.abs(positions - coordinates) / spread)
