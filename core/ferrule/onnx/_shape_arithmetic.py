"""Evaluates the nodes that compute shapes from shapes, so that their results stay symbolic.

The node's own converter always runs, on plain arrays. So it checks the arguments and gives the
result's dtype and shape, and only the elements are worked out here. A float tensor takes
part while its elements are whole numbers that its dtype holds exactly. In float32 and float64 they
may also be ratios, which Floor, Ceil or a Cast turns into whole numbers again.
"""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ferrule._array.conversion import peek
from ferrule._array.inspection import finfo, iinfo
from ferrule._base import sizes
from ferrule._base.dtypes import bool_, float32, float64, int64, is_complex, is_floating, is_integer
from ferrule._base.tracing import untraced
from ferrule._core import Array, DType
from ferrule.onnx import _ratios
from ferrule.onnx._ir import Node
from ferrule.onnx._ratios import Ratio
from ferrule.onnx._shape_tensors import Item, ShapeTensor
from ferrule.onnx._tensors import constant_array

_MAX_ITEMS = 64  # A larger tensor is no shape, and is traced as data.
_MAX_FRACTION_BITS = 40  # Of a constant that takes part as a ratio.

# These only move the elements of their first input, or of all inputs in the case of Concat.
_MOVES = frozenset(
    [
        "Concat",
        "Expand",
        "Flatten",
        "Gather",
        "Identity",
        "Reshape",
        "Slice",
        "Split",
        "Squeeze",
        "Tile",
        "Transpose",
        "Unsqueeze",
    ]
)


def _truncated_quotient(a: int, b: int) -> int:
    return abs(a) // abs(b) if (a < 0) == (b < 0) else -(abs(a) // abs(b))


_ELEMENTWISE: dict[str, Callable[..., int]] = {
    "Abs": abs,
    "Add": operator.add,
    "Cast": lambda x: x,
    "Ceil": lambda x: x,
    "Clip": lambda x, *bounds: min([max([x, *bounds[:1]]), *bounds[1:]]),
    "Div": _truncated_quotient,
    "Equal": operator.eq,
    "Floor": lambda x: x,
    "Greater": operator.gt,
    "GreaterOrEqual": operator.ge,
    "Less": operator.lt,
    "LessOrEqual": operator.le,
    "Max": lambda *items: max(items),
    "Min": lambda *items: min(items),
    "Mod": operator.mod,
    "Mul": operator.mul,
    "Neg": operator.neg,
    "Sub": operator.sub,
    "Sum": lambda *items: sum(items),
    "Where": lambda condition, a, b: a if condition else b,
}

# These may give a fraction or -0, or round a partial result, at some other shape.
_INEXACT_IN_FLOATS = frozenset(["Div", "Mod", "Mul", "Neg", "Sum"])

_ON_RATIOS: dict[str, Callable[[Ratio, Ratio], Ratio]] = {
    "Add": _ratios.add,
    "Div": _ratios.divide,
    "Mul": _ratios.multiply,
    "Sub": _ratios.subtract,
}
_WITH_RATIOS = (float32, float64)

_REDUCTIONS: dict[str, Callable[[Sequence[int]], int]] = {
    "ReduceMax": max,
    "ReduceMin": min,
    "ReduceProd": math.prod,
    "ReduceSum": sum,
}


def symbolic_results(node: Node, inputs: Sequence[Any]) -> Any:
    """What the node's converter would return, or None if it must be traced like any other."""
    if node.converter.reads_shape_only:
        is_tensor = isinstance(inputs[0], Array | ShapeTensor)
        return _shape_query(node, inputs[0].shape) if is_tensor else None
    data = [at for at in range(len(inputs)) if at not in node.converter.host_parameters]
    if not any(isinstance(inputs[at], ShapeTensor) for at in data):
        return None
    settings = [x for at, x in enumerate(inputs) if at not in data]
    if not all(_is_small(inputs[at]) for at in data) or _has_symbols(settings):
        return None
    if node.op_type in _MOVES:
        return _moved(node, inputs, data if node.op_type == "Concat" else data[:1])
    # The table reads no attribute, such as fmod or the bounds of Clip before opset 11.
    is_plain = node.attributes in ({}, {"fmod": 0})
    if node.op_type in ("Cast", "CastLike") or (node.op_type in _ELEMENTWISE and is_plain):
        return _elementwise(node, inputs)
    if node.op_type in _REDUCTIONS and not is_floating(inputs[0].dtype):
        return _reduced(node, inputs)
    return None


def _shape_query(node: Node, shape: tuple[int, ...]) -> Array | ShapeTensor:
    if node.op_type == "Size":
        return _tensor(int64, (), [math.prod(shape)])
    lengths = shape[node.attributes.get("start", 0) : node.attributes.get("end")]
    return _tensor(int64, (len(lengths),), lengths)


def _moved(node: Node, inputs: Sequence[Any], moved: Sequence[int]) -> Any:
    """Run the converter on the positions of the elements, to see where each one goes."""
    if any(isinstance(x, ShapeTensor) for at, x in enumerate(inputs) if at not in moved):
        return None
    if len(dtypes := {inputs[at].dtype for at in moved}) > 1:
        return None
    items: list[Item] = []
    numbered = list(inputs)
    for at in moved:
        positions = np.arange(inputs[at].size).reshape(inputs[at].shape)
        numbered[at] = constant_array(positions + len(items))
        items += _items(inputs[at])
    results = _run(node, numbered)
    results = results if isinstance(results, tuple) else (results,)
    if any(x.size > _MAX_ITEMS for x in results):
        return None
    (dtype,) = dtypes
    return tuple(_tensor(dtype, x.shape, [items[at] for at in _positions(x)]) for x in results)


