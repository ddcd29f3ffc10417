"""PyTorch on any plugin's device, compiled or eager.

torch.compile(module, backend="ferrule", options={"device": "custom:npu"})
module.to(ferrule.torch.use("custom:npu"))

The first is in `_compile`, and the second in `_eager`. Both run an ATen op by its converter in
`_aten`, else by a decomposition, and last by fallback to torch's CPU kernel.
"""

from ferrule._base.errors import require_extra as _require_extra

_require_extra("torch", "PyTorch support", "torch")

from ferrule.torch._compile.backend import backend  # noqa: E402
from ferrule.torch._eager.registration import use  # noqa: E402

__all__ = ["backend", "use"]
