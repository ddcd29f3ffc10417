"""Products and sums that need no factorization, apart from a negative power."""

from ferrule import _core
from ferrule._array import reductions
from ferrule._array.arguments import checked_int, checked_matrices
from ferrule._array.manipulation import diagonal_view, stack, unstack
from ferrule._array.products import paired_vectors, promoted_pair
from ferrule._base.dtypes import working_dtype
from ferrule._base.errors import ArgumentError
from ferrule._core import Array, DType
from ferrule.linalg._solvers import inverse
from ferrule.linalg._stacks import checked_square, identities


def cross(x1: Array, x2: Array, /, *, axis: int = -1) -> Array:
    """The cross product of the 3-vectors along an axis. The other axes broadcast."""
    a, b, axis = paired_vectors("cross", x1, x2, axis)
    if a.shape[axis] != 3:
        raise ArgumentError(
            f"cross: axis {axis} must have length 3, but the shapes are {a.shape} and {b.shape}"
        )
    wide = working_dtype(a.dtype)
    (ax, ay, az), (bx, by, bz) = (unstack(_core.cast(x, wide), axis=axis) for x in (a, b))
    result = stack([ay * bz - az * by, az * bx - ax * bz, ax * by - ay * bx], axis=axis)
    return _core.cast(result, a.dtype)


def outer(x1: Array, x2: Array, /) -> Array:
    """The matrix of x1[i] * x2[j]."""
    a, b = promoted_pair("outer", x1, x2)
    if a.ndim != 1 or b.ndim != 1:
        raise ArgumentError(f"outer: takes two vectors, not shapes {a.shape} and {b.shape}")
    return a[:, None] * b


def trace(x: Array, /, *, offset: int = 0, dtype: DType | None = None) -> Array:
    """The sum of each matrix's diagonal, in the dtype that `sum` would use."""
    offset = checked_int("trace", "offset", offset)
    elements = diagonal_view(checked_matrices("trace", x), offset)
    return reductions.sum(elements, axis=-1, dtype=dtype)


def matrix_power(x: Array, n: int, /) -> Array:
    """x multiplied by itself n times. A negative n raises the inverse."""
    checked_square("matrix_power", x)
    n = checked_int("matrix_power", "n", n)
    if n in (0, 1):
        return _core.contiguous_copy(x if n else identities(x, x.shape))
    result = base = x if n > 0 else inverse("matrix_power", x)
    for bit in f"{abs(n):b}"[1:]:
        result = result @ result
        if bit == "1":
            result = result @ base
    return result
