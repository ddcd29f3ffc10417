"""The torch device's kernel for each ATen op: its converter, a decomposition, or fallback."""

import functools
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload

from ferrule._base.dtypes import float32
from ferrule.torch._aten import CONVERTERS
from ferrule.torch._aten.decompositions import decompositions
from ferrule.torch._aten.library import LIBRARY
from ferrule.torch._common import cpu_fallback
from ferrule.torch._common.pytree import find_instances, map_instances
from ferrule.torch._common.schemas import (
    arguments_by_name,
    base_name,
    is_random,
    op_names,
    overload,
)
from ferrule.torch._common.storage import RegisteredDevice
from ferrule.torch._common.tensors import DTYPES
from ferrule.torch._eager.converter_kernel import ConverterKernel
from ferrule.torch._eager.memory import MemoryKernels
from ferrule.torch._eager.variants import Kernel, variants

# Torch's device-generic kernels for these call those of `MemoryKernels`.
_LEFT_TO_TORCH = {"clone", "copy", "_to_copy", "_unsafe_view", "lift_fresh_copy", "unsafe_split"}
_META_REFUSES_EMPTY_BATCH = ("upsample_nearest1d", "upsample_nearest2d", "upsample_nearest3d")
_has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key


class AtenKernels:
    def __init__(self, registered: RegisteredDevice) -> None:
        self._registered = registered
        self._memory = MemoryKernels(registered)

    def all(self) -> dict[OpOverload, Kernel]:
        """Every kernel to register. Later entries override earlier ones."""
        on_cpu = [overload(name) for name in op_names("aten::") if _has_kernel(name, "CPU")]
        kernels: dict[OpOverload, Kernel] = {
            op: functools.partial(self.fall_back, op) for op in on_cpu if _is_compute_op(op)
        }
        ours = {
            op: self._decomposed(op, f) for op, f in decompositions().items() if _is_functional(op)
        }
        ours |= {
            op: ConverterKernel(op, converter, self._registered, self.fall_back).run
            for op, converter in CONVERTERS.items()
            if _is_compute_op(op)
        }
        for op in map(overload, _META_REFUSES_EMPTY_BATCH):
            ours[op] = functools.partial(_upsample_any_batch, ours[op])
        for op, kernel in ours.items():
            kernels |= variants(op, kernel, self._memory.copy)
        kernels |= {op: kernel for op, kernel in ours.items() if not _has_device_argument(op)}
        kernels[overload("_index_put_impl_")] = self._index_put
        kernels |= {overload(name): kernel for name, kernel in self._memory.kernels().items()}
        return {op: kernel for op, kernel in kernels.items() if _accepts_device_kernel(op)}

    def of_library(self) -> dict[OpOverload, Kernel]:
        """The kernels of the ops in our own namespace."""
        return {
            op: ConverterKernel(op, converter, self._registered, self.fall_back).run
            for op, converter in CONVERTERS.items()
            if op.namespace == LIBRARY.ns
        }

    def _index_put(self, x: Tensor, indices: Any, values: Tensor, *flags: bool) -> Tensor:
        result = torch.ops.aten.index_put(x, indices, values, *flags[:1])
        return self._memory.copy(result, x)

    def _decomposed(self, op: OpOverload, decomposition: Kernel) -> Kernel:
        def kernel(*args: Any, **kwargs: Any) -> Any:
            results = decomposition(*args, **kwargs)
            if results is NotImplemented:
                return self.fall_back(op, *args, **kwargs)
            # It may return a view of an argument, or a broadcast view.
            aliased = {x.untyped_storage()._cdata for x in find_instances(Tensor, (args, kwargs))}

            def unaliased(x: Tensor) -> Tensor:
                is_shared = x.untyped_storage()._cdata in aliased or 0 in x.stride()
                aliased.add(x.untyped_storage()._cdata)
                return x.clone() if is_shared else x

            return map_instances(unaliased, Tensor, results)

        return kernel

    def fall_back(self, op: OpOverload, *args: Any, **kwargs: Any) -> Any:
        """Run torch's CPU kernel on copies, and bring back what it writes and returns."""
        device_tensors = [x for x in find_instances(Tensor, (args, kwargs)) if not x.is_cpu]
        named = arguments_by_name(op, args, kwargs)
        written = [named.get(x.name) for x in op._schema.arguments if x.is_write]

        def work() -> Any:
            copies = {id(x): self._memory.to_host(x) for x in device_tensors}
            originals = {id(copies[id(x)]): x for x in device_tensors}
            on_cpu = map_instances(lambda x: copies.get(id(x), x), Tensor, (args, kwargs))
            results = cpu_fallback.call_on_cpu(op, *on_cpu)
            for target in find_instances(Tensor, written):
                if (source := copies.get(id(target))) is not None:
                    if source.shape != target.shape:
                        strides = source.stride()
                        self._memory.set(target, target.untyped_storage(), 0, source.shape, strides)
                    self._memory.copy(source, target)

            def on_device(x: Tensor) -> Tensor:
                is_written = op._schema.is_mutable and id(x) in originals
                return originals[id(x)] if is_written else x.to(self._registered.torch_device)

            return map_instances(on_device, Tensor, results)

        dtype = DTYPES.get(device_tensors[0].dtype, float32) if device_tensors else float32
        return cpu_fallback.with_fallback_policy(op, dtype, self._registered.device, work)


def _upsample_any_batch(
    kernel: Kernel, x: Tensor, size: list[int], *args: Any, **kwargs: Any
) -> Any:
    if x.ndim == len(size) + 2 and x.shape[0] == 0:
        return x.new_empty((*x.shape[:2], *size))
    return kernel(x, size, *args, **kwargs)


def _is_compute_op(op: OpOverload) -> bool:
    """False for views, allocation and plain copies, which torch implements for any device."""
    return not (
        op.namespace != "aten"
        or op.is_view
        or torch.Tag.inplace_view in op.tags
        or base_name(op) in _LEFT_TO_TORCH
        or base_name(op).startswith("empty")
    )


def _is_functional(op: OpOverload) -> bool:
    """Decompositions of random ops would generate other numbers than the CPU does."""
    return _is_compute_op(op) and not op._schema.is_mutable and not is_random(op)


def _has_device_argument(op: OpOverload) -> bool:
    return any(parameter.name == "device" for parameter in op._schema.arguments)


def _accepts_device_kernel(op: OpOverload) -> bool:
    """A device kernel for a CompositeImplicitAutograd op would cut off its gradient.

    That is not so if torch has a formula for the gradient, as it has for `_fused_rms_norm`.
    """
    name = op.name()
    if op in CONVERTERS and _has_kernel(name, "Autograd"):
        return True
    return torch._C._dispatch_has_kernel(name) and (
        _has_kernel(name, "CPU") or not _has_kernel(name, "CompositeImplicitAutograd")
    )
