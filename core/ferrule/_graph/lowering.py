"""Has the engines compile their subgraphs, and records the whole call into a plan."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from ferrule import _core
from ferrule._base.errors import EngineWarning, FerruleError
from ferrule._base.tracing import users_frame
from ferrule._core import Array, ops
from ferrule._graph import routes
from ferrule._graph.function import TracedCall
from ferrule._graph.ir import Node, Value
from ferrule._graph.partition import Subgraph, partition
from ferrule._graph.replay import Replay, Step, duplicate


@dataclass
class Schedule:
    steps: list[Node | Subgraph] = field(default_factory=list)
    programs: dict[Subgraph, _core.EngineExecutable] = field(default_factory=dict)
    refusals: dict[Node, str] = field(default_factory=dict)  # Why a claimed node is on its own.


def schedule(nodes: Sequence[Node], *, use_engines: bool) -> Schedule:
    for node in nodes:
        for value in node.outputs:
            value.key = value.constant = None  # What is not folded by now is no constant.
    result = Schedule()
    for step in partition(nodes, lambda node: use_engines and routes.is_claimed(node)):
        if isinstance(step, Node):
            result.steps.append(step)
            continue
        try:
            result.programs[step] = routes.subgraph(step.nodes, step.reads, step.outputs).compile()
            result.steps.append(step)
        except FerruleError as error:
            failure = f"the engine failed to compile: {error}"
            message = f"{failure}; its {len(step.nodes)} nodes run without it"
            warnings.warn(message, EngineWarning, stacklevel=users_frame()[1])
            result.steps += step.nodes
            result.refusals |= dict.fromkeys(step.nodes, failure)
    return result


class Lowering(Replay):
    """Call it under a recorder, with placeholders for the arguments. It returns the results."""

    def __init__(self, call: TracedCall, schedule: Schedule) -> None:
        *steps, last = schedule.steps
        self._exits = last.reads
        super().__init__(steps, kept=self._exits)
        self._call = call
        self._programs = schedule.programs
        self.host_steps: list[Callable[..., object]] = []

    def __call__(self, arguments: Sequence[Array]) -> list[Array]:
        buffers = [_core.storage_span(x) for x in arguments]
        written = set(self._call.written)
        for index, value in enumerate(self._call.graph.arguments):
            self.bind(value, buffers[index], writable=index in written)
        self.run_all()
        exits = self._settle_exits(buffers)
        return [result.view.on(exits[result.exit]) for result in self._call.results]

    def run(self, step: Step) -> None:
        if isinstance(step, Subgraph):
            inputs = [self.buffer_of(value) for value in step.reads]
            self._programs[step].record(inputs, [self.allocate(value) for value in step.outputs])
        elif isinstance(step, Node) and step.function is not None:
            outputs = [self.allocate(value) for value in step.outputs]
            _core.record_host_step(len(self.host_steps), self.operands(step), outputs)
            self.host_steps.append(step.function)
        else:
            super().run(step)

    def _settle_exits(self, arguments: Sequence[Array]) -> list[Array]:
        """Give each exit the memory that it would have eagerly: its argument's, or its own."""
        taken = {x._storage for x in arguments}

        def unshared(value: Value) -> Array:
            buffer = self.buffer_of(value)
            if buffer._storage in taken or not buffer._is_placeholder:
                return duplicate(buffer)
            taken.add(buffer._storage)
            return buffer

        exits: list[Array] = []
        changes: list[tuple[int, Array]] = []
        for value, index in zip(self._exits, self._call.exit_arguments, strict=True):
            if index is None:
                exits.append(unshared(value))
                continue
            exits.append(arguments[index])
            if self.buffer_of(value)._storage != arguments[index]._storage:
                changes.append((index, unshared(value)))
        # Only now, since any of the above may have been read from an argument.
        for index, contents in changes:
            view = self._call.parameters[index].unbroadcast
            ops.copy(view.on(contents), out=view.on(arguments[index]))
        return exits
