"""Fuses a product of 8-bit values, and what follows it, into one qlinear op.

conv or matmul of two dequantized values, [add a bias], [relu], [quantize]
a qlinear product's int32 sums, [add a bias], cast to float32, multiply by a scale
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from ferrule import _core
from ferrule._array.manipulation import reshape
from ferrule._array.quantization import per_channel
from ferrule._base.dtypes import float32, int8, int32, uint8
from ferrule._core import Array, ops
from ferrule._graph.ir import Graph, Node, View
from ferrule._graph.layouts import reshaped
from ferrule._graph.passes.quantization.editing import (
    QLINEAR_PRODUCTS,
    Arrays,
    Target,
    sole_producer,
    sweep_backwards,
    try_replace,
)
from ferrule._graph.passes.quantization.host_constants import contents
from ferrule._graph.passes.quantization.operands import (
    Quantized,
    along,
    broadcast,
    quantized,
    varies_only_along,
)

_PRODUCTS = ("conv", "matmul")
_LARGEST_TERM = 255 * 255
_LARGEST_SUM = 2**31 - 1
_SCALE_TOLERANCE = 2.0**-22  # A tool may round the product of two scales in another way.


def fuse_layers(graph: Graph, target: Target) -> None:
    def rewrite(node: Node) -> list[Node] | None:
        if node.is_constant or node.function:
            return None
        if node.op == "multiply":
            return _fuse_scale(node, target)
        chain = _chain_ending_in(node)
        return chain and _fuse_group(chain, target)

    sweep_backwards(graph, rewrite)


class _Chain(NamedTuple):
    nodes: list[Node]  # The product comes first.
    addend: View | None


def _split(node: Node, *wanted: str) -> tuple[Node, View] | None:
    """Of a commutative node: the wanted producer of one input, and the other input."""
    for first, second in ((0, 1), (1, 0)):
        if found := sole_producer(node.inputs[first], *wanted):
            return found, node.operand(second)
    return None


def _chain_ending_in(last: Node) -> _Chain | None:
    nodes, addend = [last], None
    for op in ("quantize", "relu"):
        if nodes[0].op == op:
            if (source := sole_producer(nodes[0].inputs[0], "relu", "add", *_PRODUCTS)) is None:
                return None
            nodes.insert(0, source)
    if nodes[0].op == "add" and (found := _split(nodes[0], *_PRODUCTS)):
        nodes.insert(0, found[0])
        addend = found[1]
    return _Chain(nodes, addend) if nodes[0].op in _PRODUCTS else None


def _channel_vector(view: View, product: Node) -> View | None:
    """An operand of the product's epilogue as a vector, if it varies only with the channel."""
    shape = product.outputs[0].buffer.shape
    axis = 1 if product.op.endswith("conv") else len(shape) - 1
    found = broadcast(view, shape) if varies_only_along(view) else reshaped(view, shape)
    return along(found, axis) if found and varies_only_along(found, axis) else None


def _fuse_group(chain: _Chain, target: Target) -> list[Node] | None:
    product, last = chain.nodes[0], chain.nodes[-1]
    x, w = quantized(product.inputs[0]), quantized(product.inputs[1])
    if not x or not w or x.scale.dtype is not float32:
        return None
    is_conv = product.op == "conv"
    axis = 0 if is_conv else len(w.codes.shape) - 1
    terms = math.prod(w.codes.shape[1:]) if is_conv else w.codes.shape[-2]
    if not (
        {x.codes.dtype, w.codes.dtype} <= {int8, uint8}
        and x.varies_only_along()
        and w.varies_only_along(axis)
        and 0 < terms <= _LARGEST_SUM // _LARGEST_TERM
        and product.operand(0).value.buffer.size > 0
    ):
        return None
    w = Quantized(w.codes, along(w.scale, axis), along(w.zero_point, axis))

    addend = product.inputs[2] if is_conv else None
    if chain.addend and (addend or not (addend := _channel_vector(chain.addend, product))):
        return None
    bias = addend and _integer_bias(addend, x, w, terms)
    float_bias = None if bias else addend
    has_relu = any(node.op == "relu" for node in chain.nodes)
    result = last if last.op == "quantize" else None
    if float_bias and last is not product:
        return None
    if has_relu and not all(map(_is_positive, (x.scale, w.scale))):
        return None
    if result and not (
        result.operand(2).dtype in (int8, uint8)
        and all(varies_only_along(result.operand(index)) for index in (1, 2))
    ):
        return None

    def formula(array: Arrays) -> Array:
        channels = w.scale.shape[0]
        scale, zero_point = array(broadcast(x.scale)) * array(w.scale), None
        if result:
            scale = scale / array(broadcast(result.operand(1)))
            zero_point = array(broadcast(result.operand(2)))
        op = partial(ops.qlinear_conv, **product.attrs) if is_conv else ops.qlinear_matmul
        y = op(
            array(x.codes),
            array(w.codes),
            array(broadcast(x.zero_point)),
            per_channel(array(w.zero_point), channels),
            per_channel(array(bias), channels) if bias else None,
            scale,
            zero_point,
            relu=int(has_relu),
        )
        if float_bias:
            return y + reshape(array(float_bias), (channels,) + (1,) * (y.ndim - 2))
        return y

    def accepts(node: Node) -> bool:
        return node.op not in QLINEAR_PRODUCTS or target.takes(node)

    return try_replace(chain.nodes, formula, accepts)


def _is_positive(view: View) -> bool:
    values = contents(view)
    return values is not None and bool((values > 0).all())


def _integer_bias(addend: View, x: Quantized, w: Quantized, terms: int) -> View | None:
    """The int32 codes of a bias, if they are in the units of the sums and cannot make one wrap."""
    bias = quantized(addend)
    if bias is None or bias.codes.dtype is not int32:
        return None
    known = [contents(view) for view in (*bias, broadcast(x.scale), w.scale)]
    codes, scale, zero_point, x_scale, w_scale = known
    if codes is None or scale is None or zero_point is None or x_scale is None or w_scale is None:
        return None
    largest = int(np.abs(codes.astype(np.int64)).max(initial=0))
    fits = (
        not zero_point.any()
        and np.allclose(scale, x_scale * w_scale, rtol=_SCALE_TOLERANCE, atol=0)
        and terms <= (_LARGEST_SUM - largest) // _LARGEST_TERM
    )
    return bias.codes if fits else None


def _fuse_scale(multiply: Node, target: Target) -> list[Node] | None:
    if multiply.outputs[0].buffer.dtype is not float32 or not (found := _split(multiply, "cast")):
        return None
    cast, factor = found
    nodes, addend = [cast, multiply], None
    source = sole_producer(cast.inputs[0], "add", *QLINEAR_PRODUCTS)
    if source and source.op == "add":
        nodes.insert(0, source)
        source, addend = _split(source, *QLINEAR_PRODUCTS) or (None, None)
    if (product := source) is None or product.outputs[0].buffer.dtype is not int32:
        return None
    scale, bias = _channel_vector(factor, product), product.inputs[4]
    if addend and (bias or product.attrs["relu"] or not (bias := _channel_vector(addend, product))):
        return None
    if scale is None:
        return None

    def formula(array: Arrays) -> Array:
        operands = [array(product.operand(index)) for index in range(4)]
        op: _core.Op[Array] = product.callee
        return op(*operands, array(bias) if bias else None, array(scale), None, **product.attrs)

    def accepts(fused: Node) -> bool:
        return target.takes(fused) or not target.takes(product)

    return try_replace([product, *nodes], formula, accepts)
