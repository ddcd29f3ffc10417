"""What the headers of the quantized ops permit, for checking mode. All arrays are on the CPU."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ferrule._array.conversion import peek
from ferrule._array.creation import arange
from ferrule._core import ops
from ferrule._debug.call import Call, as_double


def _weight_sizes(call: Call) -> NDArray[Any]:
    """|W| transposed, for a quantized_matmul."""
    x, w, scales, zero_points = call.inputs[:4]
    layout = {name: call.attrs[name] for name in ("bits", "block_size")}
    rows = arange(w.shape[0], device=w.device)
    weights = ops.quantized_gather(rows, w, scales, zero_points, columns=x.shape[1], **layout)
    return np.asarray(np.abs(as_double(weights)).T)


def sum_of_magnitudes(call: Call) -> NDArray[Any]:
    """For each result of a quantized_matmul, the sum of the magnitudes of its terms."""
    bias = call.inputs[4]
    sizes = np.abs(as_double(call.inputs[0])) @ _weight_sizes(call)
    return np.asarray(sizes if bias is None else sizes + np.abs(as_double(bias)))


def quantizes_activations(call: Call) -> bool:
    return call.op == "quantized_matmul" and bool(call.attrs["int8_activations"])


def with_exact_activations(call: Call) -> Call:
    """The CPU may have quantized x too, so its result is computed again without that."""
    exact = call.callee(*call.inputs, **{**call.attrs, "int8_activations": 0})
    return call._replace(outputs=[exact])


def activation_error(call: Call) -> NDArray[Any]:
    """How far each result moves if all of x moves by 1/254 of the largest in each block."""
    sizes, block_size = np.abs(as_double(call.inputs[0])), call.attrs["block_size"]
    columns = sizes.shape[1]
    largest = np.maximum.reduceat(sizes, np.arange(0, columns, block_size), 1)
    return np.asarray(largest[:, np.arange(columns) // block_size] / 254 @ _weight_sizes(call))


def may_be_any_nonfinite(call: Call) -> Any:
    """True where the result may be NaN or either infinity, if it is one of them."""
    if call.op == "quantized_gather":
        return True
    if call.op != "quantized_matmul":
        return False
    spoiled = ~np.isfinite(as_double(call.inputs[2])).all(1)
    if quantizes_activations(call):
        return spoiled | ~np.isfinite(as_double(call.inputs[0])).all(1, keepdims=True)
    return spoiled


def requantizations(nodes: Sequence[Call]) -> list[float]:
    """The largest scale of each quantize whose input a subgraph computes.

    The least error in that input can move a code by one step.
    """
    computed = {x._storage for node in nodes for x in node.outputs}
    return [
        float(np.abs(peek(node.inputs[1])).max())
        for node in nodes
        if node.op == "quantize" and node.inputs[0]._storage in computed
    ]
