"""The decorator that registers a function as the decomposition of the op with its name."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar, overload

from ferrule._base.names import op_named
from ferrule._core import Array

# It takes the op's inputs, already promoted and broadcast, and then its attributes by keyword. It
# returns what the op returns: an array, or a tuple of several. It returns None to decline the call.
Formula = Callable[..., Array | tuple[Array, ...] | None]

_F = TypeVar("_F", bound=Formula)


class Decomposition(NamedTuple):
    formula: Formula
    takes_shape: bool = False  # It also gets the first output's `shape`, by keyword.
    takes_complex: bool = False  # It also holds for complex inputs.
    takes_half: bool = False  # It gets half floats as they are, and widens what needs it.


DECOMPOSITIONS: dict[str, Decomposition] = {}


@overload
def decomposition(formula: _F, /) -> _F: ...
@overload
def decomposition(
    *, takes_shape: bool = ..., takes_complex: bool = ..., takes_half: bool = ...
) -> Callable[[_F], _F]: ...
def decomposition(formula: _F | None = None, /, **options: bool) -> _F | Callable[[_F], _F]:
    """Use it bare, or with the options of `Decomposition`."""

    def register(formula: _F) -> _F:
        DECOMPOSITIONS[op_named(formula.__name__).name] = Decomposition(formula, **options)
        return formula

    return register if formula is None else register(formula)
