"""The layouts of an op's results on the torch device, from torch's kernels for meta tensors.

They also check the arguments, so a mistake gets the error that torch gives for it.
"""

import functools
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import torch
from torch._ops import OpOverload

from ferrule._core import Array, Device
from ferrule.torch._host import with_numbers_wrapped
from ferrule.torch._tensors import TORCH_DTYPES, Layout, mapped

MAX_SIGNATURES = 8192

_META = torch.device("meta")


class _Number(NamedTuple):
    """With its type, since 1, 1.0 and True are equal."""

    kind: type
    value: Any


def signature(value: Any, ignores_floats: bool) -> Hashable:
    """What the layouts depend on. Where floats cannot matter, a learning rate makes no new key."""
    kind = type(value)
    if kind is Array:
        return Layout(value.shape, value._strides, value.dtype, value.device)
    if kind is list:
        return tuple([signature(item, ignores_floats) for item in value])
    if kind in (bool, int, float, complex):
        return _Number(kind, 1.0 if ignores_floats and kind is float else value)
    return value  # type: ignore[no-any-return]


def _stand_in(part: Any) -> Any:
    if type(part) is Layout:
        dtype = TORCH_DTYPES[part.dtype]
        return torch.empty_strided(part.shape, part.strides, dtype=dtype, device=_META)
    if type(part) is _Number:
        return part.value
    if type(part) is torch.device:
        return _META
    return list(map(_stand_in, part)) if type(part) is tuple else part


@functools.lru_cache(MAX_SIGNATURES)
def layouts_for(op: OpOverload, arguments: Sequence[Hashable], device: Device, _: object) -> Any:
    """The arguments are the signatures of all in the schema. The last is torch's default dtype."""
    pairs = list(zip(op._schema.arguments, map(_stand_in, arguments), strict=True))
    args = [value for parameter, value in pairs if not parameter.kwarg_only]
    kwargs = {parameter.name: value for parameter, value in pairs if parameter.kwarg_only}
    if "device" in kwargs:
        kwargs["device"] = _META
    results = op(*with_numbers_wrapped(op, args), **kwargs)
    return mapped(lambda x: Layout.of(x, device), torch.Tensor, results)
