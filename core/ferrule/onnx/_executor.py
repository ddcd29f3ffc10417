"""Runs a graph as compiled segments, with eager nodes between them for what cannot be traced."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextvars import ContextVar
from functools import partial
from typing import Any

from ferrule._base.errors import ModelError
from ferrule._core import Array
from ferrule._graph import Compiled, Explanation, labelled, untraced
from ferrule._graph.dynamic import Dynamic, NamedArrays, Size
from ferrule._graph.recompiles import Executables
from ferrule.onnx._evaluation import HostValue, Values, evaluate, fetch, varies
from ferrule.onnx._ir import Data, Graph, Node, Value
from ferrule.onnx._ops.control_flow import Body
from ferrule.onnx._placement import Placement
from ferrule.onnx._shape_tensors import ShapeTensor, known_contents

# During `Model.explain`, each stage's explanation from its first run.
explanations: ContextVar[dict[object, Explanation | str] | None] = ContextVar(
    "explanations", default=None
)


def explained(run: Callable[[], object]) -> Explanation:
    """Call a function that runs executors, and explain each stage that it reaches."""
    collected: dict[object, Explanation | str] = {}
    token = explanations.set(collected)
    try:
        run()
    finally:
        explanations.reset(token)
    return Explanation._join(collected.values())


class CompiledSegment:
    """Nodes that are traced together. Each axis that the model leaves free is symbolic."""

    def __init__(self, nodes: list[Node], live: set[Value], executor: "GraphExecutor") -> None:
        placement = executor.placement
        produced = [value for node in nodes for value in node.produces]
        read = dict.fromkeys(value for node in nodes for value in node.reads)
        for value in produced:
            read.pop(value, None)
        self.reads = [value for value in read if value not in placement.constant_values]
        self.produces = [value for value in produced if value in live]
        names = _unique_keywords([value.name for value in self.reads])
        self._keywords = list(zip(names, self.reads, strict=True))
        on_host = {value for node in nodes if node in placement.on_host for value in node.produces}
        self._on_host = on_host
        # The closure must not capture `self`, which would make a reference cycle.
        reads, produces = self.reads, self.produces

        def trace(**arguments: Array | HostValue | ShapeTensor) -> list[Any]:
            values: Values = dict(zip(reads, arguments.values(), strict=True))
            for node in nodes:
                with labelled(node.label):
                    evaluate(node, values, placement)
            return [
                _handed_on(x, values[x], placement) if x in on_host else values[x] for x in produces
            ]

        trace.__name__ = executor.name
        dynamic = Dynamic(partial(free_axes, dict(self._keywords)), Size)
        self._compiled = Compiled(trace, executor.disable_passes, dynamic, executor.executables)

    def run(self, values: Values) -> None:
        results = self._compiled(**self._arguments(values))
        values.update(zip(self.produces, results, strict=True))

    def as_fast_path(self, graph: Graph) -> Callable[[Sequence[Any]], list[Any]] | None:
        """A function from the graph's inputs to its outputs, if this segment is all of it."""
        given = {value: at for at, value in enumerate(graph.inputs)}
        produced = {
            value: at for at, value in enumerate(self.produces) if value not in self._on_host
        }
        if not (given.keys() >= set(self.reads) and produced.keys() >= set(graph.outputs)):
            return None
        keywords = [(name, given[value]) for name, value in self._keywords]
        order, call = [produced[value] for value in graph.outputs], self._compiled.__call__

        def run(inputs: Sequence[Any]) -> list[Any]:
            results = call(**{name: inputs[at] for name, at in keywords})
            return [results[at] for at in order]

        return run

    def explain(self, values: Values) -> Explanation:
        return self._compiled.explain(**self._arguments(values))

    def _arguments(self, values: Values) -> dict[str, Any]:
        return {name: values[value] for name, value in self._keywords}


def free_axes(values: Mapping[str, Value], arrays: NamedArrays) -> list[dict[int, str | None]]:
    """A wrong declaration costs only a retrace, since every length is checked against its guard."""
    found = []
    for keyword, x in arrays:
        shape = values[keyword].shape if keyword in values else x.shape  # A state's buffer.
        declared = shape if shape is not None and len(shape) == x.ndim else [None] * x.ndim
        found.append(
            {
                axis: n if isinstance(n, str) else None
                for axis, n in enumerate(declared)
                if not isinstance(n, int)
            }
        )
    return found


