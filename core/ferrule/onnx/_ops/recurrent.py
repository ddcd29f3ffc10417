"""RNN, GRU and LSTM, unrolled over the sequence."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal, NamedTuple

from ferrule._array import elementwise
from ferrule._array.creation import zeros
from ferrule._array.elementwise import where
from ferrule._array.manipulation import moveaxis, stack
from ferrule._core import Array, ops
from ferrule._errors import ArgumentError
from ferrule.onnx._ops import activations as named
from ferrule.onnx._ops.common import Floats, rounded_once
from ferrule.onnx._ops.shapes import parts_of
from ferrule.onnx._registry import converter

_Direction = Literal["forward", "reverse", "bidirectional"]
_Activation = Callable[[Array], Array]
_State = tuple[Array, ...]  # The hidden state comes first.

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


class _Cell(NamedTuple):
    """What one direction has for its steps."""

    recurrence: Array  # (hidden, gates * hidden)
    bias: Array  # Of the recurrence.
    peepholes: Array | None
    activations: Sequence[_Activation]
    clip: float | None
    variant: int  # GRU's linear_before_reset, or LSTM's input_forget.

    def gate(self, activation: int, x: Array) -> Array:
        limited = x if self.clip is None else elementwise.clip(x, -self.clip, self.clip)
        return self.activations[activation](limited)


def _gates(x: Array, count: int) -> list[Array]:
    return parts_of(x, [x.shape[-1] // count] * count, x.ndim - 1)


def _rnn_step(cell: _Cell, x: Array, hidden: Array) -> _State:
    return (cell.gate(0, hidden @ cell.recurrence + cell.bias + x),)


def _gru_step(cell: _Cell, x: Array, hidden: Array) -> _State:
    cut = 2 * hidden.shape[1]
    both = hidden @ cell.recurrence[:, :cut] + cell.bias[:cut] + x[:, :cut]
    update, reset = _gates(cell.gate(0, both), 2)
    if cell.variant:
        recalled = (hidden @ cell.recurrence[:, cut:] + cell.bias[cut:]) * reset
    else:
        recalled = (hidden * reset) @ cell.recurrence[:, cut:] + cell.bias[cut:]
    return ((1 - update) * cell.gate(1, recalled + x[:, cut:]) + update * hidden,)


def _lstm_step(cell: _Cell, x: Array, hidden: Array, memory: Array) -> _State:
    def peeping(gate: Array, number: int, seen: Array) -> Array:
        if cell.peepholes is not None:
            gate = gate + _gates(cell.peepholes, 3)[number] * seen
        return cell.gate(0, gate)

    admit, emit, keep, candidate = _gates(hidden @ cell.recurrence + cell.bias + x, 4)
    admit = peeping(admit, 0, memory)
    keep = 1 - admit if cell.variant else peeping(keep, 2, memory)
    memory = keep * memory + admit * cell.gate(1, candidate)
    return peeping(emit, 1, memory) * cell.activations[2](memory), memory


class _Kind(NamedTuple):
    step: Callable[..., _State]
    gates: int
    states: int
    activations: tuple[str, ...]


_KINDS = {
    "RNN": _Kind(_rnn_step, 1, 1, ("Tanh",)),
    "GRU": _Kind(_gru_step, 3, 1, ("Sigmoid", "Tanh")),
    "LSTM": _Kind(_lstm_step, 4, 2, ("Sigmoid", "Tanh", "Tanh")),
}


def _activations(names: Sequence[str], alphas: Floats, betas: Floats) -> list[_Activation]:
    unused = {"alpha": list(alphas), "beta": list(betas)}
    functions: list[_Activation] = []
    for name in names:
        if name.lower() not in _ACTIVATIONS:
            raise ArgumentError(f"there is no activation {name!r}")
        function, parameters = _ACTIVATIONS[name.lower()]
        functions.append(
            partial(function, **{p: unused[p].pop(0) for p in parameters if unused[p]})
        )
    return functions


def _unrolled(
    step: Callable[..., _State], x: Array, state: _State, lengths: Array | None, backwards: bool
) -> _State:
    """Every hidden state, and then the last state. Past its length a sequence gives zeros."""
    results = []
    for time in range(len(x))[:: -1 if backwards else 1]:
        new = step(x[time], *state)
        if lengths is None:
            state = new
            results.append(new[0])
        else:
            is_live = lengths[:, None] > time
            state = tuple(where(is_live, *pair) for pair in zip(new, state, strict=True))
            results.append(where(is_live, new[0], 0))
    return stack(results[:: -1 if backwards else 1]) if results else state[0][None][:0], *state


def _recurrent(
    kind: _Kind,
    x: Array,
    w: Array,
    r: Array,
    bias: Array | None = None,
    lengths: Array | None = None,
    hidden: Array | None = None,
    memory: Array | None = None,
    peepholes: Array | None = None,
    *,
    activation_alpha: Floats = (),
    activation_beta: Floats = (),
    activations: Sequence[str] = (),
    clip: float | None = None,
    direction: _Direction = "forward",
    hidden_size: int = 0,
    input_forget: int = 0,
    layout: int = 0,
    linear_before_reset: int = 0,
) -> _State:
    count, size = 1 + (direction == "bidirectional"), hidden_size or r.shape[-1]
    if r.shape != (count, kind.gates * size, size):
        raise ArgumentError(f"R must have shape {(count, kind.gates * size, size)}, not {r.shape}")
    x = moveaxis(x, layout, 0)
    states = [
        zeros((count, x.shape[1], size), dtype=x.dtype) if s is None else moveaxis(s, layout, 0)
        for s in (hidden, memory)[: kind.states]
    ]
    bias = zeros((count, 2 * kind.gates * size), dtype=x.dtype) if bias is None else bias
    functions = _activations(
        activations or kind.activations * count, activation_alpha, activation_beta
    )
    runs = []
    for way in range(count):
        input_bias, recurrence_bias = _gates(bias[way], 2)
        own = functions[way * len(kind.activations) :]
        holes = None if peepholes is None else peepholes[way]
        cell = _Cell(
            r[way].mT, recurrence_bias, holes, own, clip, input_forget or linear_before_reset
        )
        inputs, state = x @ w[way].mT + input_bias, tuple(s[way] for s in states)
        backwards = way == 1 or direction == "reverse"
        runs.append(_unrolled(partial(kind.step, cell), inputs, state, lengths, backwards))
    sequences, *last = zip(*runs, strict=True)
    y = stack(sequences, axis=1)
    return moveaxis(y, 2, 0) if layout else y, *[stack(parts, axis=layout) for parts in last]


for _name, _kind in _KINDS.items():
    converter(_name)(rounded_once(partial(_recurrent, _kind)))
