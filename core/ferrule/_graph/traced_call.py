"""Traces one call of a user's function into a graph."""

import inspect
import linecache
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from ferrule import _core
from ferrule._base.errors import TraceError
from ferrule._base.tracing import is_ours, tracing
from ferrule._core import Array
from ferrule._graph import pytree
from ferrule._graph.interpreter import internal_copy
from ferrule._graph.ir import Graph, Node, Value, View
from ferrule._graph.trace import Trace


class Result(NamedTuple):
    output: int  # The graph output that it is a view of.
    view: View


@dataclass
class TracedCall:
    """The graph's outputs are the inputs of `return`: one for each storage that is handed back."""

    graph: Graph
    parameters: list[View]  # Each array argument, as a view of its value.
    written: list[int]  # The indices of the arguments that it mutates.
    output_arguments: list[int | None]  # For each output, the argument that it aliases, if any.
    results: list[Result]
    result_tree: object
    captured: list[Value]
    static_sizes: dict[int, int]  # By id, the bytes of large leaves that are not arrays.


def trace_call(
    function: Callable[..., object], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> TracedCall:
    trace = Trace()
    try:
        return _trace_call(trace, function, args, kwargs)
    except BaseException:
        Graph([], trace.nodes).unlink()
        raise


def _trace_call(
    trace: Trace, function: Callable[..., object], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> TracedCall:
    parameters = [_parameter(name, x) for name, x in _named_arrays(function, args, kwargs)]
    placeholders = [trace.placeholder_for(view) for view in parameters]
    call = pytree.rebuilt((args, kwargs), iter(placeholders))
    before = _snapshot(call)
    try:
        with tracing(trace):
            result_tree = function(*call[0], **call[1])
            returned = [
                x if x._is_placeholder else internal_copy(x) for _, x in pytree.leaves(result_tree)
            ]
    except TraceError as error:
        raise _with_source_line(error) from None
    if _snapshot(call) != before:
        raise TraceError(
            "a compiled function cannot change the lists, dicts or dataclasses that it is given; "
            "return new ones, or write into their arrays, as in `params['w'][...] = new`"
        )

    written = [
        i for i, x in enumerate(placeholders) if trace.value_of(x) is not parameters[i].value
    ]
    outputs = {x._storage: x for x in [*(placeholders[i] for i in written), *returned]}
    last = Node("return", [trace.value_of(x).whole for x in outputs.values()], {}, [])
    output_at = {storage: index for index, storage in enumerate(outputs)}
    argument_at = {x._storage: index for index, x in enumerate(placeholders)}
    return TracedCall(
        Graph([view.value for view in parameters], [*trace.nodes, last]),
        parameters,
        written,
        [argument_at.get(storage) for storage in outputs],
        [Result(output_at[x._storage], trace.view_of(x)) for x in returned],
        result_tree,
        list(trace.captured.values()),
        pytree.static_sizes([*args, *kwargs.values(), result_tree]),
    )


def _parameter(name: str, x: Array) -> View:
    buffer = _core.storage_span(x)
    return View.like(x, Value(buffer, name), buffer._offset)


def _named_arrays(
    function: Callable[..., object], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> list[tuple[str, Array]]:
    try:
        declared = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        declared = []
    names = [p.name for p in declared if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    names += [f"arg{index}" for index in range(len(names), len(args))]
    given = [*zip(names, args, strict=False), *kwargs.items()]
    return [leaf for name, tree in given for leaf in pytree.leaves(tree, name)]


def _snapshot(tree: object) -> object:
    arrays: list[Array] = []
    return pytree.signature(tree, arrays), [(x._storage, x._offset) for x in arrays]


def _with_source_line(error: TraceError) -> TraceError:
    stack = [entry for entry in traceback.walk_tb(error.__traceback__) if not is_ours(entry[0])]
    if stack:
        frame, line = stack[-1]
        file = frame.f_code.co_filename
        source = linecache.getline(file, line, frame.f_globals).strip()
        place = f'File "{file}", line {line}, in {frame.f_code.co_name}'
        error.args = (f"{error}\n  {place}\n    {source}".rstrip(),)
    return error
