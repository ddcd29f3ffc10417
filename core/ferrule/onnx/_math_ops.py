"""Converters for arithmetic, reductions and matrix products."""

import math
from collections.abc import Sequence

from ferrule import _core, nn
from ferrule._array import reductions
from ferrule._array.arguments import checked_axis
from ferrule._array.manipulation import broadcast_to, reshape
from ferrule._array.products import matmul
from ferrule._core import Array, ops
from ferrule._dtypes import is_floating
from ferrule.onnx._registry import converter
from ferrule.onnx._tensors import DTYPES

_UNARY = {
    "Erf": ops.erf,
    "Exp": ops.exp,
    "Log": ops.log,
    "Neg": ops.negative,
    "Relu": ops.relu,
    "Sigmoid": ops.sigmoid,
    "Sqrt": ops.sqrt,
    "Tanh": ops.tanh,
}
_BINARY = {
    "Add": ops.add,
    "Div": ops.divide,
    "Mul": ops.multiply,
    "Pow": ops.pow,
    "Sub": ops.subtract,
}

# Each result has the dtype of the first input, even where the op works in floats.
for _name, _op in _UNARY.items():
    converter(_name)(lambda x, /, _op=_op: _core.cast(_op(x), x.dtype))
for _name, _op in _BINARY.items():
    converter(_name)(lambda a, b, /, _op=_op: _core.cast(_op(a, b), a.dtype))

converter("MatMul")(matmul)


@converter("Cast")
def cast(x: Array, *, to: int, saturate: int = 1, round_mode: str = "up") -> Array:
    """`saturate` and `round_mode` concern only 8-bit floats, which are refused at load."""
    return _core.cast(x, DTYPES[to])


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
    y = matmul(a.mT if transA else a, b.mT if transB else b)
    if alpha != 1:
        y = y * alpha
    if c is not None and beta != 0:
        y = y + broadcast_to(c if beta == 1 else c * beta, y.shape)
    return _core.cast(y, a.dtype)


@converter("ReduceMean", first_setting=1)
def reduce_mean(
    x: Array, axes: Sequence[int] | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
) -> Array:
    if not axes and noop_with_empty_axes:
        return x
    if is_floating(x.dtype):
        return reductions.mean(x, axis=axes or None, keepdims=bool(keepdims))
    total = reductions.sum(x, axis=axes or None, keepdims=bool(keepdims))
    return _core.cast(ops.divide(total, x.size // max(total.size, 1)), x.dtype)


@converter("Softmax")
def softmax_of_trailing_axes(x: Array, *, axis: int = 1) -> Array:
    axis = checked_axis("Softmax", axis, x.ndim)
    rows = reshape(x, (*x.shape[:axis], math.prod(x.shape[axis:])))
    return reshape(nn.softmax(rows), x.shape)


@converter("Softmax", since=13)
def softmax(x: Array, *, axis: int = -1) -> Array:
    return nn.softmax(x, axis)
