"""Expand `#include MACRO` to every file that it can name."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from .conditions import both, implies
from .graph import Graph, Header, with_included, with_includers
from .scanner import Definition, Include, Source

OutsideDefinitions = Callable[[str], Iterable[Definition]]


def expand(include: Include, source: Source, outside: OutsideDefinitions) -> Iterator[Include]:
    """Yield the include once for each value of its macro, under that value's condition.

    An operand that cannot be expanded any further is yielded as it is, and names no file.
    """
    pending = [include]
    expanded = set()
    while pending:
        current = pending.pop()
        if current.names_a_file or not current.operand.isidentifier():
            yield current
        elif current.operand not in expanded:
            expanded.add(current.operand)
            definitions, is_settled = _definitions_before(include, current.operand, source)
            if not is_settled:
                definitions += outside(current.operand)
            values = [
                current._replace(operand=value, condition=both(current.condition, condition))
                for _, value, condition in definitions
                if value is not None
            ]
            if all(value.operand in expanded for value in values):
                yield current
            pending += values


def _definitions_before(
    include: Include, macro: str, source: Source
) -> tuple[list[Definition], bool]:
    """The file's own definitions that can hold at the include, and whether one of them must."""
    definitions = source.macros.get(macro, [])
    count = bisect_left(definitions, include.line, key=lambda definition: definition.line)
    for index in reversed(range(count)):
        if implies(include.condition, definitions[index].condition):
            return definitions[index:count], True
    return definitions[:count], False


class MacroView:
    """Which other files' macros a header can see, in the graph as it stands.

    A definition is in view if some header reaches both it and the header that uses it.
    """

    def __init__(self, graph: Graph, predefined: Iterable[tuple[str, str]]) -> None:
        self._predefined: dict[str, list[Definition]] = defaultdict(list)
        for macro, value in predefined:
            self._predefined[macro].append(Definition(0, value, None))
        self._definers: dict[str, list[Header]] = defaultdict(list)
        for header in graph.headers:
            for macro in header.source.macros:
                self._definers[macro].append(header)
        self._visible: dict[str, dict[Header, list[Definition]]] = {}

    def definitions(self, user: Header, macro: str) -> list[Definition]:
        if macro not in self._visible:
            self._visible[macro] = self._spread(macro)
        return self._predefined[macro] + self._visible[macro].get(user, [])

    def _spread(self, macro: str) -> dict[Header, list[Definition]]:
        by_value: dict[str, dict[Header, Definition]] = defaultdict(dict)
        for header in self._definers[macro]:
            for definition in header.source.macros[macro]:
                if definition.value is not None:
                    by_value[definition.value].setdefault(header, definition)
        visible: dict[Header, list[Definition]] = defaultdict(list)
        for definers in by_value.values():
            definition = next(iter(definers.values()))
            if len(definers) > 1:
                definition = definition._replace(condition=None)
            for header in with_included(with_includers(definers)):
                if len(definers) > 1 or header not in definers:
                    visible[header].append(definition)
        return visible
