"""The optimization passes, by name and in order.

A fusion is a `rewriting.Rule`, whose name is a pass name. See docs/internals/add-a-fusion.md.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial

from ferrule._base.errors import ArgumentError, DTypeError
from ferrule._graph.ir import Graph, Value
from ferrule._graph.kv_cache import round_cache_lengths
from ferrule._graph.passes import (
    composite_fusion,
    epilogue_fusion,
    expansion,
    half_weights,
    quantization,
    simplification,
)
from ferrule._graph.rewriting import Rule, apply_rules
from ferrule._graph.trace import CacheWindow

PASS_NAMES = (
    "dead_code",
    "shapes",
    "duplicates",
    *quantization.PASSES,
    *dict.fromkeys(rule.name for rule in (*composite_fusion.RULES, *epilogue_fusion.RULES)),
    "constants",
    "decompositions",
    "engines",  # The partitioner, which comes last.
)


def checked_passes(names: Iterable[str]) -> frozenset[str]:
    try:
        chosen = frozenset([names] if isinstance(names, str) else names)
    except TypeError:
        raise DTypeError(f"disable_passes takes a list of names, not {names!r}") from None
    if unknown := sorted(map(repr, chosen.difference(PASS_NAMES))):
        raise ArgumentError(f"there is no pass {unknown[0]}; they are {', '.join(PASS_NAMES)}")
    return chosen


def optimize(graph: Graph, disabled: Collection[str], caches: Mapping[Value, CacheWindow]) -> None:
    use_engines = "engines" not in disabled

    def run(name: str, graph_pass: Callable[[Graph], None]) -> None:
        if name not in disabled:
            graph_pass(graph)

    def fuse(rules: Sequence[Rule]) -> None:
        apply_rules(graph, [r for r in rules if r.name not in disabled], use_engines=use_engines)

    def fold(graph: Graph) -> None:
        half_weights.keep_half_weights(graph, use_engines=use_engines)
        simplification.fold_constants(graph)

    def simplify() -> None:
        run("dead_code", simplification.eliminate_dead_code)
        run("shapes", simplification.eliminate_identity_copies)
        run("duplicates", simplification.eliminate_common_subexpressions)

    simplify()
    quantization.optimize(graph, disabled)  # Before any rule reads a constant on the device.
    fuse(composite_fusion.RULES)  # First, or epilogue fusion would take attention's matmuls.
    round_cache_lengths(graph, caches)
    run("decompositions", partial(expansion.expand_composites, use_engines=use_engines))
    fuse(epilogue_fusion.RULES)
    run("constants", fold)
    if use_engines:
        run("decompositions", expansion.expand_decompositions)
    simplify()
    run("constants", fold)
