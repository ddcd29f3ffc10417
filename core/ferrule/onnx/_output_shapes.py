"""Finds the shapes of a model's outputs by tracing it on placeholders, which compiles nothing.

The free dimensions are symbolic, so one trace answers for all lengths for which its guards hold.
"""

from collections import deque
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from ferrule import _core
from ferrule._array.arguments import Shape
from ferrule._array.conversion import peek
from ferrule._base import tracing
from ferrule._base.errors import FerruleError, TraceError
from ferrule._core import Array, Device
from ferrule._graph import pytree
from ferrule._graph.dynamic import Dynamic
from ferrule._graph.traced_call import trace_call
from ferrule.onnx._executor import GraphExecutor, explanations, free_axes
from ferrule.onnx._ir import Graph, Value

InputShapes = tuple[tuple[str, Shape], ...]  # By name.
ExecutorFor = Callable[[frozenset[Value]], GraphExecutor]

_MAX_TRACES = 64
_LARGEST_KEPT = 1024  # Elements of an output that the shapes alone determine.


class Traced(NamedTuple):
    shape: Shape
    values: NDArray[Any] | None  # If the shapes of the inputs alone determine them.


# By the output's position. A string says why it cannot be traced.
Outputs = dict[int, Traced | str]


class _Trace(NamedTuple):
    ranks: list[tuple[str, int]]  # Of the inputs that were given.
    sizes: _core.SymbolicGraph  # It has only the guards, and the sizes in `outputs`.
    outputs: Outputs


class OutputShapes:
    """It finds the outputs at `positions`, and the values of small ones that read no data.

    `optional` names the inputs that have initializers.
    """

    def __init__(
        self,
        graph: Graph,
        executor_for: ExecutorFor,
        device: Device,
        optional: Collection[str],
        positions: Sequence[int],
    ) -> None:
        self._graph, self._executor_for, self._device = graph, executor_for, device
        self._optional, self._positions = optional, positions
        self._inputs = {x.name: x for x in graph.inputs}
        self._traces = deque[_Trace](maxlen=_MAX_TRACES)

    def __call__(self, shapes: InputShapes) -> Outputs:
        inputs = {
            name: _core.placeholder(shape, dtype, self._device)
            for name, shape in shapes
            if (dtype := self._inputs[name].dtype)
        }
        ranks = [(name, x.ndim) for name, x in inputs.items()]
        call = _core.CallShapes(list(inputs.values()), [])
        for trace in self._traces.copy():
            if trace.ranks == ranks and (outputs := _evaluated(trace, call)) is not None:
                return outputs
        self._traces.appendleft(trace := _Trace(ranks, *self._trace(inputs)))
        outputs = _evaluated(trace, call)
        assert outputs is not None
        return outputs

    def _trace(self, inputs: dict[str, Array]) -> tuple[_core.SymbolicGraph, Outputs]:
        def run(*placeholders: Array) -> Outputs:
            return self._run(dict(zip(inputs, placeholders, strict=True)), self._positions)

        values = {f"placeholders.{at}": self._inputs[name] for at, name in enumerate(inputs)}
        token = explanations.set(None)  # Explaining would compile.
        try:
            call = trace_call(run, tuple(inputs.values()), {}, Dynamic(partial(free_axes, values)))
        finally:
            explanations.reset(token)
        try:
            builder = _core.GraphBuilder(call.env)
            for size in call.result_sizes:
                builder.add_result_size(size)
            return builder.finish(), cast(Outputs, call.result_tree)
        finally:
            call.close()

    def _run(self, given: dict[str, Array], positions: Sequence[int]) -> Outputs:
        graph, trace = self._graph, tracing.state.trace
        overridden = frozenset(self._inputs[name] for name in given if name in self._optional)
        part = Graph(graph.inputs, graph.nodes, [graph.outputs[at] for at in positions])
        executor = GraphExecutor("model", part, self._executor_for(overridden).placement, ())
        found: Outputs = {}
        try:
            results = executor.run({}, *map(given.get, self._inputs))
            for at, x in zip(positions, results, strict=True):
                is_kept = trace and trace.is_known(x) and x.size <= _LARGEST_KEPT
                found[at] = Traced(x.shape, np.array(peek(x), order="C") if is_kept else None)
        except FerruleError as error:
            if len(positions) > 1:
                return {at: self._run(given, [at])[at] for at in positions}
            if isinstance(error, TraceError):
                return {positions[0]: "that shape may depend on the data"}
            return {positions[0]: f"without padding it fails: {error}"}
        return found


def _evaluated(trace: _Trace, call: _core.CallShapes) -> Outputs | None:
    """None if a guard fails."""
    if isinstance(sizes := trace.sizes.match(call), tuple):
        return None
    outputs: Outputs = pytree.rebuilt(
        trace.outputs, iter(trace.sizes.result_sizes(sizes)), _core.SymInt
    )
    return outputs
