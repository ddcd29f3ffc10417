"""Checks of the arguments that many functions share. `where` names the function in errors."""

import numbers
import operator
from collections.abc import Sequence
from typing import SupportsIndex

from ferrule._base.errors import ArgumentError, AxisError, DTypeError
from ferrule._core import Array

Shape = tuple[int, ...]
ShapeLike = int | Sequence[int]
Axes = int | Sequence[int]
Number = bool | int | float | complex


def checked_array(where: str, value: object) -> Array:
    if not isinstance(value, Array):
        raise DTypeError(
            f"{where}: expected a Ferrule array, not {type(value).__name__}; "
            "make one with ferrule.asarray"
        )
    return value


def check_same_device(where: str, a: Array, b: Array) -> None:
    if checked_array(where, a).device is not checked_array(where, b).device:
        raise ArgumentError(
            f"{where}: the arrays are on different devices, {a.device} and {b.device}; "
            "move one with to_device"
        )


def checked_matrices(where: str, x: Array) -> Array:
    if checked_array(where, x).ndim < 2:
        raise ArgumentError(f"{where}: takes matrices, not shape {x.shape}")
    return x


def any_int(where: str, name: str, value: SupportsIndex) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise DTypeError(f"{where}: {name} must be an integer, not {value!r}") from None


def checked_int(where: str, name: str, value: SupportsIndex) -> int:
    number = any_int(where, name, value)
    if number.bit_length() > 63:
        raise ArgumentError(f"{where}: {name} is too large for 64 bits")
    return number


def checked_real(where: str, name: str, value: float) -> float:
    if not isinstance(value, numbers.Real):
        raise DTypeError(f"{where}: {name} must be a real number, not {value!r}")
    return value


def checked_ints(where: str, name: str, values: int | Sequence[int]) -> tuple[int, ...]:
    """Accept one integer or several."""
    if isinstance(values, int) or not isinstance(values, Sequence):  # The first test is quicker.
        return (checked_int(where, name, values),)
    return tuple([checked_int(where, name, value) for value in values])


def checked_shape(where: str, shape: ShapeLike) -> Shape:
    return checked_ints(where, "each length of a shape", shape)


def checked_axis(where: str, axis: int, ndim: int) -> int:
    """Count a negative axis from the end."""
    if type(axis) is int and -ndim <= axis < ndim:
        return axis % ndim
    axis = checked_int(where, "axis", axis)
    if not -ndim <= axis < ndim:
        raise AxisError(f"{where}: axis {axis} is out of range for {ndim} axes")
    return axis % ndim


def checked_axes(where: str, axes: Axes | None, ndim: int) -> tuple[int, ...]:
    """None means all of them."""
    if axes is None:
        return tuple(range(ndim))
    if type(axes) is int:
        return (checked_axis(where, axes, ndim),)
    result = tuple([checked_axis(where, axis, ndim) for axis in checked_ints(where, "axis", axes)])
    if len(set(result)) < len(result):
        raise ArgumentError(f"{where}: {axes} names an axis twice")
    return result


def with_length(shape: Shape, axis: int, length: int) -> Shape:
    return (*shape[:axis], length, *shape[axis + 1 :])
