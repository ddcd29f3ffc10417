"""Rewrites a model's graph so that it updates its KV caches in place.

A state input is a cache if one node extends it into the state output, and others read only its
shape. Any other state input is carried: each run's output becomes the next run's input.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from ferrule._array.arguments import checked_axis
from ferrule._array.manipulation import slice_axis
from ferrule._base.errors import ArgumentError, DTypeError
from ferrule._core import Array
from ferrule.onnx._ir import Graph, Node, Value
from ferrule.onnx._ops.kv_cache import Cache
from ferrule.onnx._registry import Converter

# The starts of the usual names of a state's outputs, each with those of its inputs.
_PREFIXES = {"present.": ("past_key_values.", "past."), "present": ("past",)}


class Caches(NamedTuple):
    """The last input of the rewritten graph. The integers are as in `Cache`."""

    buffers: tuple[Array, ...]
    length: int
    added: int
    visible: int


class CacheInfo(NamedTuple):
    past: Value
    axis: int  # Of the sequence.
    is_scattered: bool  # The model sees all of it, and the caller says where each run writes.
    is_circular: bool


class StatefulGraph(NamedTuple):
    """`graph` takes the model's other inputs, the carried ones and a `Caches`.

    It gives the model's other outputs, the carried ones, and then the present value of each cache,
    which only keeps its node alive.
    """

    graph: Graph
    inputs: list[Value]
    outputs: list[str]
    carried: list[Value]
    caches: list[CacheInfo]


def state_pairs(
    given: Mapping[str, str] | None, inputs: Sequence[str], outputs: Sequence[str]
) -> dict[str, str]:
    """The input that each output of the state feeds: as given, or else by the usual names."""
    if given is None:
        pairs = {
            output: name
            for output in outputs
            for prefix, others in _PREFIXES.items()
            for other in others
            if output.startswith(prefix) and (name := other + output[len(prefix) :]) in inputs
        }
        if not pairs:
            raise ArgumentError(
                "with_state: the model has no output 'present.NAME' with an input "
                "'past_key_values.NAME'; say which output feeds which input, as in "
                "state={'output': 'input'}"
            )
        return pairs
    if not isinstance(given, Mapping) or not given:
        raise DTypeError(f"with_state: state must be a dict of inputs by output, not {given!r}")
    for role, names, known in (("output", given, outputs), ("input", given.values(), inputs)):
        if unknown := [name for name in names if name not in known]:
            raise ArgumentError(
                f"with_state: state names the {role} {unknown[0]!r}, but the model's {role}s are "
                f"{', '.join(map(repr, known))}"
            )
    if len(set(given.values())) < len(given):
        raise ArgumentError("with_state: two outputs cannot feed one input")
    return dict(given)


def with_caches(
    graph: Graph, output_names: Sequence[str], pairs: Mapping[str, str]
) -> StatefulGraph:
    inputs = {value.name: value for value in graph.inputs}
    outputs = dict(zip(output_names, graph.outputs, strict=True))
    presents = {inputs[name]: outputs[output] for output, name in pairs.items()}
    for past, present in presents.items():
        _check_pair(past, present)

    readers = defaultdict[Value, list[Node]](list)
    for node in graph.nodes:
        for value in node.reads:
            readers[value].append(node)
    producers = {value: node for node in graph.nodes for value in node.produces}
    state, caches = Value("caches"), list[CacheInfo]()
    extended = defaultdict[Node, dict[int, int]](dict)  # For each, the cache at each input.
    views = []
    for past, present in presents.items():
        while present in producers and producers[present].op_type == "Identity":
            present = producers[present].reads[0]
        data_readers = [x for x in readers[past] if not x.converter.reads_shape_only]
        if data_readers != [producers.get(present)] or past in graph.outputs:
            continue
        (writer,) = data_readers
        if past not in writer.inputs or (info := _cache_info(writer, past, present)) is None:
            continue
        extended[writer][writer.inputs.index(past)] = len(caches)
        view = Converter(partial(_past_of, len(caches), info))
        views.append(Node("Slice", f"the cache {past.name!r}", view, [state], [past], {}, {}))
        caches.append(info)

    nodes = [_in_place(x, extended[x], state, caches) if x in extended else x for x in graph.nodes]
    cached = [info.past for info in caches]
    carried = [past for past in presents if past not in cached]
    others = [value for value in graph.inputs if value not in presents]
    names = [name for name in output_names if name not in pairs]
    results = [*map(outputs.__getitem__, names), *(presents[x] for x in (*carried, *cached))]
    rewritten = Graph([*others, *carried, state], [*views, *nodes], results)
    return StatefulGraph(rewritten, others, names, carried, caches)


def _check_pair(past: Value, present: Value) -> None:
    if past.shape is None or past.dtype is None:
        raise ArgumentError(f"with_state: the model declares no shape for the input {past.name!r}")
    if present.dtype not in (None, past.dtype):
        raise DTypeError(
            f"with_state: the output {present.name!r} is {present.dtype}, so it cannot feed the "
            f"input {past.name!r}, which is {past.dtype}"
        )


def _cache_info(node: Node, past: Value, present: Value) -> CacheInfo | None:
    """None unless the node makes `present` by extending `past`."""
    output = node.converter.caches.get(node.inputs.index(past))
    if output != node.outputs.index(present) or (
        node.op_type == "Concat" and len(node.inputs) != 2
    ):
        return None
    assert past.shape is not None
    axis = checked_axis(node.label, node.attributes.get("axis", -2), len(past.shape))
    is_scattered = node.op_type == "TensorScatter"
    return CacheInfo(past, axis, is_scattered, node.attributes.get("mode") == "circular")


def _in_place(
    node: Node, positions: Mapping[int, int], state: Value, caches: Sequence[CacheInfo]
) -> Node:
    """The node keeps its dtype, since a cast would copy the cache."""
    old = node.converter
    converter = replace(
        old,
        function=partial(_call_with_caches, old.function, positions, caches),
        attributes_of=old.attributes_of or old.function,
        precision="declared",
    )
    inputs = [state if at in positions else value for at, value in enumerate(node.inputs)]
    return replace(node, converter=converter, inputs=inputs)


def _past_of(position: int, info: CacheInfo, state: Caches) -> Array:
    buffer = state.buffers[position]
    return buffer if info.is_scattered else slice_axis(buffer, info.axis, slice(state.length))


def _call_with_caches(
    function: Callable[..., Any],
    positions: Mapping[int, int],
    caches: Sequence[CacheInfo],
    /,
    *inputs: Any,
    **attributes: Any,
) -> Any:
    given = list(inputs)
    for at, position in positions.items():
        buffers, *lengths = given[at]
        given[at] = Cache(position, buffers[position], caches[position].axis, *lengths)
    return function(*given, **attributes)
