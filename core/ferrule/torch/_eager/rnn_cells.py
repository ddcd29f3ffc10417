"""The fused cells that torch's LSTM and GRU call on every device but the CPU.

They are registered above autograd. Where a derivative is wanted, they run as torch's own ops, from
which it derives one in any mode. Otherwise each is one op.
"""

import torch
from torch import Tensor

from ferrule.torch._aten.library import can_use_library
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
    if can_use_library(gates, cell):
        hidden, cell = torch.ops.ferrule.lstm_cell(gates, cell)
        return hidden, cell, gates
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
    gates = _biased(input_projection, input_bias), _biased(hidden_projection, hidden_bias)
    if can_use_library(*gates, hidden):
        return torch.ops.ferrule.gru_cell(*gates, hidden), gates[0]
    input_gates, hidden_gates = (part.chunk(3, 1) for part in gates)
    reset = (input_gates[0] + hidden_gates[0]).sigmoid()
    update = (input_gates[1] + hidden_gates[1]).sigmoid()
    candidate = (input_gates[2] + reset * hidden_gates[2]).tanh()
    return candidate + update * (hidden - candidate), candidate


# The last result of each is a workspace for a fused backward kernel, which nothing reads.
RNN_CELLS: dict[str, Kernel] = {
    "_thnn_fused_lstm_cell": _lstm_cell,
    "_thnn_fused_gru_cell": _gru_cell,
}
