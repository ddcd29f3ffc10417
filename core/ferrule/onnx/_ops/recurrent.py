"""RNN, GRU and LSTM. A short sequence is unrolled, and a long one is run a chunk at a time."""

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal, NamedTuple, Protocol

from ferrule import _core
from ferrule._array import elementwise
from ferrule._array.creation import arange, zeros
from ferrule._array.elementwise import where
from ferrule._array.manipulation import concat, moveaxis, stack
from ferrule._base.errors import ArgumentError
from ferrule._base.tracing import host_step
from ferrule._core import Array, ops
from ferrule._graph import Compiled, pytree
from ferrule.onnx._ops import activations as named
from ferrule.onnx._ops.common import Floats, check_rank, in_float32
from ferrule.onnx._ops.shapes import checked_split
from ferrule.onnx._registry import converter

Direction = Literal["forward", "reverse", "bidirectional"]
_State = tuple[Array, ...]  # The hidden state comes first.

_CHUNK = 16  # The most steps that one plan holds.
_BATCH_AXES = {"x": 1, "mask": 1, "state": 0}

# Each with the parameters that it takes from activation_alpha and activation_beta.
_ACTIVATIONS: dict[str, tuple[Callable[..., Array], tuple[str, ...]]] = {
    "affine": (lambda x, alpha=1.0, beta=0.0: x * alpha + beta, ("alpha", "beta")),
    "elu": (named.elu, ("alpha",)),
    "hardsigmoid": (named.hard_sigmoid, ("alpha", "beta")),
    "leakyrelu": (named.leaky_relu, ("alpha",)),
    "relu": (ops.relu, ()),
    "scaledtanh": (lambda x, alpha=1.0, beta=1.0: ops.tanh(x * beta) * alpha, ("alpha", "beta")),
    "sigmoid": (ops.sigmoid, ()),
    "softplus": (named.softplus, ()),
    "softsign": (named.softsign, ()),
    "tanh": (ops.tanh, ()),
    "thresholdedrelu": (named.thresholded_relu, ("alpha",)),
}


class _Activation(NamedTuple):
    name: str
    parameters: dict[str, float]

    def __call__(self, x: Array) -> Array:
        return _ACTIVATIONS[self.name][0](x, **self.parameters)


class Matrix(Protocol):
    """Weights that are not floats. It is a named tuple of arrays."""

    def product(self, x: Array) -> Array: ...


class _Cell(NamedTuple):
    """The weights and options of one direction."""

    step: Callable[..., _State]
    recurrence: Any  # (hidden, gates * hidden): an array or, for an LSTM, a `Matrix`.
    bias: Array  # The recurrent bias.
    peepholes: Array | None
    activations: Sequence[_Activation]
    clip: float | None
    variant: int  # GRU's linear_before_reset, or LSTM's input_forget.

    def gate(self, activation: int, x: Array) -> Array:
        limited = x if self.clip is None else elementwise.clip(x, -self.clip, self.clip)
        return self.activations[activation](limited)


def _product(x: Array, weights: Array | Matrix) -> Array:
    return x @ weights if isinstance(weights, Array) else weights.product(x)


