"""Rewrite rules, each a pattern, a condition and a replacement, and how they are applied."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ferrule._array.arguments import Shape
from ferrule._base.dtypes import HALF_FLOATS
from ferrule._base.tracing import tracing
from ferrule._core import Array, DType
from ferrule._graph import capability
from ferrule._graph.ir import Graph, Node, View, remove, replace
from ferrule._graph.patterns import Bindings, Op, Pattern
from ferrule._graph.trace import Trace


class MatchedNode(NamedTuple):
    """A matched node, with placeholders for its inputs."""

    op: str
    inputs: list[Any]  # Arrays, or None.
    attrs: dict[str, Any]
    shape: Shape  # Of its result.


class Match:
    """Each name in the pattern is an attribute: an array, a number, a MatchedNode, or None."""

    def __init__(self, root: Node, bound: Bindings, trace: Trace) -> None:
        self._root = root
        self._bound = bound
        self._trace = trace
        self.shape: Shape = root.outputs[0].buffer.shape
        self.dtype: DType = root.outputs[0].buffer.dtype
        self.views = {name: view for name, view in bound.items() if isinstance(view, View)}

    def array(self, view: View) -> Array:
        """A placeholder for any view of the graph, such as one that is derived from `views`."""
        return self._trace.placeholder_for(view)

    def __getattr__(self, name: str) -> Any:
        found = self._bound.get(name)
        if isinstance(found, Node):
            inputs = [view and self._trace.placeholder_for(view) for view in found.inputs]
            return MatchedNode(found.op, inputs, found.attrs, found.outputs[0].buffer.shape)
        return self._trace.placeholder_for(found) if isinstance(found, View) else found

    @property
    def consumed_dtype(self) -> DType:
        """The half float to which every user casts the result, if they do. Otherwise its dtype."""
        users = self._root.outputs[0].users
        dtypes = {user.outputs[0].buffer.dtype if user.op == "cast" else None for user in users}
        return next((half for half in HALF_FLOATS if dtypes == {half}), self.dtype)

    def are_constant(self, *arrays: Array | None) -> bool:
        return all(x is None or self._trace.is_known(x) for x in arrays)


@dataclass(frozen=True)
class Rule:
    """A fusion, for real floats only.

    `replacement` is array code, which is traced. Its last op is the fused one, and must give the
    root's elements in row-major order. The rule is skipped if the device has no kernel or engine
    for that op, or if a node outside the match reads one of the intermediate values.
    """

    name: str  # Of the pass that it belongs to.
    pattern: Pattern
    condition: Callable[[Match], bool]
    replacement: Callable[[Match], Array]
    may_decompose: bool = False  # It also fires if the op's decomposition stays on the device.


def apply_rules(graph: Graph, rules: Sequence[Rule], *, use_engines: bool) -> None:
    """One sweep is enough for a chain, since each rule sees what earlier ones have made."""
    by_root: dict[str, list[Rule]] = {}
    for rule in rules:
        for op in rule.pattern.root_ops:
            by_root.setdefault(op, []).append(rule)

    def rewrite(node: Node) -> list[Node] | None:
        if node.op not in by_root or node.is_constant or node.function:
            return None
        if node.outputs[0].buffer.dtype.kind != "real floating":
            return None
        for rule in by_root[node.op]:
            for bound in rule.pattern.matches(node.outputs[0].whole, {}):
                if nodes := _try_rule(rule, node, bound, use_engines):
                    return nodes
        return None

    graph.sweep(rewrite)


def _try_rule(rule: Rule, root: Node, bound: Bindings, use_engines: bool) -> list[Node] | None:
    matched = {n for key, n in bound.items() if isinstance(key, Op) and isinstance(n, Node)}
    if not all(node.outputs[0].users.keys() <= matched for node in matched - {root}):
        return None  # An intermediate has another user, so it would be computed twice.
    trace = Trace()
    match = Match(root, bound, trace)
    with tracing(trace):
        if not rule.condition(match):
            return None
        result = trace.view_of(rule.replacement(match))
    *helpers, fused = trace.nodes
    assert result.is_whole
    assert result.value.producer is fused
    routes = ("kernel", "decomposition") if rule.may_decompose else ("kernel",)
    is_claimed = use_engines and capability.is_claimed(fused)
    if not (is_claimed or capability.route(fused) in routes) or any(
        capability.is_op(node) and capability.route(node) == "fallback" for node in helpers
    ):
        remove(fused)
        return None
    parts = sorted(matched, key=lambda node: node.serial)
    fused.fuses = tuple([op for part in parts for op in part.fuses or (part.op,)])
    for node in trace.nodes:
        node.location, node.serial = parts[0].location, parts[0].serial
    replace(root, [result.value])
    return trace.nodes
