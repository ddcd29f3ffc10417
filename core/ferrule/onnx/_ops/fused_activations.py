"""onnxruntime's Gelu family, and its products with a transposition or an activation folded in."""

from collections.abc import Callable, Mapping
from typing import Any

from ferrule import _core
from ferrule._array.elementwise import clip
from ferrule._array.manipulation import moveaxis, split_axis
from ferrule._base.errors import ArgumentError
from ferrule._core import Array, ops
from ferrule.onnx._capabilities import can_upcast_matmul
from ferrule.onnx._ops import activations
from ferrule.onnx._ops.common import Floats, Ints, check_rank, check_shape, in_float32, upcast
from ferrule.onnx._ops.convolution import conv
from ferrule.onnx._ops.matmul import gemm, matmul
from ferrule.onnx._ops.window_attributes import AutoPad
from ferrule.onnx._registry import Output, converter

# Each with its parameters, in the order of FusedConv's `activation_params`.
_ACTIVATIONS: dict[str, tuple[Callable[..., Array], tuple[str, ...]]] = {
    "": (lambda x: x, ()),
    "Celu": (activations.celu, ("alpha",)),
    "Clip": (lambda x, low, high: clip(x, low, high), ("low", "high")),
    "Elu": (activations.elu, ("alpha",)),
    "HardSigmoid": (activations.hard_sigmoid, ("alpha", "beta")),
    "HardSwish": (activations.hard_swish, ()),
    "LeakyRelu": (activations.leaky_relu, ("alpha",)),
    "Relu": (ops.relu, ()),
    "Selu": (activations.selu, ("alpha", "gamma")),
    "Sigmoid": (ops.sigmoid, ()),
    "Softplus": (activations.softplus, ()),
    "Softsign": (activations.softsign, ()),
    "Tanh": (ops.tanh, ()),
    "ThresholdedRelu": (activations.thresholded_relu, ("alpha",)),
}

_ELEMENTWISE: dict[str, Any] = {"precision": "float32", "outputs": [Output()]}


def _biased(x: Array, bias: Array) -> Array:
    check_rank("the input", x, 1, or_more=True)
    check_shape("the bias", bias, x.shape[-1:])
    return x + bias


@converter("com.microsoft.Gelu", **_ELEMENTWISE)
def gelu(x: Array) -> Array:
    return ops.gelu(x)


@converter("com.microsoft.BiasGelu", **_ELEMENTWISE)
def bias_gelu(x: Array, bias: Array) -> Array:
    return ops.gelu(_biased(x, bias))


@converter("com.microsoft.FastGelu", **_ELEMENTWISE)
def fast_gelu(x: Array, bias: Array | None = None) -> Array:
    return ops.gelu_tanh(x if bias is None else _biased(x, bias))


@converter("com.microsoft.QuickGelu", **_ELEMENTWISE)
def quick_gelu(x: Array, *, alpha: float = 1.702) -> Array:
    return activations.swish(x, alpha=alpha)


@converter("com.microsoft.BiasSplitGelu", precision="float32", outputs=[Output(shape="same rank")])
@in_float32
def bias_split_gelu(x: Array, bias: Array) -> Array:
    x = _biased(x, bias)
    if x.shape[-1] % 2:
        raise ArgumentError(f"cannot halve the last axis of shape {x.shape}")
    values, gates = split_axis(x, x.ndim - 1, [x.shape[-1] // 2] * 2)
    return values * ops.gelu(gates)


@converter("com.microsoft.FusedMatMul", outputs=[Output(shape="product")])
def fused_matmul(
    a: Array,
    b: Array,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Array:
    """`transBatch` moves the first axis behind the batch axes, before any other transposition."""
    if (transBatchA or transBatchB) and not a.ndim == b.ndim >= 3:
        raise ArgumentError(
            f"transBatchA and transBatchB need one rank of 3 or more, not {a.shape} and {b.shape}"
        )
    dtype = a.dtype
    a, b = _transposed(a, transBatchA, transA), _transposed(b, transBatchB, transB)
    if alpha == 1:
        return matmul(a, b)
    if can_upcast_matmul(a.device, dtype):  # The product may be out of range until it is scaled.
        a, b = upcast(a), upcast(b)
    return _core.cast(matmul(a, b) * alpha, dtype)


def _transposed(x: Array, batch: int, matrix: int) -> Array:
    x = moveaxis(x, 0, -2) if batch else x
    return x.mT if matrix and x.ndim > 1 else x


def _unsupported_activation(_: object, attributes: Mapping[str, Any]) -> str:
    name = attributes.get("activation", "")
    if not isinstance(name, str) or name not in _ACTIVATIONS:
        return f"activation={name!r}"
    parameters = _ACTIVATIONS[name][1]
    given = {key.removeprefix("activation_") for key in attributes if key.startswith("activation_")}
    values = attributes.get("activation_params")
    fits = len(values) == len(parameters) if isinstance(values, list) else given == set(parameters)
    return "" if fits else f"activation={name!r} and other parameters than {list(parameters)}"


@converter(
    "com.microsoft.FusedGemm", outputs=[Output(shape=2)], unsupported_form=_unsupported_activation
)
def fused_gemm(
    a: Array,
    b: Array,
    c: Array | None = None,
    *,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Array:
    check_rank("A", a, 2)
    y = gemm(a, b, c, alpha=alpha, beta=beta, transA=transA, transB=transB)
    given = {"alpha": activation_alpha, "beta": activation_beta, "gamma": activation_gamma}
    function, parameters = _ACTIVATIONS[activation]
    return function(y, **{name: given[name] for name in parameters})


@converter(
    "com.microsoft.FusedConv",
    outputs=[Output(shape="same rank")],
    unsupported_form=_unsupported_activation,
)
def fused_conv(
    x: Array,
    w: Array,
    bias: Array | None = None,
    residual: Array | None = None,
    *,
    activation: str = "",
    activation_params: Floats = (),
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints | None = None,
    group: int = 1,
    kernel_shape: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Array:
    """It is written as separate ops, which the compiler fuses for a device that takes them so."""
    window = {
        "dilations": dilations,
        "kernel_shape": kernel_shape,
        "pads": pads,
        "strides": strides,
    }
    y = conv(x, w, bias, auto_pad=auto_pad, group=group, **window)
    check_shape("Z", residual, y.shape)
    function, parameters = _ACTIVATIONS[activation]
    values = dict(zip(parameters, activation_params, strict=True))
    return function(y if residual is None else y + residual, **values)
