"""PyTorch on any plugin's device, compiled or op by op.

torch.compile(module, backend="ferrule", options={"device": "custom:npu"})
module.to(ferrule.torch.use("custom:npu"))

Both go through one table of ATen ops (_aten), then torch's decompositions (_routes), and last
torch's CPU kernels (_host).
"""

from importlib.util import find_spec

from ferrule._errors import missing_extra

if find_spec("torch") is None:
    raise missing_extra("torch", "PyTorch support")

from ferrule.torch._backend import backend
from ferrule.torch._device import use

__all__ = ["backend", "use"]
