"""Torch's symbolic sizes, which are SymPy expressions, as Ferrule's."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, fx
from torch.utils._sympy import functions

from ferrule._base.errors import UnsupportedError
from ferrule._core import Array
from ferrule._graph.dynamic import Dynamic, NamedArrays, Size
from ferrule.torch._common.sizes import as_real, quotient
from ferrule.torch._compile.float_steps import has_step

# By the name of SymPy's or torch's class. Each keeps its integer arguments symbolic.
_INTEGER_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "Abs": abs,
    "Add": lambda *terms: sum(terms),
    "CleanDiv": operator.floordiv,
    "FloorDiv": operator.floordiv,
    "Identity": operator.pos,
    "Max": max,
    "Min": min,
    "Mod": operator.mod,
    "ModularIndexing": lambda x, divisor, modulus: x // divisor % modulus,
    "Mul": lambda *factors: math.prod(factors),
    "Pow": pow,
    "PowByNatural": pow,
    "PythonMod": operator.mod,
}
# Each takes floats and 0-d arrays alike.
_REAL_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "Add": lambda *terms: functools.reduce(operator.add, terms),
    "FloatPow": operator.pow,
    "FloatTrueDiv": operator.truediv,
    "Mul": lambda *factors: functools.reduce(operator.mul, factors),
    "OpaqueUnaryFn_sqrt": lambda x: x**0.5,
    "Pow": operator.pow,
    "ToFloat": lambda x: x,
}
# Of a quotient of integers. They are exact, as rounding the float is for any size below 2**53.
_ROUNDINGS: dict[str, Callable[[int, int], int]] = {
    "CeilToInt": lambda a, b: -(-a // b),
    "FloorToInt": operator.floordiv,
    "TruncToInt": lambda a, b: a // b if (a >= 0) == (b > 0) else -(-a // b),
}
_MAX_FRACTION_TERM = 1024


def _is_symbolic(size: object) -> bool:
    return isinstance(size, torch.SymInt) and not size.node.expr.is_number


class DynamicInputs:
    """Which axes of a graph's inputs may change, and which of its integers."""

    def __init__(self, graph: fx.Graph) -> None:
        recorded: list[Any] = [node.meta.get("val") for node in graph.find_nodes(op="placeholder")]
        shapes: list[Any] = [x.shape if isinstance(x, Tensor) else () for x in recorded]
        self._axes = [
            {axis: str(size.node.expr) for axis, size in enumerate(shape) if _is_symbolic(size)}
            for shape in shapes
        ]
        names = {name for axes in self._axes for name in axes.values()}
        integers = {i: str(x.node.expr) for i, x in enumerate(recorded) if _is_symbolic(x)}
        known = names | set(integers.values())
        self._derived = [i for i, name in integers.items() if name in names] + [
            i
            for i, x in enumerate(recorded)
            if isinstance(x, torch.SymFloat)
            and (symbols := x.node.expr.free_symbols)
            and known.issuperset(map(str, symbols))
            and not has_step(x.node.expr)
        ]
        self._others = [i for i, name in integers.items() if name not in names]
        self.dynamic = Dynamic(self._axes_of) if names or integers else None

    def mark(self, inputs: list[Any]) -> None:
        """Drop the numbers that follow from other inputs, and make each other size a `Size`."""
        for i in self._derived:
            inputs[i] = None
        for i in self._others:
            inputs[i] = Size(inputs[i])

    def _axes_of(self, arrays: NamedArrays) -> list[dict[int, str]]:
        """The inputs are passed as `*arguments`, so each path ends in a position."""
        return [self._axes[int(path.rpartition(".")[2])] for path, _ in arrays]