def _gates(x: Array, count: int) -> list[Array]:
    return checked_split(x, [x.shape[-1] // count] * count, x.ndim - 1)


def _rnn_step(cell: _Cell, x: Array, hidden: Array) -> _State:
    return (cell.gate(0, hidden @ cell.recurrence + cell.bias + x),)


def _gru_cell_step(cell: _Cell, x: Array, hidden: Array) -> _State:
    return (ops.gru_cell(x, hidden @ cell.recurrence + cell.bias, hidden),)


def _lstm_cell_step(cell: _Cell, x: Array, hidden: Array, cell_state: Array) -> _State:
    return ops.lstm_cell(hidden @ cell.recurrence + cell.bias + x, cell_state)


def _gru_step(cell: _Cell, x: Array, hidden: Array) -> _State:
    cut = 2 * hidden.shape[1]
    both = hidden @ cell.recurrence[:, :cut] + cell.bias[:cut] + x[:, :cut]
    update, reset = _gates(cell.gate(0, both), 2)
    if cell.variant:
        recurrent = (hidden @ cell.recurrence[:, cut:] + cell.bias[cut:]) * reset
    else:
        recurrent = (hidden * reset) @ cell.recurrence[:, cut:] + cell.bias[cut:]
    return ((1 - update) * cell.gate(1, recurrent + x[:, cut:]) + update * hidden,)


def _lstm_step(cell: _Cell, x: Array, hidden: Array, cell_state: Array) -> _State:
    def with_peephole(gate: Array, number: int, state: Array) -> Array:
        if cell.peepholes is not None:
            gate = gate + _gates(cell.peepholes, 3)[number] * state
        return cell.gate(0, gate)

    gates = _product(hidden, cell.recurrence) + cell.bias + x
    input_gate, output_gate, forget_gate, candidate = _gates(gates, 4)
    input_gate = with_peephole(input_gate, 0, cell_state)
    forget_gate = 1 - input_gate if cell.variant else with_peephole(forget_gate, 2, cell_state)
    cell_state = forget_gate * cell_state + input_gate * cell.gate(1, candidate)
    return with_peephole(output_gate, 1, cell_state) * cell.activations[2](cell_state), cell_state


class _Kind(NamedTuple):
    step: Callable[..., _State]  # For any options.
    gates: int
    states: int
    activations: tuple[str, ...]
    # The step that is one cell op, the variant that the op computes, and its order of ONNX's gates.
    op_step: Callable[..., _State] | None = None
    op_variant: int = 0
    op_order: tuple[int, ...] = ()

    def fits_op(self, cell: _Cell) -> bool:
        names = [activation.name.title() for activation in cell.activations]
        return (
            tuple(names[: len(self.activations)]) == self.activations
            and cell.peepholes is None
            and cell.clip is None
            and bool(cell.variant) == self.op_variant
        )

    def reordered(self, x: Array) -> Array:
        """Weights or biases with the gates in the op's order. For constants, it is folded."""
        blocks = checked_split(x, [x.shape[0] // self.gates] * self.gates, 0)
        return concat([blocks[gate] for gate in self.op_order])


KINDS = {
    "RNN": _Kind(_rnn_step, 1, 1, ("Tanh",)),
    "GRU": _Kind(_gru_step, 3, 1, ("Sigmoid", "Tanh"), _gru_cell_step, 1, (1, 0, 2)),
    "LSTM": _Kind(_lstm_step, 4, 2, ("Sigmoid", "Tanh", "Tanh"), _lstm_cell_step, 0, (0, 2, 3, 1)),
}


def _activations(names: Sequence[str], alphas: Floats, betas: Floats) -> list[_Activation]:
    unused = {"alpha": list(alphas), "beta": list(betas)}
    functions: list[_Activation] = []
    for name in names:
        if name.lower() not in _ACTIVATIONS:
            raise ArgumentError(f"there is no activation {name!r}")
        _, wanted = _ACTIVATIONS[name.lower()]
        parameters = {p: unused[p].pop(0) for p in wanted if unused[p]}
        functions.append(_Activation(name.lower(), parameters))
    return functions


def _unrolled(cell: _Cell, x: Array, mask: Array | None, state: _State) -> _State:
    """Every hidden state, and then the last state. A step that the mask excludes gives zeros."""
    results = []
    for time in range(len(x)):
        new = cell.step(cell, x[time], *state)
        if mask is None:
            state = new
            results.append(new[0])
        else:
            state = tuple(where(mask[time], *pair) for pair in zip(new, state, strict=True))
            results.append(where(mask[time], new[0], 0))
    return stack(results) if results else state[0][None][:0], *state


# The weights are arguments, so its plans serve every model.
_run_chunk = Compiled(
    _unrolled, dynamic={name: {axis: "batch"} for name, axis in _BATCH_AXES.items()}
)


def _in_chunks(cell: _Cell, x: Array, mask: Array | None, state: _State) -> _State:
    """The same results from one host step, so that the plan does not grow with the sequence."""
    arguments = cell, x, mask, state
    inputs = [array for _, array in pytree.leaves(arguments)]
    shapes = [(x.shape[0], *state[0].shape), *[part.shape for part in state]]
    outputs = [_core.empty(shape, x.dtype, x.device) for shape in shapes]

    def run(*arrays: Array) -> None:
        cell, x, mask, state = pytree.rebuilt(arguments, iter(arrays))
        sequence, *last = arrays[len(inputs) :]
        whole = len(x) - len(x) % _CHUNK
        starts = [*range(0, whole, _CHUNK), *range(whole, len(x) + 1)]
        for span in itertools.starmap(slice, itertools.pairwise(starts)):
            chunk_mask = None if mask is None else mask[span]
            sequence[span], *state = _run_chunk(cell, x[span], chunk_mask, tuple(state))
        for out, part in zip(last, state, strict=True):
            out[...] = part

    host_step("recurrence", run, inputs, outputs)
    return tuple(outputs)


def _run_direction(
    cell: _Cell, x: Array, lengths: Array | None, state: _State, backwards: bool
) -> _State:
    order = slice(None, None, -1 if backwards else 1)
    mask = None if lengths is None else (lengths[:, None] > arange(x.shape[0])[order, None, None])
    run = _unrolled if x.shape[0] <= _CHUNK else _in_chunks
    sequence, *last = run(cell, x[order], mask, state)
    return sequence[order], *last


def run_layer(
    kind: _Kind,
    matrices: Sequence[tuple[Matrix, ...]] | None,
    x: Array,
    w: Array,
    r: Array,
    bias: Array | None = None,
    lengths: Array | None = None,
    hidden: Array | None = None,
    cell_state: Array | None = None,
    peepholes: Array | None = None,
    *,
    activation_alpha: Floats = (),
    activation_beta: Floats = (),
    activations: Sequence[str] = (),
    clip: float | None = None,
    direction: Direction = "forward",
    hidden_size: int = 0,
    input_forget: int = 0,
    layout: int = 0,
    linear_before_reset: int = 0,
) -> _State:
    """`matrices` has what stands for the transposes of W and R, in each direction."""
    check_rank("R", r, 3)
    count, size = 1 + (direction == "bidirectional"), hidden_size or r.shape[-1]
    if r.shape != (count, kind.gates * size, size):
        raise ArgumentError(f"R must have shape {(count, kind.gates * size, size)}, not {r.shape}")
    for name, given, rank in (("X", x, 3), ("W", w, 3), ("B", bias, 2), ("P", peepholes, 2)):
        if given is not None:
            check_rank(name, given, rank)
    x = moveaxis(x, layout, 0)
    states = [
        zeros((count, x.shape[1], size), dtype=x.dtype) if s is None else moveaxis(s, layout, 0)
        for s in (hidden, cell_state)[: kind.states]
    ]
    bias = zeros((count, 2 * kind.gates * size), dtype=x.dtype) if bias is None else bias
    functions = _activations(
        activations or kind.activations * count, activation_alpha, activation_beta
    )
    runs = []
    for index in range(count):
        input_bias, recurrence_bias = _gates(bias[index], 2)
        own = functions[index * len(kind.activations) :]
        own_peepholes = None if peepholes is None else peepholes[index]
        variant = input_forget or linear_before_reset
        cell = _Cell(kind.step, r[index].mT, recurrence_bias, own_peepholes, own, clip, variant)
        weights: Array | Matrix = w[index].mT
        if matrices:
            weights, cell = matrices[index][0], cell._replace(recurrence=matrices[index][1])
        elif kind.op_step and kind.fits_op(cell):
            parts = w[index], input_bias, r[index], recurrence_bias
            reordered, input_bias, recurrence, recurrence_bias = map(kind.reordered, parts)
            weights = reordered.mT
            cell = cell._replace(step=kind.op_step, recurrence=recurrence.mT, bias=recurrence_bias)
        inputs, state = _product(x, weights) + input_bias, tuple(s[index] for s in states)
        backwards = index == 1 or direction == "reverse"
        runs.append(_run_direction(cell, inputs, lengths, state, backwards))
    sequences, *last = zip(*runs, strict=True)
    y = stack(sequences, axis=1)
    return moveaxis(y, 2, 0) if layout else y, *[stack(parts, axis=layout) for parts in last]


for _name, _kind in KINDS.items():
    converter(_name, precision="float32")(in_float32(partial(run_layer, _kind, None)))
