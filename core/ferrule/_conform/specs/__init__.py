"""The sample inputs and the oracle of every op, like PyTorch's OpInfo database.

An oracle is a reference implementation in NumPy, and uses nothing of Ferrule's.
"""

from ferrule._conform.specs import (
    attention,
    conv_pool,
    creation,
    elementwise,
    fft,
    indexing,
    linalg,
    matmul,
    normalization,
    qlinear,
    quantization,
    quantized_weights,
    rearranging,
    recurrent,
    reductions,
)
from ferrule._conform.specs.spec import Spec

_FAMILIES = (
    creation,
    elementwise,
    reductions,
    indexing,
    matmul,
    attention,
    normalization,
    conv_pool,
    linalg,
    fft,
    rearranging,
    recurrent,
    quantization,
    quantized_weights,
    qlinear,
)

SPECS: dict[str, Spec] = {op: spec for family in _FAMILIES for op, spec in family.SPECS.items()}
