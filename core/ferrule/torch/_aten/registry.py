"""How an ATen op is registered, and what its converter can rely on.

Torch has checked the arguments and inferred the results' layouts before a converter runs. The
converter gets the layout of the first result, then every argument of the op's schema by position,
with arrays for tensors. Its results are reshaped and cast to fit, so it need not keep or drop axes
of length 1, or round to half precision. To fall back, it returns NotImplemented.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from torch._ops import OpOverload

from ferrule import _core
from ferrule._array.manipulation import reshape
from ferrule._base.dtypes import working_dtype
from ferrule._base.errors import DTypeError, TraceError
from ferrule._core import Array
from ferrule.torch._common.schemas import overload
from ferrule.torch._common.tensors import Layout

Ints = Sequence[int]

_Function = TypeVar("_Function", bound=Callable[..., Any])


class Converter:
    def __init__(self, op: OpOverload, function: Callable[..., Any]) -> None:
        self.function = function
        self._names = [x.name for x in op._schema.arguments]
        self._defaults = [x.default_value for x in op._schema.arguments]

    def arguments(self, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
        """Every argument of the schema, in its order, with the defaults filled in."""
        values = [*args, *self._defaults[len(args) :]]
        for name in kwargs:
            values[self._names.index(name)] = kwargs[name]
        return values

    def run(self, layouts: Any, arguments: Sequence[Any]) -> Any:
        """Return an array for each layout, with its shape and dtype, or NotImplemented."""
        is_single = type(layouts) is Layout
        first = layouts if is_single else next(filter(None, layouts), None)
        try:
            results = self.function(first, *arguments)
            if results is NotImplemented:
                return results
            if is_single:
                return _fit_to_layout(results, layouts)
            return [
                layout and _fit_to_layout(x, layout)
                for x, layout in zip(results, layouts, strict=True)
            ]
        except (DTypeError, TraceError):  # An unsupported dtype, or a data-dependent shape.
            return NotImplemented


def _fit_to_layout(x: Array, layout: Layout) -> Array:
    if 0 in layout.shape:
        return _core.empty(layout.shape, layout.dtype, layout.device)
    x = x if x.dtype is layout.dtype else _core.cast(x, layout.dtype)
    return x if x.shape == layout.shape else reshape(x, layout.shape)


CONVERTERS: dict[OpOverload, Converter] = {}


def converter(*names: str) -> Callable[[_Function], _Function]:
    def register(function: _Function) -> _Function:
        for op in map(overload, names):
            CONVERTERS[op] = Converter(op, function)
        return function

    return register


def to_opmath(x: Any) -> Any:
    """Upcast a half float array to float32. Any other array, or None, is returned as it is."""
    return x if x is None else _core.cast(x, working_dtype(x.dtype))


def wrap_dim(x: Array, dim: int) -> tuple[Array, int]:
    """Return x and a non-negative axis. As in torch, a 0-d tensor counts as a vector."""
    return (x, dim % x.ndim) if x.ndim else (reshape(x, 1), 0)


def expand_param(values: Ints | int, rank: int) -> list[int]:
    """One value may stand for all the spatial axes."""
    listed = [values] if isinstance(values, int) else list(values)
    return listed * (rank // len(listed))
