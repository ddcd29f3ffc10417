"""Matrix products and determinants."""

from ferrule import _core, linalg
from ferrule._array import products
from ferrule._array.manipulation import broadcast_shapes, broadcast_to
from ferrule._base.errors import ArgumentError
from ferrule._core import Array
from ferrule.onnx._limits import checked_size
from ferrule.onnx._ops.common import rounded_once
from ferrule.onnx._registry import converter


@converter("MatMul")
def matmul(a: Array, b: Array) -> Array:
    if a.ndim > 1 and b.ndim > 1:
        batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])
        checked_size((*batch, a.shape[-2], b.shape[-1]), a.dtype)
    return products.matmul(a, b)


@converter("Gemm")
def gemm(
    a: Array,
    b: Array,
    c: Array | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Array:
    if b.ndim != 2:
        raise ArgumentError(f"B must be a matrix, not shape {b.shape}")
    y = matmul(a.mT if transA and a.ndim > 1 else a, b.mT if transB else b)
    if alpha != 1:
        y = y * _factor(alpha)
    if c is not None and beta != 0:
        y = y + broadcast_to(c if beta == 1 else c * _factor(beta), y.shape)
    return _core.cast(y, a.dtype)


def _factor(number: float) -> float:
    """A whole factor leaves integers exact."""
    return int(number) if number.is_integer() and 0 <= number < 2**31 else number


@converter("Det")
@rounded_once
def determinant(x: Array) -> Array:
    return linalg.det(x)
