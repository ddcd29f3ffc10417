"""The graph: nodes write values, each value once, and read them through strided views.

Reshapes, transposes, slices and broadcasts are therefore no nodes, however many are chained.
Besides the op layer's ops, a node can be a host step or one of these:

    empty                    a value whose elements are not set
    update(window, source)   the window's whole value, with the source in place of the window
    to_device(x)             x on the device of the output
    return(...)              the last node, which reads the values that outlive the graph
"""

import hashlib
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ferrule import _core
from ferrule._array.arguments import Shape
from ferrule._array.manipulation import unbroadcast_shape
from ferrule._base import caches
from ferrule._core import Array, Device, DType

_serials = itertools.count()


@caches.lru_cache(1024)
def row_major(shape: Shape) -> Shape:
    """The strides of an array without gaps, in the form that View keeps them."""
    return tuple([math.prod(shape[axis + 1 :]) if n > 1 else 0 for axis, n in enumerate(shape)])


class Constant:
    """The data of a value that no argument goes into."""

    def __init__(self, data: Array) -> None:
        self.data = data
        self.buffer = _core.storage_span(data)
        self.watch = _core.Constant(data)
        self.key = b"%d" % next(_serials)


class Value:
    """A row-major array without gaps. With no producer, it is an argument or a constant."""

    __slots__ = (
        "buffer",
        "constant",
        "key",
        "name",
        "producer",
        "sources",
        "users",
        "weight_sources",
    )

    def __init__(self, like: Array, name: str | None = None) -> None:
        self.buffer = _core.placeholder(like.shape, like.dtype, like.device)
        self.name = name
        self.producer: Node | None = None
        self.users: dict[Node, None] = {}
        self.constant: Constant | None = None  # The data, once it is at hand.
        self.key: bytes | None = None  # Names the contents, if only constants go into them.
        self.sources = 0  # How many captured elements go into them, up to its own size.
        self.weight_sources = 0  # The same, of those arrays alone that existed before the trace.

    @property
    def whole(self) -> "View":
        return View(self, self.buffer.dtype, self.buffer.shape, row_major(self.buffer.shape), 0)


class View(NamedTuple):
    value: Value
    dtype: DType
    shape: Shape
    strides: Shape  # In elements, and 0 on an axis of length 1.
    offset: int  # In bytes.

    @classmethod
    def like(cls, x: Array, value: Value, start: int = 0) -> "View":
        """The view that x is of a buffer which begins `start` bytes into its storage."""
        shape = x.shape
        strides = tuple([step if n > 1 else 0 for n, step in zip(shape, x._strides, strict=True)])
        return cls(value, x.dtype, shape, strides, x._offset - start)

    def on(self, buffer: Array) -> Array:
        """The same view of an array that holds the value."""
        return _core.view(buffer, self.dtype, self.shape, self.strides, self.offset)

    @property
    def placeholder(self) -> Array:
        return self.on(self.value.buffer)

    @property
    def is_whole(self) -> bool:
        """Whether it has every element of the value, in order: whether it at most reshapes."""
        buffer = self.value.buffer
        return (
            self.strides == row_major(self.shape)
            and self.dtype is buffer.dtype
            and math.prod(self.shape) == buffer.size
        )

    @property
    def unbroadcast(self) -> "View":
        """Without what broadcasting adds."""
        return self._replace(shape=unbroadcast_shape(self.shape, self.strides))


@dataclass(eq=False, slots=True)
class Node:
    op: str
    inputs: list[View | None]
    attrs: dict[str, Any]
    outputs: list[Value]
    place: str = ""  # Where in the user's code or model it comes from.
    function: Callable[..., object] | None = None  # That of a host step.
    fuses: tuple[str, ...] = ()  # The traced ops that it stands for, if those were several.
    part_of: str | None = None  # The op whose decomposition it belongs to.
    is_removed: bool = False
    serial: int = field(default_factory=lambda: next(_serials))

    def __post_init__(self) -> None:
        for value in self.reads:
            value.users[self] = None
        for value in self.outputs:
            value.producer = self
        if not self.has_effect and all(value.key for value in self.reads):
            self._name_contents()

    @property
    def reads(self) -> list[Value]:
        return [view.value for view in self.inputs if view is not None]

    @property
    def device(self) -> Device:
        return (self.outputs or self.reads)[0].buffer.device

    @property
    def callee(self) -> _core.Op[Any]:
        """The op of the op layer, or of the device's plugin, that it calls."""
        return getattr(_core.ops, self.op, None) or self.device._plugin.custom_ops[self.op]

    @property
    def updates_input(self) -> bool:
        """Whether its result is its first input with some elements changed."""
        op: _core.Op[Any] | None = getattr(_core.ops, self.op, None)
        return self.op == "update" if op is None else op.updates_input

    @property
    def has_effect(self) -> bool:
        return self.function is not None or self.op == "return"

    @property
    def is_constant(self) -> bool:
        return bool(self.outputs and self.outputs[0].key)

    def operand(self, index: int) -> View:
        """An input that is not optional."""
        view = self.inputs[index]
        assert view is not None
        return view

    def _name_contents(self) -> None:
        operands = [view and (view.value.key, view.dtype.name, view[2:]) for view in self.inputs]
        sources = sum(value.sources for value in self.reads)
        weight_sources = sum(value.weight_sources for value in self.reads)
        for index, value in enumerate(self.outputs):
            made = value.buffer
            recipe = (self.op, self.attrs, operands, index, made.shape, made.dtype.name)
            value.key = hashlib.blake2b(f"{recipe}{made.device}".encode(), digest_size=16).digest()
            value.sources = min(sources, made.size)
            value.weight_sources = min(weight_sources, made.size)


@dataclass
class Graph:
    arguments: list[Value]
    nodes: list[Node]  # Each after those whose outputs it reads, and `return` last.

    def sweep(self, rewrite: Callable[[Node], Sequence[Node] | None]) -> None:
        """Visit each node in order. Any nodes that `rewrite` returns take its place."""
        nodes: list[Node] = []
        for node in self.nodes:
            if not node.is_removed:
                nodes += rewrite(node) or (node,)
        self.nodes = [node for node in nodes if not node.is_removed]

    def unlink(self) -> None:
        """Break the cycles of references, so that constants are freed without the collector."""
        for node in self.nodes:
            for value in (*node.reads, *node.outputs):
                value.users.clear()
                value.producer = None


def replace(node: Node, values: Sequence[Value]) -> None:
    """Remove a node, whose users go on to read these values, which hold the same bytes."""
    for old, new in zip(node.outputs, values, strict=True):
        for user in old.users:
            user.inputs = [
                view._replace(value=new) if view is not None and view.value is old else view
                for view in user.inputs
            ]
        new.users |= old.users
        old.users.clear()
    remove(node)


def remove(node: Node) -> None:
    """Remove a node, and all that only it needed."""
    pending = [node]
    while pending:
        node = pending.pop()
        node.is_removed = True
        for value in node.outputs:
            value.producer = None
        for value in node.reads:
            value.users.pop(node, None)
            if value.producer is not None and is_dead(value.producer):
                pending.append(value.producer)


def is_dead(node: Node) -> bool:
    return not node.has_effect and not any(value.users for value in node.outputs)


def producers(values: Sequence[Value]) -> Iterator[Node]:
    return (value.producer for value in values if value.producer is not None)
