"""Captured constants, and the folded constants that are computed from them alone.

Both are interned in weak tables, so all plans share one copy of each, and of any packed form that
an engine has made of it.
"""

from collections.abc import Hashable, Sequence
from weakref import WeakValueDictionary

from ferrule import _core
from ferrule._array.manipulation import unbroadcast
from ferrule._base.sizes import is_symbolic
from ferrule._base.tracing import untraced
from ferrule._core import Array
from ferrule._graph.ir import Constant, Node, Value, View
from ferrule._graph.native import Builder

_captured: WeakValueDictionary[Hashable, Constant] = WeakValueDictionary()
_folded: WeakValueDictionary[bytes | None, Constant] = WeakValueDictionary()


def captured_part(x: Array) -> tuple[Hashable, Array]:
    """Return a key for the memory that x reads, and an array of just that memory."""
    buffer = _core.storage_span(x)
    key = (x._storage, buffer._offset, buffer.size, x.dtype)
    distinct = unbroadcast(x)
    if distinct.size >= buffer.size:
        return key, buffer
    return (key, x._offset, distinct.shape, x._strides), distinct


def capture(key: Hashable, data: Array, *, is_weight: bool) -> Value:
    with untraced():
        constant = _captured.get(key)
        if constant is None or constant.guard.is_stale():
            constant = _captured[key] = Constant(data)
    value = Value(constant.buffer)
    value.constant, value.content_key, value.captured_size = constant, constant.key, data.size
    value.weight_size = data.size if is_weight else 0
    return value


def evaluate(values: Sequence[Value], keep_last: int = 0) -> list[Constant]:
    """Compute these constant values, and store each result in its value's `constant`.

    Return the outputs of the last `keep_last` nodes that ran. While the caller holds those, later
    calls need not compute them again. Any symbolic size that a value depends on is specialized.
    """
    for value in values:
        for size in value.sizes.values():
            int(size)
    with untraced():
        nodes = _nodes_to_run(values)
        last_nodes = nodes[max(len(nodes) - keep_last, 0) :]
        extras = [value for node in last_nodes for value in node.outputs]
        wanted = [value for value in (*values, *extras) if value.constant is None]
        if not wanted:
            return []
        builder = Builder(None)
        builder.native.set_prologue([builder.add_node(node) for node in nodes])
        results = builder.native.evaluate([value.buffer for value in wanted])
    interned = {
        value: _folded.setdefault(value.content_key, Constant(data))
        for value, data in zip(wanted, results, strict=True)
    }
    for value in values:
        value.constant = value.constant or interned[value]
    return [value.constant or interned[value] for value in extras]


def read(view: View) -> Array:
    """The data of a view of a constant value. It must not be written."""
    evaluate([view.value])
    assert view.value.constant is not None
    return view.on(view.value.constant.buffer)


def constant_scalar(view: View) -> float | None:
    """The view's value if it is a broadcast, constant, real float scalar. Otherwise None."""
    if not view.value.is_static or any(view.strides) or view.dtype.kind != "real floating":
        return None
    if is_symbolic(view.offset):
        return None
    with untraced():
        return float(read(view._replace(shape=(), strides=())))


def _nodes_to_run(values: Sequence[Value]) -> list[Node]:
    """In topological order. It is iterative, since a chain may exceed the recursion limit."""
    order: dict[Node, None] = {}
    entered: set[Node] = set()
    pending: list[Value | Node] = list(values)
    while pending:
        item = pending.pop()
        if isinstance(item, Node):
            order[item] = None
            continue
        item.constant = item.constant or _folded.get(item.content_key)
        if item.constant is not None:
            item.constant.guard.rely_on_contents()
        elif item.producer is not None and item.producer not in entered:
            entered.add(item.producer)
            pending += [item.producer, *reversed(item.producer.reads)]
    return list(order)
