"""Keeps float16 and bfloat16 values in float32 from one arithmetic node to the next.

A norm that an exporter wrote in parts overflows float16 at its square. onnxruntime's CPU provider
does not, since it runs such nodes in float32 and removes the casts between them. This pass does the
same, by each converter's `precision`, and writes the result as ordinary Cast nodes.

A value is rounded to its declared dtype where a Cast to a half float, a subgraph or a graph output
reads it. A node with no neighbour in float32 stays as it is, since it rounds once. So does a matrix
product or a convolution, with its weights, if the device has a half-precision kernel for it.
Attention is in one dtype throughout, so that it fuses.
"""

from collections import defaultdict
from collections.abc import Collection, Container, Iterable, Iterator
from dataclasses import replace
from typing import Literal

from ferrule._base.dtypes import HALF_FLOATS, bfloat16, float16, float32
from ferrule._core import Device, DType, ops
from ferrule.onnx._capabilities import supports, upcasts_weights
from ferrule.onnx._ir import Graph, Node, Value
from ferrule.onnx._ops.activations import softmax_in_float16
from ferrule.onnx._registry import CONVERTERS, Precision
from ferrule.onnx._tensors import DTYPE_CODES

_CONVOLUTIONS = {"Conv": ops.conv, "ConvTranspose": ops.conv_transpose}
_PRODUCTS = {"MatMul": ops.matmul, "Gemm": ops.matmul, **_CONVOLUTIONS}
_ON_ATTENTION_SCORES = ("Mul", "Div", "Where", "Add", "Tanh")


def upcast_intermediates(
    graph: Graph, device: Device, dtypes: Collection[DType], constants: Iterable[Value]
) -> Graph:
    """Rewrite the graph and its subgraphs. `dtypes` are the half floats that may be upcast."""
    return _Rewriter(graph, device, dtypes, set(constants)).rewritten()


