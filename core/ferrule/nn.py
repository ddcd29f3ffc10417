"""The layers of neural networks, as functions. Images are NCHW, as in PyTorch and ONNX.

A `padding` is one integer, a pair (rows, columns), ((top, bottom), (left, right)), "valid" for
none, or "same", which puts an odd row or column at the end.
"""

from ferrule._array.attention import rope, scaled_dot_product_attention
from ferrule._array.nn import (
    avg_pool2d,
    batch_norm,
    conv2d,
    conv2d_transpose,
    gelu,
    group_norm,
    layer_norm,
    log_softmax,
    max_pool2d,
    relu,
    rms_norm,
    sigmoid,
    silu,
    softmax,
)

__all__ = [
    "avg_pool2d",
    "batch_norm",
    "conv2d",
    "conv2d_transpose",
    "gelu",
    "group_norm",
    "layer_norm",
    "log_softmax",
    "max_pool2d",
    "relu",
    "rms_norm",
    "rope",
    "scaled_dot_product_attention",
    "sigmoid",
    "silu",
    "softmax",
]
