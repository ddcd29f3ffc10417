"""The data that `explain` produces, from which both the text and the picture are made."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple


@dataclass(frozen=True)
class PlanNode:
    """One node of a plan."""

    op: str
    route: str  # kernel, engine, decomposition, fallback, host step, transfer or memory.
    device: str
    subgraph: int | None  # The nodes of one engine call have the same number.
    fuses: tuple[str, ...]  # The ops that were fused into it, if any.
    reason: str  # Why it takes a slow route, if it does.
    place: str  # Its source location in the code or the model.
    text: str
    _reads: tuple[str, ...] = field(repr=False)  # The names of values.
    _writes: tuple[str, ...] = field(repr=False)

    @property
    def _notes(self) -> list[str]:
        fused = f"fuses {' + '.join(self.fuses)}" if len(self.fuses) > 1 else ""
        return [note for note in (fused, self.reason, self.place) if note]


class Section(NamedTuple):
    """One plan or, if it has only a title, a note between plans."""

    title: str
    arguments: Sequence[str] = ()
    nodes: Sequence[PlanNode] = ()
    engines: Sequence[str] = ()  # The heading of each subgraph.
    exits: Sequence[str] = ()  # The names of the graph's outputs.
    footer: Sequence[str] = ()
    prologue: Sequence[str] = ()  # The lines of the nodes that are folded for each shape.
