"""The converters, a family to a file. Importing this fills the table of ops."""

from ferrule.onnx._ops import (  # noqa: F401
    activations,
    control,
    convolution,
    creation,
    elementwise,
    indexing,
    normalization,
    on_host,
    optimizers,
    pooling,
    products,
    quantization,
    recurrent,
    reductions,
    resizing,
    sampling,
    scattering,
    sequences,
    shapes,
    signals,
)
