"""lstm_cell and gru_cell."""

from functools import partial

import numpy as np

from ferrule._conform.input_generator import InputGenerator
from ferrule._conform.numerics import Expected, Several, Shape, Values
from ferrule._conform.specs.spec import REAL_FLOAT, Call, Sample, Spec


def _sigmoid(x: Values) -> Values:
    return np.asarray((1 + np.tanh(x / 2)) / 2)


def _lstm_cell(gates: Values, cell: Values) -> Several:
    i, f, g, o = np.split(gates, 4, axis=1)
    new_cell = _sigmoid(f) * cell + _sigmoid(i) * np.tanh(g)
    atol = 16 * (1 + np.abs(cell))
    return Several(
        new_hidden=Expected(_sigmoid(o) * np.tanh(new_cell), atol=atol),
        new_cell=Expected(new_cell, atol=atol),
    )


def _gru_cell(input_gates: Values, hidden_gates: Values, hidden: Values) -> Expected:
    r, z, _ = np.split(_sigmoid(input_gates + hidden_gates), 3, axis=1)
    given, recurrent = (np.split(gates, 3, axis=1)[2] for gates in (input_gates, hidden_gates))
    atol = 16 * (1 + np.abs(hidden) + np.abs(recurrent))
    return Expected((1 - z) * np.tanh(given + r * recurrent) + z * hidden, atol=atol)


def _sample(blocks: Shape, shape: Shape, kind: str, gen: InputGenerator) -> Call:
    batch, size = shape
    limit = 1000 if kind == "saturated" else 4
    make = gen.with_nonfinite if kind == "special" else gen
    return Call(*[make((batch, n * size), -limit, limit) for n in blocks], gen(shape))


def _samples(*blocks: int) -> dict[str, Sample]:
    shapes = {
        "odd": (3, 37),
        "single": (1, 1),
        "saturated": (3, 19),
        "special": (3, 19),
        "large": (67, 263),
        "empty": (0, 5),
    }
    return {name: partial(_sample, blocks, shape, name) for name, shape in shapes.items()}


SPECS = {
    "lstm_cell": Spec(REAL_FLOAT, _lstm_cell, _samples(4)),
    "gru_cell": Spec(REAL_FLOAT, _gru_cell, _samples(3, 3)),
}
