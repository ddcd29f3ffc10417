"""Keeps float16 and bfloat16 weights in 16 bits, where folding their cast would make a wider copy.

A gather reads the 16-bit table, and its result is cast. A float32 product or convolution reads the
16-bit weights, which its op promotes as it does any mixed operands. Only an engine that sets
FR_ENGINE_HALF_WEIGHTS gets such a node: the others expect promoted operands.
"""

import dataclasses

from ferrule import _core
from ferrule._base.dtypes import HALF_FLOATS, float32
from ferrule._graph import capability, layouts
from ferrule._graph.ir import Graph, Node, Value, View, contiguous_strides, remove, replace

_PRODUCTS = (
    "matmul",
    "fused_matmul",
    "conv",
    "fused_conv",
    "conv_transpose",
    "fused_conv_transpose",
)


def keep_half_weights(graph: Graph, *, use_engines: bool) -> None:
    def rewrite(node: Node) -> list[Node] | None:
        if node.is_constant or not capability.is_op(node):
            return None
        if node.op == "gather":
            return _gather_then_cast(node)
        if node.op in _PRODUCTS and use_engines and node.device._plugin.takes_half_weights:
            return _product_with_half_weights(node)
        return None

    graph.sweep(rewrite)


def _gather_then_cast(node: Node) -> list[Node] | None:
    if (table := _before_widening(node.operand(0))) is None:
        return None
    wide = node.outputs[0].buffer
    rows = Value(_core.placeholder(wide.shape, table.dtype, wide.device))
    gather = dataclasses.replace(node, inputs=[table, *node.inputs[1:]], outputs=[rows])
    cast = Node("cast", [rows.whole], {}, [Value(wide)], node.location)
    if not (capability.has_kernel(gather) and capability.has_kernel(cast)):
        remove(cast)
        return None
    replace(node, cast.outputs)
    return [gather, cast]


def _product_with_half_weights(node: Node) -> list[Node] | None:
    if (weights := _before_widening(node.operand(1))) is None:
        return None
    inputs = [node.inputs[0], weights, *node.inputs[2:]]
    product = dataclasses.replace(node, inputs=inputs, outputs=[Value(node.outputs[0].buffer)])
    if not capability.is_claimed(product):
        remove(product)
        return None
    replace(node, product.outputs)
    return [product]


def _before_widening(view: View) -> View | None:
    """If the view reads a half-precision constant's cast to float32, the same view of that."""
    cast = view.value.producer
    if cast is None or cast.op != "cast" or not view.dtype is view.value.buffer.dtype is float32:
        return None
    source = cast.operand(0)
    if source.dtype not in HALF_FLOATS or not source.value.is_static:
        return None
    if layouts.are_equal(source.strides, contiguous_strides(source.shape)):
        offset = source.offset + view.offset // 2
        return view._replace(value=source.value, dtype=source.dtype, offset=offset)
    composed = layouts.composed(view, source)
    return composed and layouts.reshaped(composed, view.shape)
