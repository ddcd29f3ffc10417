"""Factory ops, and dropout."""

from typing import Any

import torch

from ferrule import _core
from ferrule._array.creation import arange, eye
from ferrule._array.manipulation import broadcast_to
from ferrule._base.dtypes import bool_, float64, is_floating
from ferrule._core import Array
from ferrule._device import devices
from ferrule.torch._aten.elementwise import as_array, as_int
from ferrule.torch._aten.registry import Ints, converter, to_opmath
from ferrule.torch._common.sizes import host_step_with_sizes
from ferrule.torch._common.tensors import Layout, view_cpu_tensor


@converter("empty.memory_format", "empty_strided", "empty_permuted", "empty_like")
def _empty(out: Layout, *_: object) -> Array:
    return _core.empty(out.shape, out.dtype, out.device)


@converter("full", "full_like", "fill.Scalar", "fill.Tensor")
def _full(out: Layout, _: object, value: Any, *__: object) -> Array:
    return broadcast_to(as_array(value, out.dtype, out), out.shape)


@converter("scalar_tensor")
def _scalar_tensor(out: Layout, value: Any, *_: object) -> Array:
    return as_array(value, out.dtype, out)


@converter("arange.start_step")
def _arange(out: Layout, start: float, _: float, step: float, *__: object) -> Array:
    (count,) = out.shape
    if is_floating(out.dtype) and not (isinstance(start, int) and isinstance(step, int)):
        # In float64 on the host, so that each value is rounded once whatever the device has.
        values = arange(count, dtype=float64, device=devices.host()) * step + start
        return _core.cast(values, out.dtype).to_device(out.device)
    start, step = as_int(start), as_int(step)
    return arange(start, start + count * step, step, device=out.device)


@converter("eye", "eye.m")
def _eye(out: Layout, *_: object) -> Array:
    return eye(*out.shape, dtype=out.dtype, device=out.device)


@converter("native_dropout")
def _dropout(out: Layout, x: Array, rate: float, training: bool | None) -> tuple[Array, Array]:
    """The mask comes from torch's CPU generator, so a seed gives the same mask as on the CPU."""
    if training is False:
        return x, _full(out._replace(dtype=bool_), None, True)

    def fill_mask(strides: Ints, mask: Array) -> None:
        on_host = torch.empty_strided(mask.shape, strides, dtype=torch.bool, device="cpu")
        _core.transfer(view_cpu_tensor(on_host.bernoulli_(1 - rate)), mask)

    keep = _core.empty(out.shape, bool_, out.device)
    host_step_with_sizes("dropout_mask", fill_mask, out.strides, outputs=[keep])
    x = to_opmath(x)
    return x * _core.cast(keep, x.dtype) * (1 / (1 - rate) if rate < 1 else 0.0), keep
