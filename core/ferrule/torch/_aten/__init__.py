"""The table of ATen ops, as functions of arrays. Each module adds a family."""

from ferrule.torch._aten import (  # noqa: F401
    convolution,
    creation,
    elementwise,
    indexing,
    normalization,
    pooling,
    products,
    reductions,
    upsampling,
    views,
)
from ferrule.torch._aten.table import TABLE, Entry, overload

__all__ = ["TABLE", "Entry", "overload"]
