"""The torch device's kernel for each ATen op: the table's, a decomposition, or the CPU's."""

import functools
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload

from ferrule._base.dtypes import float32
from ferrule.torch import _host
from ferrule.torch._aten import TABLE, overload
from ferrule.torch._eager import TableKernel
from ferrule.torch._memory import Memory
from ferrule.torch._routes import decompositions
from ferrule.torch._schemas import base_name, by_name, is_random, op_names
from ferrule.torch._storage import Binding
from ferrule.torch._tensors import DTYPES, instances, mapped
from ferrule.torch._variants import Kernel, variants

# Torch's own kernels for these come down to those of `Memory`, on whichever device is asked for.
_LEFT_TO_TORCH = {"clone", "copy", "_to_copy", "_unsafe_view", "lift_fresh_copy", "unsafe_split"}
_has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key


class Kernels:
    def __init__(self, binding: Binding) -> None:
        self._binding = binding
        self._memory = Memory(binding)

    def all(self) -> dict[OpOverload, Kernel]:
        """Later ones take the place of earlier ones."""
        on_cpu = [overload(name) for name in op_names("aten::") if _has_kernel(name, "CPU")]
        kernels: dict[OpOverload, Kernel] = {
            op: functools.partial(self.on_host, op) for op in on_cpu if _computes(op)
        }
        ours = {op: self._decomposed(op, f) for op, f in decompositions().items() if _is_pure(op)}
        ours |= {
            op: TableKernel(op, entry, self._binding, self.on_host).run
            for op, entry in TABLE.items()
            if _computes(op)
        }
        for op, kernel in ours.items():
            kernels |= variants(op, kernel, self._memory.copy)
        kernels |= {op: kernel for op, kernel in ours.items() if not _chooses_device(op)}
        kernels[overload("_index_put_impl_")] = self._index_put
        kernels |= {overload(name): kernel for name, kernel in self._memory.kernels().items()}
        return {op: kernel for op, kernel in kernels.items() if _reaches_devices(op)}

    def _index_put(self, x: Tensor, indices: Any, values: Tensor, *flags: bool) -> Tensor:
        result = torch.ops.aten.index_put(x, indices, values, *flags[:1])
        return self._memory.copy(result, x)

    def _decomposed(self, op: OpOverload, decomposition: Kernel) -> Kernel:
        def kernel(*args: Any, **kwargs: Any) -> Any:
            results = decomposition(*args, **kwargs)
            if results is NotImplemented:
                return self.on_host(op, *args, **kwargs)
            # It may return a view of an argument, or one that repeats its elements.
            taken = {x.untyped_storage()._cdata for x in instances(Tensor, (args, kwargs))}

            def own(x: Tensor) -> Tensor:
                is_shared = x.untyped_storage()._cdata in taken or 0 in x.stride()
                taken.add(x.untyped_storage()._cdata)
                return x.clone() if is_shared else x

            return mapped(own, Tensor, results)

        return kernel

    def on_host(self, op: OpOverload, *args: Any, **kwargs: Any) -> Any:
        """Run torch's CPU kernel on copies, and bring back what it writes and returns."""
        given = [x for x in instances(Tensor, (args, kwargs)) if not x.is_cpu]
        named = by_name(op, args, kwargs)
        written = [named.get(x.name) for x in op._schema.arguments if x.is_write]

        def work() -> Any:
            copies = {id(x): self._memory.to_host(x) for x in given}
            originals = {id(copies[id(x)]): x for x in given}
            on_cpu = mapped(lambda x: copies.get(id(x), x), Tensor, (args, kwargs))
            results = _host.call_on_cpu(op, *on_cpu)
            for target in instances(Tensor, written):
                if (source := copies.get(id(target))) is not None:
                    if source.shape != target.shape:
                        strides = source.stride()
                        self._memory.set(target, target.untyped_storage(), 0, source.shape, strides)
                    self._memory.copy(source, target)

            def on_device(x: Tensor) -> Tensor:
                is_written = op._schema.is_mutable and id(x) in originals
                return originals[id(x)] if is_written else x.to(self._binding.torch_device)

            return mapped(on_device, Tensor, results)

        dtype = DTYPES.get(given[0].dtype, float32) if given else float32
        return _host.under_policy(op, dtype, self._binding.device, work)


def _computes(op: OpOverload) -> bool:
    """Views, and whatever else changes only a layout, are torch's own business."""
    return not (
        op.namespace != "aten"
        or op.is_view
        or torch.Tag.inplace_view in op.tags
        or base_name(op) in _LEFT_TO_TORCH
        or base_name(op).startswith("empty")
    )


def _is_pure(op: OpOverload) -> bool:
    """Decompositions of random ops would draw other numbers than the CPU does."""
    return _computes(op) and not op._schema.is_mutable and not is_random(op)


def _chooses_device(op: OpOverload) -> bool:
    return any(parameter.name == "device" for parameter in op._schema.arguments)


def _reaches_devices(op: OpOverload) -> bool:
    """A kernel for an op that torch expands before autograd would cut off its gradient."""
    name = op.name()
    return torch._C._dispatch_has_kernel(name) and (
        _has_kernel(name, "CPU") or not _has_kernel(name, "CompositeImplicitAutograd")
    )
