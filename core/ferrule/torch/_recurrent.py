"""The fused cells that torch's LSTM and GRU call on every device but the CPU.

They are written in torch's own ops, above autograd, which so finds their gradients.
"""

from torch import Tensor

from ferrule.torch._variants import Kernel


def _biased(gates: Tensor, bias: Tensor | None) -> Tensor:
    return gates if bias is None else gates + bias


def _lstm_cell(
    from_input: Tensor,
    from_hidden: Tensor,
    cell: Tensor,
    input_bias: Tensor | None = None,
    hidden_bias: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    gates = _biased(from_input, input_bias) + _biased(from_hidden, hidden_bias)
    admit, retain, candidate, emit = gates.chunk(4, 1)
    cell = retain.sigmoid() * cell + admit.sigmoid() * candidate.tanh()
    return emit.sigmoid() * cell.tanh(), cell, gates


def _gru_cell(
    from_input: Tensor,
    from_hidden: Tensor,
    hidden: Tensor,
    input_bias: Tensor | None = None,
    hidden_bias: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    new = _biased(from_input, input_bias).chunk(3, 1)
    old = _biased(from_hidden, hidden_bias).chunk(3, 1)
    reset, update = (new[0] + old[0]).sigmoid(), (new[1] + old[1]).sigmoid()
    candidate = (new[2] + reset * old[2]).tanh()
    return candidate + update * (hidden - candidate), candidate


# The last result of each is a workspace for a fused gradient, which nothing reads.
CELLS: dict[str, Kernel] = {"_thnn_fused_lstm_cell": _lstm_cell, "_thnn_fused_gru_cell": _gru_cell}
