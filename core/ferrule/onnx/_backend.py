"""The classes behind `ferrule.onnx.backend`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend import base

from ferrule._base.errors import ArgumentError, DTypeError, UnsupportedError
from ferrule._core import Array
from ferrule._device import devices
from ferrule.onnx._importer import Importer
from ferrule.onnx._model import Model, load_errors
from ferrule.onnx._onnxruntime.library import is_available
from ferrule.onnx._registry import NEWEST_OPSET


class BackendRep(base.BackendRep):
    """A model that is ready to run."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._results = base.namedtupledict("Outputs", model.output_names)

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Take arrays by name or in order. Return NumPy arrays, indexed either way."""
        results = self._model.run(_by_name([info.name for info in self._model.inputs], inputs))
        ordered = [results[name] for name in self._model.output_names]
        return self._results(*[x.numpy() if isinstance(x, Array) else x for x in ordered])


class Backend(base.Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        """Only "CPU" is taken, and it stands for the default device."""
        return device.partition(":")[0] == "CPU"

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        """Whether Ferrule, with onnxruntime if that is installed, has all that the model needs."""
        _checked(model)
        can_fall_back = is_available()
        try:
            with load_errors(None):
                Importer(model, None, can_fall_back=can_fall_back)
        except UnsupportedError:
            return False
        return cls.supports_device(device)

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> BackendRep:
        """Put the model's weights on the default device."""
        if not cls.supports_device(device):
            raise ArgumentError(
                f"give 'CPU', not {device!r}, and choose with ferrule.default_device"
            )
        return BackendRep(Model(_checked(model), None, devices.resolve(None)))

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: object = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """`opset_version` chooses the opset, which is otherwise the newest."""
        given = _by_name(list(filter(None, node.input)), inputs)
        arrays = {name: np.asarray(x) for name, x in given.items()}
        described = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in arrays.items()
        ]
        outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        newest = min(NEWEST_OPSET, onnx.defs.onnx_opset_version())
        opsets = {"": newest, node.domain: kwargs.get("opset_version", newest)}
        model = helper.make_model(
            helper.make_graph([node], "node", described, outputs),
            opset_imports=[helper.make_opsetid(*opset) for opset in opsets.items()],
        )
        return cls.prepare(model, device).run(arrays)


def _checked(model: onnx.ModelProto) -> onnx.ModelProto:
    if not isinstance(model, onnx.ModelProto):
        raise DTypeError(f"expected a ModelProto, as onnx.load gives, not {type(model).__name__}")
    return model


def _by_name(names: Sequence[str], inputs: Any) -> Mapping[str, object]:
    if isinstance(inputs, Mapping):
        return inputs
    arrays = inputs if isinstance(inputs, list | tuple) else [inputs]
    if len(arrays) != len(names):
        raise ArgumentError(f"{len(arrays)} arrays for the inputs {', '.join(map(repr, names))}")
    return dict(zip(names, arrays, strict=True))
