"""The importer's way to hand a node to onnxruntime."""

import textwrap
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from numpy.typing import NDArray
from onnx import NodeProto, TensorProto, TypeProto
from onnx.defs import OpSchema

from ferrule._base.errors import UnsupportedError
from ferrule.onnx._functions import LocalFunctions, op_name
from ferrule.onnx._ir import Node, Value
from ferrule.onnx._lazy_loading import DeferredTensor
from ferrule.onnx._onnxruntime.node import FallbackNode
from ferrule.onnx._onnxruntime.skeleton import skeleton_of
from ferrule.onnx._onnxruntime.types import type_text
from ferrule.onnx._registry import Converter
from ferrule.onnx._tensors import read_tensor
from ferrule.onnx._type_inference import is_foreign, is_known, merged

# It is no op's name, so that nothing which rewrites an op by its name touches such a node.
_OP_TYPE = "onnxruntime"
_LONGEST_DETAIL = 300  # Some of its errors go on to list every kernel.


class UnconvertibleError(Exception):
    """Stops the import of one node, before it has defined any output. Its text is the cause."""


def refuse_foreign(
    node: NodeProto, inputs: Sequence[TypeProto], outputs: Sequence[TypeProto]
) -> None:
    """If and Loop pass any value on as it is, except that Loop stacks its scan outputs."""
    touched = {"If": [], "Loop": outputs[len(node.input[2:]) :]}.get(
        node.op_type, [*inputs, *outputs]
    )
    if foreign := next(filter(is_foreign, touched), None):
        raise UnconvertibleError(f"{node.op_type} with the type {type_text(foreign)}")


class Route:
    """`types` is the importer's table, which grows as it goes."""

    def __init__(
        self,
        path: Path | None,
        deferred: Mapping[int, DeferredTensor],
        functions: LocalFunctions,
        types: Mapping[Value, TypeProto],
    ) -> None:
        self.constants: dict[Value, NDArray[Any]] = {}  # Those that it has read, on the host.
        self.refusals: dict[str, str] = {}  # By cause, what onnxruntime cannot run either.
        self._path = path
        self._deferred = deferred
        self._functions = functions
        self.types = types
        self._tensors: dict[Value, TensorProto] = {}
        self._untyped: dict[Value, tuple[FallbackNode, str]] = {}

    def read(self, value: Value, tensor: TensorProto) -> NDArray[Any]:
        if value not in self.constants:
            entry = self._deferred.get(id(tensor))
            self.constants[value] = read_tensor(tensor, self._path, entry and entry.raw_data)
        return self.constants[value]

    def add_constant(self, value: Value, tensor: TensorProto, nodes: list[Node]) -> None:
        """A foreign one becomes a node, which remains if control flow or an output reads it."""
        self._tensors[value] = tensor
        if value.is_foreign:
            x = self.read(value, tensor)
            converter = Converter(lambda: x, eager_reason="no Ferrule array can hold it")
            label = f"Constant {value.name!r}"
            nodes.append(Node("Constant", label, converter, [], [value], {}, {}))

    def check_converted(
        self,
        node: NodeProto,
        inputs: Iterable[Value | None],
        inferred: Sequence[TypeProto],
        declared: Mapping[str, TypeProto],
    ) -> None:
        """Refuse a converter that would make a foreign value. A run checks its untyped inputs."""
        found = dict(zip(node.output, inferred, strict=False))
        outputs = [merged(found.get(x, TypeProto()), declared.get(x)) for x in node.output]
        refuse_foreign(node, [], outputs)
        for value in inputs:
            if value and value in self._untyped:
                function, name = self._untyped[value]
                function.read_by_ferrule.add(name)

    def node_for(
        self,
        node: NodeProto,
        label: str,
        cause: str,
        schema: OpSchema | None,
        opsets: Mapping[str, int],
        reads: Mapping[str, Value],
        inferred: Sequence[TypeProto],
        define: Callable[[str, TypeProto], Value],
    ) -> Node | None:
        """`reads` includes what its subgraphs read. `inferred` has ONNX's guess at each output."""
        constants = {
            name: self.read(x, self._tensors[x]) for name, x in reads.items() if x in self._tensors
        }
        inputs = {name: x for name, x in reads.items() if name not in constants}
        try:
            function = FallbackNode(
                op_name(node.domain, node.op_type),
                f"Ferrule does not support {cause}",
                skeleton_of(node, schema, opsets, self._functions, self._path),
                {name: self.types[x] for name, x in inputs.items()},
                constants,
            )
        except UnsupportedError as error:
            detail = textwrap.shorten(str(error), _LONGEST_DETAIL)
            refusal = f"{cause}, which onnxruntime cannot run either ({label}: {detail})"
            self.refusals.setdefault(cause, refusal)
            return None
        guesses = dict(zip(node.output, inferred, strict=False))
        outputs: list[Value | None] = []
        for name, found in function.output_types.items():
            guess = guesses.get(name, found)  # It may have a shape too.
            outputs.append(value := define(name, guess if _agree(guess, found) else found))
            if not is_known(found) and not value.is_foreign and value.is_tensor:
                self._untyped[value] = function, name
        reason = f"it is fallback, through onnxruntime on the host, for want of {cause}"
        converter = Converter(function, eager_reason=reason)
        return Node(_OP_TYPE, label, converter, list(inputs.values()), outputs, {}, {})


def _agree(first: TypeProto, second: TypeProto) -> bool:
    return type_text(first) == type_text(second)
