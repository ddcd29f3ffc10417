"""Keeps float16 and bfloat16 values in float32 from one arithmetic node to the next.

A norm that an exporter wrote in parts overflows float16 at its square. onnxruntime's CPU provider
does not, since it runs such nodes in float32 and removes the casts between them. This pass does the
same, by each converter's `precision`, and writes the result as ordinary Cast nodes.

A value is rounded to its declared dtype where a Cast to a half float, a subgraph or a graph output
reads it. A node with no neighbour in float32 stays as it is, since it rounds once. So does a matrix
product or a convolution, with its weights, if the device has a half-precision kernel for it.
"""

from collections import defaultdict
from collections.abc import Collection, Container, Iterable, Iterator
from dataclasses import replace
from typing import Literal

from ferrule._base.dtypes import HALF_FLOATS, bfloat16, float32
from ferrule._core import Device, DType, ops
from ferrule.onnx._capabilities import supports, upcasts_weights
from ferrule.onnx._ir import Graph, Step, Value
from ferrule.onnx._registry import CONVERTERS, Precision
from ferrule.onnx._tensors import CODES

_CONVOLUTIONS = {"Conv": ops.conv, "ConvTranspose": ops.conv_transpose}
_PRODUCTS = {"MatMul": ops.matmul, "Gemm": ops.matmul, **_CONVOLUTIONS}
_ON_ATTENTION_SCORES = ("Mul", "Div", "Where", "Add")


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
        self._constants = constants  # It gains the values that are computed from them alone.
        self._consumers = defaultdict[Value, list[Step]](list)
        for step in graph.steps:
            for value in step.reads:
                self._consumers[value].append(step)
            if constants.issuperset(step.reads):
                constants.update(step.gives)
        self._steps: list[Step] = []
        self._computed: dict[Value, Value] = {}  # The float32 values that stand in for half ones.
        self._upcast: dict[Value, Value] = {}  # Casts to float32 of the other half values.

    def rewritten(self) -> Graph:
        graph, attention = self._graph, set(self._bfloat16_attention())
        epilogues = set(self._epilogues())
        precisions = {
            step: "declared" if step in attention else self._precision(step) for step in graph.steps
        }

        wanted: set[Value] = set()  # The values that some node would read in float32.
        for step in reversed(graph.steps):
            precision = precisions[step]
            if precision == "float32" or (precision != "declared" and wanted & set(step.gives)):
                wanted.update(self._half_inputs(step))

        for step in graph.steps:
            has_float32_input = any(x in self._computed for x in self._half_inputs(step))
            is_wanted = not wanted.isdisjoint(step.gives)
            match precisions[step]:
                case "float32":
                    is_upcast = has_float32_input or (is_wanted and step not in epilogues)
                case "follow":
                    is_upcast = has_float32_input and is_wanted
                case "product":  # ONNX's Attention cases need its inputs rounded if its result is.
                    is_upcast = is_wanted
                case _:
                    is_upcast = False
            if is_upcast:
                self._add_in_float32(step)
            else:
                self._add_as_declared(step)
        return Graph(graph.inputs, self._steps, graph.outputs)  # It drops the unread casts.

    def _precision(self, step: Step) -> Precision | Literal["product"]:
        if not self._half_inputs(step):
            return "declared"
        if step.op_type == "Cast" and step.gives[0].dtype in HALF_FLOATS:
            return "declared"
        if step.op_type in _PRODUCTS and self._runs_in_float32_anyway(step):
            return "product"
        return step.converter.precision

    def _runs_in_float32_anyway(self, product: Step) -> bool:
        """Whether upcasting the product costs neither a faster kernel nor a copy of weights."""
        device, dtype = self._device, product.gives[0].dtype
        if dtype is None or any(
            supports(device, op, dtype) for op in (ops.matmul, _PRODUCTS[product.op_type])
        ):
            return False
        return self._constants.isdisjoint(product.reads[:2]) or upcasts_weights(device, dtype)

    def _half_inputs(self, step: Step) -> set[Value]:
        settings = step.converter.setting_positions
        return {
            x
            for position, x in enumerate(step.inputs)
            if x and x.dtype in self._dtypes and position not in settings
        }

    def _add_as_declared(self, step: Step) -> None:
        inputs = step.inputs
        if step.converter.reads_shape_only:
            inputs = [x and self._computed.get(x, x) for x in inputs]
        bodies = {
            name: _Rewriter(body, self._device, self._dtypes, self._constants).rewritten()
            for name, body in step.bodies.items()
        }
        self._steps.append(replace(step, inputs=inputs, bodies=bodies))

    def _add_in_float32(self, step: Step) -> None:
        halves = self._half_inputs(step)
        inputs = [self._in_float32(x, step) if x and x in halves else x for x in step.inputs]
        dtypes = {x.dtype for x in halves}
        results = {x: replace(x, dtype=float32) for x in step.gives if x.dtype in dtypes}
        outputs = [x and results.get(x, x) for x in step.outputs]
        self._steps.append(replace(step, inputs=inputs, outputs=outputs))
        self._steps += [_cast(step.label, result, x) for x, result in results.items()]
        self._computed |= results

    def _in_float32(self, x: Value, consumer: Step) -> Value:
        if x in self._computed:
            return self._computed[x]
        if x not in self._upcast:
            self._upcast[x] = replace(x, dtype=float32)
            self._steps.append(_cast(consumer.label, x, self._upcast[x]))
        return self._upcast[x]

    def _chain_after(self, step: Step) -> Iterator[Step]:
        """The node's only consumer, then that one's only consumer, and so on."""
        while len(consumers := self._consumers[step.gives[0]]) == 1:
            (step,) = consumers
            yield step

    def _epilogues(self) -> Iterator[Step]:
        """A product's bias and a convolution's residual, which fuse with it only in its dtype."""
        for product in self._half_products(_PRODUCTS):
            for step in self._chain_after(product):
                is_bias = any(x in self._constants for x in step.reads)
                if step.op_type != "Add" or not (is_bias or product.op_type in _CONVOLUTIONS):
                    break
                yield step

    def _bfloat16_attention(self) -> Iterator[Step]:
        """The nodes between the products of an attention. They fuse, and have float32's range."""
        for product in self._half_products(["MatMul"]):
            if product.gives[0].dtype is not bfloat16:
                continue
            between = []
            for step in self._chain_after(product):
                between.append(step)
                if step.op_type not in _ON_ATTENTION_SCORES:
                    break
            if between and between[-1].op_type == "Softmax":
                after = next(self._chain_after(between[-1]), None)
                if after and after.op_type == "MatMul":
                    yield from between

    def _half_products(self, op_types: Container[str]) -> Iterator[Step]:
        for step in self._graph.steps:
            if step.op_type in op_types and self._precision(step) == "declared":
                yield step


def _cast(label: str, source: Value, target: Value) -> Step:
    assert target.dtype is not None
    (converter,) = CONVERTERS["Cast"]
    return Step("Cast", label, converter, [source], [target], {"to": CODES[target.dtype]}, {})
