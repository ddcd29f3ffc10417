"""RMS norm. Torch's decomposition gives its gradients."""

import math
from typing import Any

from ferrule._array import reductions
from ferrule._array.creation import full
from ferrule._array.inspection import finfo
from ferrule._array.manipulation import reshape
from ferrule._base.dtypes import working_dtype
from ferrule._core import Array, ops
from ferrule.torch._aten.registry import Ints, converter, to_opmath
from ferrule.torch._common.tensors import Layout


@converter("_fused_rms_norm")
def _rms_norm(_: Layout, x: Array, shape: Ints, weight: Array | None, eps: float | None) -> Any:
    """Also return each row's inverse RMS, which a graph computes only for a backward pass."""
    if x.size == 0:
        return x, full(x.shape[: -len(shape)], math.nan, dtype=x.dtype, device=x.device)
    eps = finfo(working_dtype(x.dtype)).eps if eps is None else eps
    rows = reshape(x, (*x.shape[: -len(shape)], -1))
    wide = to_opmath(rows)
    inverse = 1 / ops.sqrt(reductions.mean(wide * wide, axis=-1, keepdims=True) + eps)
    weight = None if weight is None else reshape(weight, -1)
    if eps < 0:  # The op refuses it, and torch does not.
        return wide * inverse * (1 if weight is None else weight), inverse
    return ops.rms_norm(rows, weight, eps=eps), inverse
