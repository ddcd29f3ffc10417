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
    a, b, finish = linear_system("solve", checked_square("solve", x1), x2)
    return finish(run_checked("solve", ops.solve, a, b)[0])


def inv(x: Array, /) -> Array:
    """The inverse."""
    return inverse("inv", x)


def solve_triangular(
    x1: Array, x2: Array, /, *, upper: bool = False, unit_diagonal: bool = False
) -> Array:
    """As `solve`, reading one triangle of x1. With `unit_diagonal`, its diagonal counts as ones."""
    where = "solve_triangular"
    a, b, finish = linear_system(where, checked_square(where, x1), x2)
    return finish(_substitute(where, a, b, upper=upper, unit_diagonal=unit_diagonal))


def cholesky_solve(factor: Array, b: Array, /, *, upper: bool = False) -> Array:
    """The x for which a @ x = b, given `cholesky(a, upper=upper)`."""
    where = "cholesky_solve"
    factor, b, finish = linear_system(where, checked_square(where, factor), b)
    first, second = (adjoint(factor), factor) if upper else (factor, adjoint(factor))
    return finish(_substitute(where, second, _substitute(where, first, b), upper=True))


def lu_solve(factors: tuple[Array, Array, Array], b: Array, /) -> Array:
    """The x for which a @ x = b, given `lu(a)`."""
    where = "lu_solve"
    if not isinstance(factors, tuple | list) or len(factors) != 3:
        raise DTypeError(f"{where}: the first argument must be the (P, L, U) that lu returns")
    shapes = [checked_square(where, factor).shape for factor in factors]
    if len(set(shapes)) > 1:
        raise ArgumentError(f"{where}: P, L and U must have one shape, not {shapes}")
    permutation, lower, upper = factors
    lower, b, finish = linear_system(where, lower, b)
    halfway = _substitute(where, lower, permutation.mT @ b, unit_diagonal=True)
    return finish(_substitute(where, upper, halfway, upper=True))


def inverse(where: str, x: Array) -> Array:
    x = factorable(where, checked_square(where, x))
    return run_checked(where, ops.solve, x, identities(x, x.shape))[0]


def linear_system(where: str, a: Array, b: Array) -> tuple[Array, Array, Callable[[Array], Array]]:
    """Return both as matrices of one dtype, and what gives a solution the form that b had."""
    shapes = f"shapes {checked_matrices(where, a).shape} and {checked_array(where, b).shape}"
    is_vector = b.ndim == 1
    if b.ndim == 0 or b.shape[0 if is_vector else -2] != a.shape[-2]:
        rows = a.shape[-2]
        raise ArgumentError(
            f"{where}: the right-hand side must be ({rows},) or (..., {rows}, K) ({shapes})"
        )
    try:
        broadcast_shapes(a.shape[:-2], b.shape[:-2])
    except ArgumentError:
        raise ArgumentError(f"{where}: the leading axes of {shapes} do not broadcast") from None
    a, b = promoted_pair(where, a, b[:, None] if is_vector else b)
    a = factorable(where, a)
    return a, _core.cast(b, a.dtype), lambda x: x[..., 0] if is_vector else x


def _substitute(where: str, triangle: Array, b: Array, **attrs: bool) -> Array:
    return run_checked(where, ops.solve_triangular, triangle, b, **attrs)[0]
