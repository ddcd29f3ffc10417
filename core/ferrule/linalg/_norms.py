"""Norms. They are real, and do not overflow or underflow unless the result itself does."""

import math
import numbers
from typing import Literal

from ferrule import _core
from ferrule._array import elementwise, reductions
from ferrule._array.arguments import checked_array, checked_axes, checked_matrices
from ferrule._array.manipulation import squeeze
from ferrule._base.dtypes import HALF_FLOATS, float32
from ferrule._base.errors import ArgumentError
from ferrule._core import Array, ops
from ferrule.linalg._factorizations import singular_values
from ferrule.linalg._stacks import as_floats

# Between this and its reciprocal, a sum of squares is safe even in float32.
_SAFE_TO_SQUARE = 2.0**32


def vector_norm(
    x: Array,
    /,
    *,
    axis: int | tuple[int, ...] | None = None,
    keepdims: bool = False,
    ord: float = 2,
) -> Array:
    """sum(abs(x) ** ord) ** (1 / ord), or its limit. An `ord` of 0 counts the nonzero elements."""
    axes = checked_axes("vector_norm", axis, checked_array("vector_norm", x).ndim)
    if not isinstance(ord, numbers.Real) or math.isnan(ord):
        raise ArgumentError(f"vector_norm: ord must be a real number, not {ord!r}")
    norm = _norm(ops.abs(as_floats(x)), axes, float(ord))
    return norm if keepdims else squeeze(norm, axes)


def matrix_norm(
    x: Array, /, *, keepdims: bool = False, ord: float | Literal["fro", "nuc"] | None = "fro"
) -> Array:
    """The norm of each matrix.

    "fro" is the Frobenius norm, and "nuc" the sum of the singular values. 1, 2 and inf give the
    largest column sum, singular value and row sum, and their negatives the smallest.
    """
    caller = "matrix_norm"
    x = as_floats(checked_matrices(caller, x))
    both = (x.ndim - 2, x.ndim - 1)
    if ord in ("fro", None):
        parts, order = ops.abs(x), 2.0
    elif ord == "nuc":
        parts, order = singular_values(caller, x)[..., None], 1.0
    elif ord in (2, -2):
        parts, order = singular_values(caller, x)[..., None], math.copysign(math.inf, ord)
    elif ord in (1, -1, math.inf, -math.inf):
        parts = reductions.sum(ops.abs(x), axis=-2 if ord in (1, -1) else -1, keepdims=True)
        order = math.copysign(math.inf, ord)
    else:
        raise ArgumentError(
            f"{caller}: ord must be 'fro', 'nuc', 1, 2, inf, -1, -2 or -inf, not {ord!r}"
        )
    norm = _norm(parts, both, order)
    return norm if keepdims else squeeze(norm, both)


def _norm(magnitudes: Array, axes: tuple[int, ...], order: float) -> Array:
    """The vector norm of magnitudes, with the axes kept."""
    if magnitudes.dtype in HALF_FLOATS:
        return _core.cast(_norm(_core.cast(magnitudes, float32), axes, order), magnitudes.dtype)

    def total(terms: Array) -> Array:
        return reductions.sum(terms, axis=axes, keepdims=True)

    if order == 0:
        return total(_core.cast(magnitudes != 0, magnitudes.dtype))
    if order == 1:
        return total(magnitudes)
    if magnitudes.size == 0:
        # The largest of no magnitudes is 0, and the smallest is infinite.
        return total(magnitudes) + (0 if order > 0 else math.inf)

    extreme = reductions.max if order > 0 else reductions.min
    dominant = extreme(magnitudes, axis=axes, keepdims=True)
    if math.isinf(order):
        return dominant
    if abs(order) < 1:  # These powers cannot overflow, whereas the root of a scaled sum could.
        return total(magnitudes**order) ** (1 / order)
    rescale = (dominant > 0) & (dominant < math.inf)
    if order == 2:  # Scaling rounds, so leave it out where it is not needed.
        rescale &= (dominant < 1 / _SAFE_TO_SQUARE) | (dominant > _SAFE_TO_SQUARE)
    scale = elementwise.where(rescale, dominant, 1)
    scaled = magnitudes / scale
    if order == 2:
        return scale * ops.sqrt(total(scaled * scaled))
    return scale * total(scaled**order) ** (1 / order)
