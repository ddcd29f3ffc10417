"""Asks a device how it would run a node: by its engine, a kernel, a decomposition or fallback."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from ferrule import _core
from ferrule._graph.ir import Node
from ferrule._graph.native import NOT_OPS, Builder

_guarded: ContextVar[tuple[_core.ShapeEnv | None, Builder | None]] = ContextVar(
    "guarded", default=(None, None)
)


@contextmanager
def guarding(env: _core.ShapeEnv | None, builder: Builder) -> Iterator[None]:
    """A device is asked about the traced shapes. Make its answers guards of the builder's graph."""
    token = _guarded.set((env, builder if env else None))
    try:
        yield
    finally:
        _guarded.reset(token)


def is_op(node: Node) -> bool:
    """Whether it is a built-in or custom op, which a kernel or an engine could run."""
    return node.function is None and node.op not in NOT_OPS


def is_offered(node: Node) -> bool:
    """Whether the engine of the node's device has declared its op, dtypes and attributes."""
    return is_op(node) and _query(node).is_offered(0)


def is_claimed(node: Node) -> bool:
    """Whether the engine of the node's device would run it."""
    if not is_op(node) or node.device._plugin.engine_name is None:
        return False
    query = _query(node)
    return _guard(query, by_engine=True, answer=query.is_claimed(0))


def route(node: Node) -> str:
    """How dispatch would run an op or an update: kernel, decomposition or fallback.

    Only the first is guarded, since telling the others apart at a new shape would run Python.
    """
    query = _query(node)
    found = query.route(0)
    _guard(query, by_engine=False, answer=found == "kernel")
    return found


def has_kernel(node: Node) -> bool:
    """Quicker than `route` for an op that the plugin lacks, whose decomposition it does not run."""
    return bool(node.device._plugin.kernel_dtypes(node.callee)) and route(node) == "kernel"


def _query(node: Node) -> _core.SymbolicGraph:
    builder = Builder(_guarded.get()[0])
    builder.add_node(node)
    return builder.native.graph


def _guard(query: _core.SymbolicGraph, *, by_engine: bool, answer: bool) -> bool:
    if builder := _guarded.get()[1]:
        builder.native.add_device_guard(query, by_engine, answer)
    return answer
