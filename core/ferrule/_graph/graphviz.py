"""Writes plans in the DOT language, and renders them with Graphviz."""

import itertools
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path

from ferrule._base.errors import ArgumentError, UnsupportedError
from ferrule._graph.plan_description import Section

_COLORS = {"engine": "palegreen", "fallback": "salmon", "host step": "khaki", "transfer": "khaki"}


def to_dot(sections: Sequence[Section]) -> str:
    lines = [
        "digraph plan {",
        'node [shape=box, style=filled, fillcolor=white, fontname="Courier"]',
    ]
    for number, section in enumerate(sections):
        lines += [f"subgraph cluster_{number} {{", *_section(section, f"p{number}"), "}"]
    return "\n".join([*lines, "}", ""])


def _section(section: Section, prefix: str) -> Iterator[str]:
    if not section.footer:
        yield f"{prefix} [shape=note, label={_quoted(section.title)}]"
        return
    yield f"label={_quoted(section.title)}"
    sources = {name: f"{prefix}a{index}" for index, name in enumerate(section.arguments)}
    yield from (f"{id} [shape=oval, label={_quoted(name)}]" for name, id in sources.items())

    numbered = [(f"{prefix}n{index}", node) for index, node in enumerate(section.nodes)]
    for subgraph, group in itertools.groupby(numbered, lambda item: item[1].subgraph):
        boxes = [
            f"{id} [fillcolor={_COLORS.get(node.route, 'white')}, "
            f"label={_quoted(node.text, node.route, *node._notes)}]"
            for id, node in group
        ]
        if subgraph is not None:
            label = _quoted(section.engines[subgraph])
            boxes = [f"subgraph cluster_{prefix}e{subgraph} {{", f"label={label}", *boxes, "}"]
        yield from boxes

    yield f"{prefix}r [shape=oval, label=return]"
    for id, node in numbered:
        yield from (
            f"{sources[name]} -> {id}" for name in dict.fromkeys(node._reads) if name in sources
        )
        sources |= dict.fromkeys(node._writes, id)
    yield from (f"{sources[name]} -> {prefix}r" for name in section.exits if name in sources)


def _quoted(*lines: str) -> str:
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
    return '"' + "\\n".join(line.translate(escapes) for line in lines) + '"'


def render(dot: str, path: Path) -> None:
    picture, kind = dot.encode(), path.suffix.lower().removeprefix(".")
    if kind not in ("dot", "gv", "svg", "png", "pdf"):
        raise ArgumentError(f"cannot save a picture as {path.name}: use .dot, .svg, .png or .pdf")
    if kind not in ("dot", "gv"):
        try:
            done = subprocess.run(["dot", f"-T{kind}"], input=picture, capture_output=True)
        except FileNotFoundError:
            message = f"a .{kind} file needs Graphviz's `dot` program; install it, or save as .dot"
            raise UnsupportedError(message) from None
        if done.returncode != 0:
            raise UnsupportedError(f"Graphviz failed: {done.stderr.decode(errors='replace')}")
        picture = done.stdout
    path.write_bytes(picture)
