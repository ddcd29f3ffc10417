"""Keeps values quantized through views, and through the ops that only move or select elements.

`quantize` undoes a `dequantize` with the same scale and zero point. It also commutes with each such
op, so it is moved in front of one whose inputs were dequantized.
"""

import numpy as np

from ferrule import _core
from ferrule._array.padding import PadMode
from ferrule._array.resizing import ResizeMode
from ferrule._base.dtypes import float32, float64, int8, uint8
from ferrule._core import Array, ops
from ferrule._graph.ir import Graph, Node, View, replace
from ferrule._graph.passes.quantization.editing import (
    Arrays,
    Target,
    producer,
    try_replace,
)
from ferrule._graph.passes.quantization.host_constants import contents
from ferrule._graph.passes.quantization.operands import (
    broadcast,
    quantized,
    through,
    varies_only_along,
)

# Between these, no product of a scale and a 16-bit code underflows or overflows in float32.
_SMALLEST_SCALE, _LARGEST_SCALE = 1e-30, 1e30
_MOVES = ("copy", "concat", "gather", "pad", "resize", "max_pool")
_MAX_MOVES = 32  # It bounds the recursion.


def cancel_pairs(graph: Graph, target: Target) -> None:
    def rewrite(node: Node) -> list[Node] | None:
        if node.op != "quantize" or node.is_constant or _parameters(node) is None:
            return None
        x = node.operand(0)
        if (codes := _own_codes(x, node)) and codes.is_whole:
            replace(node, [codes.value])
            return None
        moves: list[Node] = []
        if not codes and not (producer(x, *_MOVES) and _is_dequantized(x, moves)):
            return None
        # An op is not taken from an engine that would run it between the pair.
        is_claimed = any(map(target.claims, moves or [node]))

        def accepts(new: Node) -> bool:
            return target.takes(new) if is_claimed else target.runs(new)

        return try_replace([node], lambda array: _whole(_codes(x, node, array)), accepts)

    graph.sweep(rewrite)


def _whole(x: Array) -> Array:
    fills_storage = x._is_contiguous and x.size * x.dtype.itemsize == x._storage_size
    return x if fills_storage else _core.contiguous_copy(x)


def _parameters(node: Node) -> tuple[object, ...] | None:
    """The one constant scale and zero point of a node, if a pair with those changes no code."""
    scale, zero_point = node.operand(1), node.operand(2)
    if scale.dtype not in (float32, float64) or not all(
        map(varies_only_along, (scale, zero_point))
    ):
        return None
    step, zero = contents(scale), contents(zero_point)
    if step is None or zero is None or step.size != 1:
        return None
    is_usable = np.all((step > _SMALLEST_SCALE) & (step < _LARGEST_SCALE))
    return (step.item(), zero.item(), zero_point.dtype) if is_usable else None


def _own_codes(view: View, quantize: Node) -> View | None:
    source = producer(view, "dequantize")
    found = source and _parameters(source) == _parameters(quantize) and quantized(view)
    return found.codes if found else None


def _data(node: Node) -> list[int]:
    """The positions of the inputs whose elements it moves."""
    count = len(node.inputs) if node.op == "concat" else 1
    return [index for index in range(count) if node.inputs[index]]


def _is_dequantized(view: View, moves: list[Node]) -> bool:
    """Whether all its elements were dequantized, then moved by nodes that nothing else reads."""
    if source := producer(view, "dequantize"):
        return _parameters(source) is not None
    node = producer(view, *_MOVES)
    if node is None or len(view.value.users) > 1 or len(moves) == _MAX_MOVES:
        return False
    if node.op == "resize" and node.attrs["mode"] == ResizeMode.LINEAR:
        return False
    moves.append(node)
    return all(_is_dequantized(node.operand(index), moves) for index in _data(node))


def _codes(view: View, quantize: Node, array: Arrays) -> Array:
    """What `quantize` gives for the elements of the view."""
    scale, zero_point = (array(broadcast(quantize.operand(index))) for index in (1, 2))
    if codes := _own_codes(view, quantize):
        return array(codes)
    node = producer(view, *_MOVES)
    if node is None or (node.op == "max_pool" and zero_point.dtype not in (int8, uint8)):
        return ops.quantize(array(view), scale, zero_point)
    inputs = [
        None if x is None else _codes(x, quantize, array) if index in _data(node) else array(x)
        for index, x in enumerate(node.inputs)
    ]
    if node.op == "pad" and (fill := inputs[1]) is not None:
        inputs[1] = ops.quantize(fill, scale, zero_point)
    elif node.op == "pad" and node.attrs["mode"] == PadMode.CONSTANT:
        inputs[1] = zero_point
    op: _core.Op[Array] = ops.qlinear_max_pool if node.op == "max_pool" else node.callee
    out = _core.empty(view.value.buffer.shape, zero_point.dtype, node.device)
    op(*inputs, out=out, **node.attrs)
    seen = through(view, view.value.whole._replace(dtype=out.dtype))
    assert seen is not None
    return seen.on(out)
