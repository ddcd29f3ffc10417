"""The table of ONNX ops.

A converter takes a node's inputs by position and its attributes by keyword, so a setting that moved
from attribute to input between opsets arrives in the same parameter either way. An attribute that
it has no parameter for, or whose value is not in the parameter's `Literal`, is refused at load.
A parameter named `outputs` gets the number of the node's outputs.
"""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, TypeVar, get_args, get_origin

OLDEST_OPSET = 7  # An op of an older one is read only if it still had the same meaning here.
NEWEST_OPSET = 29  # A later one may give an op another meaning.

Lengths = tuple[int | str | None, ...]  # One that is free is a name or None.

# What a node does with float16 and bfloat16 inputs (see `_mixed_precision`):
#   "declared"  reads them rounded to the dtype that the model declares
#   "float32"   computes in float32 if a neighbouring node does
#   "follow"    only moves or selects elements, so it keeps float32 ones in float32
Precision = Literal["declared", "float32", "follow"]

_Function = TypeVar("_Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Converter:
    function: Callable[..., Any]
    since: int = 1
    # The inputs that the host reads. Each is checked against its parameter's annotation, and
    # arrives as a Python number or list or, if that is `Array`, as an array on the host.
    settings: Sequence[str] = ()
    precision: Precision = "declared"
    untraceable: str = ""  # Why the op can never be part of a plan.
    is_random: bool = False
    needs_device: bool = False  # The host cannot compute it.
    reads_shape_only: bool = False
    # Names a form that is not supported, from the first input's shape and the attributes. It is
    # asked at load, when some lengths may be unknown, and again when all are known.
    refuses: Callable[[Lengths | None, Mapping[str, Any]], str] | None = None
    attributes_of: Callable[..., Any] | None = None  # The converter that it passes them all on to.

    @cached_property
    def parameters(self) -> Mapping[str, inspect.Parameter]:
        return inspect.signature(self.attributes_of or self.function).parameters

    @cached_property
    def setting_positions(self) -> dict[int, inspect.Parameter]:
        """The parameter of each setting, by its position among the inputs."""
        return {
            position: parameter
            for position, parameter in enumerate(self.parameters.values())
            if parameter.name in self.settings
        }

    def refusals(self, shape: Lengths | None, attributes: Mapping[str, object]) -> Iterator[str]:
        if self.refuses and (form := self.refuses(shape, attributes)):
            yield form
        for name, value in attributes.items():
            if (parameter := self.parameters.get(name)) is None:
                yield f"the attribute {name}"
            elif not _admits(parameter.annotation, value):
                yield f"{name}={value!r}"


def _admits(annotation: object, value: object) -> bool:
    return get_origin(annotation) is not Literal or value in get_args(annotation)


# By the op's name, which outside the standard domain is "domain.Name".
CONVERTERS: dict[str, list[Converter]] = {}


def converter(*names: str, **traits: Any) -> Callable[[_Function], _Function]:
    """Register the meaning that ops have from opset `since` until their next registered one."""

    def register(function: _Function) -> _Function:
        for name in names:
            CONVERTERS.setdefault(name, []).append(Converter(function, **traits))
        return function

    return register


def find_converter(name: str, opset: int) -> Converter | None:
    versions = [entry for entry in CONVERTERS.get(name, []) if entry.since <= opset]
    return max(versions, key=lambda entry: entry.since, default=None)
