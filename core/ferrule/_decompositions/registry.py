"""The decorators that make a function the decomposition of the op with its name.

It takes the op's inputs, already promoted and broadcast, and then its attributes by keyword.
"""

from collections.abc import Callable
from typing import Any, TypeVar

from ferrule._array.arguments import Shape
from ferrule._core import Array

_Function = TypeVar("_Function", bound=Callable[..., Array | None])

DECOMPOSITIONS: dict[str, Callable[[Shape, list[Array | None], dict[str, Any]], Array | None]] = {}


def decomposition(function: _Function) -> _Function:
    DECOMPOSITIONS[function.__name__] = lambda _, inputs, attrs: function(*inputs, **attrs)
    return function


def decomposition_with_shape(function: _Function) -> _Function:
    """The function also takes the result's `shape`, by keyword."""
    DECOMPOSITIONS[function.__name__] = lambda shape, inputs, attrs: function(
        *inputs, shape=shape, **attrs
    )
    return function
