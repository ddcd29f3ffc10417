"""Running ONNX models.

model = fr.onnx.load("model.onnx", device="custom:npu")
outputs = model.run({"input": array})
"""

from importlib.util import find_spec

from ferrule._errors import MissingExtraError

if find_spec("onnx") is None:
    raise MissingExtraError("ONNX models need the onnx extra: pip install 'ferrule[onnx]'")

from ferrule.onnx import backend
from ferrule.onnx._model import Model, TensorInfo, load

__all__ = ["Model", "TensorInfo", "backend", "load"]
