"""The include graph: each file is read once, however many public headers reach it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from .findings import Offence, Step
from .resolver import Location
from .scanner import Source


@dataclass(eq=False, repr=False, slots=True)
class Header:
    location: Location
    source: Source
    includes: list["Edge"] = field(default_factory=list)
    included_by: list["Edge"] = field(default_factory=list)


class Edge(NamedTuple):
    includer: Header
    included: Header
    step: Step


@dataclass
class Graph:
    """The public headers and all that they reach, up to but without the internal files."""

    public: list[Header] = field(default_factory=list)
    headers: list[Header] = field(default_factory=list)
    offences: list[tuple[Header, Offence]] = field(default_factory=list)
    # The first include of each name that is assumed to be a third party's.
    external: dict[str, Step] = field(default_factory=dict)


def with_includers(headers: Iterable[Header]) -> set[Header]:
    return _closure(headers, lambda header: (edge.includer for edge in header.included_by))


def with_included(headers: Iterable[Header]) -> set[Header]:
    return _closure(headers, lambda header: (edge.included for edge in header.includes))


def _closure(
    starts: Iterable[Header], neighbours: Callable[[Header], Iterable[Header]]
) -> set[Header]:
    reached = set(starts)
    pending = list(reached)
    while pending:
        new = set(neighbours(pending.pop())) - reached
        reached |= new
        pending += new
    return reached
