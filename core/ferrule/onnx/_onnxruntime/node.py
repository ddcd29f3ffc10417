"""The converter of a node that onnxruntime runs."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from numpy.typing import NDArray
from onnx import ModelProto, TensorProto, TypeProto, helper

from ferrule._base import tracing
from ferrule._base.dtypes import uint8
from ferrule._base.errors import TraceError, UnsupportedError
from ferrule._core import Array, Device
from ferrule._device import devices
from ferrule._device.fallback import fall_back
from ferrule.onnx._onnxruntime import values
from ferrule.onnx._onnxruntime.session import Session
from ferrule.onnx._onnxruntime.types import parsed_type, type_text
from ferrule.onnx._tensors import DTYPES
from ferrule.onnx._type_inference import is_foreign, is_known

_UNKNOWN_OP = ("is not a registered function/op", "No Op registered")


class FallbackNode:
    """It takes the values that `inputs` names, in order, and gives the skeleton's outputs.

    An input of unknown type is typed by each run, and so then are the outputs.
    It raises an UnsupportedError if onnxruntime cannot run the node.
    """

    def __init__(
        self,
        name: str,
        cause: str,
        skeleton: ModelProto,
        inputs: Mapping[str, TypeProto],
        constants: Mapping[str, NDArray[Any]],
    ) -> None:
        self._name, self._cause = f"{name} in onnxruntime", cause
        self._skeleton = skeleton
        self._constants = constants
        # A shape that the model declares may be stale, and onnxruntime would hold a run to it.
        self._inputs = {
            name: parsed_type(type_text(t)) if is_known(t) else TypeProto()
            for name, t in inputs.items()
        }
        self._untyped = [name for name, type_proto in inputs.items() if not is_known(type_proto)]
        self._sessions: dict[tuple[str, ...], Session] = {}  # By the types of `_untyped`.
        self._outputs = [output.name for output in skeleton.graph.output]
        self.read_by_ferrule: set[str] = set()  # The outputs that therefore cannot be foreign.
        self.output_types = {name: TypeProto() for name in self._outputs}
        if self._untyped:
            self._check_op_exists()
        else:
            types = self._session({}).output_types
            self.output_types = dict(zip(self._outputs, types, strict=True))
            del self._skeleton  # No other session will need it, and a forest's is large.

    def _check_op_exists(self) -> None:
        guess = helper.make_tensor_type_proto(TensorProto.FLOAT, None)
        try:
            self._session(dict.fromkeys(self._untyped, guess))
        except UnsupportedError as error:
            if any(text in str(error) for text in _UNKNOWN_OP):
                raise

    def _session(self, found: Mapping[str, TypeProto]) -> Session:
        key = tuple(map(type_text, found.values()))
        if key not in self._sessions:
            self._sessions[key] = self._new_session({**self._inputs, **found})
        return self._sessions[key]

    def _new_session(self, inputs: Mapping[str, TypeProto]) -> Session:
        try:
            return Session(self._skeleton, inputs, self._constants)
        except UnsupportedError as error:
            # StringNormalizer's default, which slim images lack. This one has the same cases.
            if "locale with name:en_US.UTF-8" not in str(error):
                raise
            return Session(_with_locale(self._skeleton, "C.UTF-8"), inputs, self._constants)

    def __call__(self, *inputs: object) -> tuple[object, ...]:
        """It is fallback even on the CPU, where nothing else would show who did the work."""
        if tracing.state.trace is not None:
            raise TraceError("onnxruntime runs it, so it cannot be traced")
        device = devices.resolve(None)
        dtypes = [x.dtype for x in inputs if isinstance(x, Array)]
        codes = [type_proto.tensor_type.elem_type for type_proto in self.output_types.values()]
        dtype = next(filter(None, (*dtypes, *map(DTYPES.get, codes))), uint8)
        return fall_back(self._name, dtype, device, partial(self._run, inputs, device), self._cause)

    def _run(self, inputs: Sequence[object], device: Device) -> tuple[object, ...]:
        feeds = dict(zip(self._inputs, map(values.to_host, inputs), strict=True))
        try:
            session = self._session({name: values.type_of(feeds[name]) for name in self._untyped})
        except UnsupportedError as error:
            raise UnsupportedError(f"{self._cause}, nor does onnxruntime ({error})") from None
        for name, type_proto in zip(self._outputs, session.output_types, strict=True):
            is_plain = type_proto.HasField("tensor_type") and not is_foreign(type_proto)
            if name in self.read_by_ferrule and not is_plain:
                raise UnsupportedError(
                    f"its output {name!r} turns out to be {type_text(type_proto)}, which the nodes "
                    "after it were not loaded for; declare that type in the model's value_info"
                )
        results = zip(session.run(feeds), session.output_types, strict=True)
        return tuple(values.from_host(x, type_proto, device) for x, type_proto in results)


def _with_locale(skeleton: ModelProto, locale: str) -> ModelProto:
    model = ModelProto()
    model.CopyFrom(skeleton)
    (node,) = model.graph.node
    if node.op_type == "StringNormalizer":
        kept = [attribute for attribute in node.attribute if attribute.name != "locale"]
        del node.attribute[:]
        node.attribute.extend([*kept, helper.make_attribute("locale", locale)])
    return model
