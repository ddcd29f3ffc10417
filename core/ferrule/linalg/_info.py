"""Runs the ops that return a LAPACK-style `info` for each matrix, and raises LinAlgError."""

from functools import partial

import numpy as np

from ferrule._array.arguments import Shape
from ferrule._array.conversion import peek
from ferrule._base.errors import FerruleError
from ferrule._base.tracing import host_step
from ferrule._core import Array, Op

_NOT_FINITE = -1  # FR_INFO_NOT_FINITE.

# What a positive info means, by op.
_FAILURES = {
    "solve": "is singular",
    "solve_triangular": "is singular",
    "cholesky": "is not positive definite",
    "svd": "did not converge",
    "eigh": "did not converge",
    "eig": "did not converge",
}


class LinAlgError(FerruleError, np.linalg.LinAlgError):
    """A matrix that is singular, is not positive definite, or cannot be factored. A ValueError."""


def run_checked(
    caller: str, op: Op[tuple[Array, ...]], *inputs: Array, **attrs: bool
) -> list[Array]:
    """Return the op's outputs after `info`, or raise for the first matrix that failed."""
    integers = {name: int(bool(flag)) for name, flag in attrs.items()}
    info, *results = op(*inputs, **integers)
    matrix_shape = tuple(map(int, inputs[0].shape[-2:]))
    host_step(f"check_{op.name}", partial(_check, caller, op, matrix_shape), [info])
    return results


def _check(caller: str, op: Op[tuple[Array, ...]], matrix_shape: Shape, info: Array) -> None:
    codes = peek(info)
    if not codes.any():
        return

    failed = np.argwhere(codes)
    index = tuple(failed[0].tolist())
    cause = "holds Inf or NaN" if codes[index] == _NOT_FINITE else _FAILURES.get(op.name, "failed")
    place = f" at index {index[0] if len(index) == 1 else index} of the batch" if index else ""
    count = f"; {len(failed)} of {codes.size} matrices failed" if len(failed) > 1 else ""
    shape = (*info.shape, *matrix_shape)
    raise LinAlgError(f"{caller}: the matrix{place} {cause} (shape {shape}{count})")
