"""Activations that have parameters or take several ops, and the softmax family."""

import math
from collections.abc import Callable
from functools import partial
from typing import Literal

from ferrule import _core, nn
from ferrule._array.arguments import checked_axis
from ferrule._array.creation import arange
from ferrule._array.elementwise import clip, where
from ferrule._array.inspection import finfo
from ferrule._array.manipulation import broadcast_to, reshape
from ferrule._base.dtypes import float16
from ferrule._core import Array, ops
from ferrule.onnx._ops.common import along_axis, in_float32, upcast
from ferrule.onnx._registry import converter


@converter("LeakyRelu", precision="float32")
@in_float32
def leaky_relu(x: Array, *, alpha: float = 0.01) -> Array:
    return where(x < 0, x * alpha, x)


@converter("PRelu", precision="float32")
def prelu(x: Array, slope: Array) -> Array:
    return where(x < 0, x * broadcast_to(slope, x.shape), x)


@converter("ThresholdedRelu", precision="float32")
def thresholded_relu(x: Array, *, alpha: float = 1.0) -> Array:
    return where(x > alpha, x, 0)


@converter("Elu", precision="float32")
@in_float32
def elu(x: Array, *, alpha: float = 1.0) -> Array:
    return where(x < 0, ops.expm1(x) * alpha, x)


@converter("Selu", precision="float32")
@in_float32
def selu(
    x: Array, *, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323
) -> Array:
    return elu(x, alpha=alpha) * gamma


@converter("Celu", precision="float32")
@in_float32
def celu(x: Array, *, alpha: float = 1.0) -> Array:
    return where(x < 0, ops.expm1(x / alpha) * alpha, x)


@converter("Gelu", precision="float32")
def gelu(x: Array, *, approximate: Literal["none", "tanh"] = "none") -> Array:
    return ops.gelu(x) if approximate == "none" else ops.gelu_tanh(x)


@converter("HardSigmoid", precision="float32")
@in_float32
def hard_sigmoid(x: Array, *, alpha: float = 0.2, beta: float = 0.5) -> Array:
    return clip(x * alpha + beta, 0, 1)


@converter("HardSwish", precision="float32")
@in_float32
def hard_swish(x: Array) -> Array:
    return x * hard_sigmoid(x, alpha=1 / 6)


@converter("Swish", precision="float32")
def swish(x: Array, *, alpha: float = 1.0) -> Array:
    return ops.silu(x) if alpha == 1 else _scaled_swish(x, alpha=alpha)


@in_float32
def _scaled_swish(x: Array, *, alpha: float) -> Array:
    return x * ops.sigmoid(x * alpha)


@converter("Softplus", precision="float32")
def softplus(x: Array) -> Array:
    return ops.logaddexp(x, 0)


@converter("Softsign", precision="float32")
@in_float32
def softsign(x: Array) -> Array:
    return x / (ops.abs(x) + 1)


@converter("Mish", precision="float32")
@in_float32
def mish(x: Array) -> Array:
    return x * ops.tanh(softplus(x))


@converter("Shrink", precision="float32")
@in_float32
def shrink(x: Array, *, bias: float = 0.0, lambd: float = 0.5) -> Array:
    return where(x < -lambd, x + bias, where(x > lambd, x - bias, 0))


def _softmax(x: Array, axis: int) -> Array:
    return ops.softmax(x, axis=checked_axis("Softmax", axis, x.ndim))


def softmax_in_float16(x: Array, *, axis: int = -1) -> Array:
    """It rounds the weights and their sum, as the results of ONNX's Attention cases assume."""
    axis = checked_axis("Softmax", axis, x.ndim)
    if not 0 < x.shape[axis] <= finfo(float16).max:
        return ops.softmax(x, axis=axis)
    wide = upcast(x)  # A rounded difference would cost up to eight units in the last place.
    weights = _core.cast(ops.exp(wide - ops.max(wide, axes=1 << axis)), float16)
    return weights / ops.sum(weights, axes=1 << axis)


def _hardmax(x: Array, axis: int) -> Array:
    axis = checked_axis("Hardmax", axis, x.ndim)
    if x.size == 0:
        return x
    return _core.cast(
        along_axis(arange(x.shape[axis]), axis, x.ndim) == ops.argmax(x, axis=axis), x.dtype
    )


def _over_one_axis(op: Callable[[Array, int], Array], x: Array, *, axis: int = -1) -> Array:
    return op(x, axis)


def _over_trailing_axes(op: Callable[[Array, int], Array], x: Array, *, axis: int = 1) -> Array:
    axis = checked_axis("the op", axis, x.ndim)
    rows = reshape(x, (*x.shape[:axis], math.prod(x.shape[axis:])))
    return reshape(op(rows, -1), x.shape)


_SOFTMAXES = {"Softmax": _softmax, "LogSoftmax": nn.log_softmax, "Hardmax": _hardmax}

for _name, _op in _SOFTMAXES.items():
    converter(_name, precision="float32")(partial(_over_trailing_axes, _op))
    converter(_name, since=13, precision="float32")(partial(_over_one_axis, _op))
