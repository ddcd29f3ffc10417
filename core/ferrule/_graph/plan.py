"""A compiled call: its recorded launches, and the guards under which they are valid."""

from collections.abc import Sequence
from typing import Any

from ferrule import _core
from ferrule._base.errors import ArgumentError
from ferrule._core import Array
from ferrule._graph import pytree
from ferrule._graph.footprint import footprint_of
from ferrule._graph.lowering import Lowering, schedule
from ferrule._graph.passes import optimize
from ferrule._graph.traced_call import TracedCall


class Plan:
    def __init__(self, call: TracedCall, arrays: Sequence[Array], disabled: frozenset[str]) -> None:
        plugins = {node.device._plugin for node in call.graph.nodes[:-1]}
        self._kernel_generations = [(plugin, plugin.generation) for plugin in plugins]
        captured = [value.constant for value in call.captured if value.constant]
        self._captured = [constant.data for constant in captured]
        self._guards = [constant.guard for constant in captured]
        self._rebuild = pytree.rebuilder(call.result_tree)
        self.call = call

        optimize(call.graph, disabled)
        self.schedule = schedule(call.graph.nodes, use_engines="engines" not in disabled)
        lowering = Lowering(call, self.schedule)
        self.launches = _core.Plan(arrays, lowering)
        self._host_steps = lowering.host_steps

        values = {value for node in call.graph.nodes for value in (*node.reads, *node.outputs)}
        values.update(call.graph.arguments, [result.view.value for result in call.results])
        self.devices = {value.buffer.device for value in (*values, *call.captured)}
        # Before any run, so without the buffers of a graph capture, which have their own bound.
        self.footprint = footprint_of(call, values, self.launches.held_bytes)
        self.last_used = 0
        self.is_recurring = False

    def guards_hold(self) -> bool:
        """False once a captured array is written, or a kernel is switched off or on."""
        for plugin, generation in self._kernel_generations:
            if plugin.generation != generation:
                return False
        return not _core.any_stale(self._guards)

    def run(self, arrays: Sequence[Array]) -> Any:
        if self.call.written:
            self._check_writes(arrays)
        return self._rebuild(self.launches.run(arrays, self._host_steps))

    def _check_writes(self, arrays: Sequence[Array]) -> None:
        arguments = self.call.graph.arguments
        what = "the compiled function writes to its argument"
        for index in self.call.written:
            if arrays[index]._is_read_only:
                raise ArgumentError(f"{what} {arguments[index].name}, which is read-only")
        if overlap := _core.find_overlap([*arrays, *self._captured], self.call.written):
            index, at = overlap
            other = (
                f"argument {arguments[at].name}"
                if at < len(arrays)
                else "an array that it captures"
            )
            raise ArgumentError(
                f"{what} {arguments[index].name}, which may overlap {other}; pass a copy of one"
            )
