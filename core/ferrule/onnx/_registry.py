"""The table of ONNX ops.

A converter takes a node's inputs by position and its attributes by keyword, so a setting that moved
from attribute to input between opsets arrives in the same parameter either way.
"""

import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TypeVar

from ferrule._core import Array

# From here on, ONNX broadcasts as NumPy does.
OLDEST_OPSET = 7

_Function = TypeVar("_Function", bound=Callable[..., Array])


@dataclass(frozen=True)
class Converter:
    function: Callable[..., Array]
    since: int
    first_setting: int | None  # Inputs from this one on arrive as Python numbers or lists.

    def unknown_attributes(self, names: Iterable[str]) -> list[str]:
        parameters = inspect.signature(self.function).parameters
        return [name for name in names if name not in parameters]


CONVERTERS: dict[str, list[Converter]] = {}


def converter(
    op_type: str, *, since: int = OLDEST_OPSET, first_setting: int | None = None
) -> Callable[[_Function], _Function]:
    """Register the meaning that an op has from opset `since` until its next registered one."""

    def register(function: _Function) -> _Function:
        CONVERTERS.setdefault(op_type, []).append(Converter(function, since, first_setting))
        return function

    return register


def find_converter(op_type: str, opset: int) -> Converter | None:
    versions = [entry for entry in CONVERTERS.get(op_type, []) if entry.since <= opset]
    return max(versions, key=lambda entry: entry.since, default=None)
