"""Converters: ATen ops as functions of arrays. Each module registers a family of them."""

from ferrule.torch._aten import (  # noqa: F401
    attention,
    convolution,
    creation,
    elementwise,
    indexing,
    matmul,
    normalization,
    pooling,
    recurrent,
    reductions,
    rms_norm,
    sorting,
    upsampling,
    views,
)
from ferrule.torch._aten.registry import CONVERTERS, Converter

__all__ = ["CONVERTERS", "Converter"]
