"""Shortest include chains. One breadth-first search serves all headers, in linear time."""

from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from .findings import Chain, Offence, Step
from .graph import Graph, Header

SHORT_CHAIN = 32
LONG_CHAIN_BUDGET = 100_000


class _Trail(NamedTuple):
    """A linked list of steps, back to where a search began. Trails share their older steps."""

    step: Step
    earlier: "_Trail | None"
    origin: Step
    length: int

    def steps(self) -> Iterator[Step]:
        trail: _Trail | None = self
        while trail:
            yield trail.step
            trail = trail.earlier


def _extend(trail: _Trail | None, step: Step) -> _Trail:
    if trail is None:
        return _Trail(step, None, step, 1)
    return _Trail(step, trail, trail.origin, trail.length + 1)


class ChainFinder:
    """Finds chains, and keeps their total size linear in the size of the graph.

    N public headers in a row have N * N / 2 steps in their chains. So once long chains have used
    up the budget, further long ones keep only their first and last steps.
    """

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._budget = LONG_CHAIN_BUDGET

    def from_each_public_header(
        self, offences: Iterable[tuple[Header, Offence]]
    ) -> dict[str, Chain]:
        """For each public header that reaches one of the offences, the chain to the nearest."""
        nearest: dict[Header, tuple[Offence, _Trail]] = {}
        for header, offence in offences:
            nearest.setdefault(header, (offence, _extend(None, offence.step)))
        queue = deque(nearest)
        while queue:
            header = queue.popleft()
            offence, trail = nearest[header]
            for includer, _, step in header.included_by:
                if includer not in nearest:
                    nearest[includer] = offence, _extend(trail, step)
                    queue.append(includer)
        return {
            header.location.name: self._chain(*nearest[header])
            for header in self._graph.public
            if header in nearest
        }

    def to_each_offence(self, offences: Iterable[tuple[Header, Offence]]) -> list[Chain]:
        """For each offence, the chain from the nearest public header."""
        trails: dict[Header, _Trail | None] = dict.fromkeys(self._graph.public)
        queue = deque(trails)
        while queue:
            header = queue.popleft()
            for _, included, step in header.includes:
                if included not in trails:
                    trails[included] = _extend(trails[header], step)
                    queue.append(included)
        chains: dict[Offence, Chain] = {}
        for header, offence in offences:
            if offence not in chains:
                chains[offence] = self._chain(offence, _extend(trails[header], offence.step))
                chains[offence].steps.reverse()
        return list(chains.values())

    def _chain(self, offence: Offence, trail: _Trail) -> Chain:
        if trail.length > SHORT_CHAIN:
            if self._budget <= 0:
                return Chain(offence, [trail.step, trail.origin], omitted=trail.length - 2)
            self._budget -= trail.length
        return Chain(offence, list(trail.steps()), omitted=0)
