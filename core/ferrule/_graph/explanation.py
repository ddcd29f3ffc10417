"""`explain`: describes a plan, as text or as a Graphviz picture."""

import os
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from ferrule._graph import capability
from ferrule._graph.graphviz import render, to_dot
from ferrule._graph.ir import Node
from ferrule._graph.lowering import Schedule
from ferrule._graph.partition import Subgraph
from ferrule._graph.plan_description import PlanNode, Section
from ferrule._graph.printing import Printer, printable, type_text
from ferrule._graph.traced_call import TracedCall


class Explanation:
    """The result of `explain`. Print it for text, or `save` it for a picture."""

    def __init__(self, sections: Iterable[Section]) -> None:
        self._sections = list(sections)

    @classmethod
    def _join(cls, parts: Iterable["Explanation | str"]) -> "Explanation":
        """Concatenate the explanations of plans, and notes on what runs between them."""
        return cls(
            section
            for part in parts
            for section in ([Section(printable(part))] if isinstance(part, str) else part._sections)
        )

    @property
    def nodes(self) -> list[PlanNode]:
        """Each node, in the order in which they run."""
        return [node for section in self._sections for node in section.nodes]

    def __str__(self) -> str:
        return "\n\n".join("\n".join(_lines(section)) for section in self._sections)

    __repr__ = __str__

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the picture. Any suffix but .dot or .gv, such as .svg, needs Graphviz installed."""
        render(to_dot(self._sections), Path(path))


def _lines(section: Section) -> list[str]:
    lines = [section.title]
    subgraph = None
    for node in section.nodes:
        if node.subgraph is not None and node.subgraph != subgraph:
            lines.append(f"  {section.engines[node.subgraph]}:")
        subgraph = node.subgraph
        notes = node._notes if subgraph is not None else [node.route, *node._notes]
        lines.append(f"{'  ' if subgraph is None else '    '}{node.text}  # {'; '.join(notes)}")
    return [*lines, *section.footer]


def explain(name: str, call: TracedCall, schedule: Schedule, temporary_bytes: int) -> Explanation:
    printer = Printer()
    nodes: list[PlanNode] = []
    engines: list[str] = []
    *steps, last = schedule.steps
    for step in steps:
        if isinstance(step, Subgraph):
            nodes += [_describe(node, printer, "engine", len(engines)) for node in step.nodes]
            device = step.nodes[0].device
            engines.append(f"engine {printable(str(device._plugin.engine_name))} on {device}")
        else:
            route = _route(step)
            reason = schedule.engine_failures.get(step) or (
                _fallback_reason(step) if route == "fallback" else ""
            )
            nodes.append(_describe(step, printer, route, None, printable(reason)))

    names = [printer.name(view.value) for view in call.parameters]
    types = [type_text(view.dtype, view.shape) for view in call.parameters]
    signature = ", ".join(f"{name}: {kind}" for name, kind in zip(names, types, strict=True))
    devices = " and ".join(dict.fromkeys(node.device for node in nodes))
    title = f"{printable(name)}({signature}){f' on {devices}' if devices else ''}:"
    outputs = [printer.name(value) for value in last.reads]
    footer = [*_output_lines(call, outputs, names), _summary(nodes, len(engines), temporary_bytes)]
    return Explanation([Section(title, names, nodes, engines, outputs, footer)])


def _describe(
    node: Node, printer: Printer, route: str, subgraph: int | None, reason: str = ""
) -> PlanNode:
    text = printer.node(node)
    return PlanNode(
        node.op,
        route,
        str(node.device),
        subgraph,
        node.fuses,
        reason or (f"part of {node.part_of}" if node.part_of else ""),
        printable(node.location),
        text,
        tuple([printer.name(value) for value in node.reads if value.constant is None]),
        tuple(map(printer.name, node.outputs)),
    )


def _route(node: Node) -> str:
    if node.function is not None:
        return "host step"
    if node.op in ("empty", "to_device"):
        return "memory" if node.op == "empty" else "transfer"
    route = capability.routing(node).route
    return "host step" if route == "fallback" and node.device._is_host else route


def _fallback_reason(node: Node) -> str:
    return f"{capability.fallback_cause(node)}, and no decomposition stays on the device"


def _output_lines(call: TracedCall, outputs: Sequence[str], arguments: Sequence[str]) -> list[str]:
    written = set(call.written)
    lines = [
        f"  {arguments[index]}[...] = {name}"
        for name, index in zip(outputs, call.output_arguments, strict=True)
        if index is not None and index in written
    ]
    results = [outputs[result.output] for result in call.results]
    return [*lines, f"  return {', '.join(results)}".rstrip()]


def _summary(nodes: Sequence[PlanNode], engine_calls: int, temporary_bytes: int) -> str:
    counts = Counter(node.route for node in nodes)
    parts = [f"{route} {count}" for route, count in counts.items()]
    fused = sum(len(node.fuses) > 1 for node in nodes)
    return (
        f"Nodes: {', '.join(parts) or 'none'}. Fused: {fused}. Engine calls: {engine_calls}. "
        f"Temporaries: {temporary_bytes:,} bytes."
    )
