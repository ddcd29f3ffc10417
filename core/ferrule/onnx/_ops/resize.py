"""Resize, one axis at a time. The host computes indices and weights; the device applies them."""

import math
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ferrule import _core
from ferrule._array import reductions
from ferrule._array.arguments import checked_axes
from ferrule._array.elementwise import where
from ferrule._array.gather import take
from ferrule._array.manipulation import reshape
from ferrule._base.dtypes import bool_, float32, float64, is_floating
from ferrule._base.errors import ArgumentError
from ferrule._core import Array
from ferrule.onnx._limits import checked_size
from ferrule.onnx._ops.common import Floats, Ints, along_axis, as_list, saturate_cast, upcast
from ferrule.onnx._registry import converter
from ferrule.onnx._tensors import constant_array

_Reals = NDArray[np.float64]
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

_ROUNDINGS: dict[str, Callable[[_Reals], _Reals]] = {
    "ceil": np.ceil,
    "floor": np.floor,
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
}


class _Axis(NamedTuple):
    number: int
    old: int
    new: int
    scale: float
    crop: tuple[float, float]

    def coordinates(self, transformation: _Transformation) -> _Reals:
        """The input coordinate of each output element."""
        steps = np.arange(self.new, dtype=np.float64)
        centers = (steps + 0.5) / self.scale - 0.5
        match transformation:
            case "asymmetric":
                return steps / self.scale
            case "tf_half_pixel_for_nn":
                return centers + 0.5
            case "half_pixel_symmetric":
                return centers + (self.old - self.new / self.scale) / 2
            case "align_corners":
                return steps * (self.old - 1) / max(self.new - 1, 1)
            case "tf_crop_and_resize":
                start, end = self.crop
                shares = steps / (self.new - 1) if self.new > 1 else steps + 0.5
                return (start + shares * (end - start)) * (self.old - 1)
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
    kernel, support = (_cubic(cubic_coeff_a), 2) if mode == "cubic" else (_linear, 1)
    outside = []
    for axis in resized:
        coordinates = axis.coordinates(coordinate_transformation_mode)
        # Scales are float32, so only in that precision does 3 / 0.6 land on 5.
        rounded = coordinates.astype(np.float32).astype(np.float64)
        if mode == "nearest":
            y = _gather_clamped(y, _ROUNDINGS[nearest_mode](rounded), axis.number)
        else:
            spread = max(1, 1 / axis.scale) if antialias else 1
            y = _interpolate(y, axis.number, coordinates, kernel, support, spread, exclude_outside)
        if crops:
            outside.append(
                along_axis(
                    constant_array((rounded < 0) | (rounded > axis.old - 1)), axis.number, x.ndim
                )
            )
    for is_outside in outside:
        y = where(is_outside, constant_array(extrapolation_value, y.dtype), y)
    is_rounded = is_floating(y.dtype) and not is_floating(x.dtype) and x.dtype is not bool_
    return saturate_cast(y, x.dtype) if is_rounded else _core.cast(y, x.dtype)


@converter("Resize", "Upsample", host_inputs=["scales"], precision="float32")
def legacy_resize(
    x: Array, scales: Floats, *, mode: Literal["nearest", "linear"] = "nearest"
) -> Array:
    """These opsets do not say which element is nearest, so this follows onnxruntime."""
    if len(scales) != x.ndim:
        raise ArgumentError(f"{len(scales)} scales for shape {x.shape}")
    for axis, scale in zip(range(x.ndim), scales, strict=True):
        x = resize(
            x,
            scales=[scale],
            axes=[axis],
            coordinate_transformation_mode="asymmetric",
            mode=mode,
            nearest_mode="ceil" if scale < 1 else "floor",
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
        scales = [size / length if length else 1.0 for size, length in zip(sizes, old, strict=True)]
        if policy != "stretch":
            scales = [min(scales) if policy == "not_larger" else max(scales)] * len(axes)
            sizes = [int(scales[0] * length + 0.5) for length in old]
    elif scales and all(0 < scale < math.inf for scale in scales):
        sizes = [int(np.float32(scale * length)) for scale, length in zip(scales, old, strict=True)]
    else:
        raise ArgumentError(f"scales must be positive and finite, not {scales}")
    lengths = dict(enumerate(x.shape)) | dict(zip(axes, sizes, strict=True))
    checked_size(list(lengths.values()), x.dtype)
    crops = zip(roi[: len(axes)], roi[len(axes) :], strict=True)
    resized = map(_Axis, axes, old, sizes, [scale or 1.0 for scale in scales], crops)
    changed = [a for a in resized if (a.new, a.scale, a.crop) != (a.old, 1, (0, 1))]
    return sorted(changed, key=lambda axis: axis.scale)


def _linear(distances: _Reals) -> _Reals:
    return np.maximum(1 - distances, 0)


def _cubic(a: float) -> Callable[[_Reals], _Reals]:
    return lambda d: np.where(d <= 1, cubic_near(d, a), np.where(d < 2, cubic_far(d, a), 0))


def cubic_near(distance: Any, a: float) -> Any:
    """Keys' cubic kernel, up to a distance of 1."""
    return (distance * (a + 2) - (a + 3)) * distance * distance + 1


def cubic_far(distance: Any, a: float) -> Any:
    """The same, from 1 to 2."""
    return (((distance - 5) * distance + 8) * distance - 4) * a


def _gather_clamped(x: Array, positions: _Reals, axis: int) -> Array:
    return take(x, constant_array(positions.clip(0, x.shape[axis] - 1).astype(np.int64)), axis=axis)


def _interpolate(
    x: Array,
    axis: int,
    coordinates: _Reals,
    kernel: Callable[[_Reals], _Reals],
    support: int,
    spread: float,
    exclude_outside: int,
) -> Array:
    """A weighted sum of the elements within `support * spread` of each coordinate."""
    side = math.ceil(support * spread)
    checked_size((2 * side, coordinates.size), float64)
    positions: _Reals = (
        np.floor(coordinates) + np.arange(1 - side, side + 1, dtype=np.float64)[:, None]
    )
    weights = kernel(np.abs(positions - coordinates) / spread)
    if exclude_outside:
        weights *= (positions >= 0) & (positions < x.shape[axis])
    sums = weights.sum(axis=0)
    weights /= np.where(sums == 0, 1, sums)
    factors = reshape(constant_array(weights, x.dtype), weights.shape + (1,) * (x.ndim - axis - 1))
    return reductions.sum(_gather_clamped(x, positions, axis) * factors, axis=axis)
