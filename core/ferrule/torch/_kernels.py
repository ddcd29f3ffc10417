"""The torch device's kernel for each ATen op: the table's, a decomposition, or the CPU's."""

import functools
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload

from ferrule._core import Array
from ferrule._dtypes import float32
from ferrule.torch import _host
from ferrule.torch._aten import TABLE, Entry, overload
from ferrule.torch._inference import layouts_for, signature
from ferrule.torch._memory import Memory
from ferrule.torch._routes import decompositions
from ferrule.torch._storage import Binding
from ferrule.torch._tensors import (
    DTYPES,
    Layout,
    borrow,
    copy_with_strides,
    has_strides,
    instances,
    mapped,
    row_major,
)
from ferrule.torch._variants import Kernel, variants

# The shapes of their results depend on the data.
_UNINFERRED = {"nonzero", "masked_select", "index"}
_TAKES_CPU_INDICES = {"index", "_unsafe_index", "index_put", "_unsafe_index_put"}
# Torch's own kernels for these come down to those of `Memory`, on whichever device is asked for.
_LEFT_TO_TORCH = {"clone", "copy", "_to_copy", "_unsafe_view", "lift_fresh_copy", "unsafe_split"}
_has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key


def _base_name(op: OpOverload) -> str:
    return op.__name__.partition(".")[0]


class Kernels:
    def __init__(self, binding: Binding) -> None:
        self._binding = binding
        self._memory = Memory(binding)

    def all(self) -> dict[OpOverload, Kernel]:
        """Later ones take the place of earlier ones."""
        names = [x for x in torch._C._dispatch_get_all_op_names() if x.startswith("aten::")]
        on_cpu = [overload(name) for name in names if _has_kernel(name, "CPU")]
        kernels: dict[OpOverload, Kernel] = {
            op: functools.partial(self.on_host, op) for op in on_cpu if _computes(op)
        }
        ours = {op: self._decomposed(op, f) for op, f in decompositions().items() if _is_pure(op)}
        ours |= {op: self._from_table(op, entry) for op, entry in TABLE.items() if _computes(op)}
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

    def _from_table(self, op: OpOverload, entry: Entry) -> Kernel:
        binding, is_pointwise = self._binding, torch.Tag.pointwise in op.tags
        is_inferred = _base_name(op) not in _UNINFERRED
        moves_indices = _base_name(op) in _TAKES_CPU_INDICES

        def operand(x: Any, taken: list[int]) -> Any:
            if type(x) is list:
                return [operand(item, taken) for item in x]
            if not isinstance(x, Tensor):
                return x
            if x.is_cpu:
                if x.ndim and not (moves_indices and taken and not x.is_floating_point()):
                    raise self._mixed_devices(op)
                return borrow(x).to_device(binding.device)
            taken.append((array := binding.values_of(x))._storage)
            return array

        def kernel(*args: Any, **kwargs: Any) -> Any:
            taken: list[int] = []
            arguments = operand(entry.arguments(args, kwargs), taken)
            if is_inferred:
                key = signature(arguments, is_pointwise)
                layouts = layouts_for(op, key, binding.device, torch.get_default_dtype())
                results = entry.run(layouts, arguments)
            elif (results := entry.converter(None, *arguments)) is not NotImplemented:
                layouts = Layout(
                    results.shape, row_major(results.shape), results.dtype, results.device
                )
            if results is NotImplemented:
                return self.on_host(op, *args, **kwargs)
            if type(results) is Array:
                return self._tensor_of(results, layouts, taken)
            pairs = zip(results, layouts, strict=True)
            return tuple([layout and self._tensor_of(x, layout, taken) for x, layout in pairs])

        return kernel

    def _tensor_of(self, x: Array, layout: Layout, taken: list[int]) -> Tensor:
        """`taken` has the memory that belongs to other tensors."""
        fills_memory = x._offset == 0 and x.size * x.dtype.itemsize == x._storage_size
        if x._storage in taken or not (fills_memory and has_strides(x, layout.strides)):
            x = copy_with_strides(x, layout.strides)
        taken.append(x._storage)
        return self._binding.tensor_of(x, layout)

    def on_host(self, op: OpOverload, *args: Any, **kwargs: Any) -> Any:
        """Run torch's CPU kernel on copies, and bring back what it writes and returns."""
        given = [x for x in instances(Tensor, (args, kwargs)) if not x.is_cpu]
        by_name = dict(zip([x.name for x in op._schema.arguments], args, strict=False)) | kwargs
        written = [by_name.get(x.name) for x in op._schema.arguments if x.is_write]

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

    def _mixed_devices(self, op: OpOverload) -> Exception:
        return RuntimeError(
            f"{op}: expected all tensors to be on the same device, but found "
            f"{self._binding.torch_device} and cpu"
        )


def _computes(op: OpOverload) -> bool:
    """Views, and whatever else changes only a layout, are torch's own business."""
    return not (
        op.namespace != "aten"
        or op.is_view
        or torch.Tag.inplace_view in op.tags
        or _base_name(op) in _LEFT_TO_TORCH
        or _base_name(op).startswith("empty")
    )


def _is_pure(op: OpOverload) -> bool:
    """Decompositions of random ops would draw other numbers than the CPU does."""
    is_random = torch.Tag.nondeterministic_seeded in op.tags
    return _computes(op) and not op._schema.is_mutable and not is_random


def _chooses_device(op: OpOverload) -> bool:
    return any(parameter.name == "device" for parameter in op._schema.arguments)


def _reaches_devices(op: OpOverload) -> bool:
    """A kernel for an op that torch expands before autograd would cut off its gradient."""
    name = op.name()
    return torch._C._dispatch_has_kernel(name) and (
        _has_kernel(name, "CPU") or not _has_kernel(name, "CompositeImplicitAutograd")
    )
