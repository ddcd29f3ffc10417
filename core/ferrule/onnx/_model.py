"""Runs a graph op by op.

Shapes, and integers derived only from shapes and constants, are computed on the host, because the
host is who needs them. All else is on the model's device.
"""

import os
from collections.abc import Mapping
from pathlib import Path

from ferrule import _core, _devices
from ferrule._array.conversion import asarray
from ferrule._core import Array, Device
from ferrule._devices import DeviceLike
from ferrule._dtypes import is_floating
from ferrule._errors import ArgumentError, DTypeError, FerruleError, ModelError
from ferrule.onnx._reader import Graph, Step, TensorInfo, read

__all__ = ["Model", "TensorInfo", "load"]


def load(path: str | os.PathLike[str], device: DeviceLike | None = None) -> "Model":
    """Read a model and put its weights on a device. One error lists all that is unsupported."""
    if not isinstance(path, str | os.PathLike):
        raise DTypeError(f"onnx.load: takes a path, not {type(path).__name__}")
    place = _devices.resolve(device)
    return Model(read(Path(path)), place)


class Model:
    """A loaded model. Any number of threads may run it at once."""

    def __init__(self, graph: Graph, device: Device) -> None:
        self._device = device
        self._steps = graph.steps
        self._outputs = graph.outputs
        self._inputs = {info.name: info for info in graph.inputs}
        self._constants = {name: self._settle(value) for name, value in graph.constants.items()}
        self._moved_constants: dict[str, Array] = {}

    @property
    def device(self) -> Device:
        return self._device

    @property
    def inputs(self) -> list[TensorInfo]:
        """The inputs that `run` needs."""
        return [info for name, info in self._inputs.items() if name not in self._constants]

    @property
    def outputs(self) -> list[str]:
        """The names of the results."""
        return list(self._outputs)

    def run(self, inputs: Mapping[str, object]) -> dict[str, Array]:
        """Take NumPy or Ferrule arrays by name, and return Ferrule arrays in the model's order."""
        given = self._checked_inputs(inputs)
        values = self._constants | given
        for step in self._steps:
            values[step.output] = self._run_step(step, values)
            for name in step.last_uses:
                del values[name]

        # A result is the caller's to change, so it may not be a view of a weight or of an input.
        taken = [*self._constants.values(), *given.values()]
        results = {}
        for name in self._outputs:
            result = values[name].to_device(self._device)
            if any(_core.may_overlap(result, other) for other in taken):
                result = _core.contiguous_copy(result)
            taken.append(result)
            results[name] = result
        return results

    def _settle(self, value: Array) -> Array:
        return value.to_device(self._device) if is_floating(value.dtype) else value

    def _run_step(self, step: Step, values: dict[str, Array]) -> Array:
        names = step.inputs[: step.converter.first_setting]
        try:
            arrays = [values.get(name) for name in names]
            if any(x is not None and x.device is self._device for x in arrays):
                arrays = [self._on_device(name, values[name]) if name else None for name in names]
            settings = [
                values[name].tolist() if name else None for name in step.inputs[len(names) :]
            ]
            return self._settle(step.converter.function(*arrays, *settings, **step.attributes))
        except FerruleError as error:
            raise type(error)(f"{step.label}: {error}") from None
        except (IndexError, TypeError, ValueError) as error:
            raise ModelError(f"{step.label} is malformed: {error}") from error

    def _on_device(self, name: str, value: Array) -> Array:
        if value is not self._constants.get(name):
            return value.to_device(self._device)
        if name not in self._moved_constants:
            self._moved_constants[name] = value.to_device(self._device)
        return self._moved_constants[name]

    def _checked_inputs(self, inputs: Mapping[str, object]) -> dict[str, Array]:
        needed = [info.name for info in self.inputs]
        listing = f"the model's inputs are {', '.join(map(repr, needed)) or 'none'}"
        if not isinstance(inputs, Mapping):
            raise DTypeError(f"run takes a dict of arrays by name; {listing}")
        for problem, names in (
            ("unknown", [name for name in inputs if name not in self._inputs]),
            ("missing", [name for name in needed if name not in inputs]),
        ):
            if names:
                raise ArgumentError(f"{problem} input {', '.join(map(repr, names))}: {listing}")
        return {name: self._checked_input(self._inputs[name], x) for name, x in inputs.items()}

    def _checked_input(self, info: TensorInfo, value: object) -> Array:
        what = f"input {info.name!r}"
        if isinstance(value, Array) and value.device is not self._device:
            raise ArgumentError(
                f"{what} is on {value.device} but the model is on {self._device}; use to_device"
            )
        x = asarray(
            value, dtype=None if hasattr(value, "dtype") else info.dtype, device=self._device
        )
        if x.dtype is not info.dtype:
            raise DTypeError(f"{what} must be {info.dtype}, not {x.dtype}")
        if info.shape is not None and (
            len(info.shape) != x.ndim
            or any(isinstance(n, int) and n != m for n, m in zip(info.shape, x.shape, strict=True))
        ):
            raise ArgumentError(f"{what} must have shape {info.shape}, not {x.shape}")
        return x
