"""Matrix products."""

from ferrule import _core
from ferrule._array.arguments import checked_array
from ferrule._array.manipulation import expand_dims, reshape, squeeze
from ferrule._core import Array, ops
from ferrule._errors import ArgumentError


def matmul(x1: Array, x2: Array, /) -> Array:
    """x1 @ x2. Leading axes broadcast, and a vector counts as a row on the left, else a column."""
    a, b = checked_array("matmul", x1), checked_array("matmul", x2)
    if a.ndim == 0 or b.ndim == 0 or a.shape[-1] != b.shape[-min(2, b.ndim)]:
        raise ArgumentError(
            f"matmul: cannot multiply shapes {a.shape} and {b.shape}: the last axis of the first "
            "must be as long as the second has rows"
        )
    if b.ndim == 1:
        return squeeze(matmul(a, expand_dims(b, 1)), -1)
    if a.ndim == 1:
        return squeeze(matmul(expand_dims(a, 0), b), -2)
    if a.ndim > 2 and b.ndim == 2 and a.size > 0:
        # One tall product instead of many short ones that each read all of b.
        rows = _core.reshape_view(a, (a.size // a.shape[-1], a.shape[-1]))
        if rows is not None:
            return reshape(ops.matmul(rows, b), (*a.shape[:-1], b.shape[1]))
    return ops.matmul(a, b)
