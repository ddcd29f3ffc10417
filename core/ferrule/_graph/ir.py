"""The graph IR, in SSA form: each value is written once, and read through strided views.

Reshapes, transposes, slices and broadcasts therefore need no nodes, however many are chained.
A node is an op of the op table, a custom op, a host step (a Python callback), or one of these:

    empty                    an uninitialized value
    update(window, source)   a copy of the window's base value, with the source written into it
    to_device(x)             x on the device of the output
    group(...)               nodes that an engine has selected, which `selection` hides from passes
    return(...)              the last node, whose inputs are the graph's outputs
"""

import hashlib
import itertools
import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ferrule import _core
from ferrule._array.arguments import Shape
from ferrule._array.manipulation import unbroadcast_shape
from ferrule._base.dtypes import int8, uint8
from ferrule._base.sizes import canonical, example, is_symbolic
from ferrule._core import Array, Device, DType, SymInt
from ferrule._graph.keys import exact

_serials = itertools.count()


def contiguous_strides(shape: Shape) -> Shape:
    """Row-major strides, with 0 on each axis of length 1, as View stores them."""
    strides, step = [], 1
    for length in reversed(shape):
        strides.append(step if length > 1 else 0)
        step *= length
    return tuple(strides[::-1])


class Constant:
    """The data of a constant value. Its guard tells plans when that has been written to."""

    def __init__(self, data: Array) -> None:
        self.data = data
        self.buffer = _core.storage_span(data)
        self.guard = _core.Constant(data)
        self.key = b"%d" % next(_serials)


class Value:
    """A contiguous array. With no producer, it is an argument or a constant."""

    __slots__ = (
        "buffer",
        "captured_size",
        "constant",
        "content_key",
        "is_dequantized",
        "name",
        "producer",
        "sizes",
        "users",
        "weight_size",
    )

    def __init__(self, like: Array, name: str | None = None) -> None:
        self.buffer = _core.placeholder(like.shape, like.dtype, like.device)
        self.name = name
        self.producer: Node | None = None
        self.users: dict[Node, None] = {}
        self.constant: Constant | None = None  # The data, once it is captured or folded.
        self.content_key: bytes | None = None  # Set only if it depends on no argument's data.
        self.sizes: dict[int | None, SymInt] = {}  # With that, the symbolic sizes it depends on.
        self.captured_size = 0  # How many captured elements it depends on, up to its own size.
        self.weight_size = 0  # The same, counting only arrays that existed before the trace.
        self.is_dequantized = False  # It is a constant that was widened from 8 bits or fewer.

    @property
    def is_static(self) -> bool:
        """Whether it depends on constants alone, and so is the same for every shape."""
        return self.content_key is not None and not any(map(is_symbolic, self.sizes.values()))

    @property
    def whole(self) -> "View":
        shape = self.buffer.shape
        return View(self, self.buffer.dtype, shape, contiguous_strides(shape), 0)


class View(NamedTuple):
    value: Value
    dtype: DType
    shape: Shape
    strides: Shape  # In elements, and 0 on an axis of length 1.
    offset: int  # In bytes.

    @classmethod
    def like(cls, x: Array, value: Value, start: int = 0) -> "View":
        """x's layout, as a view of a value that begins `start` bytes into x's storage."""
        shape = x.shape
        strides = tuple([step if n > 1 else 0 for n, step in zip(shape, x._strides, strict=True)])
        return cls(value, x.dtype, shape, strides, x._offset - start)

    def on(self, buffer: Array) -> Array:
        """Apply this view to an array that holds the value."""
        return _core.view(buffer, self.dtype, self.shape, self.strides, self.offset)

    @property
    def placeholder(self) -> Array:
        return self.on(self.value.buffer)

    @property
    def is_whole(self) -> bool:
        """Whether it is the value itself or a reshape of it."""
        buffer = self.value.buffer
        return (
            self.strides == contiguous_strides(self.shape)
            and self.dtype is buffer.dtype
            and math.prod(self.shape) == buffer.size
        )

    @property
    def layout(self) -> tuple[int, ...]:
        return *self.shape, *self.strides, self.offset

    @property
    def key(self) -> Hashable:
        """Equal only for views that are equal at every shape. A hash would specialize the view."""
        return self.value, self.dtype, canonical(self.layout)

    @property
    def unbroadcast(self) -> "View":
        """The view with its stride-0 axes set to length 1."""
        return self._replace(shape=unbroadcast_shape(self.shape, self.strides))


