"""The cells of LSTM and GRU. ATen's own fused cells also return a workspace for their gradients."""

from functools import reduce

import torch
from torch import Tensor

from ferrule._core import ops
from ferrule.torch._aten.library import define
from ferrule.torch._aten.registry import converter


@define("lstm_cell(Tensor gates, Tensor cell) -> (Tensor, Tensor)")
def _lstm_cell_meta(gates: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
    return _state_like(cell, gates), _state_like(cell, gates)


@define("gru_cell(Tensor input_gates, Tensor hidden_gates, Tensor hidden) -> Tensor")
def _gru_cell_meta(input_gates: Tensor, hidden_gates: Tensor, hidden: Tensor) -> Tensor:
    return _state_like(hidden, input_gates, hidden_gates)


def _state_like(state: Tensor, *gates: Tensor) -> Tensor:
    """Under autocast the gates and the state differ in dtype."""
    dtype = reduce(torch.promote_types, [x.dtype for x in gates], state.dtype)
    return state.new_empty(state.shape, dtype=dtype)


converter("ferrule::lstm_cell")(lambda _, *inputs: ops.lstm_cell(*inputs))
converter("ferrule::gru_cell")(lambda _, *inputs: ops.gru_cell(*inputs))
