"""Expand `#include MACRO` to every file that it can name."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable

from .conditions import Condition, both, implies, negate
from .graph import Graph, Header, with_included, with_includers
from .scanner import Definition, Include, Source

OutsideDefinitions = Callable[[str], Iterable[Definition]]


def expand(include: Include, source: Source, outside: OutsideDefinitions) -> list[Include]:
    """The include once for each value of its macro, under that value's condition.

    An operand that cannot be expanded any further is kept as it is, and names no file.
    """
    expansions = []
    pending = [include]
    expanded = set()
    while pending:
        current = pending.pop()
        if current.operand in expanded:
            continue
        definitions: list[Definition] = []
        if current.operand.isidentifier():
            expanded.add(current.operand)
            definitions, is_settled = _definitions_before(include, current.operand, source)
            if not is_settled:
                definitions += outside(current.operand)
        values = [
            current._replace(operand=value, condition=both(current.condition, condition))
            for _, value, condition in definitions
            if value is not None
        ]
        pending += values
        if not values:
            expansions.append(current)
    return expansions or [include]  # Macros that name only each other have no value.


def _definitions_before(
    include: Include, macro: str, source: Source
) -> tuple[list[Definition], bool]:
    """The file's own definitions that can hold at the include, and whether one of them must."""
    definitions = source.macros.get(macro, [])
    count = bisect_left(definitions, include.line, key=lambda definition: definition.line)
    defined_in: set[tuple[Condition | None, str]] = set()
    for index in reversed(range(count)):
        branch = definitions[index].condition
        # A macro that is defined in an #if and in its #else is defined in the enclosing branch.
        while branch and (branch.outer, negate(branch.term)) in defined_in:
            branch = branch.outer
        if branch is None or implies(include.condition, branch):
            return definitions[index:count], not _includes_between(
                source, definitions[index], include
            )
        defined_in.add((branch.outer, branch.term))
    return definitions[:count], False


def _includes_between(source: Source, definition: Definition, use: Include) -> bool:
    """Whether another file is read after the definition, and so could replace it."""
    following = bisect_left(source.includes, definition.line, key=lambda include: include.line)
    return source.includes[following].line < use.line


class MacroScope:
    """Which other files' macros a header can see, in the graph as it stands.

    A definition is visible if some header reaches both it and the header that uses it.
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
                definition = definition._replace(condition=None)  # No one condition is known.
            # A file sees its own definitions line by line, in `expand`.
            for header in with_included(with_includers(definers)) - definers.keys():
                visible[header].append(definition)
        return visible
