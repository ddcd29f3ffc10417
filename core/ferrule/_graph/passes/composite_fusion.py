"""Fuses composite ops that were written out in their parts: activations, norms and softmax."""

import math

from ferrule import _core
from ferrule._array.inspection import finfo
from ferrule._array.manipulation import unbroadcast
from ferrule._base.dtypes import HALF_FLOATS, working_dtype
from ferrule._core import Array, DType, ops
from ferrule._graph.layouts import are_equal
from ferrule._graph.passes import attention_fusion, rope_fusion
from ferrule._graph.patterns import (
    Either,
    Number,
    Op,
    Pattern,
    PerRow,
    Polynomial,
    Wildcard,
    scaled,
)
from ferrule._graph.rewriting import Match, MatchedNode, Rule

_X = Wildcard("x")


def _is_close(number: float, exact: float, dtype: DType) -> bool:
    return math.isclose(number, exact, rel_tol=2 * finfo(dtype).eps)


def _reduces_last_axis(m: Match, *reductions: MatchedNode) -> bool:
    """Whether each reduces the last axis, and no reshape in between has changed its length."""
    # `axes` is a bit mask. This is the last axis's bit, or 0 for a scalar.
    return all(
        node.attrs["axes"] == (1 << len(node.shape)) >> 1
        and node.inputs[0].shape[-1:] == m.shape[-1:]
        for node in reductions
    )


# x ** 2 and x ** 3, which libraries compute far more slowly than products.
_POWER = Rule(
    "powers",
    Op("pow", _X, Number("exponent")),
    lambda m: m.exponent in (2, 3),
    lambda m: m.x * m.x if m.exponent == 2 else m.x * m.x * m.x,
)


def _gated(odd: Pattern) -> Pattern:
    """x * (1 + odd) / 2, with the half in any of its three places."""
    gate = Op("add", odd, Number(1))
    return Either(
        scaled(Op("multiply", _X, gate), "outer"),
        Op("multiply", scaled(_X, "outer"), gate),
        Op("multiply", _X, scaled(gate, "outer")),
    )


# A half-precision model that is computed in float32 has its constants only to half precision.
_GELU = Rule(
    "gelu",
    _gated(Op("erf", scaled(_X, "inner"))),
    lambda m: m.outer == 0.5 and _is_close(m.inner, math.sqrt(0.5), m.consumed_dtype),
    lambda m: ops.gelu(m.x),
)


def _is_gelu_tanh(m: Match) -> bool:
    """Libraries group the cubic in many ways. (1 + tanh(y)) / 2 may be written sigmoid(2 y)."""
    linear = math.sqrt(2 / math.pi) * (2 if m.outer is None else 1)
    exact = 0, linear, 0, 0.044715 * linear
    return (
        m.outer in (None, 0.5)
        and len(m.cubic) == len(exact)
        and all(_is_close(a, b, m.consumed_dtype) for a, b in zip(m.cubic, exact, strict=True))
    )


_CUBIC = Polynomial("x", "cubic", max_depth=5)
_GELU_TANH = Rule(
    "gelu_tanh",
    Either(_gated(Op("tanh", _CUBIC)), Op("multiply", _X, Op("sigmoid", _CUBIC))),
    _is_gelu_tanh,
    lambda m: ops.gelu_tanh(m.x),
)

_SILU = Rule(
    "silu",
    Either(
        Op("multiply", _X, Op("sigmoid", _X)),
        Op("divide", _X, Op("add", Op("exp", Op("negative", _X)), Number(1))),
    ),
    lambda _: True,
    lambda m: ops.silu(m.x),
)


def _normalized(x: Pattern) -> Pattern:
    """x / sqrt(mean(x * x) + eps)."""
    squares = Op("sum", Op("multiply", x, x), name="squares")
    return _over_deviation(x, scaled(squares, "to_variance"))


def _over_deviation(x: Pattern, mean_square: Pattern) -> Pattern:
    variance = Op("add", mean_square, Number("eps"))
    std = Op("sqrt", variance)
    inverse = Either(Op("divide", Number(1), std), Op("pow", variance, Number(-0.5)))
    return Either(Op("divide", x, PerRow(std)), Op("multiply", x, PerRow(inverse)))


