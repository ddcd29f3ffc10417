"""Matrix products."""

from typing import Any

from ferrule._array.products import matmul
from ferrule._base.dtypes import is_floating
from ferrule._core import Array
from ferrule.torch._aten.registry import converter, to_opmath
from ferrule.torch._common.tensors import Layout


@converter("mm", "bmm", "mv", "dot")
def _matmul(_: Layout, a: Array, b: Array) -> Any:
    return matmul(a, b) if a.dtype is b.dtype else NotImplemented


@converter("addmm", "addmv", "baddbmm")
def _addmm(_: Layout, x: Array, a: Array, b: Array, beta: Any, alpha: Any) -> Any:
    """Half floats are computed in float32, since the product alone may overflow.

    A plain linear layer is the exception. It keeps the device's half-precision matmul, and needs no
    float32 copy of its weights, so its product is rounded before its bias is added.
    """
    if not x.dtype is a.dtype is b.dtype:
        return NotImplemented
    if not is_floating(x.dtype):
        beta, alpha = int(beta), int(alpha)
    is_linear = alpha == 1 and (beta == 0 or (beta == 1 and x.ndim < b.ndim == 2))
    if not is_linear:
        x, a, b = to_opmath(x), to_opmath(a), to_opmath(b)
    product = matmul(a, b) if alpha == 1 else matmul(a, b) * alpha
    if beta == 0:  # Then even NaN in x is ignored.
        return product
    return product + (x if beta == 1 else x * beta)
