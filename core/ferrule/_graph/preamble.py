"""Splits off the nodes that depend on a KV cache's length, so that one plan serves many tokens.

Those nodes, the preamble, make masks and positions. They are few, and are planned again for each
token. The other nodes, the body, read their results as arguments. The body's plan is looked up by
the value of every size in it, so a poor split costs time but never changes a result.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from ferrule import _core
from ferrule._base.sizes import symbols_of
from ferrule._core import SymInt
from ferrule._graph.ir import Graph, Node, Value, View, contiguous_strides, producers
from ferrule._graph.kv_cache import growing_symbols
from ferrule._graph.traced_call import Result, TracedCall

_Grows = Callable[[Iterable[Any]], bool]


class Split(NamedTuple):
    """The preamble's `result_sizes` are the call's, its results' lengths, and the body's sizes.

    The body has none, so a call that returns the cache's length needs no plan for each length.
    """

    preamble: TracedCall
    body: TracedCall  # Its last arguments are the preamble's results.
    preamble_arguments: list[int]  # Positions among the whole call's arrays, as are the next.
    body_arguments: list[int]
    returned_sizes: int  # How many `result_sizes` the whole call has.


def split(call: TracedCall) -> Split | None:
    """None if nothing depends on the length, or if what does also depends on a cache's contents."""
    if not (growing := growing_symbols(call.caches.values(), call.parameters)):
        return None

    def grows(sizes: Iterable[Any]) -> bool:
        return not growing.isdisjoint(symbols_of(sizes))

    *nodes, last = call.graph.nodes
    resized = [node for node in nodes if _changes_size(node, grows)]
    shifted = [
        (node, index)
        for node in dict.fromkeys(nodes).keys() - resized
        for index, view in enumerate(node.inputs)
        if view and _moves(view, grows)
    ]
    sources = [node.operand(index).value for node, index in shifted]
    early = _with_ancestors([*resized, *producers(sources)])
    written = {call.parameters[index].value for index in call.written}
    read = {*sources, *(value for node in early for value in node.reads)}
    if not (early or shifted) or written & read or any(node.has_side_effect for node in early):
        return None

    shifted.sort(key=lambda place: (place[0].serial, place[1]))
    preamble = [*(node for node in nodes if node in early), *_copy_inputs(shifted)]
    body = [*(node for node in nodes if node not in early), last]
    call.graph.nodes = [*preamble, *body]
    return _as_calls(call, preamble, body)


def _changes_size(node: Node, grows: _Grows) -> bool:
    shapes = [x.shape for x in node.inputs if x] + [y.buffer.shape for y in node.outputs]
    return grows([*node.attrs.values(), *(n for shape in shapes for n in shape)]) or (
        node.op == "update" and _moves(node.operand(0), grows)
    )


def _moves(view: View, grows: _Grows) -> bool:
    return grows([*view.layout, *view.value.buffer.shape])


def _with_ancestors(pending: list[Node]) -> set[Node]:
    found: set[Node] = set()
    while pending:
        if (node := pending.pop()) not in found:
            found.add(node)
            pending += producers(node.reads)
    return found


def _copy_inputs(places: Iterable[tuple[Node, int]]) -> list[Node]:
    """Have each node read a copy of a view, such as `table[past : past + 1]`, that keeps moving."""
    copies: dict[Hashable, Node] = {}
    for node, index in places:
        view = node.operand(index)
        distinct = view.unbroadcast
        if distinct.key not in copies:
            like = _core.placeholder(distinct.shape, view.dtype, view.value.buffer.device)
            copies[distinct.key] = Node("copy", [distinct], {}, [Value(like)], node.location)
        (copy,) = copies[distinct.key].outputs
        node.inputs[index] = View(
            copy, view.dtype, view.shape, contiguous_strides(distinct.shape), 0
        )
        copy.users[node] = None
        if view.value not in node.reads:
            del view.value.users[node]
    return list(copies.values())


def _as_calls(call: TracedCall, preamble: list[Node], body: list[Node]) -> Split:
    made = {value for node in preamble for value in node.outputs}
    passed = list(dict.fromkeys(x for node in body for x in node.reads if x in made))
    for node in body:  # The prologue cannot read what is now an argument.
        if node.is_in_prologue and not made.isdisjoint(node.reads):
            node.is_in_prologue = False
            made.update(node.outputs)

    def arguments_of(nodes: list[Node]) -> list[int]:
        read = {value for node in nodes for value in node.reads}
        used = {*call.output_arguments} if nodes is body else set()
        return [at for at, x in enumerate(call.parameters) if x.value in read or at in used]

    def with_parameters(parameters: list[View], nodes: list[Node], **fields: Any) -> TracedCall:
        graph = Graph([view.value for view in parameters], nodes)
        return replace(call, graph=graph, parameters=parameters, **fields)

    early, late = arguments_of(preamble), arguments_of(body)
    position = {at: new for new, at in enumerate(late)}
    views = [value.whole for value in passed]
    body_call = with_parameters(
        [*(call.parameters[at] for at in late), *views],
        body,
        written=[position[at] for at in call.written],
        output_arguments=[None if at is None else position[at] for at in call.output_arguments],
        result_sizes=[],
    )
    sizes = {size._id: size for size in _sizes_in(body_call) if type(size) is SymInt}
    preamble_call = with_parameters(
        [call.parameters[at] for at in early],
        [*preamble, Node("return", list(views), {}, [])],
        written=[],
        output_arguments=[None] * len(passed),
        results=[Result(*output) for output in enumerate(views)],
        result_tree=[value.buffer for value in passed],
        result_sizes=[
            *call.result_sizes,
            *(n for view in views for n in view.shape),
            *sizes.values(),
        ],
    )
    return Split(preamble_call, body_call, early, late, len(call.result_sizes))


def _sizes_in(call: TracedCall) -> Iterator[Any]:
    views: list[View | None] = [*call.parameters, *(result.view for result in call.results)]
    for node in call.graph.nodes:
        yield from node.attrs.values()
        views += [*node.inputs, *(value.whole for value in node.outputs)]
    for view in filter(None, views):
        yield from (*view.layout, *view.value.buffer.shape)


def result_layouts(preamble: TracedCall, sizes: Sequence[int]) -> list[_core.Array]:
    """Placeholders for the preamble's results, from its `result_sizes` after the call's."""
    lengths = iter(sizes)
    return [
        _core.placeholder(
            tuple([next(lengths) for _ in view.shape]), view.dtype, view.value.buffer.device
        )
        for _, view in preamble.results
    ]
