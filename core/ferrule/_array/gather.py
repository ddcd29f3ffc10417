"""Gathers (`take`, `take_along_axis`), `nonzero`, and helpers for index arrays."""

from ferrule import _core
from ferrule._array.arguments import Shape, checked_array, checked_axis, with_length
from ferrule._array.manipulation import broadcast_shapes, broadcast_to, reshape
from ferrule._base import tracing
from ferrule._base.dtypes import bool_, int64, is_integer, uint64
from ferrule._base.errors import ArgumentError, DTypeError
from ferrule._core import Array, ops


def take(x: Array, indices: Array, /, *, axis: int | None = None) -> Array:
    """Pick whole slices along an axis, which the shape of `indices` replaces.

    Negative indices count from the end. `axis` may be left out if x has just one.
    """
    if axis is None and checked_array("take", x).ndim != 1:
        raise ArgumentError(f"take: needs an axis, since x has shape {x.shape}")
    axis = checked_axis("take", axis or 0, checked_array("take", x).ndim)
    positions = as_indices("take", indices)
    if x.size == 0:
        check_indices(positions, x.shape[axis])
    picked = ops.gather(
        x, broadcast_along(reshape(positions, positions.size), x.shape, axis), axis=axis
    )
    return reshape(picked, (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]))


def take_along_axis(x: Array, indices: Array, /, *, axis: int = -1) -> Array:
    """Pick one element along an axis for each index. The other axes broadcast."""
    axis = checked_axis("take_along_axis", axis, checked_array("take_along_axis", x).ndim)
    positions = as_indices("take_along_axis", indices)
    if positions.ndim != x.ndim:
        raise ArgumentError(
            f"take_along_axis: x and indices differ in rank: {x.shape} and {positions.shape}"
        )
    others = broadcast_shapes(with_length(x.shape, axis, 1), with_length(positions.shape, axis, 1))
    return ops.gather(
        broadcast_to(x, with_length(others, axis, x.shape[axis])),
        broadcast_to(positions, with_length(others, axis, positions.shape[axis])),
        axis=axis,
    )


def nonzero(x: Array, /) -> tuple[Array, ...]:
    """The positions of the elements that are not zero, as one array for each axis."""
    if checked_array("nonzero", x).ndim == 0:
        raise ArgumentError("nonzero: x needs at least one axis")
    remaining = flat_nonzero(x)
    positions = []
    for length in reversed(x.shape[1:]):
        outer = ops.divide(remaining, length)
        positions.append(remaining - outer * length)
        remaining = outer
    return (remaining, *reversed(positions))


def flat_nonzero(x: Array) -> Array:
    mask = reshape(_core.cast(x, bool_), x.size)
    if (trace := tracing.state.trace) is None or not trace.is_known(mask):
        return ops.nonzero(mask)
    with tracing.untraced():
        positions = ops.nonzero(trace.read(mask))
    return _core.contiguous_copy(positions)


def as_indices(caller: str, indices: Array) -> Array:
    """Convert indices to the int64 that the ops take."""
    if not is_integer(checked_array(caller, indices).dtype):
        raise DTypeError(f"{caller}: indices must be integers, not {indices.dtype}")
    if indices.dtype is uint64:
        # Wrapped, a huge index would turn negative and count from the end.
        indices = ops.minimum(indices, 2**63 - 1)
    return _core.cast(indices, int64)


def check_indices(positions: Array, length: int) -> None:
    """Bounds-check indices that select empty slices, which no kernel would otherwise read."""
    dummy = broadcast_to(_core.empty((), bool_, positions.device), length)
    ops.gather(dummy, reshape(positions, positions.size), axis=0)


def broadcast_along(vector: Array, shape: Shape, axis: int) -> Array:
    """View a vector as one axis of `shape`, broadcast along the others."""
    strides = with_length((0,) * len(shape), axis, vector._strides[0])
    return _core.as_strided(vector, with_length(shape, axis, vector.size), strides, 0)
