"""PyTorch on any plugin's device, compiled or op by op.

torch.compile(module, backend="ferrule", options={"device": "custom:npu"})
module.to(ferrule.torch.use("custom:npu"))

Both go through one table of ATen ops (_aten), then torch's decompositions (_routes), and last
torch's CPU kernels (_host).
"""

from ferrule._base.errors import require_extra as _require_extra

_require_extra("torch", "PyTorch support", "torch")

from ferrule.torch._backend import backend  # noqa: E402
from ferrule.torch._device import use  # noqa: E402

__all__ = ["backend", "use"]
