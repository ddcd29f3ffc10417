"""One call of a table's op on the torch device. It runs for every op, so it is kept lean."""

from collections.abc import Hashable
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload

from ferrule._core import Array
from ferrule.torch._aten import Entry
from ferrule.torch._host import with_numbers_wrapped
from ferrule.torch._layout_cache import layout_cache
from ferrule.torch._schemas import base_name
from ferrule.torch._storage import Binding
from ferrule.torch._tensors import Layout, borrow, copy_with_strides, has_strides, mapped, row_major
from ferrule.torch._variants import Kernel

_SHAPED_BY_DATA = {"nonzero", "masked_select", "index"}
_TAKES_CPU_INDICES = {"index", "_unsafe_index", "index_put", "_unsafe_index_put"}
_META = torch.device("meta")


class TableKernel:
    """Torch's kernel for meta tensors checks the arguments and gives the results' layouts.

    That is slow, so it is done once for each signature: all that the layouts can depend on.
    """

    def __init__(self, op: OpOverload, entry: Entry, binding: Binding, on_host: Kernel) -> None:
        self._op = op
        self._entry = entry
        self._binding = binding
        self._on_host = on_host
        self._is_shaped_by_data = base_name(op) in _SHAPED_BY_DATA
        self._ignores_floats = torch.Tag.pointwise in op.tags  # Such as a changing learning rate.

    def run(self, *args: Any, **kwargs: Any) -> Any:
        taken: list[int] = []  # The memory that belongs to tensors.
        arguments, signature = self._read(self._entry.arguments(args, kwargs), taken)
        if not self._is_shaped_by_data:
            key = self, signature, torch.get_default_dtype()
            if (layouts := layout_cache.get(key)) is None:
                layout_cache.add(key, layouts := self._infer(signature))
            results = self._entry.run(layouts, arguments)
        elif (results := self._entry.converter(None, *arguments)) is not NotImplemented:
            layouts = Layout(results.shape, row_major(results.shape), results.dtype, results.device)
        if type(results) is Array:
            return self._tensor_of(results, layouts, taken)
        if results is NotImplemented:
            return self._on_host(self._op, *args, **kwargs)
        pairs = zip(results, layouts, strict=True)
        return tuple([layout and self._tensor_of(x, layout, taken) for x, layout in pairs])

    def _read(self, values: list[Any], taken: list[int]) -> tuple[list[Any], Hashable]:
        """Return the values with arrays for tensors, and their signature."""
        arguments, parts = [], []
        part: Any
        for value in values:
            kind = type(value)
            if isinstance(value, Tensor):
                shape, strides, dtype = value.shape, value.stride(), value.dtype
                part = Tensor, shape, strides, dtype
                if value.is_cpu:
                    value = self._moved(value, taken)
                else:
                    value = self._binding.read(value, shape, strides, dtype)
                taken.append(value._storage)
            elif kind is list:
                value, part = self._read(value, taken)
            else:  # With its type, since 1, 1.0 and True are equal.
                part = kind, 1.0 if kind is float and self._ignores_floats else value
            arguments.append(value)
            parts.append(part)
        return arguments, (list, *parts)

    def _moved(self, x: Tensor, taken: list[int]) -> Array:
        """As other devices do, take single numbers and indices from the CPU."""
        is_index = taken and base_name(self._op) in _TAKES_CPU_INDICES and not x.is_floating_point()
        if x.ndim and not is_index:
            raise RuntimeError(
                f"{self._op}: expected all tensors to be on the same device, but found "
                f"{self._binding.torch_device} and cpu"
            )
        return borrow(x).to_device(self._binding.device)

    def _infer(self, signature: Any) -> Any:
        pairs = list(zip(self._op._schema.arguments, _stand_in(signature), strict=True))
        args = [value for parameter, value in pairs if not parameter.kwarg_only]
        kwargs = {parameter.name: value for parameter, value in pairs if parameter.kwarg_only}
        if "device" in kwargs:
            kwargs["device"] = _META
        results = self._op(*with_numbers_wrapped(self._op, args), **kwargs)
        return mapped(lambda x: Layout.of(x, self._binding.device), Tensor, results)

    def _tensor_of(self, x: Array, layout: Layout, taken: list[int]) -> Tensor:
        storage = x._storage
        fills_memory = x._offset == 0 and x.size * layout.dtype.itemsize == x._storage_size
        if storage in taken or not (fills_memory and has_strides(x, layout.strides)):
            x = copy_with_strides(x, layout.strides)
        taken.append(storage)
        return self._binding.tensor_of(x, layout)


def _stand_in(signature: Any) -> Any:
    kind, *parts = signature
    if kind is Tensor:
        shape, strides, dtype = parts
        return torch.empty_strided(shape, strides, dtype=dtype, device=_META)
    return list(map(_stand_in, parts)) if kind is list else parts[0]