class Symbols:
    """The values of torch's expressions in one trace."""

    def __init__(self, placeholders: Sequence[fx.Node], inputs: Sequence[Any]) -> None:
        self._given: dict[Any, Any] = {}
        for node, value in zip(placeholders, inputs, strict=True):
            recorded: Any = node.meta.get("val")
            pairs = [(recorded, value)]
            if isinstance(value, Array):
                pairs = list(zip(recorded.shape, value.shape, strict=True))
            for symbol, number in pairs:
                if isinstance(symbol, torch.SymInt | torch.SymFloat) and number is not None:
                    self._given[symbol.node.expr] = number
        self._values = dict(self._given)

    def evaluate(self, size: Any) -> int:
        return self._integer(size.node.expr) if isinstance(size, torch.SymInt) else int(size)

    def define(self, expression: Any, value: float) -> None:
        """Give an expression the value that the graph's own nodes compute for it."""
        known = self._values.setdefault(expression, value)
        if known is not value and known != value:
            raise UnsupportedError(
                f"torch takes two numbers for the same one, {expression}, but their floats round "
                f"to {known} and {value}; compute them with integers, or compile with dynamic=False"
            )
        self._given[expression] = value

    def rounded(self, expression: Any) -> int | None:
        """It stays symbolic. None unless the expression rounds a fraction that is exact."""
        rounding = _ROUNDINGS.get(type(expression).__name__)
        fraction = rounding and self._fraction(expression.args[0])
        return rounding(*fraction) if rounding and fraction else None

    def real(self, expression: Any) -> float | Array:
        """If it can still change, it is a 0-d float64 array on the host."""
        name, parts = type(expression).__name__, expression.args
        if self._is_integer(expression):
            return as_real(self._integer(expression))
        if expression not in self._given:
            if name == "IntTrueDiv":
                return quotient(*map(self._integer, parts))
            if name in _REAL_FUNCTIONS:
                return _REAL_FUNCTIONS[name](*map(self.real, parts))  # type: ignore[no-any-return]
        return float(self._specialized(expression))

    def specialized(self, number: torch.SymFloat) -> float:
        return float(self._specialized(number.node.expr))

    def _is_integer(self, expression: Any) -> bool:
        """SymPy's own answer will not do: torch calls a remainder of floats an integer."""
        if expression in self._given:
            return isinstance(self._given[expression], int)
        if type(expression).__name__ in _INTEGER_FUNCTIONS:
            return bool(expression.is_integer) and all(map(self._is_integer, expression.args))
        return bool(expression.is_integer)

    def _integer(self, expression: Any) -> Any:
        if expression not in self._values:
            self._values[expression] = self._compute(expression)
        return self._values[expression]

    def _compute(self, expression: Any) -> Any:
        name, parts = type(expression).__name__, expression.args
        if expression.is_Integer:
            return int(expression)
        if name in _INTEGER_FUNCTIONS and all(map(self._is_integer, parts)):
            return _INTEGER_FUNCTIONS[name](*map(self._integer, parts))
        rounded = self.rounded(expression)
        return int(self._specialized(expression)) if rounded is None else rounded

    def _fraction(self, expression: Any) -> tuple[int, int] | None:
        """A quotient of sizes, or a size times a float such as 1.5, whose products are exact."""
        if isinstance(expression, functions.IntTrueDiv):
            return self._integer(expression.args[0]), self._integer(expression.args[1])
        factor, rest = expression.as_coeff_Mul()
        if isinstance(rest, functions.ToFloat) and rest.args[0].is_integer:
            numerator, denominator = float(factor).as_integer_ratio()
            if max(abs(numerator), denominator) <= _MAX_FRACTION_TERM:
                return numerator * self._integer(rest.args[0]), denominator
        return None

    def _specialized(self, expression: Any) -> Any:
        """It specializes only the sizes that the expression has."""
        found = expression.xreplace(
            {
                part: int(value) if isinstance(value, int) else value
                for part, value in self._given.items()
                if expression.has(part)
            }
        )
        if getattr(found, "free_symbols", None):
            raise UnsupportedError(
                "the graph has a shape that depends on the data; compile without "
                "fullgraph=True and capture_dynamic_output_shape_ops, so that torch splits it"
            )
        return found
