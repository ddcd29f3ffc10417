"""`scaled_dot_product_attention`, which torch would compute from its parts on this device."""

from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch._subclasses.fake_tensor import is_fake
from torch.autograd import forward_ad

from ferrule.torch._aten import Converter
from ferrule.torch._aten.attention import attention_without_gradients, fits_sdpa
from ferrule.torch._common.schemas import overload
from ferrule.torch._common.storage import RegisteredDevice
from ferrule.torch._eager.converter_kernel import ConverterKernel
from ferrule.torch._eager.variants import Kernel

SDPA = overload("scaled_dot_product_attention")
_FLASH = overload("_scaled_dot_product_flash_attention_for_cpu")


def kernels(registered: RegisteredDevice) -> dict[str, Kernel]:
    """Its kernel for each dispatch key."""
    converter = Converter(SDPA, attention_without_gradients)
    return {
        "AutogradPrivateUse1": _above_autograd,
        "PrivateUse1": ConverterKernel(SDPA, converter, registered, _in_parts).run,
    }


def _in_parts(op: OpOverload, *args: Any, **kwargs: Any) -> Any:
    return op.decompose(*args, **kwargs)


def _above_autograd(*args: Any, **kwargs: Any) -> Any:
    """Eager gradients come from the parts, which can be differentiated twice and forwards."""
    tensors = [x for x in args if isinstance(x, Tensor)]
    if forward_ad._current_level >= 0 or torch._C._are_functorch_transforms_active():
        return _in_parts(SDPA, *args, **kwargs)
    if is_fake(args[0]):
        traced = _traced(*args, **kwargs)
        return _in_parts(SDPA, *args, **kwargs) if traced is None else traced
    if torch.is_grad_enabled() and any(x.requires_grad for x in tensors):
        return _in_parts(SDPA, *args, **kwargs)
    with torch._C._AutoDispatchBelowAutograd():
        return SDPA(*args, **kwargs)


def _traced(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None = None,
    dropout: float = 0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor | None:
    """Give torch.compile the op that it sees for CPU tensors, or None if that cannot serve."""
    if dropout or q.ndim != 4 or v.shape != k.shape or not fits_sdpa(q.shape, k.shape, v.shape):
        return None
    if not (enable_gqa or q.shape[1] == k.shape[1]) or q.shape[3] != k.shape[3]:
        return None
    if not q.is_floating_point() or not q.dtype == k.dtype == v.dtype:
        return None
    if mask is not None:
        if is_causal or mask.requires_grad or mask.dtype not in (torch.bool, q.dtype):
            return None
        if mask.dtype is torch.bool:
            mask = torch.zeros_like(mask, dtype=q.dtype).masked_fill(~mask, -torch.inf)
    output: Tensor = _FLASH(q, k, v, 0, is_causal, attn_mask=mask, scale=scale)[0]
    return output.contiguous()  # As from the parts, since the caller may take a view of it.
