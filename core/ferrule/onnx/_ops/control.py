"""If, Loop and Scan. They run outside the plans, and each of their bodies has plans of its own."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ferrule._array.creation import full, zeros
from ferrule._array.manipulation import flip, moveaxis, pad, stack
from ferrule._core import Array
from ferrule._errors import ArgumentError
from ferrule.onnx._ir import Data, Value
from ferrule.onnx._limits import checked_size
from ferrule.onnx._ops.common import Ints, scalar
from ferrule.onnx._registry import converter

_CONTROL_FLOW = "it is control flow"


class Body(NamedTuple):
    """A subgraph, with the values of the graphs around it."""

    run: Callable[..., list[Any]]
    outputs: Sequence[Value]


class _Collected:
    """The results that a body gives anew in each round, which come after those it carries over."""

    def __init__(self, body: Body, carried: int) -> None:
        self._outputs = body.outputs[carried:]
        self._rounds: list[Sequence[Array]] = []

    def add(self, results: Sequence[Array]) -> None:
        self._rounds.append(results)
        for x in results:
            checked_size((len(self._rounds), *x.shape), x.dtype)

    def stacked(self) -> list[Array]:
        if self._rounds:
            return [stack(results) for results in zip(*self._rounds, strict=True)]
        return [
            zeros([0, *(n if isinstance(n, int) else 0 for n in x.shape or ())], dtype=x.dtype)
            for x in self._outputs
        ]


@converter("If", settings=["condition"], untraceable=_CONTROL_FLOW)
def branch(condition: bool, *, then_branch: Body, else_branch: Body) -> tuple[Data, ...]:
    return tuple((then_branch if scalar(condition) else else_branch).run())


@converter("Loop", settings=["limit"], untraceable=_CONTROL_FLOW)
def loop(
    limit: int | None = None, condition: Array | None = None, *initial: Data, body: Body
) -> tuple[Data, ...]:
    """With a limit and no condition it is a for loop, which ignores the condition of its body."""
    is_counted = limit is not None and condition is None
    goes_on = full((), True) if condition is None else condition
    carried, collected = list(initial), _Collected(body, 1 + len(initial))
    for count in itertools.count() if limit is None else range(scalar(limit)):
        if not is_counted and not goes_on.item():
            break
        goes_on, *results = body.run(full((), count), goes_on, *carried)
        carried = results[: len(carried)]
        collected.add(results[len(carried) :])
    return *carried, *collected.stacked()


@converter("Scan", since=9, untraceable=_CONTROL_FLOW)
def scan(
    *inputs: Array,
    body: Body,
    num_scan_inputs: int,
    scan_input_axes: Ints = (),
    scan_input_directions: Ints = (),
    scan_output_axes: Ints = (),
    scan_output_directions: Ints = (),
) -> tuple[Array, ...]:
    if not 0 < num_scan_inputs <= len(inputs):
        raise ArgumentError(f"cannot scan {num_scan_inputs} of {len(inputs)} inputs")
    state, scanned = inputs[:-num_scan_inputs], inputs[-num_scan_inputs:]
    sequences = [
        moveaxis(flip(x, axis=axis) if backwards else x, axis, 0)
        for x, axis, backwards in _with_settings(scanned, scan_input_axes, scan_input_directions)
    ]
    if len({len(x) for x in sequences}) > 1:
        raise ArgumentError(f"the scanned inputs differ in length: {[len(x) for x in sequences]}")
    collected = _Collected(body, len(state))
    for items in zip(*sequences, strict=True):
        results = body.run(*state, *items)
        state = tuple(results[: len(state)])
        collected.add(results[len(state) :])
    stacks = _with_settings(collected.stacked(), scan_output_axes, scan_output_directions)
    return *state, *[
        moveaxis(x[::-1] if backwards else x, 0, axis) for x, axis, backwards in stacks
    ]


def _with_settings(
    arrays: Sequence[Array], axes: Ints, directions: Ints
) -> list[tuple[Array, int, int]]:
    unset = [0] * len(arrays)
    return list(zip(arrays, axes or unset, directions or unset, strict=True))


@converter("Scan", settings=["lengths"], untraceable=_CONTROL_FLOW)
def batched_scan(
    lengths: Ints | None, *inputs: Array, body: Body, num_scan_inputs: int, directions: Ints = ()
) -> tuple[Array, ...]:
    """In opset 8 every input has a batch axis first, and each sequence may have its own length."""
    states, longest = len(inputs) - num_scan_inputs, inputs[-1].shape[1]
    runs = []
    for item, length in enumerate(lengths or [longest] * len(inputs[-1])):
        own = [x[item] for x in inputs[:states]] + [x[item, :length] for x in inputs[states:]]
        results = scan(
            *own, body=body, num_scan_inputs=num_scan_inputs, scan_input_directions=directions
        )
        padded = [
            pad(y, [(0, longest - len(y))] + [(0, 0)] * (y.ndim - 1)) for y in results[states:]
        ]
        runs.append([*results[:states], *padded])
    return tuple(stack(results) for results in zip(*runs, strict=True))
