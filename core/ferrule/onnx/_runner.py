"""Checks the named inputs of a run, and runs a model's graph on them."""

import functools
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ferrule import _core
from ferrule._array.conversion import asarray
from ferrule._base import caches
from ferrule._base.dtypes import bool_, is_floating, to_numpy_dtype
from ferrule._base.errors import ArgumentError, DTypeError
from ferrule._core import Array, Device, DType
from ferrule._device import devices
from ferrule._graph.recompiles import Executables
from ferrule.onnx._executor import GraphExecutor
from ferrule.onnx._ir import Graph, TensorInfo, Value, fits
from ferrule.onnx._mixed_precision import upcast_intermediates
from ferrule.onnx._onnxruntime.boundary import Boundary
from ferrule.onnx._onnxruntime.values import host_copy
from ferrule.onnx._placement import Constants, Placement

_MAX_EXECUTORS = 4  # One for each set of overridden initializers.
_NONE_OVERRIDDEN: frozenset[Value] = frozenset()

_fits = caches.lru_cache(1024)(fits)  # Each run checks each input.


class Loaded(NamedTuple):
    """What a model's graph shares with each rewritten form of it."""

    device: Device
    constants: Constants
    initializers: Collection[Value]
    upcast: Collection[DType]  # The half floats whose arithmetic may be done in float32.
    boundary: Boundary
    disabled: Sequence[str]
    executables: Executables


class Runner:
    """The caller names the graph's first inputs, which are `named`, and passes any others in order.

    The graph's last `hidden` outputs are computed, for their effects, but are not returned.
    """

    def __init__(
        self, loaded: Loaded, graph: Graph, named: Sequence[Value], hidden: int = 0
    ) -> None:
        device = loaded.device
        if loaded.upcast:
            graph = upcast_intermediates(graph, device, loaded.upcast, loaded.initializers)
        if hidden:
            graph = graph.with_fewer_outputs(len(graph.outputs) - hidden)

        @functools.lru_cache(_MAX_EXECUTORS)
        def executor_for(overridden: frozenset[Value]) -> GraphExecutor:
            placement = Placement(graph, device, loaded.constants, overridden)
            return GraphExecutor("model", graph, placement, loaded.disabled, loaded.executables)

        self.graph = graph
        self.executor_for = executor_for
        self._loaded = loaded
        self._device = device
        self._values = {x.name: x for x in named}
        self._inputs = {x.name: loaded.boundary.info(x) for x in named}
        self._required = [x.name for x in named if x not in loaded.initializers]
        self.first_devices = dict.fromkeys(self._inputs, device)  # Where NumPy inputs are put.

    @property
    def required(self) -> list[TensorInfo]:
        return [self._inputs[name] for name in self._required]

    def run(self, given: Mapping[str, Any], *others: Any) -> list[Any]:
        """`given` comes from `checked`."""
        overridden = _NONE_OVERRIDDEN
        if len(given) > len(self._required):
            overridden = frozenset([self._values[name] for name in given.keys() - self._required])
        return self.executor_for(overridden).run({}, *map(given.get, self._values), *others)

    def unshare(self, results: list[Any], inputs: Iterable[object]) -> None:
        """The caller may write to a result, so copy any that aliases something or is broadcast."""
        taken = {x._storage for x in inputs if isinstance(x, Array)}
        weights = self._loaded.constants.storages
        for position, result in enumerate(results):
            if not isinstance(result, Array):
                results[position] = host_copy(result)
                continue
            if result._storage in taken or result._storage in weights or not result._is_contiguous:
                results[position] = _core.contiguous_copy(result)
            taken.add(results[position]._storage)

    def checked(self, inputs: Mapping[str, object]) -> dict[str, Any]:
        if type(inputs) is not dict and not isinstance(inputs, Mapping):
            raise DTypeError(f"run takes a dict of arrays by name; {self._listing()}")
        if inputs.keys() != self._inputs.keys():
            for problem, names in (
                ("unknown", [name for name in inputs if name not in self._inputs]),
                ("missing", [name for name in self._required if name not in inputs]),
            ):
                if names:
                    listed = ", ".join(map(repr, names))
                    raise ArgumentError(f"{problem} input {listed}: {self._listing()}")
            inputs = {**self._loaded.boundary.defaults, **inputs}
        return {name: self._checked_input(self._inputs[name], x) for name, x in inputs.items()}

    def _listing(self) -> str:
        return f"the model's inputs are {', '.join(map(repr, self._required)) or 'none'}"

    def _checked_input(self, info: TensorInfo, value: object) -> object:
        if isinstance(info.dtype, str):
            return self._loaded.boundary.checked(info.name, value)
        if self._device._is_host and _is_plain_numpy(value, info.dtype):
            value = _core.wrap_buffer(value, info.dtype)
        elif not isinstance(value, Array):
            device = self.first_devices[info.name]
            value = asarray(value, dtype=_dtype_for(value, info.dtype), device=device)
        elif value.device is not self._device:
            raise ArgumentError(
                f"input {info.name!r} is on {value.device} but the model is on {self._device}; "
                "use to_device"
            )
        if value.dtype is not info.dtype:
            raise DTypeError(f"input {info.name!r} must be {info.dtype}, not {value.dtype}")
        if not _fits(value.shape, info.shape):
            raise ArgumentError(
                f"input {info.name!r} must have shape {info.shape}, not {value.shape}"
            )
        return value


def _is_plain_numpy(value: object, dtype: DType) -> bool:
    """A fast check for an array that `asarray` would wrap without a copy."""
    if type(value) is not np.ndarray or dtype is bool_ or value.dtype is not to_numpy_dtype(dtype):
        return False
    flags = value.flags
    return flags.c_contiguous and flags.aligned


def _dtype_for(value: object, wanted: DType) -> DType | None:
    """Python numbers take the model's dtype, except that floats are never truncated to ints."""
    if hasattr(value, "dtype"):
        return None
    if is_floating(wanted):
        return wanted
    found = asarray(value, device=devices.host())
    return None if found.size and is_floating(found.dtype) else wanted
