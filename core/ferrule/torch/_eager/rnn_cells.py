"""The fused cells that torch's LSTM and GRU call on every device but the CPU.

They are written in torch's own ops and registered above autograd, which derives their gradients.
"""

from torch import Tensor

from ferrule.torch._eager.variants import Kernel


def _biased(gates: Tensor, bias: Tensor | None) -> Tensor:
    return gates if bias is None else gates + bias


def _lstm_cell(
    input_projection: Tensor,
    hidden_projection: Tensor,
    cell: Tensor,
    input_bias: Tensor | None = None,
    hidden_bias: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    gates = _biased(input_projection, input_bias) + _biased(hidden_projection, hidden_bias)
    input_gate, forget_gate, candidate, output_gate = gates.chunk(4, 1)
    cell = forget_gate.sigmoid() * cell + input_gate.sigmoid() * candidate.tanh()
    return output_gate.sigmoid() * cell.tanh(), cell, gates


def _gru_cell(
    input_projection: Tensor,
    hidden_projection: Tensor,
    hidden: Tensor,
    input_bias: Tensor | None = None,
    hidden_bias: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    input_gates = _biased(input_projection, input_bias).chunk(3, 1)
    hidden_gates = _biased(hidden_projection, hidden_bias).chunk(3, 1)
    reset = (input_gates[0] + hidden_gates[0]).sigmoid()
    update = (input_gates[1] + hidden_gates[1]).sigmoid()
    candidate = (input_gates[2] + reset * hidden_gates[2]).tanh()
    return candidate + update * (hidden - candidate), candidate


# The last result of each is a workspace for a fused backward kernel, which nothing reads.
RNN_CELLS: dict[str, Kernel] = {
    "_thnn_fused_lstm_cell": _lstm_cell,
    "_thnn_fused_gru_cell": _gru_cell,
}
