"""Loading a model, and running it on named inputs."""

import functools
import math
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError

from ferrule._array.conversion import peek
from ferrule._array.pickling import PickleError, Reduction
from ferrule._base.errors import (
    ArgumentError,
    DTypeError,
    FerruleError,
    ModelError,
    ModelNotFoundError,
    UnsupportedError,
)
from ferrule._core import Array, Device
from ferrule._device import devices
from ferrule._device.devices import DeviceLike
from ferrule._graph import Explanation
from ferrule._graph.passes import checked_passes
from ferrule._graph.recompiles import Executables
from ferrule.onnx._buckets import Buckets, BucketsLike, checked_buckets
from ferrule.onnx._capabilities import can_upcast, can_upcast_matmul
from ferrule.onnx._custom_ops import converters_for
from ferrule.onnx._executor import explained
from ferrule.onnx._importer import VALIDATION_ERRORS, Importer
from ferrule.onnx._ir import TensorInfo, Value
from ferrule.onnx._lazy_loading import DeferredTensor, read_model
from ferrule.onnx._limits import LimitError
from ferrule.onnx._onnxruntime.boundary import Boundary
from ferrule.onnx._onnxruntime.library import is_available
from ferrule.onnx._placement import Constants, belongs_on_host
from ferrule.onnx._runner import Loaded, Runner
from ferrule.onnx._serialization import StrippedModel, with_weights
from ferrule.onnx._state import Shared, StatefulModel
from ferrule.onnx._stateful_graph import state_pairs, with_caches
from ferrule.onnx._tensors import constant_array, load_tensor, read_tensor
from ferrule.onnx._type_inference import value_of_type
from ferrule.onnx._weight_storage import Storage, choose_storage

__all__ = ["Model", "TensorInfo", "load"]

_PICKLE_VERSION = 2  # It adds the buckets. A model with none is still written in version 1.
_SLOW_ENGINE_ADVICE = (
    "to pad each dimension that changes to a few lengths, load the model with "
    "buckets={'NAME': [32, 128]}"
)


def load(
    path: str | os.PathLike[str],
    device: DeviceLike | None = None,
    *,
    disable_passes: Iterable[str] = (),
    buckets: BucketsLike | None = None,
) -> "Model":
    """Read a model and put its weights on a device. One error lists all that is unsupported.

    The first run compiles it, with symbolic free dimensions. `disable_passes` is as for `compile`.

    `buckets`, such as `{"sequence_length": [32, 128]}`, pads each named dimension of the inputs
    with zeros to the smallest length that fits, and slices the outputs back, so that few shapes are
    compiled. This changes the results unless the model masks the padding.
    """
    if not isinstance(path, str | os.PathLike):
        raise DTypeError(f"onnx.load: takes a path, not {type(path).__name__}")
    target, file = devices.resolve(device), Path(path)
    with ExitStack() as stack:
        with load_errors(file):
            proto, deferred = read_model(stack.enter_context(file.open("rb")))
        return Model(proto, file, target, disable_passes, deferred, buckets)


@contextmanager
def load_errors(path: Path | None) -> Iterator[None]:
    """Turn any error from loading into a Ferrule error that names the model."""
    name = path or "the model"
    try:
        yield
    except UnsupportedError as error:
        raise UnsupportedError(f"{name} needs what Ferrule does not support: {error}") from None
    except DecodeError:
        raise ModelError(f"{name} is not an ONNX model, or is truncated or damaged") from None
    except OSError as error:
        kind = ModelNotFoundError if isinstance(error, FileNotFoundError) else ModelError
        raise kind(f"cannot read {error.filename or name}: {error.strerror or error}") from None
    except LimitError as error:
        raise ModelError(f"{name} is too large: {error}") from None
    except VALIDATION_ERRORS as error:
        raise ModelError(f"{name} is not a valid ONNX model: {error}") from None


