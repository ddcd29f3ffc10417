"""Keeps constant weights quantized in memory.

A dequantized constant that feeds a product or a gather becomes an operand of `quantized_matmul` or
`quantized_gather`. Of the other `dequantize` nodes, those that `_is_kept` names are not folded.
"""

import math
from typing import NamedTuple

from ferrule import _core
from ferrule._array.arguments import with_length
from ferrule._array.manipulation import reshape
from ferrule._array.quantization import contiguous
from ferrule._base.dtypes import int8, uint8
from ferrule._base.sizes import is_symbolic
from ferrule._core import Array, ops
from ferrule._graph import capability
from ferrule._graph.ir import Graph, Node, View
from ferrule._graph.layouts import composed, reshaped
from ferrule._graph.passes.quantization.editing import (
    PACKED_OPS,
    Arrays,
    Target,
    producer,
    try_replace,
)
from ferrule._graph.passes.quantization.host_constants import contents
from ferrule._graph.passes.quantization.operands import (
    along,
    quantized,
    through,
    varies_only_along,
)

_TINY = 4096  # Elements. A launch in each run costs more than holding so few floats.


def keep_weights_quantized(graph: Graph, target: Target) -> None:
    def rewrite(node: Node) -> list[Node] | None:
        if node.function or (node.is_constant and node.outputs[0].is_static):
            return None
        if node.op == "matmul":
            return _as_quantized_matmul(node, target)
        if node.op == "gather":
            return _as_quantized_gather(node, target) or _gather_codes(node, target)
        return None

    graph.sweep(rewrite)
    for node in graph.nodes:
        if node.op == "dequantize" and (value := node.outputs[0]).is_static:
            # Without its key it is no constant, to the engine's answers and to the later passes.
            key, value.content_key = value.content_key, None
            if not _is_kept(node, target):
                value.content_key = key


def _is_kept(node: Node, target: Target) -> bool:
    """Whether a constant is dequantized in each run, and not once.

    It would be in vain if another constant is made from it, or if a reader takes only a part.
    """
    (value,) = node.outputs
    if any(user.is_constant or not capability.is_op(user) for user in value.users):
        return False
    if target.claims(node) and all(_is_group_of_engine(user, target) for user in value.users):
        return True
    views = [x for user in value.users for x in user.inputs if x and x.value is value]
    sizes = [math.prod(view.unbroadcast.shape) for view in views]
    is_read_whole = all(not is_symbolic(n) and 2 * n > value.buffer.size for n in sizes)
    is_sampled = any(user.op == "gather" for user in value.users)
    return value.buffer.size > _TINY and is_read_whole and not is_sampled and target.takes(node)


def _is_group_of_engine(node: Node, target: Target) -> bool:
    """Whether the engine takes the node, and its result is part of a QDQ group's."""

    def has_dequantized_input(node: Node) -> bool:
        sources = [producer(view, "dequantize") for view in node.inputs]
        return any(source and not source.reads[0].content_key for source in sources)

    product = next(filter(None, (producer(view, "matmul") for view in node.inputs)), None)
    is_bias = node.op == "add" and product is not None and has_dequantized_input(product)
    return (is_bias or has_dequantized_input(node)) and target.claims(node)


class _Packed(NamedTuple):
    """A dequantized matrix, as the operands of the ops on packed weights."""

    rows: View
    scales: View
    zero_points: View
    bits: int
    block_size: int

    @property
    def is_in_place(self) -> bool:
        return self.rows.dtype is uint8 and self.rows.strides[1] <= 1

    def operands(self, array: Arrays) -> tuple[Array, Array, Array | None]:
        """Whatever must be converted is a constant, and is folded."""
        rows, zero_points = array(self.rows), array(self.zero_points)
        offset = 128 if rows.dtype is int8 else 0
        if offset:
            rows, zero_points = (_core.cast(x, uint8) ^ offset for x in (rows, zero_points))
        elif not self.is_in_place:
            rows = _core.contiguous_copy(rows)
        known = contents(self.zero_points)
        is_default = known is not None and (known == (1 << (self.bits - 1)) - offset).all()
        return rows, contiguous(array(self.scales)), None if is_default else contiguous(zero_points)


