"""Elementwise ops."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ferrule._conform.input_generator import InputGenerator
from ferrule._conform.numerics import Expected, Shape, Values, kind_of
from ferrule._conform.specs import scalar_math as math
from ferrule._conform.specs.spec import (
    ANY,
    BITS,
    COMPLEX,
    FLOAT,
    INTEGER,
    NUMBER,
    ORDERED,
    REAL_FLOAT,
    REAL_NUMBER,
    Call,
    Sample,
    Spec,
)
from ferrule._core import MAX_RANK

SHAPES: dict[str, Shape] = {
    "odd": (3, 5, 7),
    "0-d": (),
    "tail": (131,),
    "even": (16, 64),
    "large": (257, 263),
    "max-rank": (2, 1, 3, *[1] * (MAX_RANK - 8), 2, 2, 1, 2, 3),
    "empty": (2, 0, 3),
}


def _samples(arity: int, low: float, high: float) -> dict[str, Sample]:
    def ordinary(shape: Shape, gen: InputGenerator) -> Call:
        first, *others = (gen(shape, low, high) for _ in range(arity))
        # Some pairs are equal, or a comparison could always give the same answer.
        return Call(first, *(np.where(gen.mask(shape, 0.2), first, other) for other in others))

    return {name: partial(ordinary, shape) for name, shape in SHAPES.items()} | {
        "whole-range": lambda gen: Call(*(gen.full_range((1009,)) for _ in range(arity))),
        "special": lambda gen: Call(*np.meshgrid(*[gen.edge_values()] * arity)),
    }


def _row(
    arity: int,
    kinds: str,
    function: Callable[..., Any],
    ulps: float = 0,
    *,
    low: float = -4,
    high: float = 4,
    signed_zeros: bool = True,
    keeps_dtype: bool = False,
) -> Spec:
    """`function` gives the exact result, or else an Expected."""

    def oracle(*inputs: Values) -> Expected:
        result = function(*inputs)
        if isinstance(result, Expected):
            return result
        # Complex arithmetic takes several roundings, so it is held to the bound of the functions.
        tolerance = 4 if ulps and kind_of(inputs[0].dtype) == "c" else ulps
        return Expected(result, tolerance, signed_zeros=signed_zeros)

    samples = _samples(arity, low, high)
    return Spec(kinds, oracle, samples, keeps_dtype=keeps_dtype)


unary, binary = partial(_row, 1), partial(_row, 2)


def _where(shape: Shape, gen: InputGenerator) -> Call:
    return Call(gen.mask(shape), gen(shape), gen(shape))


SPECS = {
    "add": binary(NUMBER, np.add, 0.5),
    "subtract": binary(NUMBER, np.subtract, 0.5),
    "multiply": binary(NUMBER, np.multiply, 0.5),
    "divide": binary(NUMBER, math.divide, 0.5),
    "pow": binary(NUMBER, math.power, low=-1),
    "maximum": binary(ORDERED, np.maximum, signed_zeros=False),
    "minimum": binary(ORDERED, np.minimum, signed_zeros=False),
    "floor_divide": binary(REAL_NUMBER, math.floor_divide),
    "remainder": binary(REAL_NUMBER, np.remainder, 0.5),
    "negative": unary(NUMBER, np.negative),
    "abs": unary(NUMBER, np.abs, 0.5),
    "sign": unary(NUMBER, np.sign, 0.5, signed_zeros=False),
    "signbit": unary(REAL_FLOAT, np.signbit),
    "copysign": binary(REAL_FLOAT, np.copysign),
    "conj": unary(COMPLEX, np.conj),
    "floor": unary(REAL_FLOAT, np.floor),
    "ceil": unary(REAL_FLOAT, np.ceil),
    "trunc": unary(REAL_FLOAT, np.trunc),
    "round": unary(REAL_FLOAT, np.rint),
    "nextafter": binary(REAL_FLOAT, math.nextafter, keeps_dtype=True),
    "exp": unary(FLOAT, np.exp, 4),
    "expm1": unary(FLOAT, np.expm1, 4),
    "log": unary(FLOAT, np.log, 4, low=0),
    "log1p": unary(FLOAT, np.log1p, 4, low=-1),
    "log2": unary(FLOAT, np.log2, 4, low=0),
    "log10": unary(FLOAT, np.log10, 4, low=0),
    "sqrt": unary(FLOAT, np.sqrt, 4, low=0),
    "erf": unary(REAL_FLOAT, math.erf, 4),
    "hypot": binary(REAL_FLOAT, np.hypot, 4),
    "logaddexp": binary(REAL_FLOAT, math.logaddexp),
    "sin": unary(FLOAT, np.sin, 4),
    "cos": unary(FLOAT, np.cos, 4),
    "tan": unary(FLOAT, np.tan, 4),
    "asin": unary(FLOAT, np.arcsin, 4, low=-1, high=1),
    "acos": unary(FLOAT, np.arccos, 4, low=-1, high=1),
    "atan": unary(FLOAT, np.arctan, 4),
    "sinh": unary(FLOAT, np.sinh, 4),
    "cosh": unary(FLOAT, np.cosh, 4),
    "tanh": unary(FLOAT, np.tanh, 4),
    "asinh": unary(FLOAT, np.arcsinh, 4),
    "acosh": unary(FLOAT, np.arccosh, 4, low=1),
    "atanh": unary(FLOAT, np.arctanh, 4, low=-1, high=1),
    "atan2": binary(REAL_FLOAT, np.arctan2, 4),
    "equal": binary(ANY, np.equal),
    "not_equal": binary(ANY, np.not_equal),
    "less": binary(ORDERED, np.less),
    "less_equal": binary(ORDERED, np.less_equal),
    "bitwise_and": binary(BITS, np.bitwise_and),
    "bitwise_or": binary(BITS, np.bitwise_or),
    "bitwise_xor": binary(BITS, np.bitwise_xor),
    "bitwise_invert": unary(BITS, np.invert),
    "bitwise_left_shift": binary(INTEGER, np.left_shift),
    "bitwise_right_shift": binary(INTEGER, np.right_shift),
    "relu": unary(REAL_NUMBER, math.relu, signed_zeros=False),
    "sigmoid": unary(REAL_FLOAT, math.sigmoid, 4),
    "gelu": unary(REAL_FLOAT, math.gelu_with_tolerance),
    "gelu_tanh": unary(REAL_FLOAT, math.gelu_tanh),
    "silu": unary(REAL_FLOAT, math.silu),
    "where": Spec(
        ANY,
        lambda condition, a, b: Expected(np.where(condition, a, b), signed_zeros=True),
        {name: partial(_where, shape) for name, shape in SHAPES.items()}
        | {
            "special": lambda gen: Call(
                gen.mask((len(gen.edge_values()),) * 2),
                *np.meshgrid(gen.edge_values(), gen.edge_values()),
            )
        },
    ),
}
