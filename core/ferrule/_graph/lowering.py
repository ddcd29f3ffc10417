"""Lowers an optimized graph: engines compile its subgraphs, and its launches become a plan."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from ferrule import _core
from ferrule._base.errors import EngineWarning, FerruleError
from ferrule._base.tracing import users_frame
from ferrule._core import Array, ops
from ferrule._graph import capability
from ferrule._graph.interpreter import Interpreter, Step, internal_copy
from ferrule._graph.ir import Node, Value
from ferrule._graph.partition import Subgraph, partition
from ferrule._graph.traced_call import TracedCall


@dataclass
class Schedule:
    steps: list[Node | Subgraph] = field(default_factory=list)
    executables: dict[Subgraph, _core.EngineExecutable] = field(default_factory=dict)
    # For each node that an engine claimed but failed to compile, the error.
    engine_failures: dict[Node, str] = field(default_factory=dict)


def schedule(nodes: Sequence[Node], *, use_engines: bool) -> Schedule:
    for node in nodes:
        for value in node.outputs:
            value.content_key = value.constant = None  # Unfolded, so computed at run time.
    result = Schedule()
    for step in partition(nodes, lambda node: use_engines and capability.is_claimed(node)):
        if isinstance(step, Node):
            result.steps.append(step)
            continue
        try:
            subgraph = capability.subgraph(step.nodes, step.reads, step.outputs)
            result.executables[step] = subgraph.compile()
            result.steps.append(step)
        except FerruleError as error:
            failure = f"the engine failed to compile: {error}"
            message = f"{failure}; its {len(step.nodes)} nodes run without it"
            warnings.warn(message, EngineWarning, stacklevel=users_frame()[1])
            result.steps += step.nodes
            result.engine_failures |= dict.fromkeys(step.nodes, failure)
    return result


class Lowering(Interpreter):
    """Call it under a recorder, with placeholders for the arguments. It returns the results."""

    def __init__(self, call: TracedCall, schedule: Schedule) -> None:
        *steps, last = schedule.steps
        self._outputs = last.reads
        super().__init__(steps, kept=self._outputs)
        self._call = call
        self._executables = schedule.executables
        self.host_steps: list[Callable[..., object]] = []

    def __call__(self, arguments: Sequence[Array]) -> list[Array]:
        buffers = [_core.storage_span(x) for x in arguments]
        written = set(self._call.written)
        for index, value in enumerate(self._call.graph.arguments):
            self.bind(value, buffers[index], writable=index in written)
        self.run_all()
        outputs = self._materialize_outputs(buffers)
        return [result.view.on(outputs[result.output]) for result in self._call.results]

    def run(self, step: Step) -> None:
        if isinstance(step, Subgraph):
            inputs = [self.buffer_of(value) for value in step.reads]
            self._executables[step].record(inputs, [self.allocate(value) for value in step.outputs])
        elif isinstance(step, Node) and step.function is not None:
            outputs = [self.allocate(value) for value in step.outputs]
            _core.record_host_step(len(self.host_steps), self.operands(step), outputs)
            self.host_steps.append(step.function)
        else:
            super().run(step)

    def _materialize_outputs(self, arguments: Sequence[Array]) -> list[Array]:
        """Make outputs alias as they would eagerly: each is an argument, or has its own memory."""
        taken = {x._storage for x in arguments}

        def unshared(value: Value) -> Array:
            buffer = self.buffer_of(value)
            if buffer._storage in taken or not buffer._is_placeholder:
                return internal_copy(buffer)
            taken.add(buffer._storage)
            return buffer

        outputs: list[Array] = []
        write_backs: list[tuple[int, Array]] = []
        for value, index in zip(self._outputs, self._call.output_arguments, strict=True):
            if index is None:
                outputs.append(unshared(value))
                continue
            outputs.append(arguments[index])
            if self.buffer_of(value)._storage != arguments[index]._storage:
                write_backs.append((index, unshared(value)))
        # Write the arguments back last, since the copies above may read them.
        for index, contents in write_backs:
            view = self._call.parameters[index].unbroadcast
            ops.copy(view.on(contents), out=view.on(arguments[index]))
        return outputs
