"""What a model may not exceed. Each limit is far above real use."""

import math
from collections.abc import Sequence

from ferrule._base.errors import ArgumentError, ModelError
from ferrule._core import DType

MAX_DEPTH = 24  # Of subgraphs and function calls inside one another.
MAX_NODES = 500_000  # With every function call expanded.
MAX_TENSOR_BYTES = 32 << 30


class LimitError(ModelError):
    """A model that goes past one of the limits."""


def check_depth(depth: int) -> None:
    if depth > MAX_DEPTH:
        raise LimitError(f"subgraphs and functions are nested past the limit of {MAX_DEPTH} levels")


def check_node_count(count: int) -> None:
    if count > MAX_NODES:
        raise LimitError(
            f"with its functions expanded, it is past the limit of {MAX_NODES:,} nodes"
        )


def checked_size(shape: Sequence[int], dtype: DType) -> tuple[int, ...]:
    """Return the shape if it is valid and within the limit. An empty axis counts as 1."""
    if any(length < 0 for length in shape):
        raise ArgumentError(f"a tensor cannot have the shape {tuple(shape)}")
    if math.prod([length or 1 for length in shape]) * dtype.itemsize > MAX_TENSOR_BYTES:
        raise LimitError(
            f"a tensor of {dtype} with shape {tuple(shape)} is past the limit of "
            f"{MAX_TENSOR_BYTES >> 30} GiB"
        )
    return tuple(shape)