class Model:
    """The result of `load`. Any number of threads may run it at once."""

    def __init__(
        self,
        proto: onnx.ModelProto,
        path: Path | None,
        device: Device,
        disable_passes: Iterable[str] = (),
        deferred: Mapping[int, DeferredTensor] | None = None,
        buckets: BucketsLike | None = None,
    ) -> None:
        disabled, lengths = sorted(checked_passes(disable_passes)), checked_buckets(buckets)
        upcasts, can_fall_back = functools.partial(can_upcast_matmul, device), is_available()
        with load_errors(path):
            find = converters_for(device)
            importer = Importer(proto, path, find, upcasts, can_fall_back, deferred)
            storages = choose_storage(importer.graph, importer.initializers, device)
            loaded = _load_initializers(importer, storages, path, deferred or {}, device)
            constants = Constants(dict(loaded))
            weights = (importer.route.constants if importer.route else {}) | constants.arrays
            self._stripped = StrippedModel(proto, path, importer.initializers, weights, storages)
        graph = importer.graph
        self._loaded = Loaded(
            device,
            constants,
            frozenset(importer.initializers),
            [dtype for dtype in importer.dtypes if can_upcast(device, dtype)],
            Boundary(graph, importer.route, device),
            disabled,
            Executables(math.prod(map(len, lengths.values())), _SLOW_ENGINE_ADVICE),
        )
        self._device = device
        self._disabled = disabled
        self._graph = graph
        self._runner = runner = Runner(self._loaded, graph, graph.inputs)
        self._outputs = [output.name for output in proto.graph.output]
        self._shared: dict[frozenset[tuple[str, str]], Shared] = {}  # By the state's pairs.
        self._buckets: Buckets | None = None
        if lengths:
            self._loaded.boundary.refuse_buckets()
            outputs = [
                (x.name, inferred.shape, value_of_type(x.name, x.type).shape)
                for x, inferred in zip(proto.graph.output, importer.graph.outputs, strict=True)
            ]
            defaults = {x.name: constants.arrays[x] for x in graph.inputs if x in constants.arrays}
            self._buckets = Buckets(
                lengths, runner.graph, outputs, defaults, device, runner.executor_for
            )
            runner.first_devices.update(dict.fromkeys(self._buckets.padded_inputs, devices.host()))

    @property
    def device(self) -> Device:
        """Where its weights are, and where it runs."""
        return self._device

    @property
    def inputs(self) -> list[TensorInfo]:
        """The inputs that `run` needs."""
        return self._runner.required

    @property
    def output_names(self) -> list[str]:
        """The names of the results."""
        return list(self._outputs)

    @property
    def buckets(self) -> dict[str, tuple[int, ...]]:
        """The lengths that each named dimension is padded to, in ascending order."""
        return dict(self._buckets.lengths) if self._buckets else {}

    def run(self, inputs: Mapping[str, object]) -> dict[str, Array | Any]:
        """Take NumPy or Ferrule arrays by name, and return Ferrule arrays in the model's order.

        A value that no Ferrule array can hold, such as strings, is the object onnxruntime uses.
        """
        given, padding = self._runner.checked(inputs), None
        if self._buckets:
            given, padding = self._buckets.pad(given)
        try:
            results = self._runner.run(given)
        except FerruleError as error:
            if padding and padding.buckets:
                error.add_note(f"In this run, {padding}.")
            raise
        if self._buckets and padding and padding.buckets:
            self._buckets.unpad(results, padding)
        self._runner.unshare(results, given.values())
        return dict(zip(self._outputs, results))  # noqa: B905 (`strict` would double its time)

    def explain(self, inputs: Mapping[str, object]) -> Explanation:
        """Show the plans for these inputs, and the nodes that run eagerly between them.

        This runs the model, since what comes later may depend on the data.
        """
        return explained(lambda: self.run(inputs))

    def with_state(
        self, max_length: int, *, state: Mapping[str, str] | None = None
    ) -> StatefulModel:
        """A decoder that keeps its KV cache on the device, with room for `max_length` positions.

        `state` gives the input that each output feeds in the next run. By default each output
        "present.NAME" feeds "past_key_values.NAME". Any number of states may share one model.
        """
        if self._buckets:
            raise ArgumentError("with_state: a state would keep the padding of the buckets")
        pairs = state_pairs(state, [x.name for x in self.inputs], self._outputs)
        if (key := frozenset(pairs.items())) not in self._shared:
            graph = with_caches(self._graph, self._outputs, pairs)
            runner = Runner(self._loaded, graph.graph, graph.inputs, hidden=len(graph.caches))
            self._shared.setdefault(key, Shared(self._device, graph, runner))
        return StatefulModel(self._shared[key], max_length)

    def to_device(self, device: DeviceLike, /) -> "Model":
        """Copy the model to another device. If it is there already, return it."""
        target = devices.resolve_required(device)
        if target is self._device:
            return self
        proto = with_weights(*self._stripped.serialized())
        return Model(proto, None, target, self._disabled, buckets=self.buckets)

    def __reduce__(self) -> Reduction:
        """The pickle holds all the weights, so it needs none of the model's files."""
        fields = self._device, tuple(self._disabled), *self._stripped.serialized()
        return restore, (_PICKLE_VERSION, *fields, self.buckets) if self._buckets else (1, *fields)


def restore(version: int, *fields: object) -> Model:
    """Saved pickles call this by its name and this module's, so neither may ever change."""
    if version not in (1, _PICKLE_VERSION):
        raise PickleError(
            f"this pickle is in version {version!r} of Ferrule's format for models, and this "
            f"release reads only up to version {_PICKLE_VERSION}; upgrade Ferrule"
        )
    match (*fields, {}) if version == 1 else fields:
        case Device() as device, tuple(disabled), bytes(graph), tuple(weights), dict(buckets):
            target = devices.resolve(device)
            try:
                return Model(with_weights(graph, weights), None, target, disabled, buckets=buckets)
            except (DecodeError, ArgumentError, DTypeError) as error:
                raise PickleError(f"this pickle is damaged: {error}") from None
    raise PickleError("this pickle is damaged: it holds no model")


def _load_initializers(
    importer: Importer,
    storages: Mapping[Value, Storage],
    path: Path | None,
    deferred: Mapping[int, DeferredTensor],
    device: Device,
) -> Iterator[tuple[Value, Array]]:
    """Equal scalars become one array, so that the nodes that read them can be seen to be equal."""
    scalars: dict[object, Array] = {}
    for value in (*importer.graph.inputs, *importer.graph.outer_values):
        if (tensor := importer.initializers.get(value)) is not None and not value.is_foreign:
            target = devices.host() if belongs_on_host(value, math.prod(tensor.dims)) else device
            raw_data = deferred[id(tensor)].raw_data if id(tensor) in deferred else None
            if value in storages:
                stored = storages[value].encoded(read_tensor(tensor, path, raw_data))
                yield value, constant_array(stored, device=target)
                continue
            if math.prod(tensor.dims) != 1:
                yield value, load_tensor(tensor, path, target, raw_data)
                continue
            x = load_tensor(tensor, path, devices.host(), raw_data)
            key = target, x.dtype, x.shape, peek(x).tobytes()
            if key not in scalars:
                scalars[key] = x.to_device(target)
            yield value, scalars[key]
