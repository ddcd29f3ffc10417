"""Optimizes and partitions a traced call, and hands it to the runtime as a `SymbolicGraph`."""

from collections.abc import Callable
from typing import NamedTuple

from ferrule import _core
from ferrule._base.tracing import labelled
from ferrule._graph import capability
from ferrule._graph.ir import Node, Value
from ferrule._graph.native import GROUP, Builder
from ferrule._graph.partition import Subgraph, partition
from ferrule._graph.passes import optimize
from ferrule._graph.preamble import split
from ferrule._graph.selection import Groups
from ferrule._graph.traced_call import TracedCall


class Lowered(NamedTuple):
    call: TracedCall
    native: _core.SymbolicGraph
    steps: list[Node | Subgraph]
    indices: dict[Node, int]  # Those of the prologue's nodes and the steps' in the native graph.
    outputs: list[Value]
    host_steps: list[Callable[..., object]]


class Preamble(NamedTuple):
    """What runs before the rest of a graph that has a KV cache. See `preamble.Split`."""

    lowered: Lowered
    arguments: list[int]
    body_arguments: list[int]
    returned_sizes: int


def lower(call: TracedCall, disabled: frozenset[str]) -> tuple[Lowered, Preamble | None]:
    builder, use_engines = Builder(call.env), "engines" not in disabled
    groups = Groups()

    def is_claimed(node: Node) -> bool:
        return node.op == GROUP or (use_engines and capability.is_claimed(node))

    def needs_engine(node: Node) -> bool:
        """An engine would compile the preamble for each token, so it gets only what it must."""
        return node.op == GROUP or (is_claimed(node) and capability.route(node) == "fallback")

    with labelled("the optimizer"):
        with capability.guarding(call.env, builder):
            if use_engines:
                groups.select(call, disabled, builder)
            optimize(call.graph, disabled, call.caches)
        if (parts := split(call)) is None:
            return _partitioned(call, builder, is_claimed, groups), None
        preamble = _partitioned(parts.preamble, builder, needs_engine, groups)
        for value in preamble.outputs:
            value.producer = None
        body = _partitioned(parts.body, Builder(call.env), is_claimed, groups)
        call.graph.nodes = [*parts.preamble.graph.nodes[:-1], *parts.body.graph.nodes]
    return body, Preamble(
        preamble, parts.preamble_arguments, parts.body_arguments, parts.returned_sizes
    )


def _partitioned(
    call: TracedCall, builder: Builder, is_claimed: Callable[[Node], bool], groups: Groups
) -> Lowered:
    prologue, nodes = _split_prologue(call.graph.nodes)
    with capability.guarding(call.env, builder):
        *steps, last = partition(nodes, is_claimed)
    members = [member for node in nodes[:-1] for member in groups.members(node)]
    call.graph.sweep(groups.members)

    native = builder.native
    indices = {node: builder.add_node(node) for node in (*prologue, *members)}
    native.set_prologue([indices[node] for node in prologue])
    for step in steps:
        if isinstance(step, Node):
            native.add_step(indices[step])
        else:
            for group in (groups.members(node) for node in step.nodes if node.op == GROUP):
                native.start_group(indices[group[0]], len(group))
            step.nodes = [member for node in step.nodes for member in groups.members(node)]
            builder.add_subgraph([indices[node] for node in step.nodes], step.reads, step.outputs)
    builder.add_values([*call.graph.arguments, *last.reads])
    _add_interface(call, last.reads, native)
    return Lowered(call, native.finish(), steps, indices, last.reads, builder.host_steps)


def _split_prologue(nodes: list[Node]) -> tuple[list[Node], list[Node]]:
    """To the other nodes, the prologue's results are like arguments."""
    for node in nodes:
        for value in node.outputs:
            value.content_key = value.constant = None  # Not folded, so no constant to an engine.
            if node.is_in_prologue:
                value.producer = None
    prologue = [node for node in nodes if node.is_in_prologue]
    for node in prologue:
        for value in node.reads:
            if value.constant is not None:
                value.constant.guard.rely_on_contents()
    return prologue, [node for node in nodes if not node.is_in_prologue]


def _add_interface(call: TracedCall, outputs: list[Value], native: _core.GraphBuilder) -> None:
    written = set(call.written)
    for index, view in enumerate(call.parameters):
        native.add_argument(view.placeholder, index in written)
    for value, argument in zip(outputs, call.output_arguments, strict=True):
        native.add_output(value.buffer, argument)
    for result in call.results:
        native.add_result(result.output, result.view.placeholder)
    for size in call.result_sizes:
        native.add_result_size(size)