@dataclass(eq=False, slots=True)
class Node:
    op: str
    inputs: list[View | None]
    attrs: dict[str, Any]
    outputs: list[Value]
    location: str = ""  # Its source, in the user's code or model.
    function: Callable[..., object] | None = None  # The callback of a host step.
    fuses: tuple[str, ...] = ()  # The traced ops that were fused into it.
    part_of: str | None = None  # The op whose decomposition it belongs to.
    is_in_prologue: bool = False  # It runs once for each set of shapes, before the plan.
    is_removed: bool = False
    serial: int = field(default_factory=lambda: next(_serials))

    def __post_init__(self) -> None:
        for value in self.reads:
            value.users[self] = None
        for value in self.outputs:
            value.producer = self
        if not self.has_side_effect and all(value.content_key for value in self.reads):
            self._hash_contents()

    @property
    def reads(self) -> list[Value]:
        return [view.value for view in self.inputs if view is not None]

    @property
    def device(self) -> Device:
        return (self.outputs or self.reads)[0].buffer.device

    @property
    def callee(self) -> _core.Op[Any]:
        """The built-in or custom op that it calls."""
        return getattr(_core.ops, self.op, None) or self.device._plugin.custom_ops[self.op]

    @property
    def updates_input(self) -> bool:
        """Whether its result is its first input with some elements changed."""
        op: _core.Op[Any] | None = getattr(_core.ops, self.op, None)
        return self.op == "update" if op is None else op.updates_input

    @property
    def has_side_effect(self) -> bool:
        return self.function is not None or self.op == "return"

    @property
    def is_constant(self) -> bool:
        """Whether it depends on constants and shapes alone."""
        return bool(self.outputs and self.outputs[0].content_key)

    def operand(self, index: int) -> View:
        """An input that is not optional."""
        view = self.inputs[index]
        assert view is not None
        return view

    def _hash_contents(self) -> None:
        """Name each output by how it is computed, with each symbolic size at its example."""
        sizes = {key: size for value in self.reads for key, size in value.sizes.items()}

        def examples(numbers: Iterable[Any]) -> list[Any]:
            found = list(numbers)
            sizes.update([(size._id, size) for size in found if type(size) is SymInt])
            return list(map(example, found))

        call = [
            (self.op, list(self.attrs), *map(exact, examples(self.attrs.values()))),
            *[x and (x.value.content_key, x.dtype.name, examples(x.layout)) for x in self.inputs],
        ]
        captured_size = sum(value.captured_size for value in self.reads)
        weight_size = sum(value.weight_size for value in self.reads)
        for index, value in enumerate(self.outputs):
            output = value.buffer
            shape = examples(output.shape)
            text = f"{call}{index}{shape}{output.dtype.name}{output.device}".encode()
            value.content_key = hashlib.blake2b(text, digest_size=16).digest()
            value.sizes = sizes
            value.captured_size = min(captured_size, math.prod(shape))
            value.weight_size = min(weight_size, math.prod(shape))
            value.is_dequantized = any(
                x.is_dequantized or (x.buffer.dtype in (int8, uint8) and output.dtype.itemsize > 1)
                for x in self.reads
            )


@dataclass
class Graph:
    arguments: list[Value]
    nodes: list[Node]  # In topological order, with `return` last.

    def sweep(self, rewrite: Callable[[Node], Sequence[Node] | None]) -> None:
        """Visit each node in order. Any nodes that `rewrite` returns take its place."""
        nodes: list[Node] = []
        for node in self.nodes:
            if not node.is_removed:
                nodes += rewrite(node) or (node,)
        self.nodes = [node for node in nodes if not node.is_removed]

    def unlink(self) -> None:
        """Break reference cycles, so that constants are freed without garbage collection."""
        for node in self.nodes:
            for value in (*node.reads, *node.outputs):
                value.users.clear()
                value.producer = None


def replace(node: Node, values: Sequence[Value]) -> None:
    """Replace all uses of a node's outputs by values with the same bytes, and remove it."""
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
    """Remove a node, and any nodes that become dead as a result."""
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
    return not node.has_side_effect and not any(value.users for value in node.outputs)


def producers(values: Sequence[Value]) -> Iterator[Node]:
    return (value.producer for value in values if value.producer is not None)
