"""Run one rule."""

from pathlib import Path

from .baseline import Baseline, Entry
from .blind_spots import find_blind_spots
from .chains import ChainFinder
from .compile_alone import compile_failures
from .compile_commands import add_compile_commands
from .errors import InputError
from .findings import Chain, Kind, Offence, RuleResult
from .graph import Graph, Header
from .graph_builder import GraphBuilder
from .policy import Policy
from .resolver import Resolver, SearchPath
from .rules import Rule
from .tree import Tree


def check(rule: Rule, tree: Tree, baseline: Baseline) -> RuleResult:
    root = tree.root
    search_path = _search_path(rule, root)
    resolver = Resolver(tree, search_path)
    policy = Policy(rule, tree, resolver)
    graph = GraphBuilder(resolver, policy).build(search_path.macros)
    graph.offences.sort(key=lambda pair: (pair[1].step.file, pair[1].step.line, pair[1].target))
    new_offences = [
        (header, offence)
        for header, offence in graph.offences
        if not baseline.suppresses(
            Entry(rule.name, offence.kind, offence.step.file, offence.target)
        )
    ]

    result = RuleResult(rule.name, len(graph.public), len(graph.headers), policy.covers_sources)
    result.leaks = _new_leaks(rule, graph, new_offences, baseline)
    result.offences = ChainFinder(graph).to_each_offence(new_offences)
    result.warnings = find_blind_spots(rule, tree, policy, graph)
    if rule.compiler is None:
        baseline.leave_unchecked(rule.name, Kind.COMPILE)
    else:
        headers = sorted(header.location.name for header in graph.public)
        result.compile_failures = [
            failure
            for failure in compile_failures(rule.compiler, headers, root, search_path)
            if not baseline.suppresses(Entry(rule.name, Kind.COMPILE, failure.header))
        ]
    return result


def _new_leaks(
    rule: Rule, graph: Graph, new_offences: list[tuple[Header, Offence]], baseline: Baseline
) -> list[Chain]:
    """A header's leak is new if the header did not leak before, or it reaches a new offence."""

    def chains_to(offences: list[tuple[Header, Offence]]) -> dict[str, Chain]:
        internal = [pair for pair in offences if pair[1].kind is Kind.INTERNAL]
        return ChainFinder(graph).from_each_public_header(internal)

    chains = {
        header: chain
        for header, chain in chains_to(graph.offences).items()
        if not baseline.suppresses(Entry(rule.name, Kind.LEAK, header))
    }
    if baseline.used:
        chains |= chains_to(new_offences)
    return [chains[header] for header in sorted(chains)]


def _search_path(rule: Rule, root: str) -> SearchPath:
    search_path = SearchPath()
    for folder in rule.include_dirs:
        path = Path(root, folder)
        if not path.is_dir():
            raise InputError(f"the include folder '{folder}' does not exist under {root}")
        search_path.regular.append(str(path))
    if rule.compile_commands is not None:
        add_compile_commands(search_path, str(Path(root, rule.compile_commands)))
    return search_path
