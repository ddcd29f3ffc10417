"""Says which axes of a compiled function's arguments may change, and checks `dynamic=`."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ferrule._array.arguments import checked_int
from ferrule._base.errors import ArgumentError, AxisError, DTypeError
from ferrule._core import Array

# For each argument: an axis, several, or a name for each. Axes with one name have one length.
DynamicLike = Mapping[str, int | Iterable[int] | Mapping[int, str]]

NamedArrays = Sequence[tuple[str, Array]]


class Size(int):
    """An integer argument that may change between calls, as the length of a dynamic axis may."""


@dataclass(frozen=True)
class Dynamic:
    # Given a call's arrays with their paths, it returns each one's dynamic axes and their names.
    axes_of: Callable[[NamedArrays], Sequence[Mapping[int, str | None]]]
    size_type: type[int] = int  # What a result that depends on the shapes comes back as.


def checked_dynamic(dynamic: DynamicLike | Dynamic | None) -> Dynamic | None:
    if dynamic is None or isinstance(dynamic, Dynamic):
        return dynamic
    if not isinstance(dynamic, Mapping) or not all(isinstance(name, str) for name in dynamic):
        raise DTypeError(
            f"compile: dynamic must be a dict of axes by argument name, such as {{'x': [0]}}, "
            f"not {dynamic!r}"
        )
    axes = {name: _checked_axes(name, given) for name, given in dynamic.items()}
    return Dynamic(_ByName(axes)) if axes else None


def check_names(dynamic: Dynamic | None, function: Callable[..., object]) -> None:
    if dynamic is None or not isinstance(dynamic.axes_of, _ByName):
        return
    try:
        parameters = inspect.signature(function).parameters
    except (TypeError, ValueError):
        return
    if any(p.kind is p.VAR_KEYWORD for p in parameters.values()):
        return
    for name in dynamic.axes_of.axes:
        if name.partition(".")[0] not in parameters:
            raise ArgumentError(
                f"compile: dynamic names {name!r}, but the function's arguments are "
                f"{', '.join(map(repr, parameters)) or 'none'}"
            )


def _checked_axes(name: str, given: Any) -> dict[int, str | None]:
    if isinstance(given, Mapping):
        if not all(isinstance(symbol, str) and symbol for symbol in given.values()):
            raise DTypeError(f"compile: each axis of {name!r} must have a name, unlike in {given}")
        pairs = list(given.items())
    else:
        is_listed = np.iterable(given) and not isinstance(given, str)
        pairs = [(axis, None) for axis in (given if is_listed else [given])]
    subject = f"each dynamic axis of {name!r}"
    if any(isinstance(axis, bool) for axis, _ in pairs):
        raise DTypeError(f"compile: {subject} must be an integer, not a bool")
    return {checked_int("compile", subject, axis): symbol for axis, symbol in pairs}


@dataclass(frozen=True)
class _ByName:
    """A name covers every array inside that argument, and a path such as "cache.0" a part of it."""

    axes: dict[str, dict[int, str | None]]

    def __call__(self, arrays: NamedArrays) -> list[dict[int, str | None]]:
        found: list[dict[int, str | None]] = [{} for _ in arrays]
        for name, axes in self.axes.items():
            covered = [
                (path, x, chosen)
                for (path, x), chosen in zip(arrays, found, strict=True)
                if path == name or path.startswith(f"{name}.")
            ]
            argument = name.partition(".")[0]
            if not covered and any(path.partition(".")[0] == argument for path, _ in arrays):
                paths = ", ".join(repr(path) for path, _ in arrays)
                raise ArgumentError(f"compile: dynamic names {name!r}, but the arrays are {paths}")
            for path, x, chosen in covered:
                for axis, symbol in axes.items():
                    if not -x.ndim <= axis < x.ndim:
                        raise AxisError(
                            f"compile: dynamic names axis {axis} of {path}, of shape {x.shape}"
                        )
                    chosen[axis % x.ndim] = symbol
        return found