def _elementwise(node: Node, inputs: Sequence[Any]) -> Array | ShapeTensor | None:
    expected = _run(node, [x.examples() if isinstance(x, ShapeTensor) else x for x in inputs])
    if expected.size > _MAX_ITEMS or is_complex(expected.dtype):
        return None
    op = "Cast" if node.op_type == "CastLike" else node.op_type
    operands = [
        _broadcast_items(x, expected.shape) for x in (inputs[:1] if op == "Cast" else inputs)
    ]
    items = []
    for elements in zip(*operands, strict=True):
        if (item := _element(op, elements, inputs[0].dtype, expected.dtype)) is None:
            return None
        items.append(item)
    return _like(expected, items)


def _element(op: str, operands: Sequence[Any], source: DType, dtype: DType) -> Item | None:
    """None if it cannot be had exactly. `source` is the first operand's dtype."""
    if op in ("Div", "Mod") and Ratio.of(operands[1]).numerator == 0:
        return None
    if op in _ON_RATIOS and dtype in _WITH_RATIOS:
        a, b = map(Ratio.of, operands)
        if not (a.is_exact(dtype) and b.is_exact(dtype)):
            return None
        result = _ON_RATIOS[op](a, b)
        if op in ("Div", "Mul") and result.numerator == 0 and a.numerator + b.numerator < 0:
            return None  # It is -0.
        is_whole = not sizes.is_symbolic(result.denominator) and result.denominator == 1
        return result.numerator if is_whole else result if result.fits_float64() else None
    if Ratio not in map(type, operands):
        is_inexact = is_floating(dtype) and op in _INEXACT_IN_FLOATS
        return None if is_inexact else _ELEMENTWISE[op](*operands)
    x: Ratio = operands[0]
    if op == "Floor":
        return x.floor(source)
    if op == "Ceil":
        whole = x.ceil(source)
        return None if x.numerator < 0 and whole == 0 else whole  # It is -0.
    if op == "Cast" and is_integer(dtype):
        return x.truncated(source)
    is_kept = op == "Cast" and (dtype is source or (dtype is float64 and x.is_exact(source)))
    return x if is_kept else None


def _reduced(node: Node, inputs: Sequence[Any]) -> Array | ShapeTensor | None:
    expected = _run(node, [inputs[0].examples(), *inputs[1:]])
    return (
        _like(expected, [_REDUCTIONS[node.op_type](inputs[0].items)])
        if expected.size == 1
        else None
    )


def _like(expected: Array, items: Sequence[Item]) -> Array | ShapeTensor | None:
    """None if the dtype would wrap or round an item."""
    if expected.dtype is bool_:
        return _tensor(bool_, expected.shape, list(map(bool, items)))
    least, most = _exact_range(expected.dtype)
    fits = all(isinstance(item, Ratio) or least <= item <= most for item in items)
    return _tensor(expected.dtype, expected.shape, items) if fits else None


def _exact_range(dtype: DType) -> tuple[int, int]:
    if is_floating(dtype):
        return -(most := int(2 / finfo(dtype).eps)), most
    return iinfo(dtype).min, iinfo(dtype).max


def _run(node: Node, inputs: Sequence[Any]) -> Any:
    with untraced():
        return node.converter.function(*inputs, **node.attributes)


def _tensor(dtype: DType, shape: tuple[int, ...], items: Sequence[Item]) -> Array | ShapeTensor:
    tensor = ShapeTensor(dtype, shape, tuple(items))
    return tensor if tensor.is_symbolic else tensor.examples()


def _items(x: Array | ShapeTensor) -> list[Item]:
    if isinstance(x, ShapeTensor):
        return list(x.items)
    with untraced():
        return [int(n) if n == int(n) else Ratio.of(float(n)) for n in peek(x).flat]


def _positions(x: Array) -> list[int]:
    with untraced():
        return list(map(int, peek(x).flat))


def _broadcast_items(x: Array | ShapeTensor, shape: tuple[int, ...]) -> list[Item]:
    items, positions = _items(x), np.arange(x.size).reshape(x.shape)
    return [items[at] for at in np.broadcast_to(positions, shape).flat]


def _is_small(x: object) -> bool:
    if not isinstance(x, Array):
        return isinstance(x, ShapeTensor)
    if x._is_placeholder or x._is_symbolic or x.size > _MAX_ITEMS or is_complex(x.dtype):
        return False
    if not is_floating(x.dtype):
        return True
    with untraced():
        values = peek(x).astype(np.float64)
    if not (np.abs(values) < 2**63).all() or (np.signbit(values) != (values < 0)).any():
        return False  # An int has no infinity, NaN or -0.
    scaled = values * 2**_MAX_FRACTION_BITS if x.dtype in _WITH_RATIOS else values
    return bool((scaled == np.floor(scaled)).all())


def _has_symbols(setting: object) -> bool:
    if isinstance(setting, list):
        return any(map(_has_symbols, setting))
    return sizes.is_symbolic(setting)