def _packed(view: View) -> _Packed | None:
    """The view must be a matrix that is all of a constant, but for any padding of its rows."""
    node = producer(view, "dequantize")
    if not node or not view.value.is_static or any(map(is_symbolic, view.layout)):
        return None
    (count, columns), size = view.shape, view.value.buffer.size
    if node.operand(0).dtype not in (int8, uint8) or view.offset or not 0 < count * columns <= size:
        return None
    padded = view._replace(shape=(count, size // count))
    codes = through(padded, node.operand(0))
    parameters = [composed(padded, node.operand(index)) for index in (1, 2)]
    scales, zero_points = parameters
    if not codes or not scales or not zero_points or scales.strides[-1]:
        return None
    block_size = scales.shape[-1]
    blocked = count, padded.shape[1] // block_size, block_size
    scales, zero_points = reshaped(scales, blocked), reshaped(zero_points, blocked)
    if not scales or not zero_points or zero_points.strides[2]:
        return None
    blocks = -(-columns // block_size)
    scales, zero_points = (
        along(x, 0, 1)._replace(shape=(count, blocks)) for x in (scales, zero_points)
    )
    if (pairs := _before_unpacking(codes)) is not None:
        rows = pairs._replace(shape=(count, (columns + 1) // 2))
        known = contents(zero_points)
        if known is not None and known.max() < 16:
            return _Packed(rows, scales, zero_points, 4, block_size)
    return _Packed(codes._replace(shape=view.shape), scales, zero_points, 8, block_size)


def _before_unpacking(codes: View) -> View | None:
    """The bytes that `unpack_nibbles` made these rows from."""
    concat = producer(codes, "concat")
    if not concat or codes.dtype is not uint8 or any(concat.inputs[2:]) or codes.offset:
        return None
    low = producer(concat.inputs[0], "bitwise_and")
    high = producer(concat.inputs[1], "bitwise_right_shift")
    if not low or not high or low.inputs[0] != high.inputs[0] or concat.attrs["axis"] != 2:
        return None
    for view, node, number in ((concat.operand(0), low, 15), (concat.operand(1), high, 4)):
        known = contents(node.operand(1))
        if view != view.value.whole or known is None or (known != number).any():
            return None
    count, width, last = low.operand(0).shape
    is_by_rows = last == 1 and codes.shape[0] == count and codes.strides[1] == 1
    if not is_by_rows or (count > 1 and codes.strides[0] != 2 * width):
        return None
    return along(low.operand(0), 0, 1)


def _accepts(target: Target, node: Node) -> bool:
    return target.takes(node) if node.op in PACKED_OPS else target.runs(node)


def _as_quantized_matmul(node: Node, target: Target) -> list[Node] | None:
    a, b = node.operand(0), node.operand(1)
    last = len(b.shape) - 1
    if not varies_only_along(b, last - 1, last) or not (w := _packed(along(b, last, last - 1))):
        return None

    def formula(array: Arrays) -> Array:
        x = reshape(array(a), (math.prod(a.shape[:-1]), a.shape[-1]))
        return ops.quantized_matmul(
            x, *w.operands(array), None, bits=w.bits, block_size=w.block_size, int8_activations=0
        )

    return try_replace([node], formula, lambda new: _accepts(target, new))


def _as_quantized_gather(node: Node, target: Target) -> list[Node] | None:
    table, indices = node.operand(0), node.operand(1)
    if len(table.shape) != 2 or node.attrs["axis"] or not varies_only_along(indices, 0):
        return None
    if not (w := _packed(table)) or indices.shape[1] != table.shape[1]:
        return None
    if not w.is_in_place and (nodes := _gather_codes(node, target)):
        return nodes

    def formula(array: Arrays) -> Array:
        return ops.quantized_gather(
            array(along(indices, 0)),
            *w.operands(array),
            bits=w.bits,
            block_size=w.block_size,
            columns=table.shape[1],
        )

    return try_replace([node], formula, lambda new: _accepts(target, new))


def _gather_codes(node: Node, target: Target) -> list[Node] | None:
    """Gather first and dequantize then, if the scale does not vary along the gather's axis."""
    table, axis = quantized(node.inputs[0]), node.attrs["axis"]
    if not table or not table.codes.value.is_static:
        return None
    if not table.varies_only_along(*(n for n in range(len(table.codes.shape)) if n != axis)):
        return None

    def formula(array: Arrays) -> Array:
        codes = ops.gather(array(table.codes), array(node.operand(1)), axis=axis)
        parameters = (x._replace(shape=with_length(x.shape, axis, 1)) for x in table[1:])
        return ops.dequantize(codes, *map(array, parameters))

    return try_replace([node], formula, target.takes)
