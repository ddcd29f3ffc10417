"""A plan as `explain` describes it, for the text and the picture alike."""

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
    fuses: tuple[str, ...]  # The ops that it stands for, if it was fused.
    reason: str  # Why it takes a slow route, if it does.
    place: str  # Where in the code or the model it comes from.
    text: str
    _reads: tuple[str, ...] = field(repr=False)  # The names of values.
    _writes: tuple[str, ...] = field(repr=False)

    @property
    def _notes(self) -> list[str]:
        fused = f"fuses {' + '.join(self.fuses)}" if len(self.fuses) > 1 else ""
        return [note for note in (fused, self.reason, self.place) if note]


class Section(NamedTuple):
    """One plan or, with a title alone, a remark between plans."""

    title: str
    arguments: Sequence[str] = ()
    nodes: Sequence[PlanNode] = ()
    engines: Sequence[str] = ()  # The heading of each subgraph.
    exits: Sequence[str] = ()
    footer: Sequence[str] = ()
