"""Lengths that may be symbolic, as they are while a function with dynamic axes is traced.

A `SymInt` passes for an int, even to `isinstance`. `+ - * // %` keep it symbolic, and a comparison
records a guard. Any other use specializes it: the trace then serves only that one value. So code
that knows nothing of symbols stays correct, and merely retraces.
"""

import math
import operator
from collections.abc import Callable, Hashable, Iterable
from typing import Any

from ferrule._base.lazy_numpy import np
from ferrule._core import Array, SymInt


def example(size: int) -> int:
    """Its value in the traced call, with no guard. So no result may depend on it."""
    return size._example if type(size) is SymInt else size


def text(size: int, unit: int = 1) -> str:
    """The expression of `size // unit`, such as `2*length+1`, even after its trace has ended."""
    return size._text(unit) if type(size) is SymInt else str(size // unit)


def specialized(value: Any) -> Any:
    """With an int for each symbolic size, also inside lists and tuples."""
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(specialized, value))
    return int(value) if type(value) is SymInt else value


def is_symbolic(size: object) -> bool:
    """Whether it can still take other values."""
    return type(size) is SymInt and size._id is not None


def symbols_of(sizes: Iterable[Any]) -> set[int]:
    """Numbers that name, within one trace, the symbols that any of these depend on."""
    return {symbol for size in sizes if type(size) is SymInt for symbol in size._symbols}


def canonical(sizes: Iterable[Any]) -> tuple[Hashable, ...]:
    """A key with no guard. It is equal only for sizes that are always equal."""
    return tuple([_canonical(size) if type(size) is SymInt else size for size in sizes])


def _canonical(size: SymInt) -> Hashable:
    return size._example if (number := size._id) is None else (number,)


def slice_positions(part: slice, length: int) -> tuple[int, int, int]:
    """The first position, the count and the step of `range(length)[part]`, kept symbolic."""
    start, stop = part.start, part.stop
    if SymInt not in (type(length), type(start), type(stop)):
        positions = range(length)[part]
        return positions.start, len(positions), positions.step
    step = range(0)[:: part.step].step
    first, last = (0, length) if step > 0 else (-1, length - 1)

    def clamped(bound: Any, default: int) -> int:
        if bound is None:
            return default
        position: int = bound if type(bound) is SymInt else operator.index(bound)
        if position < 0:
            return first if position < first - length else position + length
        # A tie goes to the symbolic one, so that the guard includes the constant.
        return min(position, last) if type(position) is SymInt else min(last, position)

    if step > 0:
        start = clamped(start, first)
        distance = clamped(stop, last) - start
    else:
        start = clamped(start, last)
        distance = start - clamped(stop, first)
    return start, (distance - 1) // abs(step) + 1 if distance > 0 else 0, step


def _specializing(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda size, /, *others: function(int(size), *others)


def _binary(function: Callable[[Any, Any], Any], is_reflected: bool) -> Callable[..., Any]:
    def method(size: SymInt, other: Any, /) -> Any:
        if type(other) is Array:
            return NotImplemented  # The array's own operator keeps the size symbolic.
        return function(other, int(size)) if is_reflected else function(int(size), other)

    return method


def _same(size: SymInt, /) -> SymInt:
    return size


def _power(size: int, exponent: Any, modulus: int | None = None, /) -> Any:
    if type(exponent) is Array:
        return NotImplemented
    if type(exponent) is int and 0 <= exponent <= 4 and modulus is None:
        return math.prod([size] * exponent)
    return pow(int(size), exponent, modulus)


def _call_numpy(function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """NumPy would read a size as an int64 array, which widens other operands as no int does."""
    return function(*specialized(args), **{name: specialized(x) for name, x in kwargs.items()})


def _attribute(size: SymInt, name: str, /) -> Any:
    attribute = getattr(int, name)  # A name that int lacks must not specialize.
    return attribute.__get__(int(size)) if hasattr(attribute, "__get__") else attribute


_METHODS: dict[str, Callable[..., Any]] = {
    "__abs__": lambda size: -size if size < 0 else size,
    "__array__": lambda size, dtype=None, copy=None: np.array(int(size), dtype),
    "__array_function__": lambda size, function, types, args, kwargs: _call_numpy(
        function, args, kwargs
    ),
    "__array_ufunc__": lambda size, ufunc, method, *args, **kwargs: _call_numpy(
        getattr(ufunc, method), args, kwargs
    ),
    "__bool__": lambda size: size != 0,
    "__ceil__": _same,
    "__divmod__": lambda size, other: (size // other, size % other),
    "__float__": _specializing(float),
    "__floor__": _same,
    "__format__": _specializing(format),
    "__getattr__": _attribute,
    "__hash__": _specializing(hash),
    "__invert__": lambda size: -1 - size,
    "__pos__": _same,
    "__pow__": _power,
    "__rdivmod__": lambda size, other: (other // size, other % size),
    "__reduce_ex__": lambda size, protocol: (int, (int(size),)),
    "__repr__": _specializing(repr),
    "__round__": _specializing(round),
    "__rpow__": _binary(pow, is_reflected=True),
    "__trunc__": _same,
}
for _name in ("and", "or", "xor", "lshift", "rshift", "truediv"):
    _METHODS[f"__{_name}__"] = _binary(getattr(operator, f"__{_name}__"), is_reflected=False)
    _METHODS[f"__r{_name}__"] = _binary(getattr(operator, f"__{_name}__"), is_reflected=True)

for _name, _method in _METHODS.items():
    setattr(SymInt, _name, _method)
