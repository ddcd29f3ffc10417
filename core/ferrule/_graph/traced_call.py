"""Traces one call of a user's function into a graph."""

import enum
import inspect
import linecache
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ferrule import _core
from ferrule._base.errors import TraceError
from ferrule._base.tracing import is_ours, labelled, tracing
from ferrule._core import Array, Device, DType, SymInt
from ferrule._graph import pytree
from ferrule._graph.dynamic import Dynamic, Size
from ferrule._graph.ir import Graph, Node, Value, View
from ferrule._graph.printing import printable
from ferrule._graph.trace import CacheWindow, Trace

# A result of any other type may hold a symbolic size where no plan could replace it.
_NUMBERS = (int, float, complex, np.number, np.bool_)
_PLAIN_LEAVES = (Array, Device, DType, *_NUMBERS, str, bytes, enum.Enum, type, type(None))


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
    env: _core.ShapeEnv | None  # If there are dynamic axes.
    result_sizes: list[SymInt]
    size_type: type[int]
    caches: dict[Value, CacheWindow]

    def close(self) -> None:
        """Call it once the graph is lowered, or is not needed."""
        self.graph.unlink()
        if self.env is not None:
            self.env.freeze()


def trace_call(
    function: Callable[..., object],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    dynamic: Dynamic | None = None,
) -> TracedCall:
    trace, env = Trace(), _core.ShapeEnv() if dynamic else None
    try:
        return _trace_call(trace, function, (args, kwargs), dynamic, env)
    except BaseException:
        Graph([], trace.nodes).unlink()
        if env is not None:
            env.freeze()
        raise


def _trace_call(
    trace: Trace,
    function: Callable[..., object],
    call: tuple[tuple[Any, ...], dict[str, Any]],
    dynamic: Dynamic | None,
    env: _core.ShapeEnv | None,
) -> TracedCall:
    args, kwargs = call
    leaves = _named_leaves(function, args, kwargs)
    arrays = [(name, x) for name, x in leaves if type(x) is Array]
    if dynamic is not None and env is not None:
        arrays = [
            (
                name,
                env.add_argument(printable(name), x, {n: printable(axes[n] or "") for n in axes}),
            )
            for (name, x), axes in zip(arrays, dynamic.axes_of(arrays), strict=True)
        ]
        integers = [
            env.add_integer(printable(name), int(n)) for name, n in leaves if type(n) is Size
        ]
        call = pytree.rebuilt(call, iter(integers), Size)
    parameters = [_parameter(name, x) for name, x in arrays]
    placeholders = [trace.placeholder_for(view) for view in parameters]
    call = pytree.rebuilt(call, iter(placeholders))
    before = _snapshot(call)
    try:
        with tracing(trace):
            result_tree = function(*call[0], **call[1])
            returned = [
                x if x._is_placeholder else _internal_copy(x) for _, x in pytree.leaves(result_tree)
            ]
    except TraceError as error:
        raise _with_source_line(error) from None
    if _snapshot(call) != before:
        raise TraceError(
            "a compiled function cannot change the lists, dicts or dataclasses that it is given; "
            "return new ones, or write into their arrays, as in `params['w'][...] = new`"
        )

    result_leaves = [leaf for _, leaf in pytree.all_leaves(result_tree)]
    if env is not None and not all(isinstance(leaf, _PLAIN_LEAVES) for leaf in result_leaves):
        with labelled("a result that is neither an array, a number nor a container of them"):
            env.specialize_all()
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
        env,
        [leaf for leaf in result_leaves if type(leaf) is SymInt],
        dynamic.size_type if dynamic else int,
        trace.caches,
    )


def _internal_copy(x: Array) -> Array:
    """A copy that the compiler inserts, which therefore must not count as fallback."""
    if _core.has_copy_kernel(x):
        return _core.contiguous_copy(x)
    return _core.copy_to_device(x, x.device)


def _parameter(name: str, x: Array) -> View:
    buffer = _core.storage_span(x)
    return View.like(x, Value(buffer, name), buffer._offset)


def _named_leaves(
    function: Callable[..., object], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> list[tuple[str, Any]]:
    try:
        declared = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        declared = []
    names = [p.name for p in declared if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    rest = next((p.name for p in declared if p.kind is p.VAR_POSITIONAL), None)
    extra = range(len(args) - len(names))
    names += [f"{rest}.{n}" if rest else f"arg{len(names) + n}" for n in extra]
    given = [*zip(names, args, strict=False), *kwargs.items()]
    return [leaf for name, tree in given for leaf in pytree.all_leaves(tree, name)]


def _snapshot(call: tuple[tuple[Any, ...], dict[str, Any]]) -> object:
    views = [(x._storage, x._offset, x.shape, x._strides) for _, x in pytree.leaves(call)]
    return pytree.family_signature(*call, SymInt), views


def _with_source_line(error: TraceError) -> TraceError:
    stack = [entry for entry in traceback.walk_tb(error.__traceback__) if not is_ours(entry[0])]
    if stack:
        frame, line = stack[-1]
        file = frame.f_code.co_filename
        source = linecache.getline(file, line, frame.f_globals).strip()
        place = f'File "{file}", line {line}, in {frame.f_code.co_name}'
        error.args = (f"{error}\n  {place}\n    {source}".rstrip(),)
    return error
