"""Converts a host input, such as Reshape's shape or TopK's k, to a Python value."""

import inspect
from types import NoneType, UnionType
from typing import Any, get_args

from ferrule._base.dtypes import is_floating
from ferrule._base.errors import ArgumentError, DTypeError
from ferrule._core import Array
from ferrule.onnx._shape_tensors import ShapeTensor, known_contents

_EXPECTED = ("a single value", "a 1-D tensor", "a 2-D tensor")  # By rank.


def host_value(x: object, parameter: inspect.Parameter) -> Any:
    """Return the number, list or list of lists that the parameter's annotation asks for.

    A number may come as a tensor of any rank, since exporters differ. `Array` takes x as it is,
    and only `Array | ShapeTensor` takes one with symbolic sizes.
    """
    name, annotation = parameter.name, parameter.annotation
    if not isinstance(x, Array | ShapeTensor):
        raise DTypeError(f"{name} must be a tensor, not a sequence or an empty optional")
    if annotation == Array | ShapeTensor and isinstance(x, ShapeTensor):
        return x
    if annotation in (Array, Array | ShapeTensor):
        return known_contents(x)
    choices = get_args(annotation) if isinstance(annotation, UnionType) else [annotation]
    elements = dict(_rank_and_element(choice) for choice in choices if choice is not NoneType)
    if is_floating(x.dtype) and x.size and set(elements.values()) == {int}:
        raise DTypeError(f"{name} must hold integers, not {x.dtype}")
    if x.ndim in elements or (max(elements) > 0 and x.shape[:1] == (0,)):
        return x.tolist()
    if 0 in elements and x.size == 1:
        return x.item()
    expected = " or ".join(_EXPECTED[rank] for rank in elements)
    raise ArgumentError(f"expected {expected} for {name}, not a tensor of shape {x.shape}")


def _rank_and_element(annotation: Any) -> tuple[int, type]:
    rank = 0
    while arguments := get_args(annotation):
        rank, annotation = rank + 1, arguments[0]
    return rank, annotation
