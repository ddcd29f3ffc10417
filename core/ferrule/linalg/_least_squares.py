"""lstsq, pinv and matrix_rank, which drop singular values up to `rtol` times the largest.

`rtol` is a number, or an array that broadcasts against the leading axes. Its default is the
dtype's epsilon times the longer side of the matrix.
"""

import numbers
from typing import NamedTuple

import numpy as np

from ferrule import _core
from ferrule._array import elementwise, reductions
from ferrule._array.manipulation import broadcast_shapes
from ferrule._base.dtypes import is_complex, to_numpy_dtype
from ferrule._base.errors import ArgumentError, DTypeError
from ferrule._core import Array, ops
from ferrule.linalg._factorizations import singular_values
from ferrule.linalg._info import run_checked
from ferrule.linalg._solvers import linear_system
from ferrule.linalg._stacks import adjoint, factorable


class LstsqResult(NamedTuple):
    solution: Array
    residuals: Array
    rank: Array
    singular_values: Array


def matrix_rank(x: Array, /, *, rtol: float | Array | None = None) -> Array:
    """The number of singular values above `rtol` times the largest."""
    values = singular_values("matrix_rank", x)
    return reductions.count_nonzero(_above_cutoff("matrix_rank", x, values, rtol), axis=-1)


def pinv(x: Array, /, *, rtol: float | Array | None = None) -> Array:
    """The pseudo-inverse, taking singular values up to `rtol` times the largest to be 0."""
    values, u, vh = run_checked("pinv", ops.svd, factorable("pinv", x), vectors=True)
    kept = _above_cutoff("pinv", x, values, rtol)
    return adjoint(vh) @ _divide_rows(adjoint(u), values, kept)


def lstsq(x1: Array, x2: Array, /, *, rtol: float | Array | None = None) -> LstsqResult:
    """The shortest x that minimizes |x1 @ x - x2|, for x1 of any shape and rank.

    `residuals` is the square of that minimum for each column of x2. `rtol` is as in `pinv`.
    """
    a, b, restore_shape = linear_system("lstsq", x1, x2)
    values, u, vh = run_checked("lstsq", ops.svd, a, vectors=True)
    kept = _above_cutoff("lstsq", a, values, rtol)
    solution = adjoint(vh) @ _divide_rows(adjoint(u) @ b, values, kept)
    errors = ops.abs(a @ solution - b)
    residuals = reductions.sum(errors * errors, axis=-2)
    rank = reductions.count_nonzero(kept, axis=-1)
    return LstsqResult(restore_shape(solution), restore_shape(residuals), rank, values)


def _divide_rows(x: Array, values: Array, kept: Array) -> Array:
    return elementwise.where(kept[..., None], x / values[..., None], 0)


def _above_cutoff(caller: str, x: Array, values: Array, rtol: float | Array | None) -> Array:
    if rtol is None:
        rtol = max(x.shape[-2:]) * float(np.finfo(to_numpy_dtype(values.dtype)).eps)
    if isinstance(rtol, numbers.Real):
        return values > values[..., :1] * float(rtol)
    if not isinstance(rtol, Array) or is_complex(rtol.dtype):
        raise DTypeError(f"{caller}: rtol must be a real number or array, not {rtol!r}")
    try:
        broadcast_shapes(rtol.shape, x.shape[:-2])
    except ArgumentError:
        raise ArgumentError(
            f"{caller}: rtol has shape {rtol.shape}, which does not broadcast against the leading "
            f"axes of {x.shape}"
        ) from None
    return values > values[..., :1] * _core.cast(rtol, values.dtype)[..., None]
