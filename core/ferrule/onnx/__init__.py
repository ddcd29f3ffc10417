"""Running ONNX models.

model = fr.onnx.load("model.onnx", device="custom:npu")
outputs = model.run({"input": array})
"""

from importlib.util import find_spec

from ferrule._errors import missing_extra

if find_spec("onnx") is None:
    raise missing_extra("onnx", "ONNX support")

from ferrule.onnx import backend
from ferrule.onnx._model import Model, TensorInfo, load

__all__ = ["Model", "TensorInfo", "backend", "load"]
