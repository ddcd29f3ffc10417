"""The ONNX front end: loads a model, and runs it on a device.

model = fr.onnx.load("model.onnx", device="custom:npu")
outputs = model.run({"input": array})
"""

from ferrule._base.errors import require_extra as _require_extra

_require_extra("onnx", "ONNX support", "onnx")

from ferrule.onnx import backend  # noqa: E402
from ferrule.onnx._model import Model, load  # noqa: E402
from ferrule.onnx._state import StatefulModel  # noqa: E402

__all__ = ["Model", "StatefulModel", "backend", "load"]
