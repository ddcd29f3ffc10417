"""KV caches in a trace, and the pass that makes attention over one independent of its length.

A cache is a buffer that the function writes in place. Its keys grow by a few at each call, and an
`sdpa` that read just those would need a new plan each time. So it reads a longer window, which
changes seldom, and gets the number of valid keys as a tensor.
"""

from collections.abc import Iterable, Mapping

from ferrule import _core
from ferrule._array.arguments import with_length
from ferrule._array.creation import full
from ferrule._array.manipulation import broadcast_to, unbroadcast
from ferrule._base import tracing
from ferrule._base.dtypes import int64
from ferrule._base.sizes import canonical, example, symbols_of
from ferrule._core import Array, ops
from ferrule._graph.ir import Graph, Node, Value, View, replace
from ferrule._graph.layouts import are_equal
from ferrule._graph.trace import CacheWindow, Trace


def declare_cache(buffer: Array, axis: int, added: int, length: int, visible: int) -> None:
    """Say that a buffer now has `length` keys along an axis, of which `added` are new.

    Attention may read `visible` of them instead. Those must be finite, and more than `length`.
    """
    if isinstance(trace := tracing.state.trace, Trace):
        trace.caches[trace.value_of(buffer)] = CacheWindow(axis, added, length, visible)


def growing_symbols(caches: Iterable[CacheWindow], arguments: Iterable[View]) -> frozenset[int]:
    """The symbols that are likely to change at each token. No result depends on this guess."""
    lengths = {n._id: n for view in arguments for n in view.shape if type(n) is _core.SymInt}
    found: set[int] = set()
    for cache in caches:
        alike = [n for n in lengths.values() if example(n) == example(cache.length)]
        found |= symbols_of([cache.length, *alike]) - symbols_of([cache.added])
    return frozenset(found)


def round_cache_lengths(graph: Graph, caches: Mapping[Value, CacheWindow]) -> None:
    def rewrite(node: Node) -> list[Node] | None:
        if node.op != "sdpa" or node.function is not None:
            return None
        sources = [_before_cast(node.operand(index)) for index in (1, 2)]
        keys, values = (_window_read_by(view, caches) for view in sources)
        if keys is None or values is None:
            return None
        trace = Trace()
        with tracing.tracing(trace):
            result = trace.value_of(_over_visible_keys(node, sources, keys, values, trace))
        for part in trace.nodes:
            part.location, part.serial = node.location, node.serial
        trace.nodes[-1].fuses = node.fuses
        replace(node, [result])
        return trace.nodes

    if caches:
        graph.sweep(rewrite)


def _before_cast(view: View) -> View:
    """The elements that were cast to give the view, if its axes are the cast's, or else itself."""
    if (cast := view.value.producer) is None or cast.op != "cast":
        return view
    result, source = view.value.whole, cast.operand(0)
    steps = {
        canonical([length, step]): source_step
        for length, step, source_step in zip(
            result.shape, result.strides, source.strides, strict=True
        )
    }
    axes = [canonical(axis) for axis in zip(view.shape, view.strides, strict=True)]
    if view.dtype is not result.dtype or view.offset != 0 or not steps.keys() >= set(axes):
        return view
    return source._replace(shape=view.shape, strides=tuple([steps[axis] for axis in axes]))


def _window_read_by(view: View, caches: Mapping[Value, CacheWindow]) -> CacheWindow | None:
    """The cache whose valid keys, from the first on, are axis 2 of the view."""
    if (cache := caches.get(view.value)) is None or view.dtype is not view.value.buffer.dtype:
        return None
    buffer = view.value.buffer
    step = buffer._strides[cache.axis]
    span = step * buffer.shape[cache.axis]
    is_window = (
        are_equal([view.shape[2]], [cache.length])
        and view.strides[2] == step
        and view.offset // view.dtype.itemsize % span == 0
    )
    return cache if is_window else None


def _over_visible_keys(
    node: Node, sources: Iterable[View], keys: CacheWindow, values: CacheWindow, trace: Trace
) -> Array:
    q, k, v = map(trace.placeholder_for, (node.operand(0), *sources))
    bias, keep, lengths = (view and trace.placeholder_for(view) for view in node.inputs[3:])
    length, visible = keys.length, min(keys.visible, values.visible)

    def widened(x: Array) -> Array:
        window = _core.as_strided(x, with_length(x.shape, 2, visible), x._strides, 0)
        return _core.cast(window, q.dtype)

    def padded(mask: Array | None) -> Array | None:
        if mask is None:
            return None
        distinct = unbroadcast(mask)
        result = full((*distinct.shape[:3], visible), False, dtype=mask.dtype, device=mask.device)
        result[..., :length] = distinct
        return broadcast_to(result, (*mask.shape[:3], visible))

    if lengths is None:
        lengths = full(q.shape[:1], length, dtype=int64, device=q.device)
    else:
        lengths = ops.minimum(lengths, length)
    return ops.sdpa(q, widened(k), widened(v), padded(bias), padded(keep), lengths, **node.attrs)
