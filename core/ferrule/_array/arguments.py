"""Argument validation that many functions share. `caller` is the function that errors name."""

import numbers
import operator
from collections.abc import Sequence
from typing import SupportsIndex

from ferrule._base.errors import ArgumentError, AxisError, DTypeError
from ferrule._core import Array, SymInt

Shape = tuple[int, ...]
ShapeLike = int | Sequence[int]
Axes = int | Sequence[int]
Number = bool | int | float | complex


def checked_array(caller: str, value: object) -> Array:
    if not isinstance(value, Array):
        raise DTypeError(
            f"{caller}: expected a Ferrule array, not {type(value).__name__}; "
            "make one with ferrule.asarray"
        )
    return value


def check_same_device(caller: str, a: Array, b: Array) -> None:
    if checked_array(caller, a).device is not checked_array(caller, b).device:
        raise ArgumentError(
            f"{caller}: the arrays are on different devices, {a.device} and {b.device}; "
            "move one with to_device"
        )


def checked_matrices(caller: str, x: Array) -> Array:
    if checked_array(caller, x).ndim < 2:
        raise ArgumentError(f"{caller}: takes matrices, not shape {x.shape}")
    return x


def checked_index(caller: str, name: str, value: SupportsIndex) -> int:
    if type(value) is int or type(value) is SymInt:
        return value
    try:
        return operator.index(value)
    except TypeError:
        raise DTypeError(f"{caller}: {name} must be an integer, not {value!r}") from None


def checked_int(caller: str, name: str, value: SupportsIndex) -> int:
    number = value if type(value) is int else checked_index(caller, name, value)
    if type(number) is not SymInt and number.bit_length() > 63:
        raise ArgumentError(f"{caller}: {name} is too large for 64 bits")
    return number


def checked_real(caller: str, name: str, value: float) -> float:
    if not isinstance(value, numbers.Real):
        raise DTypeError(f"{caller}: {name} must be a real number, not {value!r}")
    return value


def checked_ints(caller: str, name: str, values: int | Sequence[int]) -> tuple[int, ...]:
    """Accept one integer or several."""
    if isinstance(values, int) or not isinstance(values, Sequence):  # int is the fast path.
        return (checked_int(caller, name, values),)
    return tuple([checked_int(caller, name, value) for value in values])


def checked_shape(caller: str, shape: ShapeLike) -> Shape:
    return checked_ints(caller, "each length of a shape", shape)


def checked_axis(caller: str, axis: int, ndim: int) -> int:
    """Count a negative axis from the end."""
    if type(axis) is int and -ndim <= axis < ndim:
        return axis % ndim
    axis = int(checked_int(caller, "axis", axis))
    if not -ndim <= axis < ndim:
        raise AxisError(f"{caller}: axis {axis} is out of range for {ndim} axes")
    return axis % ndim


def checked_axes(caller: str, axes: Axes | None, ndim: int) -> tuple[int, ...]:
    """None means all of them."""
    if axes is None:
        return tuple(range(ndim))
    if type(axes) is int:
        return (checked_axis(caller, axes, ndim),)
    result = tuple(
        [checked_axis(caller, axis, ndim) for axis in checked_ints(caller, "axis", axes)]
    )
    if len(set(result)) < len(result):
        raise ArgumentError(f"{caller}: {axes} names an axis twice")
    return result


def with_length(shape: Shape, axis: int, length: int) -> Shape:
    return (*shape[:axis], length, *shape[axis + 1 :])
