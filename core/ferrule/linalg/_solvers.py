"""Square systems. A right-hand side is one vector, (M,), or a stack of matrices, (..., M, K)."""

from collections.abc import Callable

from ferrule import _core
from ferrule._array.arguments import checked_array, checked_matrices
from ferrule._array.manipulation import broadcast_shapes
from ferrule._array.products import promoted_pair
from ferrule._base.errors import ArgumentError, DTypeError
from ferrule._core import Array, ops
from ferrule.linalg._info import run_checked
from ferrule.linalg._stacks import adjoint, checked_square, factorable, identities


def solve(x1: Array, x2: Array, /) -> Array:
    """The x for which x1 @ x = x2."""
    a, b, restore_shape = linear_system("solve", checked_square("solve", x1), x2)
    return restore_shape(run_checked("solve", ops.solve, a, b)[0])


def inv(x: Array, /) -> Array:
    """The inverse."""
    return inverse("inv", x)


def solve_triangular(
    x1: Array, x2: Array, /, *, upper: bool = False, unit_diagonal: bool = False
) -> Array:
    """As `solve`, reading one triangle of x1. With `unit_diagonal`, its diagonal counts as ones."""
    caller = "solve_triangular"
    a, b, restore_shape = linear_system(caller, checked_square(caller, x1), x2)
    return restore_shape(_solve_triangular(caller, a, b, upper=upper, unit_diagonal=unit_diagonal))


def cholesky_solve(factor: Array, b: Array, /, *, upper: bool = False) -> Array:
    """The x for which a @ x = b, given `cholesky(a, upper=upper)`."""
    caller = "cholesky_solve"
    factor, b, restore_shape = linear_system(caller, checked_square(caller, factor), b)
    first, second = (adjoint(factor), factor) if upper else (factor, adjoint(factor))
    halfway = _solve_triangular(caller, first, b)
    return restore_shape(_solve_triangular(caller, second, halfway, upper=True))


def lu_solve(factors: tuple[Array, Array, Array], b: Array, /) -> Array:
    """The x for which a @ x = b, given `lu(a)`."""
    caller = "lu_solve"
    if not isinstance(factors, tuple | list) or len(factors) != 3:
        raise DTypeError(f"{caller}: the first argument must be the (P, L, U) that lu returns")
    shapes = [checked_square(caller, factor).shape for factor in factors]
    if len(set(shapes)) > 1:
        raise ArgumentError(f"{caller}: P, L and U must have one shape, not {shapes}")
    permutation, lower, upper = factors
    lower, b, restore_shape = linear_system(caller, lower, b)
    halfway = _solve_triangular(caller, lower, permutation.mT @ b, unit_diagonal=True)
    return restore_shape(_solve_triangular(caller, upper, halfway, upper=True))


def inverse(caller: str, x: Array) -> Array:
    x = factorable(caller, checked_square(caller, x))
    return run_checked(caller, ops.solve, x, identities(x, x.shape))[0]


def linear_system(caller: str, a: Array, b: Array) -> tuple[Array, Array, Callable[[Array], Array]]:
    """Return both as matrices of one dtype, and a function that gives a solution b's rank."""
    shapes = f"shapes {checked_matrices(caller, a).shape} and {checked_array(caller, b).shape}"
    is_vector = b.ndim == 1
    if b.ndim == 0 or b.shape[0 if is_vector else -2] != a.shape[-2]:
        rows = a.shape[-2]
        raise ArgumentError(
            f"{caller}: the right-hand side must be ({rows},) or (..., {rows}, K) ({shapes})"
        )
    try:
        broadcast_shapes(a.shape[:-2], b.shape[:-2])
    except ArgumentError:
        raise ArgumentError(f"{caller}: the leading axes of {shapes} do not broadcast") from None
    a, b = promoted_pair(caller, a, b[:, None] if is_vector else b)
    a = factorable(caller, a)
    return a, _core.cast(b, a.dtype), lambda x: x[..., 0] if is_vector else x


def _solve_triangular(caller: str, triangle: Array, b: Array, **attrs: bool) -> Array:
    return run_checked(caller, ops.solve_triangular, triangle, b, **attrs)[0]
