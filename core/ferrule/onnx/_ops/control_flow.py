"""If, Loop and Scan. They run eagerly, and each of their subgraphs has plans of its own."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ferrule import _core
from ferrule._array.creation import full, zeros
from ferrule._array.manipulation import concat, flip, moveaxis, pad, stack
from ferrule._base.errors import ArgumentError
from ferrule._core import Array
from ferrule.onnx._ir import Data, Value
from ferrule.onnx._limits import checked_size
from ferrule.onnx._ops.common import Ints
from ferrule.onnx._registry import converter

_CONTROL_FLOW = "it is control flow"
_ITERATIONS_PER_BLOCK = 256  # Small outputs would take far more memory as separate arrays.


class Body(NamedTuple):
    """A subgraph, bound to the values of the enclosing graphs."""

    run: Callable[..., list[Any]]
    outputs: Sequence[Value]


class _ScanOutputs:
    """Stacks a body's scan outputs, which come after its loop-carried outputs."""

    def __init__(self, body: Body, carried: int) -> None:
        self._outputs = body.outputs[carried:]
        self._count = 0
        self._blocks: list[list[Array]] = []
        self._recent: list[list[Array]] = []

    def add(self, results: Sequence[Array]) -> None:
        if not results:
            return
        self._count += 1
        for x in results:
            checked_size((self._count, *x.shape), x.dtype)
        self._recent.append([_compact(x) for x in results])
        if len(self._recent) == _ITERATIONS_PER_BLOCK:
            self._close_block()

    def _close_block(self) -> None:
        if self._recent:
            self._blocks.append([stack(results) for results in zip(*self._recent, strict=True)])
            self._recent = []

    def stacked(self) -> list[Array]:
        self._close_block()
        if self._blocks:
            return [concat(blocks) for blocks in zip(*self._blocks, strict=True)]
        return [
            zeros([0, *(n if isinstance(n, int) else 0 for n in x.shape or ())], dtype=x.dtype)
            for x in self._outputs
        ]


def _compact(x: Array) -> Array:
    """Copy a view, which would keep its whole storage alive."""
    return _core.contiguous_copy(x) if x._storage_size > x.size * x.dtype.itemsize else x


@converter("If", host_inputs=["condition"], eager_reason=_CONTROL_FLOW)
def if_then_else(condition: bool, *, then_branch: Body, else_branch: Body) -> tuple[Data, ...]:
    return tuple((then_branch if condition else else_branch).run())


@converter("Loop", host_inputs=["trip_count"], eager_reason=_CONTROL_FLOW)
def loop(
    trip_count: int | None = None, condition: Array | None = None, *initial: Data, body: Body
) -> tuple[Data, ...]:
    """As in onnxruntime and ONNX's reference, the body can end even a loop with no condition."""
    keep_going = full((), True) if condition is None else condition
    carried, scan_outputs = list(initial), _ScanOutputs(body, 1 + len(initial))
    for count in itertools.count() if trip_count is None else range(trip_count):
        if keep_going.size != 1:
            raise ArgumentError(
                f"the condition must be a single value, not shape {keep_going.shape}"
            )
        if not keep_going.item():
            break
        keep_going, *results = body.run(full((), count), keep_going, *carried)
        carried = results[: len(carried)]
        scan_outputs.add(results[len(carried) :])
    return *carried, *scan_outputs.stacked()


@converter("Scan", since=9, eager_reason=_CONTROL_FLOW)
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
        for x, axis, backwards in _with_axes_and_directions(
            scanned, scan_input_axes, scan_input_directions
        )
    ]
    if len({len(x) for x in sequences}) > 1:
        raise ArgumentError(f"the scanned inputs differ in length: {[len(x) for x in sequences]}")
    scan_outputs = _ScanOutputs(body, len(state))
    for items in zip(*sequences, strict=True):
        results = body.run(*state, *items)
        state = tuple(results[: len(state)])
        scan_outputs.add(results[len(state) :])
    stacks = _with_axes_and_directions(
        scan_outputs.stacked(), scan_output_axes, scan_output_directions
    )
    return *state, *[
        moveaxis(x[::-1] if backwards else x, 0, axis) for x, axis, backwards in stacks
    ]


def _with_axes_and_directions(
    arrays: Sequence[Array], axes: Ints, directions: Ints
) -> list[tuple[Array, int, int]]:
    unset = [0] * len(arrays)
    return list(zip(arrays, axes or unset, directions or unset, strict=True))


@converter("Scan", host_inputs=["sequence_lens"], eager_reason=_CONTROL_FLOW)
def legacy_scan(
    sequence_lens: Ints | None,
    *inputs: Array,
    body: Body,
    num_scan_inputs: int,
    directions: Ints = (),
) -> tuple[Array, ...]:
    """In opset 8 every input has a batch axis first, and each sequence may have its own length."""
    states, longest = len(inputs) - num_scan_inputs, inputs[-1].shape[1]
    runs = []
    for item, length in enumerate(sequence_lens or [longest] * len(inputs[-1])):
        own = [x[item] for x in inputs[:states]] + [x[item, :length] for x in inputs[states:]]
        results = scan(
            *own, body=body, num_scan_inputs=num_scan_inputs, scan_input_directions=directions
        )
        padded = [
            pad(y, [(0, longest - len(y))] + [(0, 0)] * (y.ndim - 1)) for y in results[states:]
        ]
        runs.append([*results[:states], *padded])
    return tuple(stack(results) for results in zip(*runs, strict=True))
