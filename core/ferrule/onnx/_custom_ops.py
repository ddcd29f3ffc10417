"""Nodes in a vendor's domain, which call the custom ops of the model's device."""

import inspect
from collections.abc import Callable, Mapping
from functools import cached_property

from ferrule._core import Device
from ferrule._device.custom_ops import CustomOp, custom_ops
from ferrule.onnx._registry import Converter, find_converter


class _CustomConverter(Converter):
    function: CustomOp

    @cached_property
    def parameters(self) -> Mapping[str, inspect.Parameter]:
        any_value = inspect.Parameter("attribute", inspect.Parameter.KEYWORD_ONLY)
        return dict.fromkeys(self.function.defaults, any_value)


def converters_for(device: Device) -> Callable[[str, int], Converter | None]:
    own = {name: _CustomConverter(op, needs_device=True) for name, op in custom_ops(device).items()}
    return lambda name, opset: own.get(name) or find_converter(name, opset)
