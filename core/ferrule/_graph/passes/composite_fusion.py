"""Fuses composite ops that were written out in their parts: gelu, layer norm, attention, ..."""

import math

from ferrule import _core
from ferrule._array.inspection import finfo
from ferrule._array.manipulation import unbroadcast
from ferrule._core import Array, DType, ops
from ferrule._graph.passes import attention_fusion
from ferrule._graph.patterns import Either, Number, Op, PerRow, Wildcard, scaled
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

# x * (1 + erf(x / sqrt(2))) / 2, with the half in any of its three places. A half-precision
# model that is computed in float32 has sqrt(2) only to half precision.
_ONE_PLUS_ERF = Op("add", Op("erf", scaled(_X, "inner")), Number(1))
_GELU = Rule(
    "gelu",
    Either(
        scaled(Op("multiply", _ONE_PLUS_ERF, _X), "outer"),
        Op("multiply", _ONE_PLUS_ERF, scaled(_X, "outer")),
        Op("multiply", scaled(_ONE_PLUS_ERF, "outer"), _X),
    ),
    lambda m: m.outer == 0.5 and _is_close(m.inner, math.sqrt(0.5), m.consumed_dtype),
    lambda m: ops.gelu(m.x),
)

# (x - mean) / sqrt(variance + eps), along the last axis.
_CENTERED = Op("subtract", _X, PerRow(scaled(Op("sum", _X, name="total"), "to_mean")))
_SQUARES = Op("sum", Op("multiply", _CENTERED, _CENTERED), name="squares")
_VARIANCE = Op("add", scaled(_SQUARES, "to_variance"), Number("eps"))
_STD = Op("sqrt", _VARIANCE)
_INVERSE_STD = Either(Op("divide", Number(1), _STD), Op("pow", _VARIANCE, Number(-0.5)))
_LAYER_NORM = Rule(
    "layer_norm",
    Either(Op("divide", _CENTERED, PerRow(_STD)), Op("multiply", _CENTERED, PerRow(_INVERSE_STD))),
    lambda m: (
        _reduces_last_axis(m, m.total, m.squares)
        and m.eps >= 0
        and all(_is_close(k, 1 / m.x.shape[-1], m.dtype) for k in (m.to_mean, m.to_variance))
    ),
    lambda m: ops.layer_norm(m.x, None, None, eps=m.eps),
)


def _is_per_column(m: Match) -> bool:
    x = m.vector
    rows = math.prod(unbroadcast(x).shape[:-1])
    return x.shape[-1:] == m.norm.shape[-1:] and rows == 1


def _with_affine_input(m: Match, position: int) -> Array:
    inputs, x = m.norm.inputs, m.vector
    inputs[position] = _core.as_strided(x, x.shape[-1:], x._strides[-1:], 0)
    return ops.layer_norm(*inputs, **m.norm.attrs)


_NORM = Op("layer_norm", name="norm")
_NORM_WEIGHT = Rule(
    "layer_norm",
    Op("multiply", _NORM, Wildcard("vector")),
    lambda m: all(part is None for part in m.norm.inputs[1:]) and _is_per_column(m),
    lambda m: _with_affine_input(m, 1),
)
_NORM_BIAS = Rule(
    "layer_norm",
    Op("add", _NORM, Wildcard("vector")),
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
    _POWER,
    _GELU,
    _LAYER_NORM,
    _NORM_WEIGHT,
    _NORM_BIAS,
    _SOFTMAX,
    *attention_fusion.RULES,
]
