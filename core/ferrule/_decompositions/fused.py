"""The fused ops, as the separate ops that they stand for."""

from typing import Any

from ferrule._core import Array, all_ops, ops
from ferrule._decompositions.registry import decomposition

# The name of the op that each FR_ACTIVATION_* value stands for.
ACTIVATIONS = {op.activation: op.name for op in all_ops if op.activation}


def _epilogue(y: Array, residual: Array | None, activation: int) -> Array:
    y = y if residual is None else y + residual
    return getattr(ops, ACTIVATIONS[activation])(y) if activation else y


@decomposition
def fused_conv(
    x: Array,
    w: Array,
    bias: Array | None,
    residual: Array | None,
    *,
    activation: int,
    **attrs: Any,
) -> Array:
    return _epilogue(ops.conv(x, w, bias, **attrs), residual, activation)


@decomposition
def fused_conv_transpose(
    x: Array,
    w: Array,
    bias: Array | None,
    residual: Array | None,
    *,
    activation: int,
    **attrs: Any,
) -> Array:
    return _epilogue(ops.conv_transpose(x, w, bias, **attrs), residual, activation)


@decomposition
def fused_matmul(
    a: Array, b: Array, bias: Array | None, residual: Array | None, *, activation: int
) -> Array:
    y = ops.matmul(a, b)
    return _epilogue(y if bias is None else y + bias, residual, activation)
