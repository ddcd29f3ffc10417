"""The decompositions, nearly all torch's own, of the ATen ops that have no converter."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, _decomp
from torch._ops import OpOverload
from torch._prims_common import get_computation_dtype, is_integer_dtype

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


def _logspace(start: Any, end: Any, steps: int, base: float = 10.0, **options: Any) -> Any:
    """Torch's decomposition truncates a float power, which may be just short of an integer."""
    dtype, is_whole_base = options.get("dtype"), 0 < base < 2**63 and base % 1 == 0
    if dtype is None or not is_integer_dtype(dtype) or not is_whole_base:
        return _decomp.decomposition_table[overload("logspace")](start, end, steps, base, **options)
    options["dtype"] = torch.float64
    exponents = torch.linspace(int(start), int(end), steps, **options)
    estimates, whole = base**exponents, exponents.long()
    is_whole = (whole == exponents) & (estimates > 0.75) & (estimates < 2.0**63)
    return torch.where(is_whole, int(base) ** whole.abs(), estimates.long()).to(dtype)


@functools.cache
def decompositions() -> dict[OpOverload, Callable[..., Any]]:
    known: dict[Any, Callable[..., Any]] = _decomp._core_aten_decompositions_post_autograd()
    known |= _decomp.get_decompositions([overload(name) for name in _BEYOND_CORE_ATEN.split()])
    known[overload("logspace")] = _logspace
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
