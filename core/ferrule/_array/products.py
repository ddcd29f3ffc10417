"""Matrix products."""

import math
from collections.abc import Sequence

from ferrule import _core
from ferrule._array.arguments import (
    check_same_device,
    checked_array,
    checked_axes,
    checked_axis,
    checked_int,
)
from ferrule._array.manipulation import broadcast_shapes, expand_dims, moveaxis, reshape, squeeze
from ferrule._base.dtypes import bool_, is_complex
from ferrule._base.errors import ArgumentError, DTypeError
from ferrule._core import Array, ops


def matmul(x1: Array, x2: Array, /) -> Array:
    """x1 @ x2. Leading axes broadcast, and a vector counts as a row on the left, else a column."""
    a, b = checked_array("matmul", x1), checked_array("matmul", x2)
    left, right = a.shape, b.shape
    if not (left and right and left[-1] == right[-2 if len(right) > 1 else 0]):
        raise ArgumentError(
            f"matmul: cannot multiply shapes {left} and {right}: the last axis of the first "
            "must be as long as the second has rows"
        )
    if len(right) == 1:
        return squeeze(matmul(a, expand_dims(b, 1)), -1)
    if len(left) == 1:
        return squeeze(matmul(expand_dims(a, 0), b), -2)
    if len(left) > 2 and len(right) == 2 and a.size > 0:
        # Fold the batch into the rows, so that b is read once and not for each matrix.
        rows = _core.reshape_view(a, (a.size // a.shape[-1], a.shape[-1]))
        if rows is not None:
            return reshape(ops.matmul(rows, b), (*a.shape[:-1], b.shape[1]))
    return ops.matmul(a, b)


def tensordot(
    x1: Array, x2: Array, /, *, axes: int | tuple[Sequence[int], Sequence[int]] = 2
) -> Array:
    """Sum the products over pairs of axes. A count pairs the last of x1 with the first of x2."""
    a, b = promoted_pair("tensordot", x1, x2)
    summed_a, summed_b = _paired_axes(a, b, axes)
    inner = [a.shape[axis] for axis in summed_a]
    if inner != [b.shape[axis] for axis in summed_b]:
        raise ArgumentError(
            f"tensordot: axes {summed_a} of shape {a.shape} and {summed_b} of shape {b.shape} "
            "differ in length"
        )
    a = moveaxis(a, summed_a, range(-len(inner), 0))
    b = moveaxis(b, summed_b, range(len(inner)))
    rows, columns = a.shape[: a.ndim - len(inner)], b.shape[len(inner) :]
    left = reshape(a, (math.prod(rows), math.prod(inner)))
    right = reshape(b, (math.prod(inner), math.prod(columns)))
    return reshape(ops.matmul(left, right), rows + columns)


def vecdot(x1: Array, x2: Array, /, *, axis: int = -1) -> Array:
    """The sum of conj(x1) * x2 along an axis. The other axes broadcast."""
    a, b, axis = paired_vectors("vecdot", x1, x2, axis)
    a = ops.conj(a) if is_complex(a.dtype) else a
    rows, columns = expand_dims(moveaxis(a, axis, -1), -2), expand_dims(moveaxis(b, axis, -1), -1)
    return squeeze(ops.matmul(rows, columns), (-2, -1))


def promoted_pair(caller: str, x1: Array, x2: Array) -> tuple[Array, Array]:
    """Return two numeric arrays, which must be on one device, in their common dtype."""
    check_same_device(caller, x1, x2)
    dtype = _core.promote(x1.dtype, x2.dtype)
    if dtype is bool_:
        raise DTypeError(f"{caller}: takes numeric arrays, not bool")
    return _core.cast(x1, dtype), _core.cast(x2, dtype)


def paired_vectors(caller: str, x1: Array, x2: Array, axis: int) -> tuple[Array, Array, int]:
    """As `promoted_pair`, for vectors along an axis, which is returned counted from the end."""
    a, b = promoted_pair(caller, x1, x2)
    ndim = min(a.ndim, b.ndim)
    from_end = checked_axis(caller, axis, ndim) - ndim

    def shapes() -> str:
        return f"shapes {a.shape} and {b.shape}"

    if axis >= 0 and a.ndim != b.ndim:
        raise ArgumentError(
            f"{caller}: axis {axis} is ambiguous for {shapes()}; use a negative one"
        )
    if a.shape[from_end] != b.shape[from_end]:
        raise ArgumentError(f"{caller}: {shapes()} differ in length along axis {axis}")
    try:
        broadcast_shapes(a.shape, b.shape)
    except ArgumentError:
        raise ArgumentError(f"{caller}: {shapes()} do not broadcast") from None
    return a, b, from_end


def _paired_axes(
    a: Array, b: Array, axes: int | tuple[Sequence[int], Sequence[int]]
) -> tuple[tuple[int, ...], tuple[int, ...]]:
    if not isinstance(axes, Sequence):
        count = checked_int("tensordot", "axes", axes)
        if not 0 <= count <= min(a.ndim, b.ndim):
            raise ArgumentError(
                f"tensordot: cannot pair {count} axes of shapes {a.shape} and {b.shape}"
            )
        axes = range(-count, 0), range(count)
    if len(axes) != 2:
        raise ArgumentError(f"tensordot: axes must be a count or two sequences, not {axes}")
    return checked_axes("tensordot", axes[0], a.ndim), checked_axes("tensordot", axes[1], b.ndim)
