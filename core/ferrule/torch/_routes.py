"""Which of torch's own decompositions stand in for the ops that the table lacks."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import _decomp
from torch._ops import OpOverload

from ferrule.torch._aten import TABLE, overload
from ferrule.torch._schemas import op_names

# Beyond those into core ATen. Each ends in the table's ops.
_FURTHER = """_upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d
upsample_nearest1d upsample_nearest2d upsample_nearest3d upsample_linear1d upsample_bilinear2d
upsample_bicubic2d upsample_trilinear3d upsample_nearest1d.vec upsample_nearest2d.vec
upsample_bilinear2d.vec grid_sampler_2d native_batch_norm_backward _euclidean_dist logsumexp
std.correction std_mean.correction frac xlogy.Tensor nan_to_num"""


@functools.cache
def decompositions() -> dict[OpOverload, Callable[..., Any]]:
    known: dict[Any, Callable[..., Any]] = _decomp._core_aten_decompositions_post_autograd()
    known |= _decomp.get_decompositions([overload(name) for name in _FURTHER.split()])
    return {op: function for op, function in known.items() if op not in TABLE}


@functools.cache
def foreach_loops() -> dict[OpOverload, Callable[..., Any]]:
    """Optimizers' ops on lists, as torch's own loops over them, for a graph to record."""
    key = torch._C.DispatchKey.CompositeExplicitAutograd
    return {
        op: functools.partial(op._op_dk, key)
        for op in map(overload, op_names("aten::_foreach_"))
        if not op._schema.is_mutable and op.has_kernel_for_dispatch_key(key)
    }
