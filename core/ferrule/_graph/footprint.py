"""Estimates the memory that a plan keeps alive between calls."""

from typing import NamedTuple

from ferrule._graph.ir import Value
from ferrule._graph.traced_call import TracedCall

# Measured with CPython 3.11, and rounded up.
_PLAN_BYTES = 8 << 10
_VALUE_BYTES = 2 << 10  # With its share of the nodes and the views.


class Footprint(NamedTuple):
    """Memory that plans may share is listed as sizes by address, so that it is counted once."""

    own_bytes: int  # The graph, the steps and the executables.
    weights: dict[int, int]  # Captured arrays that existed before the trace.
    weight_copies: dict[int, int]  # Constants that were folded from weights of about their size.
    others: dict[int, int]  # Any other constants, and large arguments and results of other types.


def footprint_of(call: TracedCall, values: set[Value], native_bytes: int) -> Footprint:
    """`values` are those of the optimized graph."""
    graph_bytes = _PLAN_BYTES + _VALUE_BYTES * len(values.union(call.captured))
    result = Footprint(graph_bytes + native_bytes, {}, {}, dict(call.static_sizes))
    for value in call.captured:
        _add(value, result.weights if value.weight_size else result.others)
    for value in values.difference(call.captured):
        is_copy = value.buffer.size <= 2 * value.weight_size
        _add(value, result.weight_copies if is_copy else result.others)
    return result


def _add(value: Value, sizes: dict[int, int]) -> None:
    if value.constant is not None:
        sizes[value.constant.data._storage] = value.constant.data._storage_size
