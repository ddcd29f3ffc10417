"""Checks and views of stacks of matrices. `caller` is the function that errors name."""

from ferrule import _core
from ferrule._array.arguments import Shape, checked_int, checked_matrices
from ferrule._array.creation import eye
from ferrule._array.elementwise import conj
from ferrule._array.manipulation import broadcast_to, diagonal_view
from ferrule._base.dtypes import HALF_FLOATS, is_complex, is_floating
from ferrule._base.errors import ArgumentError, DTypeError
from ferrule._core import Array


def diagonal(x: Array, /, *, offset: int = 0) -> Array:
    """A view of each matrix's diagonal. A positive `offset` is above the main one."""
    return diagonal_view(checked_matrices("diagonal", x), checked_int("diagonal", "offset", offset))


def adjoint(x: Array) -> Array:
    return (conj(x) if is_complex(x.dtype) else x).mT


def identities(like: Array, shape: Shape) -> Array:
    """A broadcast stack of matrices with ones on the diagonal."""
    return broadcast_to(eye(*shape[-2:], dtype=like.dtype, device=like.device), shape)


def checked_square(caller: str, x: Array) -> Array:
    if checked_matrices(caller, x).shape[-1] != x.shape[-2]:
        raise ArgumentError(f"{caller}: takes square matrices, not shape {x.shape}")
    return x


def as_floats(x: Array) -> Array:
    return x if is_floating(x.dtype) else _core.cast(x, x.device._default_float)


def factorable(caller: str, x: Array) -> Array:
    """Return the matrices in a dtype that the factorizations take."""
    x = as_floats(checked_matrices(caller, x))
    if x.dtype in HALF_FLOATS:
        raise DTypeError(f"{caller}: does not take {x.dtype}; convert it to float32")
    return x
