"""A traced graph, and the plans that specialize it, each for one set of shapes."""

import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

from ferrule import _core
from ferrule._base.errors import ArgumentError, EngineWarning
from ferrule._base.tracing import users_frame
from ferrule._core import Array
from ferrule._graph import pytree
from ferrule._graph.footprint import graph_footprint, plan_footprint
from ferrule._graph.lowering import Lowered, Preamble, lower
from ferrule._graph.partition import Subgraph
from ferrule._graph.plan_cache import Entry
from ferrule._graph.traced_call import TracedCall


class CompiledGraph(Entry):
    """An optimized graph. It serves every call for which its guards hold."""

    def __init__(self, call: TracedCall, disabled: frozenset[str]) -> None:
        plugins = {node.device._plugin for node in call.graph.nodes[:-1]}
        self._kernel_generations = [(plugin, plugin.generation) for plugin in plugins]
        captured = [value.constant for value in call.captured if value.constant]
        self._captured = [constant.data for constant in captured]
        self._guards = [constant.guard for constant in captured]
        self.lowered, self.preamble = lower(call, disabled)

        values = {value for node in call.graph.nodes for value in (*node.reads, *node.outputs)}
        values.update(call.graph.arguments, [result.view.value for result in call.results])
        self.devices = {value.buffer.device for value in (*values, *call.captured)}
        super().__init__(graph_footprint(call, values, self.lowered.native.expression_count))

    def match(self, shapes: _core.CallShapes) -> _core.Sizes | tuple[str, str]:
        """The sizes in a call, or else the condition that fails and the place that relied on it."""
        sizes = self.lowered.native.match(shapes)
        if self.preamble is None or isinstance(sizes, tuple):
            return sizes
        # The body was lowered later, so its expressions include the preamble's.
        violation = self.preamble.lowered.native.match(shapes)
        return violation if isinstance(violation, tuple) else sizes

    def is_stale(self) -> bool:
        """True once a captured array is written, or a kernel is switched off or on."""
        for plugin, generation in self._kernel_generations:
            if plugin.generation != generation:
                return True
        return _core.any_stale(self._guards)

    def check_writes(self, arrays: Sequence[Array]) -> None:
        call = self.lowered.call
        arguments = call.graph.arguments
        what = "the compiled function writes to its argument"
        for index in call.written:
            if arrays[index]._is_read_only:
                raise ArgumentError(f"{what} {arguments[index].name}, which is read-only")
        if overlap := _core.find_overlap([*arrays, *self._captured], call.written):
            index, at = overlap
            other = (
                f"argument {arguments[at].name}"
                if at < len(arrays)
                else "an array that it captures"
            )
            raise ArgumentError(
                f"{what} {arguments[index].name}, which may overlap {other}; pass a copy of one"
            )


class Plan(Entry):
    """A graph's launches for one call's shapes. `sizes` is None if it has no dynamic axes."""

    def __init__(
        self,
        graph: CompiledGraph,
        lowered: Lowered,
        sizes: _core.Sizes | None,
        arrays: Sequence[Array],
        executables: _core.ExecutableCache,
    ) -> None:
        native, call = lowered.native, lowered.call
        self.graph = graph
        self.lowered = lowered
        self.sizes = sizes
        self.launches, folded_bytes, self.unfolded, self.engine_failures = native.specialize(
            sizes, arrays, executables
        )
        tree = call.result_tree
        if sizes is not None and call.result_sizes:
            tree = pytree.rebuilt(
                tree, map(call.size_type, native.result_sizes(sizes)), _core.SymInt
            )
        self._rebuild = pytree.rebuilder(tree)
        self._host_steps = lowered.host_steps
        self._writes_arguments = bool(call.written)
        # Before any run, so without the buffers of a graph capture, which have their own bound.
        held_bytes = self.launches.held_bytes + folded_bytes
        super().__init__(plan_footprint(held_bytes, native.expression_count), graph)
        for index, error in self.engine_failures.items():
            step = lowered.steps[index]
            assert isinstance(step, Subgraph)
            message = f"the engine failed to compile: {error}; its {len(step.nodes)} nodes run"
            warnings.warn(f"{message} without it", EngineWarning, stacklevel=users_frame()[1])

    def run(self, arrays: Sequence[Array]) -> Any:
        if self._writes_arguments:
            self.graph.check_writes(arrays)
        return self._rebuild(self.launches.run(arrays, self._host_steps))


class TokenPlan(NamedTuple):
    """A preamble's plan, which serves one call, and then the body's, which serves many."""

    parts: Preamble
    preamble: Plan
    body: Plan
    returned_sizes: Sequence[int]

    def run(self, arrays: Sequence[Array]) -> Any:
        passed = self.preamble.run([arrays[at] for at in self.parts.arguments])
        result = self.body.run([*[arrays[at] for at in self.parts.body_arguments], *passed])
        if not self.returned_sizes:
            return result
        sizes = map(self.body.lowered.call.size_type, self.returned_sizes)
        return pytree.rebuilt(result, sizes, _core.SymInt)