def _is_normalized(m: Match) -> bool:
    """Whether `_normalized` has matched along the last axis, with the divisor of a mean."""
    return (
        _reduces_last_axis(m, m.squares)
        and m.eps >= 0
        and _is_close(m.to_variance, 1 / m.shape[-1], m.squares.inputs[0].dtype)
    )


def _is_centered(m: Match) -> bool:
    return _reduces_last_axis(m, m.total) and (
        m.total.op == "var_mean" or _is_close(m.to_mean, 1 / m.x.shape[-1], m.dtype)
    )


_MEAN = Either(
    scaled(Op("sum", _X, name="total"), "to_mean"), Op("var_mean", _X, name="total", output=1)
)
_CENTERED = Op("subtract", _X, PerRow(_MEAN))
_LAYER_NORM = Rule(
    "layer_norm",
    _normalized(_CENTERED),
    lambda m: _is_centered(m) and _is_normalized(m),
    lambda m: ops.layer_norm(m.x, None, None, eps=m.eps),
)
_LAYER_NORM_BY_VAR = Rule(
    "layer_norm",
    _over_deviation(_CENTERED, Op("var_mean", _X, name="moments")),
    lambda m: (
        _is_centered(m)
        and _reduces_last_axis(m, m.moments)
        and m.moments.attrs["correction"] == 0
        and m.eps >= 0
    ),
    _LAYER_NORM.replacement,
)
_RMS_NORM = Rule(
    "rms_norm", _normalized(_X), _is_normalized, lambda m: ops.rms_norm(m.x, None, eps=m.eps)
)


def _is_round_trip(m: Match) -> bool:
    is_half = m.dtype in HALF_FLOATS and m.x.dtype is m.dtype and are_equal(m.x.shape, m.shape)
    if not is_half or m.output.inputs[0].dtype is not working_dtype(m.dtype):
        return False
    if m.norm is None:
        return _is_normalized(m)
    return m.norm.inputs[1] is None and are_equal(m.norm.shape, m.shape)


# A half-precision model takes the norm in float32 and casts it back, as a half kernel does itself.
_WIDENED = Op("cast", _X)
_HALF_RMS_NORM = Rule(
    "rms_norm",
    Op("cast", Either(Op("rms_norm", _WIDENED, name="norm"), _normalized(_WIDENED)), name="output"),
    _is_round_trip,
    lambda m: ops.rms_norm(m.x, None, eps=m.eps if m.norm is None else m.norm.attrs["eps"]),
)


def _is_per_column(m: Match) -> bool:
    x = m.vector
    rows = math.prod(unbroadcast(x).shape[:-1])
    return x.shape[-1:] == m.norm.shape[-1:] and rows == 1


def _with_affine_input(m: Match, position: int) -> Array:
    inputs, x = m.norm.inputs, m.vector
    inputs[position] = _core.as_strided(x, x.shape[-1:], x._strides[-1:], 0)
    norm: _core.Op = getattr(ops, m.norm.op)
    return norm(*inputs, **m.norm.attrs)


def _weight_rule(norm: str) -> Rule:
    return Rule(
        norm,
        Op("multiply", Op(norm, name="norm"), Wildcard("vector")),
        lambda m: all(part is None for part in m.norm.inputs[1:]) and _is_per_column(m),
        lambda m: _with_affine_input(m, 1),
    )


_NORM_BIAS = Rule(
    "layer_norm",
    Op("add", Op("layer_norm", name="norm"), Wildcard("vector")),
    lambda m: m.norm.inputs[2] is None and _is_per_column(m),
    lambda m: _with_affine_input(m, 2),
)

# exp(x - max(x)) over its sum, along the last axis.
_EXPONENTIALS = Op("exp", Op("subtract", _X, PerRow(Op("max", _X, name="largest"))))
_SOFTMAX = Rule(
    "softmax",
    Op("divide", _EXPONENTIALS, PerRow(Op("sum", _EXPONENTIALS, name="total"))),
    lambda m: _reduces_last_axis(m, m.largest, m.total),
    lambda m: ops.softmax(m.x, axis=m.x.ndim - 1),
)

RULES = [
    *(_POWER, _GELU, _GELU_TANH, _SILU),
    *(_LAYER_NORM, _LAYER_NORM_BY_VAR, _weight_rule("layer_norm"), _NORM_BIAS),
    *(_RMS_NORM, _HALF_RMS_NORM, _weight_rule("rms_norm")),
    _SOFTMAX,
    *rope_fusion.RULES,
    *attention_fusion.RULES,
]
