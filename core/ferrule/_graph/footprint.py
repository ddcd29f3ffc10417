"""Estimates the memory that a graph or a plan keeps alive between calls."""

from typing import Literal, NamedTuple

from ferrule._base.sizes import example
from ferrule._graph.ir import Value
from ferrule._graph.traced_call import TracedCall

# Measured with CPython 3.11, and rounded up.
_GRAPH_BYTES = 8 << 10
_VALUE_BYTES = 3 << 10  # With its share of the nodes and the views, here and in the runtime.
_EXPRESSION_BYTES = 1 << 10
_PLAN_BYTES = 2 << 10
_SIZE_BYTES = 8  # A plan keeps the value of each expression.

# weight  a captured array that existed before the trace
# copy    a constant that was folded from weights of about its size
# other   any other constant, or a large argument or result of another type
Kind = Literal["weight", "copy", "other"]


class Footprint(NamedTuple):
    own_bytes: int
    shared: dict[int, tuple[Kind, int]]  # The kind and size of what others may hold, by address.


def graph_footprint(call: TracedCall, values: set[Value], expressions: int) -> Footprint:
    """`values` are those of the optimized graph."""
    shared: dict[int, tuple[Kind, int]] = {}
    shared.update((address, ("other", size)) for address, size in call.static_sizes.items())

    def add(value: Value, kind: Kind) -> None:
        if value.constant is not None:
            shared[value.constant.data._storage] = kind, value.constant.data._storage_size

    for value in values.difference(call.captured):
        add(value, "copy" if example(value.buffer.size) <= 2 * value.weight_size else "other")
    for value in call.captured:
        add(value, "weight" if value.weight_size else "other")
    value_bytes = _VALUE_BYTES * len(values.union(call.captured))
    return Footprint(_GRAPH_BYTES + value_bytes + _EXPRESSION_BYTES * expressions, shared)


def plan_footprint(native_bytes: int, expressions: int) -> Footprint:
    return Footprint(_PLAN_BYTES + native_bytes + _SIZE_BYTES * expressions, {})


class Ledger:
    """The bytes that a cache's charged entries hold, and its free entries do not.

    Shared memory counts once. Weights belong to the caller and count for nothing, and so do their
    copies up to twice their size, so that graphs which each fold a part of a model can all stay.
    """

    def __init__(self) -> None:
        self._own_bytes = 0
        self._blocks: dict[int, _Block] = {}
        self._totals: dict[Kind, int] = {"weight": 0, "copy": 0, "other": 0}

    @property
    def charge(self) -> int:
        totals = self._totals
        return self._own_bytes + totals["other"] + max(0, totals["copy"] - 2 * totals["weight"])

    def update(self, footprint: Footprint, *, free: int = 0, charged: int = 0) -> None:
        """Add 1 or -1 to the number of entries of each sort that have this footprint."""
        self._own_bytes += charged * footprint.own_bytes
        for address, (kind, size) in footprint.shared.items():
            old = self._blocks.pop(address, None) or _Block(kind, size, 0, 0)
            kind = kind if kind == "weight" else old.kind
            new = _Block(kind, size, old.free + free, old.charged + charged)
            self._totals[old.kind] -= old.counted_bytes
            self._totals[new.kind] += new.counted_bytes
            if new.free or new.charged:
                self._blocks[address] = new


class _Block(NamedTuple):
    kind: Kind
    size: int
    free: int  # How many entries of each sort hold it.
    charged: int

    @property
    def counted_bytes(self) -> int:
        if self.kind == "weight":
            return self.size if self.free or self.charged else 0
        return self.size if self.charged and not self.free else 0
