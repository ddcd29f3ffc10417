"""The patterns of rewrite rules: trees that match a node and the producers of its inputs.

    Op("add", Op("conv", name="conv"), Wildcard("extra"))

An Op inside another matches only if the outer reads all of its result in order, perhaps reshaped.
So from one elementwise op to the next, an element keeps its row-major position.
"""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

from ferrule._graph.constants import constant_scalar
from ferrule._graph.ir import Node, View

# What each name, and each Op pattern, has matched.
Bindings = dict["str | Op", View | Node | float | list[float]]


class Pattern(ABC):
    @abstractmethod
    def matches(self, view: View, bound: Bindings) -> Iterator[Bindings]:
        """Yield each match of the view that agrees with the bindings so far."""

    @property
    def root_ops(self) -> set[str]:
        """The ops that the node at its root can have."""
        return set()


class Wildcard(Pattern):
    """Any view, or any that matches a pattern. All uses of one name must be the same view."""

    def __init__(self, name: str, pattern: Pattern | None = None) -> None:
        self._name = name
        self._pattern = pattern

    def matches(self, view: View, bound: Bindings) -> Iterator[Bindings]:
        if bound.get(self._name, view) == view:
            bound = {**bound, self._name: view}
            yield from self._pattern.matches(view, bound) if self._pattern else [bound]


class Number(Pattern):
    """A constant real float scalar: the given value, or any, which is then bound to the name."""

    def __init__(self, name_or_value: str | float, *, inverted: bool = False) -> None:
        self._wanted = name_or_value
        self._inverted = inverted

    def matches(self, view: View, bound: Bindings) -> Iterator[Bindings]:
        number = constant_scalar(view)
        if number is None or (self._inverted and number == 0):
            return
        if isinstance(self._wanted, str):
            yield {**bound, self._wanted: 1 / number if self._inverted else number}
        elif number == self._wanted:
            yield bound


class Op(Pattern):
    """The output of any of these ops, whose leading inputs match. Reused, it is the same node."""

    def __init__(
        self, ops: str | Sequence[str], *inputs: Pattern, name: str = "", output: int = 0
    ) -> None:
        self._ops = {ops} if isinstance(ops, str) else set(ops)
        self._inputs = inputs
        self._output = output  # Which one, if the op has several.
        self._name = name

    @property
    def root_ops(self) -> set[str]:
        return self._ops

    def matches(self, view: View, bound: Bindings) -> Iterator[Bindings]:
        node = view.value.producer
        if node is None or node.op not in self._ops or node.function or not view.is_whole:
            return
        if view.value is not node.outputs[self._output]:
            return
        if self in bound:
            if bound[self] is node:
                yield bound
            return
        bound = {**bound, self: node, self._name: node}
        is_commutative = self._inputs and node.callee.is_commutative
        for views in itertools.permutations(node.inputs) if is_commutative else [node.inputs]:
            yield from _all_match(self._inputs, views, bound)


class Either(Pattern):
    def __init__(self, *choices: Pattern) -> None:
        self._choices = choices

    @property
    def root_ops(self) -> set[str]:
        return {op for choice in self._choices for op in choice.root_ops}

    def matches(self, view: View, bound: Bindings) -> Iterator[Bindings]:
        for choice in self._choices:
            yield from choice.matches(view, bound)


class PerRow(Pattern):
    """A column that is broadcast along the last axis."""

    def __init__(self, column: Pattern) -> None:
        self._column = column

    def matches(self, view: View, bound: Bindings) -> Iterator[Bindings]:
        if view.shape and view.strides[-1] == 0:
            yield from self._column.matches(view._replace(shape=(*view.shape[:-1], 1)), bound)


class Polynomial(Pattern):
    """Sums and products of numbers and of a wildcard that has matched already.

    The name is bound to the coefficients, that of the constant term first.
    """

    def __init__(self, variable: str, name: str, *, max_depth: int) -> None:
        self._variable = variable
        self._name = name
        self._max_depth = max_depth

    def matches(self, view: View, bound: Bindings) -> Iterator[Bindings]:
        variable, nodes = bound[self._variable], list[Node]()
        assert isinstance(variable, View)

        def coefficients(view: View, depth: int) -> list[float] | None:
            if view.key == variable.key:
                return [0, 1]
            if (number := constant_scalar(view)) is not None:
                return [number]
            node = view.value.producer
            if node is None or node.op not in ("add", "multiply") or node.function:
                return None
            if depth == self._max_depth or not view.is_whole:
                return None
            nodes.append(node)
            a = coefficients(node.operand(0), depth + 1)
            if a is None or (b := coefficients(node.operand(1), depth + 1)) is None:
                return None
            if node.op == "add":
                return list(map(sum, itertools.zip_longest(a, b, fillvalue=0)))
            product = [0.0] * (len(a) + len(b) - 1)
            for (i, x), (j, y) in itertools.product(enumerate(a), enumerate(b)):
                product[i + j] += x * y
            return product

        if found := coefficients(view, 0):
            yield {**bound, **{Op(node.op): node for node in nodes}, self._name: found}


def scaled(x: Pattern, factor: str) -> Pattern:
    """x times a number, or x divided by one. Either way, the name is bound to the factor."""
    return Either(Op("multiply", x, Number(factor)), Op("divide", x, Number(factor, inverted=True)))


def _all_match(
    patterns: Sequence[Pattern], views: Sequence[View | None], bound: Bindings
) -> Iterator[Bindings]:
    if not patterns:
        yield bound
    elif views[0] is not None:
        for extended in patterns[0].matches(views[0], bound):
            yield from _all_match(patterns[1:], views[1:], extended)
