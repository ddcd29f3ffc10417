"""Finds the step functions of floats, such as `int` and `%`, in a graph's arithmetic on sizes.

SymPy regroups floats, so that `n * 0.7 * 10` becomes `7.0 * n`. That is only a rounding error until
a step function turns it into another length. So those are computed from the graph's own nodes.
"""

import operator
from typing import Any

import torch
from torch import fx
from torch.utils._sympy import functions

_CONTINUOUS_TARGETS = (
    *(operator.add, operator.sub, operator.mul, operator.truediv, operator.pow),
    *(operator.neg, operator.pos, torch.sym_float, torch.sym_sqrt),
)
_STEP_FUNCTIONS = (
    *(functions.CeilToInt, functions.FloorToInt, functions.RoundToInt, functions.TruncToInt),
    *(functions.RoundDecimal, functions.TruncToFloat),
    *(functions.FloorDiv, functions.Mod, functions.PythonMod),
)


def is_step(node: fx.Node) -> bool:
    """Whether this arithmetic on sizes makes a number from a float, and may jump with it."""
    return (
        isinstance(node.meta["val"], torch.SymInt | torch.SymFloat)
        and node.target not in _CONTINUOUS_TARGETS
        and any(map(_is_float, node.args))
    )


def follows_one_operation(node: fx.Node) -> bool:
    """Whether each float that it reads is one operation away from integers and constants."""
    parts = [part for x in node.all_input_nodes if _is_float(x) for part in x.all_input_nodes]
    return all(not _is_float(part) or part.target is torch.sym_float for part in parts)


def has_step(expression: Any) -> bool:
    """Whether the expression's value may differ from the graph's by more than rounding."""
    return any(
        not (part.is_integer or isinstance(part, functions.IntTrueDiv))
        for step in expression.atoms(*_STEP_FUNCTIONS)
        for part in step.args
    )


def _is_float(x: object) -> bool:
    return isinstance(x.meta.get("val") if isinstance(x, fx.Node) else x, float | torch.SymFloat)
