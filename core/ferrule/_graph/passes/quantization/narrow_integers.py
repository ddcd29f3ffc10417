"""Runs a quantized graph on a device that lacks kernels for its narrow integers.

Where a node would fall back, its 8-bit and 16-bit values are carried in float32 and its int32 ones
in int64, which hold them exactly. Constants are converted once, on the host. Between a carrier and
a kernel that takes the integers themselves stands a cast, or else `quantize` or `dequantize` with a
scale of 1.
"""

from collections.abc import Iterator
from functools import partial

from ferrule import _core
from ferrule._array.creation import arange
from ferrule._array.gather import take
from ferrule._array.inspection import iinfo
from ferrule._array.quantization import scalar
from ferrule._base.dtypes import bool_, float32, int8, int16, int32, int64, uint8, uint16
from ferrule._core import Array, Device, DType, ops
from ferrule._device import devices
from ferrule._graph import capability
from ferrule._graph.ir import Graph, Node, Value, View, remove, replace
from ferrule._graph.passes.expansion import replace_by_parts
from ferrule._graph.passes.quantization.editing import (
    PACKED_OPS,
    QUANTIZED_OPS,
    Arrays,
    Formula,
    Target,
    traced,
)
from ferrule._graph.passes.quantization.host_constants import moved, on_host
from ferrule._graph.passes.quantization.operands import through

_CARRIERS = {int8: float32, uint8: float32, int16: float32, uint16: float32, int32: int64}


def widen_integers(graph: Graph, target: Target) -> None:
    region, widener = _quantized_region(graph), _Widener(target)
    graph.sweep(lambda node: widener.rewrite(node) if node in region else None)


def _narrow_values(node: Node) -> Iterator[Value]:
    return (value for value in (*node.reads, *node.outputs) if value.buffer.dtype in _CARRIERS)


def _quantized_region(graph: Graph) -> set[Node]:
    """The nodes that narrow integers connect to a quantized op. Other integer code stays as is."""
    pending = [x for x in graph.nodes if x.op in QUANTIZED_OPS and not x.device._is_host]
    region = set(pending)
    while pending:
        for value in _narrow_values(pending.pop()):
            for node in (value.producer, *value.users):
                if node and node.op != "return" and node not in region:
                    region.add(node)
                    pending.append(node)
    return region


def _has_carriers(node: Node) -> bool:
    """Whether the device computes in both carriers, and in the node's other dtypes."""
    others = {value.buffer.dtype for value in (*node.reads, *node.outputs)} - _CARRIERS.keys()
    is_reinterpreted = any(x and x.dtype is not x.value.buffer.dtype for x in node.inputs)
    has_dtypes = {float32, int64, *others} <= {bool_, *node.device._plugin.kernel_dtypes(ops.cast)}
    return has_dtypes and not is_reinterpreted


def _wrapped(x: Array, dtype: DType) -> Array:
    """What a cast to the dtype gives, in its carrier."""
    lowest, mask = iinfo(dtype).min, (1 << (8 * dtype.itemsize)) - 1
    return _core.cast(((_core.cast(x, int64) - lowest) & mask) + lowest, _CARRIERS[dtype])


def _converted(x: Array, dtype: DType) -> Array:
    """As a cast, and always in a new value."""
    return _core.contiguous_copy(x) if x.dtype is dtype else _core.cast(x, dtype)


def _by_unit_scale(x: Array, dtype: DType) -> Array:
    """Convert between float32 and codes."""
    op, codes = (ops.dequantize, x.dtype) if dtype is float32 else (ops.quantize, dtype)
    return op(x, scalar(1, float32, x.device), scalar(0, codes, x.device))


