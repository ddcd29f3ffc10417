"""Build a rule's include graph from its public headers, noting each include that breaks it."""

import posixpath
from functools import partial

from . import macros
from .errors import InputError
from .files import read_text
from .findings import Kind, Offence, Step
from .graph import Edge, Graph, Header
from .policy import Policy
from .resolver import Location, Resolver
from .scanner import Include, Source, scan

MAX_MACRO_ROUNDS = 64

_MOVE = "move this include into the source file that needs it"
_REMOVE = "remove this include, and move what is needed from it to a file that the rule allows"
_FIX_INTERNAL = "{}; if only a type's name is needed, declare that type ahead"
_FIX_UNSHIPPED = "{}; if users do get the file, add it to 'shipped' or 'allow'"
_FIX_MISSING = (
    "{}; if users do get the file, add its folder to 'include-dirs' or its name to 'allow'"
)
_FIX_UNRESOLVED = 'name the file directly, or #define the macro as "file" or <file> in a header'


class GraphBuilder:
    def __init__(self, resolver: Resolver, policy: Policy) -> None:
        self._resolver = resolver
        self._policy = policy
        self._remedy = _REMOVE if policy.covers_sources else _MOVE
        self._graph = Graph()
        self._sources: dict[str, Source] = {}
        self._headers: dict[tuple[str, int], Header] = {}
        self._unvisited: list[Header] = []
        self._macro_includes: list[tuple[Header, Include]] = []
        self._expansions: set[tuple[Header, int, str]] = set()

    def build(self, predefined: list[tuple[str, str]]) -> Graph:
        self._graph.public = [self._header_at(found) for found in self._policy.public.values()]
        # A macro can name a header that defines further macros, so repeat until nothing is new.
        for _ in range(MAX_MACRO_ROUNDS):
            while self._unvisited:
                self._visit(self._unvisited.pop())
            known = len(self._expansions)
            unresolved = self._expand_macro_includes(predefined)
            if len(self._expansions) == known:
                for header, include in unresolved:
                    self._note(Kind.UNRESOLVED, header, include, include.operand, _FIX_UNRESOLVED)
                return self._graph
        raise InputError(f"macro includes depend on each other over {MAX_MACRO_ROUNDS} deep")

    def _header_at(self, location: Location) -> Header:
        if location.path not in self._sources:
            self._sources[location.path] = scan(read_text(location.path), location.name)
        source = self._sources[location.path]
        # With #include_next, what a file includes depends on the folder that it was found in.
        key = (location.path, location.next_folder if source.has_include_next else 0)
        if key not in self._headers:
            self._headers[key] = header = Header(location, source)
            self._graph.headers.append(header)
            self._unvisited.append(header)
        return self._headers[key]

    def _visit(self, header: Header) -> None:
        for include in header.source.includes:
            if include.names_a_file:
                self._follow(header, include)
            else:
                self._macro_includes.append((header, include))
                self._follow_macro(header, include, outside=lambda _: [])

    def _expand_macro_includes(
        self, predefined: list[tuple[str, str]]
    ) -> list[tuple[Header, Include]]:
        """Follow the macro values that are visible so far. Return the unresolved includes."""
        if not self._macro_includes:
            return []
        scope = macros.MacroScope(self._graph, predefined)
        return [
            (header, include)
            for header, include in self._macro_includes
            if not self._follow_macro(header, include, partial(scope.definitions, header))
            and self._policy.ships(header.location)
        ]

    def _follow_macro(
        self, header: Header, include: Include, outside: macros.OutsideDefinitions
    ) -> bool:
        """Follow each new value of the macro, and say whether all its values name files."""
        expansions = macros.expand(include, header.source, outside)
        for expansion in expansions:
            key = (header, expansion.line, expansion.operand)
            if expansion.names_a_file and key not in self._expansions:
                self._expansions.add(key)
                self._follow(header, expansion)
        return all(expansion.names_a_file for expansion in expansions)

    def _follow(self, header: Header, include: Include) -> None:
        found = self._resolver.resolve(include, header.location)
        if found:
            internal = self._policy.internal_name(found)
        else:
            internal = self._policy.absent_internal_name(include, header.location)
        if internal := internal or self._policy.forbidden_name(include):
            self._note(Kind.INTERNAL, header, include, internal, _FIX_INTERNAL.format(self._remedy))
            return
        if found and (fix := self._policy.layers.fix_for(header.location, found)):
            self._note(Kind.INTERNAL, header, include, found.name, fix)
            return
        # What other people's headers include is their business, unless it is internal.
        if self._policy.ships(header.location):
            self._check_available(header, include, found)
        if found:
            edge = Edge(header, self._header_at(found), _step(header, include))
            header.includes.append(edge)
            edge.included.included_by.append(edge)

    def _check_available(self, header: Header, include: Include, found: Location | None) -> None:
        if not self._policy.is_available(include, found):
            target, fix = (found.name, _FIX_UNSHIPPED) if found else (include.name, _FIX_MISSING)
            self._note(Kind.UNSHIPPED, header, include, target, fix.format(self._remedy))
        elif self._policy.is_assumed_external(include, found):
            name = posixpath.normpath(include.name)
            self._graph.external.setdefault(name, _step(header, include))

    def _note(self, kind: Kind, header: Header, include: Include, target: str, fix: str) -> None:
        self._graph.offences.append((header, Offence(kind, _step(header, include), target, fix)))


def _step(header: Header, include: Include) -> Step:
    return Step(header.location.name, include.line, include.condition)
