"""A call that checking mode has repeated on the CPU."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ferrule._array.conversion import peek
from ferrule._base.dtypes import is_complex
from ferrule._base.names import op_named
from ferrule._core import Array, Op


class Call(NamedTuple):
    """An op or an engine's executable, with the outputs that the CPU computed for it."""

    op: str
    inputs: list[Any]  # Arrays, or None.
    attrs: dict[str, Any]
    outputs: list[Array]

    @property
    def callee(self) -> Op[Any]:
        """Only for an op."""
        return op_named(self.op)


def as_double(x: Array) -> NDArray[Any]:
    return peek(x).astype(np.complex128 if is_complex(x.dtype) else np.float64)
