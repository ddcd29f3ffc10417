"""The torch ops of the namespace `ferrule`, for composites that no usable ATen op stands for.

They have converters and no derivatives, so they serve only calls that nothing differentiates.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor

_Function = TypeVar("_Function", bound=Callable[..., Any])

LIBRARY = torch.library.Library("ferrule", "FRAGMENT")


def define(schema: str) -> Callable[[_Function], _Function]:
    """Define an op. The decorated function is its meta kernel."""

    def register(meta: _Function) -> _Function:
        LIBRARY.impl(LIBRARY.define(schema), meta, "Meta")
        return meta

    return register


def can_use_library(*tensors: Tensor) -> bool:
    """Whether all are real floats that neither autograd nor a function transform follows."""
    return (
        all(x.is_floating_point() for x in tensors)
        and not (torch.is_grad_enabled() and any(x.requires_grad for x in tensors))
        and torch.autograd.forward_ad._current_level < 0
        and not torch._C._are_functorch_transforms_active()
    )
