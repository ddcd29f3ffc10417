"""Converts nodes to the runtime's `SymbolicGraph`, in which a value is named by its placeholder."""

from collections.abc import Callable, Iterable

from ferrule import _core
from ferrule._graph.ir import Node, Value

GROUP = "group"
NOT_OPS = ("empty", "update", "to_device", "return", GROUP)


class Builder:
    """With no `env`, it specializes any symbolic size that it is given."""

    def __init__(self, env: _core.ShapeEnv | None) -> None:
        self.native = _core.GraphBuilder(env)
        self.host_steps: list[Callable[..., object]] = []
        self._values: set[Value] = set()

    def add_value(self, value: Value, data: _core.Constant | None) -> None:
        if value not in self._values:
            self._values.add(value)
            self.native.add_value(value.buffer, value.is_static, data)

    def add_values(self, values: Iterable[Value]) -> None:
        for value in values:
            self.add_value(value, value.constant.guard if value.constant else None)

    def add_node(self, node: Node) -> int:
        """Return its index."""
        self.add_values([*node.reads, *node.outputs])
        action: _core.Op[object] | int | str
        if node.function is not None:
            action = len(self.host_steps)
            self.host_steps.append(node.function)
        else:
            action = node.op if node.op in NOT_OPS else node.callee
        inputs = [view and view.placeholder for view in node.inputs]
        outputs = [value.buffer for value in node.outputs]
        return self.native.add_node(action, node.attrs, inputs, outputs)

    def add_subgraph(self, nodes: list[int], reads: list[Value], outputs: list[Value]) -> None:
        self.native.add_subgraph(nodes, [x.buffer for x in reads], [y.buffer for y in outputs])
