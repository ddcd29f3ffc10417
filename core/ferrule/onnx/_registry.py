"""The registry of converters, each of which computes an ONNX op with Ferrule's ops.

A converter takes a node's inputs by position and its attributes by keyword, so an argument such as
`axes`, which a later opset turned from an attribute into an input, has one parameter. An attribute
with no parameter, or with a value outside the parameter's `Literal`, is unsupported at load.
A parameter named `outputs` gets the number of the node's outputs. One whose name starts with an
underscore is set by the importer, and never by the model.
"""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple, Protocol, TypeVar, get_args, get_origin

from ferrule._core import DType

OLDEST_OPSET = 7  # An op from an older opset is accepted only if it is unchanged in this one.
NEWEST_OPSET = 29  # A later one may give an op another meaning.

SymbolicShape = tuple[int | str | None, ...]  # A dynamic dimension is a name or None.

# What a node does with float16 and bfloat16 inputs (see `_mixed_precision`):
#   "declared"  reads them rounded to the dtype that the model declares
#   "float32"   computes in float32 if a neighbouring node does
#   "follow"    only moves or selects elements, so it keeps float32 ones in float32
Precision = Literal["declared", "float32", "follow"]

_Function = TypeVar("_Function", bound=Callable[..., Any])


class Operand(Protocol):
    """An input as a check sees it: a value at load, whose type may be unknown, or an array."""

    @property
    def dtype(self) -> DType | None: ...

    @property
    def shape(self) -> SymbolicShape | None: ...


Check = Callable[[Sequence[Operand | None], Mapping[str, Any]], None]


class Output(NamedTuple):
    """The type of one output of an op for which ONNX has no schema."""

    like: int = 0  # The position of the input whose dtype it has, which must be a float.
    # Its rank, what it shares with the first input, or the rank of a product of two inputs.
    shape: int | Literal["same", "same rank", "product"] | None = "same"
    dtype: DType | None = None  # Used in place of that input's. The converter gives int32 as int64.
    is_quantized: bool = False  # That input holds codes, and `dtype` is for when it is left out.


@dataclass(frozen=True)
class Converter:
    function: Callable[..., Any]
    since: int = 1
    # The inputs that the host reads. Each is checked against its parameter's annotation, and
    # arrives as a Python number or list or, if that is `Array`, as an array on the host.
    host_inputs: Sequence[str] = ()
    # The int32 inputs that it also takes as int64 (see `_index_dtypes`).
    index_inputs: Sequence[str] = ()
    precision: Precision = "declared"
    eager_reason: str = ""  # Why the op can never be traced.
    is_random: bool = False
    needs_device: bool = False  # The host cannot compute it.
    reads_shape_only: bool = False
    # Names a form that is not supported, from the first input's shape and the attributes. It is
    # called at load, when some dimensions may be unknown, and again when all are known.
    unsupported_form: Callable[[SymbolicShape | None, Mapping[str, Any]], str] | None = None
    form_is_ambiguous: bool = False  # It has no agreed result, so onnxruntime is not asked either.
    # Each raises for inputs that do not fit the attributes or each other. They too run twice.
    checks: Sequence[Check] = field(default=(), hash=False)
    attributes_of: Callable[..., Any] | None = None  # The converter that gets its attributes.
    # For an op with no schema (see `_signatures`): each output's type or, if that output is not
    # supported, its name.
    outputs: Sequence[Output | str] = ()
    # For each input that is a KV cache, by position, the output that extends it. The converter
    # passes such an input only to the functions of `_ops.kv_cache`.
    caches: Mapping[int, int] = field(default_factory=dict, hash=False)

    @cached_property
    def parameters(self) -> Mapping[str, inspect.Parameter]:
        return inspect.signature(self.attributes_of or self.function).parameters

    @cached_property
    def host_parameters(self) -> dict[int, inspect.Parameter]:
        """The parameter of each host input, by its position among the inputs."""
        return {
            position: parameter
            for position, parameter in enumerate(self.parameters.values())
            if parameter.name in self.host_inputs
        }

    def unsupported_forms(
        self, shape: SymbolicShape | None, attributes: Mapping[str, object]
    ) -> Iterator[str]:
        if self.unsupported_form and (form := self.unsupported_form(shape, attributes)):
            yield form
        for name, value in attributes.items():
            if (parameter := self.parameters.get(name)) is None or name.startswith("_"):
                yield f"the attribute {name}"
            elif not _admits(parameter.annotation, value):
                yield f"{name}={value!r}"


def _admits(annotation: object, value: object) -> bool:
    return get_origin(annotation) is not Literal or value in get_args(annotation)


# By the op's name, which outside the standard domain is "domain.Name".
CONVERTERS: dict[str, list[Converter]] = {}


def converter(*names: str, **traits: Any) -> Callable[[_Function], _Function]:
    """Register a converter for these ops, from opset `since` until their next converter's."""

    def register(function: _Function) -> _Function:
        for name in names:
            entry, versions = Converter(function, **traits), CONVERTERS.setdefault(name, [])
            if any(other.since == entry.since for other in versions):
                raise ValueError(f"{name} already has a converter since opset {entry.since}")
            versions.append(entry)
        return function

    return register


def find_converter(name: str, opset: int) -> Converter | None:
    versions = [entry for entry in CONVERTERS.get(name, []) if entry.since <= opset]
    return max(versions, key=lambda entry: entry.since, default=None)