class _Rewriter:
    def __init__(
        self, graph: Graph, device: Device, dtypes: Collection[DType], constants: set[Value]
    ) -> None:
        self._graph = graph
        self._device = device
        self._dtypes = dtypes
        self._outputs = set(graph.outputs)
        self._constants = constants  # It gains the values that are computed from them alone.
        self._consumers = defaultdict[Value, list[Node]](list)
        for node in graph.nodes:
            for value in node.reads:
                self._consumers[value].append(node)
            if constants.issuperset(node.reads):
                constants.update(node.produces)
        self._rounded = {  # The values that the model itself casts to float16.
            node.produces[0]
            for node in graph.nodes
            if node.op_type == "Cast" and node.produces[0].dtype is float16
        }
        self._nodes: list[Node] = []
        self._computed: dict[Value, Value] = {}  # The float32 values that stand in for half ones.
        self._upcast: dict[Value, Value] = {}  # Casts to float32 of the other half values.

    def rewritten(self) -> Graph:
        graph, (attention, upcast_attention) = self._graph, self._attention_precisions()
        epilogues = set(self._epilogues())
        precisions = {
            node: "declared" if node in attention else self._precision(node) for node in graph.nodes
        }

        # As ONNX's Attention cases expect, a product reads probabilities rounded, and the one that
        # makes their scores asks for no input in float32.
        probabilities = {node.produces[0] for node in graph.nodes if node.op_type == "Softmax"}
        scores: set[Value] = set()  # The values that reach a Softmax through no product.
        wanted: set[Value] = set()  # The values that some node would read in float32.
        for node in reversed(graph.nodes):
            precision, makes_scores = precisions[node], not scores.isdisjoint(node.produces)
            if node.op_type == "Softmax" or (makes_scores and node.op_type not in _PRODUCTS):
                scores.update(node.reads)
            if precision == "float32" or (precision != "declared" and wanted & set(node.produces)):
                wanted.update(self._half_inputs(node))
            elif precision == "product" and not makes_scores:
                wanted.update(self._half_inputs(node) - probabilities)

        for node in graph.nodes:
            has_float32_input = any(x in self._computed for x in self._half_inputs(node))
            is_wanted = not wanted.isdisjoint(node.produces)
            match precisions[node]:
                case "float32":
                    is_upcast = has_float32_input or (is_wanted and node not in epilogues)
                case "follow":
                    is_upcast = has_float32_input and is_wanted
                case "product":
                    unbounded = self._half_inputs(node) - probabilities
                    is_upcast = is_wanted or any(x in self._computed for x in unbounded)
                case _:
                    is_upcast = False
            if node in upcast_attention and node.op_type == "Cast":
                self._add_unrounded_cast(node)
            elif is_upcast or node in upcast_attention:
                self._add_in_float32(node)
            else:
                self._add_as_declared(node)
        return Graph(graph.inputs, self._nodes, graph.outputs)  # It drops the unread casts.

    def _precision(self, node: Node) -> Precision | Literal["product"]:
        # An output of unknown dtype could not be rounded back to it.
        if not self._half_inputs(node) or any(x.dtype is None for x in node.produces):
            return "declared"
        if node.op_type in ("Cast", "CastLike"):
            return "declared" if node.produces[0].dtype in HALF_FLOATS else "float32"
        if node.op_type == "Concat" and node.produces[0] in self._outputs:
            return "declared"  # A KV cache, which would be cast twice for each token.
        if node.op_type in _PRODUCTS and self._runs_in_float32_anyway(node):
            return "product"
        return node.converter.precision

    def _runs_in_float32_anyway(self, product: Node) -> bool:
        """Whether upcasting the product costs neither a faster kernel nor a copy of weights."""
        device, dtype = self._device, product.produces[0].dtype
        if dtype is None or any(
            supports(device, op, dtype) for op in (ops.matmul, _PRODUCTS[product.op_type])
        ):
            return False
        return self._constants.isdisjoint(product.reads[:2]) or upcasts_weights(device, dtype)

    def _half_inputs(self, node: Node) -> set[Value]:
        host_parameters = node.converter.host_parameters
        return {
            x
            for position, x in enumerate(node.inputs)
            if x and x.dtype in self._dtypes and position not in host_parameters
        }

    def _add_as_declared(self, node: Node) -> None:
        inputs = node.inputs
        if node.converter.reads_shape_only:
            inputs = [x and self._computed.get(x, x) for x in inputs]
        subgraphs = {
            name: _Rewriter(body, self._device, self._dtypes, self._constants).rewritten()
            for name, body in node.subgraphs.items()
        }
        converter = node.converter
        if node.op_type == "Softmax" and converter.since >= 13 and inputs[0] in self._rounded:
            converter = replace(converter, function=softmax_in_float16)
        self._nodes.append(replace(node, converter=converter, inputs=inputs, subgraphs=subgraphs))

    def _add_unrounded_cast(self, node: Node) -> None:
        (x,), (result,) = node.reads, node.produces
        wide = self._in_float32(x, node) if x.dtype in self._dtypes else x
        if result.dtype is float32:
            self._nodes.append(replace(node, inputs=[wide]))
        else:
            self._computed[result] = wide
            self._nodes.append(node)

    def _add_in_float32(self, node: Node) -> None:
        halves = self._half_inputs(node)
        inputs = [self._in_float32(x, node) if x and x in halves else x for x in node.inputs]
        dtypes = {x.dtype for x in halves}
        results = {x: replace(x, dtype=float32) for x in node.produces if x.dtype in dtypes}
        outputs = [x and results.get(x, x) for x in node.outputs]
        self._nodes.append(replace(node, inputs=inputs, outputs=outputs))
        self._nodes += [_cast(node.label, result, x) for x, result in results.items()]
        self._computed |= results

    def _in_float32(self, x: Value, consumer: Node) -> Value:
        if x in self._computed:
            return self._computed[x]
        if x not in self._upcast:
            self._upcast[x] = replace(x, dtype=float32)
            self._nodes.append(_cast(consumer.label, x, self._upcast[x]))
        return self._upcast[x]

    def _chain_after(self, node: Node) -> Iterator[Node]:
        """The node's only consumer, then that one's only consumer, and so on."""
        while len(consumers := self._consumers[node.produces[0]]) == 1:
            (node,) = consumers
            yield node

    def _epilogues(self) -> Iterator[Node]:
        """A product's bias and a convolution's residual, which fuse with it only in its dtype."""
        for product in self._half_products(_PRODUCTS):
            for node in self._chain_after(product):
                is_bias = any(x in self._constants for x in node.reads)
                if node.op_type != "Add" or not (is_bias or product.op_type in _CONVOLUTIONS):
                    break
                yield node

    def _attentions(self) -> Iterator[list[Node]]:
        """The nodes of each half-precision attention, from its first product to its second."""
        for first in self._graph.nodes:
            if first.op_type != "MatMul" or not self._half_inputs(first):
                continue
            nodes = [first]
            for node in self._chain_after(first):
                nodes.append(node)
                is_widening = node.op_type == "Cast" and node.produces[0].dtype is float32
                if node.op_type not in _ON_ATTENTION_SCORES and not is_widening:
                    break
            if nodes[-1].op_type == "Softmax" and (rest := self._after_softmax(nodes[-1])):
                yield nodes + rest

    def _after_softmax(self, node: Node) -> list[Node] | None:
        """The nodes up to the product with the values, if they only cast or zero NaN weights."""
        nodes: list[Node] = []
        while True:
            consumers = self._consumers[node.produces[0]]
            nodes += consumers
            match [consumer.op_type for consumer in consumers]:
                case ["MatMul"]:
                    return nodes
                case ["IsNaN", "Where"]:
                    node = consumers[1]
                case ["Cast"] if consumers[0].produces[0].dtype in (float32, *self._dtypes):
                    node = consumers[0]
                case _:
                    return None

    def _attention_precisions(self) -> tuple[set[Node], set[Node]]:
        """The nodes that keep their dtype, and those in float32. Only in one dtype do they fuse."""
        declared, upcast = set[Node](), set[Node]()
        for nodes in self._attentions():
            first, *between, last = nodes
            dtype = first.produces[0].dtype
            if self._precision(first) == self._precision(last) == "product":
                upcast.update(nodes)
            elif self._precision(first) == "declared" and self._has_room_for_scores(dtype):
                declared.update(between)
        return declared, upcast

    def _has_room_for_scores(self, dtype: DType | None) -> bool:
        """bfloat16 has float32's range, and a fused kernel keeps its scores to itself."""
        fused = ops.attention, ops.sdpa
        return dtype is bfloat16 or any(dtype and supports(self._device, op, dtype) for op in fused)

    def _half_products(self, op_types: Container[str]) -> Iterator[Node]:
        for node in self._graph.nodes:
            if node.op_type in op_types and self._precision(node) == "declared":
                yield node


def _cast(label: str, source: Value, target: Value) -> Node:
    assert target.dtype is not None
    (converter,) = CONVERTERS["Cast"]
    return Node("Cast", label, converter, [source], [target], {"to": DTYPE_CODES[target.dtype]}, {})
