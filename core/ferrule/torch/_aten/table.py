"""How an ATen op gets into the table, and what its converter can rely on.

Torch has checked the arguments and worked out the results' layouts before a converter runs. The
converter gets the layout of the first result, then every argument of the op's schema by position,
with arrays for tensors. Its results are reshaped and cast to fit, so it need not keep or drop axes
of length 1, or round to half precision. It returns NotImplemented for a case that it cannot do.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch._ops import OpOverload

from ferrule import _core
from ferrule._array.manipulation import reshape
from ferrule._base.dtypes import working_dtype
from ferrule._base.errors import DTypeError, TraceError
from ferrule._core import Array
from ferrule.torch._tensors import Layout

Ints = Sequence[int]

_Converter = TypeVar("_Converter", bound=Callable[..., Any])


class Entry:
    def __init__(self, op: OpOverload, converter: Callable[..., Any]) -> None:
        self.converter = converter
        self._names = [x.name for x in op._schema.arguments]
        self._defaults = [x.default_value for x in op._schema.arguments]

    def arguments(self, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
        """All that the schema has, in its order."""
        values = [*args, *self._defaults[len(args) :]]
        for name in kwargs:
            values[self._names.index(name)] = kwargs[name]
        return values

    def run(self, layouts: Any, arguments: Sequence[Any]) -> Any:
        """Return arrays that fit a layout or several, or NotImplemented."""
        is_single = type(layouts) is Layout
        first = layouts if is_single else next(filter(None, layouts), None)
        try:
            results = self.converter(first, *arguments)
            if results is NotImplemented:
                return results
            if is_single:
                return _fitted(results, layouts)
            return [
                layout and _fitted(x, layout) for x, layout in zip(results, layouts, strict=True)
            ]
        except (DTypeError, TraceError):  # The op layer lacks the dtype, or a fixed shape.
            return NotImplemented


def _fitted(x: Array, layout: Layout) -> Array:
    if 0 in layout.shape:
        return _core.empty(layout.shape, layout.dtype, layout.device)
    x = x if x.dtype is layout.dtype else _core.cast(x, layout.dtype)
    return x if x.shape == layout.shape else reshape(x, layout.shape)


TABLE: dict[OpOverload, Entry] = {}


def overload(name: str) -> OpOverload:
    """The op for a name such as "add.Tensor", "relu" or "prims::iota"."""
    library, _, rest = name.rpartition("::")
    base, _, variant = rest.partition(".")
    packet = getattr(getattr(torch.ops, library or "aten"), base)
    op: OpOverload = getattr(packet, variant or "default")
    return op


def converter(*names: str) -> Callable[[_Converter], _Converter]:
    def register(function: _Converter) -> _Converter:
        for op in map(overload, names):
            TABLE[op] = Entry(op, function)
        return function

    return register


def widened(x: Any) -> Any:
    return x if x is None else _core.cast(x, working_dtype(x.dtype))


def with_axis(x: Array, dim: int) -> tuple[Array, int]:
    """Torch lets an op along an axis take a tensor that has none."""
    return (x, dim % x.ndim) if x.ndim else (reshape(x, 1), 0)


def per_axis(values: Ints | int, rank: int) -> list[int]:
    """One value may stand for all the spatial axes."""
    listed = [values] if isinstance(values, int) else list(values)
    return listed * (rank // len(listed))
