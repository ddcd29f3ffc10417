"""Looks up ATen ops, and reads their schemas."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch._ops import OpOverload


def overload(name: str) -> OpOverload:
    """The op for a name such as "add.Tensor", "relu" or "prims::iota"."""
    library, _, rest = name.rpartition("::")
    base, _, variant = rest.partition(".")
    packet = getattr(getattr(torch.ops, library or "aten"), base)
    op: OpOverload = getattr(packet, variant or "default")
    return op


def op_names(prefix: str) -> list[str]:
    return [name for name in torch._C._dispatch_get_all_op_names() if name.startswith(prefix)]


def base_name(op: OpOverload) -> str:
    return op.__name__.partition(".")[0]


def is_random(op: OpOverload) -> bool:
    return torch.Tag.nondeterministic_seeded in op.tags


def arguments_by_name(
    op: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> dict[str, Any]:
    """The arguments that a call gives, without the defaults."""
    names = [parameter.name for parameter in op._schema.arguments]
    return {**dict(zip(names, args, strict=False)), **kwargs}
