"""The cells of recurrent networks, from elementwise ops."""

from ferrule._array.manipulation import split_axis
from ferrule._core import Array, ops
from ferrule._decompositions.registry import decomposition


@decomposition
def lstm_cell(gates: Array, cell: Array) -> tuple[Array, Array]:
    input_gate, forget_gate, candidate, output_gate = split_axis(gates, 1, [cell.shape[1]] * 4)
    cell = ops.sigmoid(forget_gate) * cell + ops.sigmoid(input_gate) * ops.tanh(candidate)
    return ops.sigmoid(output_gate) * ops.tanh(cell), cell


@decomposition
def gru_cell(input_gates: Array, hidden_gates: Array, hidden: Array) -> Array:
    given, recurrent = (
        split_axis(x, 1, [hidden.shape[1]] * 3) for x in (input_gates, hidden_gates)
    )
    reset, update = (ops.sigmoid(given[gate] + recurrent[gate]) for gate in (0, 1))
    return (1 - update) * ops.tanh(given[2] + reset * recurrent[2]) + update * hidden
