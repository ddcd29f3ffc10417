"""Captured arrays, and the values that follow from them alone.

Both are looked up among those that other plans hold, so all plans share one copy of each, and of
whatever an engine has packed from it.
"""

from collections.abc import Hashable, Sequence
from weakref import WeakValueDictionary

from ferrule import _core
from ferrule._array.manipulation import unbroadcast
from ferrule._base.tracing import untraced
from ferrule._core import Array
from ferrule._graph.ir import Constant, Node, Value, View
from ferrule._graph.replay import Replay

_captured: WeakValueDictionary[Hashable, Constant] = WeakValueDictionary()
_derived: WeakValueDictionary[bytes | None, Constant] = WeakValueDictionary()


def captured_part(x: Array) -> tuple[Hashable, Array]:
    """Return a name for the memory that x reads, and an array of just that."""
    buffer = _core.storage_span(x)
    name = (x._storage, buffer._offset, buffer.size, x.dtype)
    distinct = unbroadcast(x)
    if distinct.size >= buffer.size:
        return name, buffer
    return (name, x._offset, distinct.shape, x._strides), distinct


def capture(name: Hashable, data: Array, *, is_weight: bool) -> Value:
    with untraced():
        constant = _captured.get(name)
        if constant is None or constant.watch.is_stale():
            constant = _captured[name] = Constant(data)
    value = Value(constant.buffer)
    value.constant, value.key, value.sources = constant, constant.key, data.size
    value.weight_sources = data.size if is_weight else 0
    return value


def evaluate(values: Sequence[Value], spare: int = 0) -> list[Constant]:
    """Put the data of values that have a key at hand.

    Return that of the last `spare` nodes too. While it is held, later calls need not compute it.
    """
    with untraced():
        nodes = _nodes_to_run(values)
        extras = [value for node in nodes[max(len(nodes) - spare, 0) :] for value in node.outputs]
        replay = Replay(nodes, kept=[*values, *extras])
        replay.run_all()
        if nodes:  # What a failed launch wrote would spoil every later call, if it were kept.
            for value in (*values, *extras):
                _core.wait_until_written(replay.buffer_of(value))

        def derive(value: Value) -> Constant:
            return _derived.setdefault(value.key, Constant(replay.buffer_of(value)))

        for value in values:
            value.constant = value.constant or derive(value)
        return [derive(value) for value in extras]


def read(view: View) -> Array:
    """The data of a view of a value that has a key. It must not be written."""
    evaluate([view.value])
    assert view.value.constant is not None
    return view.on(view.value.constant.buffer)


def number_in(view: View) -> float | None:
    """The one real float that fills the view, if it is known."""
    if not view.value.key or any(view.strides) or view.dtype.kind != "real floating":
        return None
    with untraced():
        return float(read(view.unbroadcast))


def _nodes_to_run(values: Sequence[Value]) -> list[Node]:
    """In an order in which they can run. A chain may be longer than Python can recurse."""
    order: dict[Node, None] = {}
    entered: set[Node] = set()
    pending: list[Value | Node] = list(values)
    while pending:
        item = pending.pop()
        if isinstance(item, Node):
            order[item] = None
            continue
        item.constant = item.constant or _derived.get(item.key)
        if item.constant is not None:
            item.constant.watch.rely_on_contents()
        elif item.producer is not None and item.producer not in entered:
            entered.add(item.producer)
            pending += [item.producer, *reversed(item.producer.reads)]
    return list(order)
