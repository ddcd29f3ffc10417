"""Elementwise ops. Wherever the schema has a tensor, a converter may get a Python number."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from ferrule import _core
from ferrule._array import elementwise, powers
from ferrule._array.creation import full
from ferrule._array.elementwise import clip, where
from ferrule._base import caches
from ferrule._base.dtypes import bool_, is_floating, is_integer, working_dtype
from ferrule._base.errors import RangeError
from ferrule._core import Array, DType, SymInt, ops
from ferrule.torch._aten.registry import converter
from ferrule.torch._common.tensors import TORCH_DTYPES, Layout, dtype_of

_Function = Callable[..., Any]


def as_int(x: Any) -> int:
    """Unlike `int`, it keeps a size symbolic."""
    return x if type(x) is SymInt else int(x)


def as_array(x: Any, dtype: DType, out: Layout) -> Array:
    """Convert an array or a number as C would: a float is truncated, and an integer wraps."""
    if type(x) is Array:
        return x if x.dtype is dtype else _core.cast(x, dtype)
    number = x if is_floating(dtype) else bool(x) if dtype is bool_ else as_int(x)
    try:
        return full((), number, dtype=dtype, device=out.device)
    except RangeError:
        return _core.cast(full((), number, device=out.device), dtype)


def _operands(out: Layout, dtype: DType, first: Any, *others: Any) -> list[Any]:
    """Cast to `dtype`. A float op's later scalars stay scalars: the op layer caches those."""
    keeps_numbers = is_floating(dtype)
    return [
        as_array(first, dtype, out),
        *[
            x if x is None or (keeps_numbers and type(x) is not Array) else as_array(x, dtype, out)
            for x in others
        ],
    ]


def _pointwise(*names: str, operands: int = 1) -> Callable[[_Function], _Function]:
    """The function gets its first arguments in the dtype of the result, and the rest unchanged."""

    def register(function: _Function) -> _Function:
        @converter(*names)
        def convert(out: Layout, *arguments: Any) -> Any:
            dtype = working_dtype(out.dtype)
            for x in arguments[:operands]:
                if type(x) is not Array or x.dtype is not dtype:
                    converted = _operands(out, dtype, *arguments[:operands])
                    return function(*converted, *arguments[operands:])
            return function(*arguments)

        return function

    return register


def _overloads(name: str) -> tuple[str, str]:
    return f"{name}.Tensor", f"{name}.Scalar"


def _scaled(x: Any, factor: Any) -> Any:
    return x if factor == 1 else x * factor


def _leaky_relu(x: Array, slope: float) -> Array:
    return where(x > 0, x, x * slope)


def _exp2(x: Array) -> Array:
    return powers.exp2(x) if x.dtype.kind == "real floating" else 2**x


def _sign(x: Array) -> Array:
    return x if x.dtype is bool_ else _core.cast(x > 0, x.dtype) - _core.cast(x < 0, x.dtype)


_SAME_NAME = """acos acosh asin asinh atan atanh cos cosh erf exp expm1 log log10 log1p log2 relu
sigmoid silu sin sinh sqrt tan tanh"""

_UNARY: dict[str, _Function] = {name: getattr(ops, name) for name in _SAME_NAME.split()} | {
    "bitwise_not": ops.bitwise_invert,
    "ceil": elementwise.ceil,
    "exp2": _exp2,
    "floor": elementwise.floor,
    "leaky_relu": _leaky_relu,
    "neg": ops.negative,
    "reciprocal": lambda x: 1 / x,
    "round": elementwise.round,
    "rsqrt": lambda x: 1 / ops.sqrt(x),
    "sign": _sign,
    "trunc": elementwise.trunc,
}
_BINARY: dict[tuple[str, ...], _Function] = {
    ("atan2",): ops.atan2,
    ("hypot",): ops.hypot,
    ("logaddexp",): ops.logaddexp,
    ("maximum", "clamp_min", "clamp_min.Tensor"): ops.maximum,
    ("minimum", "clamp_max", "clamp_max.Tensor"): ops.minimum,
    ("pow.Tensor_Tensor",): ops.pow,
    ("sigmoid_backward",): lambda grad, y: grad * elementwise.conj(y * (1 - y)),
    ("tanh_backward",): lambda grad, y: grad * elementwise.conj(1 - y * y),
    ("threshold_backward",): lambda grad, x, threshold: where(x <= threshold, 0, grad),
    _overloads("bitwise_and"): ops.bitwise_and,
    _overloads("bitwise_or"): ops.bitwise_or,
    _overloads("bitwise_xor"): ops.bitwise_xor,
    _overloads("copysign"): ops.copysign,
    ("bitwise_left_shift.Tensor", *_overloads("__lshift__")): ops.bitwise_left_shift,
    ("bitwise_right_shift.Tensor", *_overloads("__rshift__")): ops.bitwise_right_shift,
    _overloads("add"): lambda a, b, alpha: (
        a | (b & bool(alpha)) if a.dtype is bool_ else a + _scaled(b, alpha)
    ),
    _overloads("sub"): lambda a, b, alpha: a - _scaled(b, alpha),
    _overloads("mul"): lambda a, b: a & b if a.dtype is bool_ else a * b,
    _overloads("remainder"): ops.remainder,
    ("floor_divide",): ops.floor_divide,
}
_COMPARISONS = {
    "eq": elementwise.equal,
    "ne": elementwise.not_equal,
    "lt": elementwise.less,
    "le": elementwise.less_equal,
    "gt": elementwise.greater,
    "ge": elementwise.greater_equal,
}
_LOGICAL: dict[str, _Function] = {
    "logical_and": ops.bitwise_and,
    "logical_or": ops.bitwise_or,
    "logical_xor": ops.bitwise_xor,
    "logical_not": ops.bitwise_invert,
}
# Their operand must not be cast to the result's dtype, which may differ.
_OWN_RESULT_DTYPE: dict[str, _Function] = {
    "abs": elementwise.abs,
    "isinf": elementwise.isinf,
    "isnan": elementwise.isnan,
    "signbit": lambda x: ops.signbit(x) if is_floating(x.dtype) else x < 0,
}


