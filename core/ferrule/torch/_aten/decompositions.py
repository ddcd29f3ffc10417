"""The decompositions, nearly all torch's own, of the ATen ops that have no converter."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, _decomp
from torch._ops import OpOverload
from torch._prims_common import get_computation_dtype

from ferrule.torch._aten import CONVERTERS
from ferrule.torch._common.schemas import op_names, overload

# In addition to torch's decompositions into core ATen. Each ends in ops that have converters.
_BEYOND_CORE_ATEN = """
_upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d
upsample_bicubic2d upsample_nearest1d.vec upsample_nearest2d.vec
upsample_bilinear2d.vec grid_sampler_2d native_batch_norm_backward _euclidean_dist logsumexp
std.correction std_mean.correction frac xlogy.Tensor nan_to_num"""


def _sum_over_other_dims(x: Tensor, dim: int) -> Tensor:
    others = [axis for axis in range(x.ndim) if axis != dim]
    return x.sum(others, keepdim=True) if others else x


def _weight_norm(v: Tensor, g: Tensor, dim: int = 0) -> tuple[Tensor, Tensor]:
    """Also return the norms, in float32 for half floats. Torch's decomposition rounds them."""
    opmath_v = v.to(get_computation_dtype(v.dtype))
    norms = _sum_over_other_dims(opmath_v * opmath_v, dim).sqrt()
    return (opmath_v * (g.reshape(norms.shape) / norms)).to(v.dtype), norms


def _weight_norm_backward(
    grad: Tensor, v: Tensor, g: Tensor, norms: Tensor, dim: int
) -> tuple[Tensor, Tensor]:
    direction = v / norms
    grad_g = _sum_over_other_dims(grad * direction, dim)
    grad_v = g.reshape(norms.shape) / norms * (grad - direction * grad_g)
    return grad_v.to(v.dtype), grad_g.reshape(g.shape).to(g.dtype)


@functools.cache
def decompositions() -> dict[OpOverload, Callable[..., Any]]:
    known: dict[Any, Callable[..., Any]] = _decomp._core_aten_decompositions_post_autograd()
    known |= _decomp.get_decompositions([overload(name) for name in _BEYOND_CORE_ATEN.split()])
    known[overload("_weight_norm_interface")] = _weight_norm
    known[overload("_weight_norm_interface_backward")] = _weight_norm_backward
    return {op: function for op, function in known.items() if op not in CONVERTERS}


@functools.cache
def foreach_decompositions() -> dict[OpOverload, Callable[..., Any]]:
    """The optimizers' `_foreach_` ops, as torch's loops over their lists, for a graph to trace."""
    key = torch._C.DispatchKey.CompositeExplicitAutograd
    return {
        op: functools.partial(op._op_dk, key)
        for op in map(overload, op_names("aten::_foreach_"))
        if not op._schema.is_mutable and op.has_kernel_for_dispatch_key(key)
    }
