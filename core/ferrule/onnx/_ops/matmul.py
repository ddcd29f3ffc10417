"""MatMul, Gemm and Det."""

import math

from ferrule import _core, linalg
from ferrule._array import products
from ferrule._array.manipulation import broadcast_shapes, broadcast_to
from ferrule._base.dtypes import HALF_FLOATS
from ferrule._base.errors import ArgumentError
from ferrule._core import Array, ops
from ferrule.onnx._capabilities import can_upcast_matmul, supports
from ferrule.onnx._limits import checked_size
from ferrule.onnx._ops.common import in_float32, upcast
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
    dtype, c = a.dtype, c if beta else None
    a, b = a.mT if transA and a.ndim > 1 else a, b.mT if transB else b
    if dtype in HALF_FLOATS and (alpha != 1 or (c is not None and beta != 1)):
        # The product may be out of range until it is scaled.
        if can_upcast_matmul(a.device, dtype):
            a, b, c = upcast(a), upcast(b), upcast(c)
        elif 0 < abs(alpha) < 1:
            alpha, exponent = math.frexp(alpha)
            a, alpha = a * 2.0 ** (exponent - 1), alpha * 2
    elif c is not None and a.ndim == 2 and a.shape[1] > 0 and _adds_in_float32(a):
        return _fused_gemm(a, b, c)
    y = matmul(a, b)
    if alpha != 1:
        y = y * _factor(alpha)
    if c is not None:
        y = y + broadcast_to(c if beta == 1 else c * _factor(beta), y.shape)
    return _core.cast(y, dtype)


def _adds_in_float32(a: Array) -> bool:
    """Whether `fused_matmul` costs no more than `matmul` for these half floats."""
    return a.dtype in HALF_FLOATS and (
        supports(a.device, ops.fused_matmul, a.dtype) or not supports(a.device, ops.matmul, a.dtype)
    )


def _fused_gemm(a: Array, b: Array, c: Array) -> Array:
    shape = checked_size((a.shape[0], b.shape[1]), a.dtype)
    if c.shape == shape[1:]:
        return ops.fused_matmul(a, b, c, None, activation=0)
    return ops.fused_matmul(a, b, None, broadcast_to(c, shape), activation=0)


def _factor(number: float) -> float:
    """Return a whole factor as an int, so that an integer product stays exact."""
    return int(number) if number.is_integer() and 0 <= number < 2**31 else number


@converter("Det", precision="float32")
@in_float32
def det(x: Array) -> Array:
    return linalg.det(x)