class _Widener:
    """A widened node is followed by a conversion back, which dies once all its readers are wide."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._carriers: dict[Value, Value] = {}
        self._stranded: set[Value] = set()  # Those whose conversion back would fall back.
        self._widened: set[Value] = set()
        self._nodes: list[Node] = []

    def rewrite(self, node: Node) -> list[Node]:
        self._nodes = []
        self._visit(node, is_part=False)
        return self._nodes

    def _visit(self, node: Node, *, is_part: bool) -> None:
        is_computed = capability.is_op(node) or node.op == "update"
        if not is_computed or node.device._is_host or not any(_narrow_values(node)):
            self._nodes.append(node)
        elif node.is_constant and not self._target.runs(node):
            results = on_host(node, self._nodes)
            replace(node, [moved(x, node.device, self._nodes, node.location) for x in results])
        elif node.is_constant or not _has_carriers(node) or self._stays_narrow(node):
            self._nodes.append(node)
        elif node.op in PACKED_OPS and all(
            x.value.is_static for x in filter(None, node.inputs[1:4])
        ):
            self._dequantize_weights(node)
        elif node.op in QUANTIZED_OPS:
            for part in replace_by_parts(node):
                if not part.is_removed:
                    self._visit(part, is_part=True)
        elif node.op == "cast":
            self._widen_cast(node, is_in_range=is_part)
        else:
            self._widen(node)

    def _stays_narrow(self, node: Node) -> bool:
        """Only a product is worth converting its inputs back for."""
        blocked = (
            self._stranded
            if node.op in QUANTIZED_OPS - {"quantize", "dequantize"}
            else self._widened
        )
        if not blocked.isdisjoint(node.reads) or not self._target.runs(node):
            return False
        return all(
            all(map(self._target.runs, value.users)) or self._can_convert(value, node)
            for value in node.outputs
            if value.buffer.dtype in _CARRIERS
        )

    def _can_convert(self, value: Value, like: Node) -> bool:
        nodes, _, stays = self._conversion(value, _CARRIERS[value.buffer.dtype], like)
        # The value still has its readers, so only the conversion is removed.
        remove(nodes[-1])
        return stays

    def _conversion(self, value: Value, dtype: DType, like: Node) -> tuple[list[Node], Value, bool]:
        """The nodes that convert a value, their result, and whether they stay on the device."""
        nodes, result = traced(lambda array: _core.cast(array(value.whole), dtype), like)
        stays = self._target.runs(nodes[-1])
        if stays or int32 in (dtype, value.buffer.dtype):
            return nodes, result, stays
        others, other = traced(lambda array: _by_unit_scale(array(value.whole), dtype), like)
        stays = self._target.takes(others[-1])
        remove(nodes[-1] if stays else others[-1])
        return (others, other, True) if stays else (nodes, result, False)

    def _add(self, formula: Formula, like: Node) -> Value:
        nodes, result = traced(formula, like)
        for node in nodes:
            node.part_of = like.part_of
        self._nodes += nodes
        return result

    def _carried(self, view: View, reader: Node) -> View:
        """The view's elements in their carrier. Any other view is returned as it is."""
        value = view.value
        if view.dtype not in _CARRIERS:
            return view
        dtype = _CARRIERS[view.dtype]
        if (carrier := self._carriers.get(value)) is None or carrier.producer is None:
            if value.content_key:
                carrier = self._add(
                    partial(
                        _cast_on_host, self._host_view(value.whole, reader), dtype, reader.device
                    ),
                    reader,
                )
            else:
                nodes, carrier, _ = self._conversion(value, dtype, reader)
                self._nodes += nodes
            self._carriers[value] = carrier
        found = through(view, carrier.whole)
        assert found is not None
        return found

    def _host_view(self, view: View, reader: Node) -> View:
        return view._replace(value=moved(view.value, devices.host(), self._nodes, reader.location))

    def _finish(self, node: Node, results: list[Value]) -> None:
        """Replace the node by its results, of which the narrow ones are in their carriers."""
        values = []
        for output, result in zip(node.outputs, results, strict=True):
            value = result
            if output.buffer.dtype in _CARRIERS:
                nodes, value, stays = self._conversion(result, output.buffer.dtype, node)
                self._nodes += nodes
                self._carriers[value] = result
                self._widened.add(value)
                if not stays:
                    self._stranded.add(value)
            values.append(value)
        replace(node, values)

    def _widen_cast(self, node: Node, *, is_in_range: bool) -> None:
        x, dtype = self._carried(node.operand(0), node), node.outputs[0].buffer.dtype
        wide = _CARRIERS.get(dtype, dtype)
        if wide is not dtype and not is_in_range:
            result = self._add(lambda array: _wrapped(array(x), dtype), node)
        elif x.dtype is wide and x.is_whole:
            result = x.value
        else:
            result = self._add(lambda array: _converted(array(x), wide), node)
        self._finish(node, [result])

    def _widen(self, node: Node) -> None:
        """A node that only moves elements keeps them in their carriers. Others work in int64."""
        only_moves = node.op in ("update", "gather", "where") or node.callee.is_never_widened

        def operand(view: View) -> View:
            carried = self._carried(view, node)
            if only_moves or carried is view or carried.dtype is int64:
                return carried
            wide = self._add(lambda array: _core.cast(array(carried.value.whole), int64), node)
            return through(carried, wide.whole) or carried

        def result_like(x: Array) -> Value:
            dtype = (
                _CARRIERS.get(x.dtype, x.dtype) if only_moves or x.dtype not in _CARRIERS else int64
            )
            return Value(_core.placeholder(x.shape, dtype, x.device))

        inputs = [view and operand(view) for view in node.inputs]
        results = [result_like(value.buffer) for value in node.outputs]
        self._nodes.append(Node(node.op, inputs, node.attrs, list(results), node.location))
        for index, (value, wide) in enumerate(zip(node.outputs, results, strict=True)):
            if not only_moves and value.buffer.dtype in _CARRIERS:
                results[index] = self._add(
                    partial(_wrapped_view, wide.whole, value.buffer.dtype), node
                )
        self._finish(node, results)

    def _dequantize_weights(self, node: Node) -> None:
        """Both ops read the matrix transposed, so that tied weights are held once."""
        first, bias = node.operand(0), node.inputs[4] if node.op == "quantized_matmul" else None
        packed = [view and self._host_view(view, node) for view in node.inputs[1:4]]
        attrs = {name: node.attrs[name] for name in ("bits", "block_size")}
        attrs["columns"] = node.attrs.get("columns") or int(first.shape[1])

        def formula(array: Arrays) -> Array:
            operands = [view and array(view) for view in packed]
            rows = arange(node.operand(1).shape[0], device=devices.host())
            gather: _core.Op[Array] = ops.quantized_gather
            columns = _core.contiguous_copy(gather(rows, *operands, **attrs).mT).to_device(
                node.device
            )
            if node.op == "quantized_gather":
                return _core.contiguous_copy(take(columns, array(first), axis=1).mT)
            y = ops.matmul(array(first), columns)
            return y + array(bias) if bias else y

        node.part_of = node.op
        replace(node, [self._add(formula, node)])


def _cast_on_host(view: View, dtype: DType, device: Device, array: Arrays) -> Array:
    return _core.cast(array(view), dtype).to_device(device)


def _wrapped_view(view: View, dtype: DType, array: Arrays) -> Array:
    return _wrapped(array(view), dtype)