@_pointwise(*_overloads("div"), "div.Tensor_mode", "div.Scalar_mode", operands=2)
def _divide(a: Array, b: Any, rounding: str | None = None) -> Array:
    if rounding == "floor":
        return ops.floor_divide(a, b)
    quotient = ops.divide(a, b)
    return elementwise.trunc(quotient) if rounding else quotient


@_pointwise(*_overloads("fmod"), operands=2)
def _fmod(a: Array, b: Any) -> Any:
    if is_integer(a.dtype):
        return a - ops.divide(a, b) * b
    return ops.copysign(ops.remainder(abs(a), abs(b)), a)


@_pointwise("pow.Tensor_Scalar")
def _power(x: Array, exponent: Any) -> Array:
    if exponent in (2, 3):
        return x * x if exponent == 2 else x * x * x
    if exponent in (0.5, -0.5):
        return ops.sqrt(x) if exponent > 0 else 1 / ops.sqrt(x)
    return elementwise.pow(x, exponent)


@converter("pow.Scalar")
def _power_of_number(out: Layout, base: Any, exponent: Array) -> Array:
    """Some versions of torch write `ldexp` with a power of two, which must be exact."""
    dtype = working_dtype(out.dtype)
    exponent = as_array(exponent, dtype, out)
    if type(base) is not SymInt and base == 2:
        return _exp2(exponent)
    return ops.pow(as_array(base, dtype, out), exponent)


@_pointwise("clamp", "clamp.Tensor", "hardtanh", operands=3)
def _clamp(x: Array, low: Any, high: Any) -> Array:
    return clip(x, low, high)


@_pointwise("lerp.Scalar", "lerp.Tensor", operands=3)
def _lerp(start: Array, end: Any, weight: Any) -> Array:
    """Interpolate from the nearer end, so that weights 0 and 1 are exact."""
    difference, is_near_start = end - start, abs(weight) < 0.5
    if isinstance(is_near_start, bool):
        return start + difference * weight if is_near_start else end - difference * (1 - weight)  # type: ignore[no-any-return]
    return where(is_near_start, start + difference * weight, end - difference * (1 - weight))


@_pointwise("addcmul", operands=3)
def _addcmul(x: Array, a: Any, b: Any, factor: Any) -> Any:
    return x + _scaled(a, factor) * b


@_pointwise("addcdiv", operands=3)
def _addcdiv(x: Array, a: Any, b: Any, factor: Any) -> Any:
    return x + _scaled(a, factor) / b


@_pointwise("elu")
def _elu(x: Array, alpha: float, scale: float, input_scale: float) -> Array:
    return where(x > 0, _scaled(x, scale), ops.expm1(_scaled(x, input_scale)) * (alpha * scale))


@_pointwise("gelu")
def _gelu(x: Array, approximate: str) -> Array:
    return ops.gelu(x) if approximate == "none" else ops.gelu_tanh(x)


@converter("where.self")
def _where(out: Layout, condition: Any, a: Any, b: Any) -> Array:
    choices = [as_array(x, out.dtype, out) for x in (a, b)]
    return ops.where(as_array(condition, bool_, out), *choices)


@converter(*_overloads("masked_fill"))
def _masked_fill(out: Layout, x: Array, mask: Array, value: Any) -> Array:
    return _where(out, mask, value, x)


@caches.lru_cache(1024)
def _cached_result_type(*kinds: Any) -> DType:
    """Torch's type promotion ranks tensors with axes over 0-d ones, and those over scalars."""
    a, b = (
        kind()
        if isinstance(kind, type)
        else torch.empty((1,) * kind[1], dtype=TORCH_DTYPES[kind[0]], device="meta")
        for kind in kinds
    )
    return dtype_of(torch.result_type(a, b))


def result_type(a: Any, b: Any) -> DType:
    """The `__class__` of a symbolic size is int."""
    kinds: list[Any] = [(x.dtype, x.ndim > 0) if type(x) is Array else x.__class__ for x in (a, b)]
    return _cached_result_type(*kinds)


def _compare(function: _Function, out: Layout, a: Any, b: Any) -> Any:
    return function(*_operands(out, result_type(a, b), a, b))


def _logical(function: _Function, out: Layout, *operands: Any) -> Any:
    return function(*_operands(out, bool_, *operands))


for _name, _function in _UNARY.items():
    _pointwise(_name)(_function)
for _names, _function in _BINARY.items():
    _pointwise(*_names, operands=2)(_function)
for _name, _function in _COMPARISONS.items():
    converter(*_overloads(_name))(functools.partial(_compare, _function))
for _name, _function in _LOGICAL.items():
    converter(_name)(functools.partial(_logical, _function))
for _name, _function in _OWN_RESULT_DTYPE.items():
    converter(_name)(lambda _, x, function=_function: function(x))
