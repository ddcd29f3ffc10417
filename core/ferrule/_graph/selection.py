"""Lets an engine's `select` choose groups of nodes, which the passes then leave alone.

Until the graph is partitioned, each group is one opaque node. It holds copies of its members, so a
member that has other readers stays in the graph for them, and a group can make no cycle.
"""

import itertools
import warnings
from collections.abc import Collection, Iterator, Sequence

from ferrule import _core
from ferrule._array.conversion import asarray
from ferrule._base.errors import EngineWarning, FerruleError
from ferrule._base.tracing import untraced, users_frame
from ferrule._core import Device, SymInt
from ferrule._device.devices import host
from ferrule._graph import capability
from ferrule._graph.ir import Graph, Node, Value, View, remove
from ferrule._graph.native import GROUP, Builder
from ferrule._graph.partition import Subgraph
from ferrule._graph.passes import simplification
from ferrule._graph.passes.quantization.host_constants import contents
from ferrule._graph.traced_call import TracedCall

# `select` can read a constant input of up to so many elements, as engine.h promises.
_MAX_READABLE_SIZE = 1 << 16

# These passes come first, since they only remove what would hide a pattern.
_SIMPLIFICATIONS = {
    "dead_code": simplification.eliminate_dead_code,
    "shapes": simplification.eliminate_identity_copies,
    "duplicates": simplification.eliminate_common_subexpressions,
}

_FAILED = "the engine failed to select"

_serials = itertools.count()


def is_about_selection(warning: object) -> bool:
    """Whether it says that `select` failed, or chose a group that breaks the rules."""
    return isinstance(warning, EngineWarning) and str(warning).startswith(_FAILED)


class Groups:
    """The groups of one graph."""

    def __init__(self) -> None:
        self._originals: dict[Node, list[Node]] = {}
        self._members: dict[Node, list[Node]] = {}

    def select(self, call: TracedCall, disabled: Collection[str], guarded: Builder) -> None:
        """Replace each group that an engine chooses by one node. The answers guard `guarded`."""
        devices = dict.fromkeys(node.device for node in call.graph.nodes[:-1])
        for device in (device for device in devices if device._plugin.has_select):
            for name, graph_pass in _SIMPLIFICATIONS.items():
                if name not in disabled:
                    graph_pass(call.graph)
            self._ask(call.graph, device, call.env, guarded)

    def _ask(
        self, graph: Graph, device: Device, env: _core.ShapeEnv | None, guarded: Builder
    ) -> None:
        offered = [n for n in graph.nodes[:-1] if n.device is device and capability.is_offered(n)]
        if all(node.is_constant for node in offered):
            return
        query = _query(offered, env)
        try:
            answer = query.select()
        except FerruleError as error:
            message = f"{_FAILED}: {error}; it gets only the nodes that it claims"
            warnings.warn(message, EngineWarning, stacklevel=users_frame()[1])
            return
        guarded.native.add_selection_guard(query, answer)

        groups = [[offered[at] for at in group] for group in answer]
        collapsed = {g[-1]: self._collapsed(g) for g in groups if not g[-1].is_constant}
        graph.nodes = [collapsed.get(node, node) for node in graph.nodes]
        for last in collapsed:
            last.outputs = []  # They are the group's now.
            remove(last)
        graph.sweep(lambda _: None)

    def members(self, node: Node) -> list[Node]:
        """The nodes that take a group's place from now on. Any other node stands for itself."""
        if node.op != GROUP:
            return [node]
        if node not in self._members:
            self._members[node] = _expanded(node, self._originals[node])
        return self._members[node]

    def _collapsed(self, members: list[Node]) -> Node:
        # The attributes keep two groups from looking equal, and show the sizes that one depends on.
        sizes = {size._id: size for size in _sizes_in(members) if type(size) is SymInt}
        attrs = {"serial": next(_serials)} | {f"size{key}": size for key, size in sizes.items()}
        inner = {value for node in members for value in node.outputs}
        inputs: list[View | None] = [
            view for node in members for view in node.inputs if view and view.value not in inner
        ]
        last = members[-1]
        group = Node(GROUP, inputs, attrs, last.outputs, last.location, serial=last.serial)
        self._originals[group] = [_snapshot(node) for node in members]
        return group


def _snapshot(node: Node) -> Node:
    """A copy that is not linked into the graph, so that no pass changes it."""
    snapshot = Node(node.op, [], node.attrs, [], node.location, serial=node.serial)
    snapshot.inputs, snapshot.outputs = list(node.inputs), list(node.outputs)
    return snapshot


def _sizes_in(nodes: Sequence[Node]) -> Iterator[object]:
    for node in nodes:
        yield from node.attrs.values()
        for view in filter(None, [*node.inputs, *(value.whole for value in node.outputs)]):
            yield from view.layout


def _query(nodes: list[Node], env: _core.ShapeEnv | None) -> _core.SymbolicGraph:
    """A graph whose one step is the nodes. It keeps no large constant from being freed."""
    subgraph = Subgraph.of(nodes)
    builder = Builder(env)
    for value in subgraph.reads:
        builder.add_value(value, _readable_data(value))
    for value in (value for node in nodes for value in node.outputs):
        builder.add_value(value, None)
    builder.add_subgraph(list(map(builder.add_node, nodes)), subgraph.reads, subgraph.outputs)
    return builder.native.graph


def _readable_data(value: Value) -> _core.Constant | None:
    """What is not folded yet is computed on the host, since the device may lack the kernels."""
    if not value.is_static or value.buffer.size > _MAX_READABLE_SIZE:
        return None
    if value.constant is not None:
        return value.constant.guard
    with untraced():
        return _core.Constant(asarray(contents(value.whole), device=host()))


def _expanded(group: Node, originals: list[Node]) -> list[Node]:
    """Link new members into the graph. They read the group's inputs as the passes left them."""
    for value in group.reads:
        value.users.pop(group, None)
    outer = iter(group.inputs)
    inner: dict[Value, Value] = {}
    members = []
    for node in originals:
        inputs = [
            x and (x._replace(value=inner[x.value]) if x.value in inner else next(outer))
            for x in node.inputs
        ]
        is_last = node is originals[-1]
        outputs = group.outputs if is_last else [Value(x.buffer) for x in node.outputs]
        inner.update(zip(node.outputs, outputs, strict=True))
        members.append(
            Node(node.op, inputs, node.attrs, outputs, node.location, serial=node.serial)
        )
        for value in outputs:
            value.content_key = None  # The engine computes it, so it is no constant.
    return members
