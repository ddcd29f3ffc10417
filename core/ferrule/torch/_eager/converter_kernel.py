"""Calls an op's converter eagerly. This is the hot path of every op on the torch device."""

from collections.abc import Hashable
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload

from ferrule._core import Array
from ferrule.torch._aten import Converter
from ferrule.torch._common.cpu_fallback import wrap_numbers
from ferrule.torch._common.pytree import map_instances
from ferrule.torch._common.schemas import base_name
from ferrule.torch._common.storage import RegisteredDevice
from ferrule.torch._common.tensors import (
    Layout,
    contiguous_strides,
    copy_with_strides,
    has_strides,
    view_cpu_tensor,
)
from ferrule.torch._eager.layout_cache import layout_cache
from ferrule.torch._eager.variants import Kernel

_DATA_DEPENDENT_SHAPE = {"nonzero", "masked_select", "index"}
_TAKES_CPU_INDICES = {"index", "_unsafe_index", "index_put", "_unsafe_index_put"}
_META = torch.device("meta")


class ConverterKernel:
    """Torch's meta kernel checks the arguments and gives the results' layouts.

    That is slow, so it is cached by signature: everything that the layouts can depend on.
    """

    def __init__(
        self, op: OpOverload, converter: Converter, registered: RegisteredDevice, fall_back: Kernel
    ) -> None:
        self._op = op
        self._converter = converter
        self._registered = registered
        self._fall_back = fall_back
        self._has_data_dependent_shape = base_name(op) in _DATA_DEPENDENT_SHAPE
        self._ignores_floats = torch.Tag.pointwise in op.tags  # Such as a changing learning rate.

    def run(self, *args: Any, **kwargs: Any) -> Any:
        aliased: list[int] = []  # The storages that a result must not share.
        arguments, signature = self._unwrap(self._converter.arguments(args, kwargs), aliased)
        if not self._has_data_dependent_shape:
            key = self, signature, torch.get_default_dtype()
            if (layouts := layout_cache.get(key)) is None:
                layout_cache.add(key, layouts := self._infer_layouts(signature))
            results = self._converter.run(layouts, arguments)
        elif (results := self._converter.function(None, *arguments)) is not NotImplemented:
            layouts = Layout(
                results.shape, contiguous_strides(results.shape), results.dtype, results.device
            )
        if type(results) is Array:
            return self._tensor_of(results, layouts, aliased)
        if results is NotImplemented:
            return self._fall_back(self._op, *args, **kwargs)
        pairs = zip(results, layouts, strict=True)
        return tuple([layout and self._tensor_of(x, layout, aliased) for x, layout in pairs])

    def _unwrap(self, values: list[Any], aliased: list[int]) -> tuple[list[Any], Hashable]:
        """Return the values with arrays for tensors, and their signature."""
        arguments, parts = [], []
        part: Any
        for value in values:
            kind = type(value)
            if isinstance(value, Tensor):
                shape, strides, dtype = value.shape, value.stride(), value.dtype
                part = Tensor, shape, strides, dtype
                if value.is_cpu:
                    value = self._from_cpu(value, aliased)
                else:
                    value = self._registered.read(value, shape, strides, dtype)
                aliased.append(value._storage)
            elif kind is list:
                value, part = self._unwrap(value, aliased)
            else:  # With its type, since 1, 1.0 and True are equal.
                part = kind, 1.0 if kind is float and self._ignores_floats else value
            arguments.append(value)
            parts.append(part)
        return arguments, (list, *parts)

    def _from_cpu(self, x: Tensor, aliased: list[int]) -> Array:
        """As other devices do, accept 0-d tensors and indices from the CPU."""
        is_index = (
            aliased and base_name(self._op) in _TAKES_CPU_INDICES and not x.is_floating_point()
        )
        if x.ndim and not is_index:
            raise RuntimeError(
                f"{self._op}: expected all tensors to be on the same device, but found "
                f"{self._registered.torch_device} and cpu"
            )
        return view_cpu_tensor(x).to_device(self._registered.device)

    def _infer_layouts(self, signature: Any) -> Any:
        pairs = list(zip(self._op._schema.arguments, _meta_arguments(signature), strict=True))
        args = [value for parameter, value in pairs if not parameter.kwarg_only]
        kwargs = {parameter.name: value for parameter, value in pairs if parameter.kwarg_only}
        if "device" in kwargs:
            kwargs["device"] = _META
        results = self._op(*wrap_numbers(self._op, args), **kwargs)
        return map_instances(lambda x: Layout.of(x, self._registered.device), Tensor, results)

    def _tensor_of(self, x: Array, layout: Layout, aliased: list[int]) -> Tensor:
        storage = x._storage
        fills_memory = x._offset == 0 and x.size * layout.dtype.itemsize == x._storage_size
        if storage in aliased or not (fills_memory and has_strides(x, layout.strides)):
            x = copy_with_strides(x, layout.strides)
        aliased.append(storage)
        return self._registered.tensor_of(x, layout)


def _meta_arguments(signature: Any) -> Any:
    kind, *parts = signature
    if kind is Tensor:
        shape, strides, dtype = parts
        return torch.empty_strided(shape, strides, dtype=dtype, device=_META)
    return list(map(_meta_arguments, parts)) if kind is list else parts[0]
