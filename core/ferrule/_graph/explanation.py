"""`explain`: describes a plan, as text or as a Graphviz picture."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from ferrule._core import Sizes
from ferrule._graph.graphviz import render, to_dot
from ferrule._graph.ir import Node
from ferrule._graph.partition import Subgraph
from ferrule._graph.plan import Plan, TokenPlan
from ferrule._graph.plan_description import PlanNode, Section
from ferrule._graph.printing import Printer, printable, type_text
from ferrule._graph.recompiles import Retraces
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
    lines = [section.title, *section.prologue]
    subgraph = None
    for node in section.nodes:
        if node.subgraph is not None and node.subgraph != subgraph:
            lines.append(f"  {section.engines[node.subgraph]}:")
        subgraph = node.subgraph
        notes = node._notes if subgraph is not None else [node.route, *node._notes]
        lines.append(f"{'  ' if subgraph is None else '    '}{node.text}  # {'; '.join(notes)}")
    return [*lines, *section.footer]


def explain(name: str, plan: Plan | TokenPlan, retraces: Retraces) -> Explanation:
    if isinstance(plan, Plan):
        symbols = _symbol_lines(plan, plan.sizes, retraces)
        return Explanation([_section(name, plan, Printer(), symbols)])
    printer = Printer()
    note = "This depends on the length of the KV cache, so it is planned for each call."
    preamble = _section(f"preamble of {name}", plan.preamble, printer, [note])
    symbols = _symbol_lines(plan.body, plan.preamble.sizes, retraces)
    return Explanation([preamble, _section(name, plan.body, printer, symbols)])


def _section(name: str, plan: Plan, printer: Printer, notes: Iterable[str]) -> Section:
    call, lowered = plan.lowered.call, plan.lowered
    unfolded = set(plan.unfolded)
    in_plan = [node for node, index in lowered.indices.items() if index in unfolded]
    prologue = [
        f"  {printer.node(node)}  # folded for each shape; {printable(node.location)}"
        for node, index in lowered.indices.items()
        if node.is_in_prologue and index not in unfolded
    ]
    nodes = [_describe(node, printer, *_route(node, plan)) for node in in_plan]
    engines: list[str] = []
    for index, step in enumerate(lowered.steps):
        if not isinstance(step, Subgraph):
            nodes.append(_describe(step, printer, *_route(step, plan)))
        elif index in plan.engine_failures:
            reason = f"the engine failed to compile: {plan.engine_failures[index]}"
            nodes += [
                _describe(node, printer, _route(node, plan)[0], reason) for node in step.nodes
            ]
        else:
            nodes += [_describe(node, printer, "engine", "", len(engines)) for node in step.nodes]
            device = step.nodes[0].device
            engines.append(f"engine {printable(str(device._plugin.engine_name))} on {device}")

    names = [printer.name(view.value) for view in call.parameters]
    types = [type_text(view.dtype, view.shape) for view in call.parameters]
    signature = ", ".join(f"{name}: {kind}" for name, kind in zip(names, types, strict=True))
    devices = " and ".join(dict.fromkeys(node.device for node in nodes))
    title = f"{printable(name)}({signature}){f' on {devices}' if devices else ''}:"
    outputs = [printer.name(value) for value in lowered.outputs]
    footer = [
        *_output_lines(call, outputs, names),
        *map(printable, notes),
        *_dequantized_lines(lowered.indices),
        _summary(nodes, len(engines), plan.launches.temporary_bytes),
    ]
    return Section(title, names, nodes, engines, outputs, footer, prologue)


def _describe(
    node: Node, printer: Printer, route: str, reason: str, subgraph: int | None = None
) -> PlanNode:
    text = printer.node(node)
    return PlanNode(
        node.op,
        route,
        str(node.device),
        subgraph,
        node.fuses,
        printable(reason) or (f"part of {node.part_of}" if node.part_of else ""),
        printable(node.location),
        text,
        tuple([printer.name(value) for value in node.reads if value.constant is None]),
        tuple(map(printer.name, node.outputs)),
    )


def _route(node: Node, plan: Plan) -> tuple[str, str]:
    """How the plan runs a node that no engine does, and why if that is slow."""
    if node.function is not None:
        return "host step", ""
    if node.op in ("empty", "to_device"):
        return "memory" if node.op == "empty" else "transfer", ""
    native, index = plan.lowered.native, plan.lowered.indices[node]
    if (route := native.route(index, plan.sizes)) != "fallback":
        return route, ""
    if node.device._is_host:
        return "host step", ""
    op = "copy" if node.op == "update" else node.op
    cause = native.fallback_cause(index, plan.sizes).replace(" for it ", f" for {op} ", 1)
    return route, f"{cause}, and no decomposition stays on the device"


def _symbol_lines(plan: Plan, sizes: Sizes | None, retraces: Retraces) -> Iterator[str]:
    native = plan.lowered.native
    for name, source, value in native.symbols(sizes) if sizes else ():
        yield f"Symbol: {name} = {value}  # {source}"
    guards = native.guards()
    for condition, place, kind in guards:
        if kind == "conversion":
            yield f"Guard: {condition}  # {place} needs a plain integer, so another value retraces"
        elif kind == "comparison":
            yield f"Guard: {condition}  # {place}"
    if limits := sum(kind == "limit" for _, _, kind in guards):
        yield f"Guards not shown: {limits}, which limit sizes to a million or more."
    for place, count, condition in retraces:
        times = "once" if count == 1 else f"{count} times"
        yield f"Retraced {times} for {place}, last because this failed: {condition}"


def _output_lines(call: TracedCall, outputs: Sequence[str], arguments: Sequence[str]) -> list[str]:
    written = set(call.written)
    lines = [
        f"  {arguments[index]}[...] = {name}"
        for name, index in zip(outputs, call.output_arguments, strict=True)
        if index is not None and index in written
    ]
    results = [outputs[result.output] for result in call.results]
    return [*lines, f"  return {', '.join(results)}".rstrip()]


def _dequantized_lines(nodes: Iterable[Node]) -> Iterator[str]:
    held = {x.constant for node in nodes for x in node.reads if x.constant and x.is_dequantized}
    if size := sum(x.buffer.size * x.buffer.dtype.itemsize for x in held):
        yield f"Dequantized constants: {size:,} bytes, which are held beside the quantized ones."


def _summary(nodes: Sequence[PlanNode], engine_calls: int, temporary_bytes: int) -> str:
    counts = Counter(node.route for node in nodes)
    parts = [f"{route} {count}" for route, count in counts.items()]
    fused = sum(len(node.fuses) > 1 for node in nodes)
    return (
        f"Nodes: {', '.join(parts) or 'none'}. Fused: {fused}. Engine calls: {engine_calls}. "
        f"Temporaries: {temporary_bytes:,} bytes."
    )