def _handed_on(value: Value, data: Array | ShapeTensor, placement: Placement) -> object:
    """A later segment gets a host value as sizes, as an argument, or else as a part of its key."""
    if isinstance(data, ShapeTensor) or (varies(data) and value not in placement.read_when_traced):
        return data
    with labelled(f"the host input {value.name!r}"):
        contents = known_contents(data)
    with untraced():
        return HostValue.of(contents)


def _unique_keywords(names: Sequence[str]) -> list[str]:
    """Make the names unique as keyword arguments, none of which may be `self`."""
    result = {"self": None}
    for position, name in enumerate(names):
        while name in result:
            name = f"{name}_{position}"
        result[name] = None
    return list(result)[1:]


class EagerNode:
    """A node that runs op by op, such as control flow or one with a data-dependent shape."""

    def __init__(self, node: Node, executor: "GraphExecutor") -> None:
        self.reads, self.produces = node.reads, node.produces
        self._node = node
        self._placement = executor.placement
        self._subgraphs = {
            name: GraphExecutor(
                f"{name} of {node.label}",
                body,
                self._placement,
                executor.disable_passes,
                executor.executables,
            )
            for name, body in node.subgraphs.items()
        }

    def run(self, values: Values) -> None:
        subgraphs = {
            name: Body(partial(body.run, values), body.graph.outputs)
            for name, body in self._subgraphs.items()
        }
        evaluate(self._node, values, self._placement, subgraphs)

    def explain(self, values: Values) -> str:
        return f"{self._node.label} runs outside the plans: {self._placement.eager[self._node]}."


class GraphExecutor:
    """Runs the main graph, or a subgraph, as a list of stages."""

    def __init__(
        self,
        name: str,
        graph: Graph,
        placement: Placement,
        disable_passes: Sequence[str],
        executables: Executables | None = None,
    ) -> None:
        self.name = name
        self.graph = graph
        self.placement = placement
        self.disable_passes = disable_passes
        self.executables = executables
        self._outer_values = [
            value for value in graph.outer_values if value not in placement.constant_values
        ]
        self._stages: list[CompiledSegment | EagerNode] = []

        # Liveness: going backwards tells each stage which of its values the later ones read.
        live = set(graph.outputs)
        self._last_uses: list[list[Value]] = []
        for nodes in reversed(_stages_of(graph.nodes, placement.eager)):
            is_eager = nodes[0] in placement.eager
            stage = EagerNode(nodes[0], self) if is_eager else CompiledSegment(nodes, live, self)
            self._stages.append(stage)
            self._last_uses.append([x for x in (*stage.reads, *stage.produces) if x not in live])
            live.update(stage.reads)
        self._stages.reverse()
        self._last_uses.reverse()
        only = self._stages[0] if len(self._stages) == 1 else None
        self._fast_path = only.as_fast_path(graph) if isinstance(only, CompiledSegment) else None

    def run(self, outer: Mapping[Value, Any], *inputs: Data) -> list[Any]:
        """`outer` has the values of the enclosing graphs. The results are on the device."""
        if len(inputs) != len(self.graph.inputs):
            raise ModelError(f"its body takes {len(self.graph.inputs)} inputs, not {len(inputs)}")
        collected = explanations.get()
        if self._fast_path and collected is None:
            return self._fast_path(inputs)
        values: Values = {value: outer[value] for value in self._outer_values}
        values.update(zip(self.graph.inputs, inputs, strict=True))
        for stage, last_uses in zip(self._stages, self._last_uses, strict=True):
            if collected is not None and stage not in collected:
                collected[stage] = stage.explain(values)
            stage.run(values)
            for value in last_uses:
                values.pop(value, None)
        device = self.placement.device
        return [fetch(value, values, self.placement, device) for value in self.graph.outputs]


def _stages_of(nodes: Iterable[Node], eager: Mapping[Node, str]) -> list[list[Node]]:
    """Group nodes into segments and single eager nodes. Each joins the earliest segment it can."""
    ready: dict[Value, int] = {}
    segments, singles = defaultdict[int, list[Node]](list), defaultdict[int, list[list[Node]]](list)
    for node in nodes:
        level = max((ready.get(value, 0) for value in node.reads), default=0)
        if node in eager:
            singles[level].append([node])
        else:
            segments[level].append(node)
        ready.update(dict.fromkeys(node.produces, level + (node in eager)))
    levels = sorted({*segments, *singles})
    return [group for level in levels for group in (segments[level], *singles[level]) if group]
