"""Fallback: runs an ATen op on torch's CPU kernel."""

import numbers
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch._ops import OpOverload

from ferrule._core import Device, DType
from ferrule._device.fallback import fall_back
from ferrule.torch._common.pytree import find_instances, map_instances
from ferrule.torch._common.schemas import base_name

_R = TypeVar("_R")

# These only generate random numbers. As in ferrule.random the host does that, so it is no fallback.
_RANDOM_FILLS = """bernoulli.p bernoulli_.float cauchy exponential geometric log_normal
normal_.default normal_functional rand rand_like randint randint_like randn randn_like random
randperm uniform"""
_CPU = torch.device("cpu")


def _is_random_fill(op: OpOverload) -> bool:
    base = base_name(op).removesuffix("_")
    return op.namespace == "aten" and not {op.__name__, base}.isdisjoint(_RANDOM_FILLS.split())


def with_fallback_policy(
    op: OpOverload, dtype: DType, device: Device, work: Callable[[], _R]
) -> _R:
    """Call `work`, which brings the arguments to the host, runs the op and returns its results."""
    if _is_random_fill(op):
        return work()
    return fall_back(str(op.overloadpacket), dtype, device, work)


def call_on_cpu(op: OpOverload, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    args, kwargs = map_instances(lambda _: _CPU, torch.device, (args, kwargs))
    return op(*wrap_numbers(op, args), **kwargs)


def wrap_numbers(op: OpOverload, args: Sequence[Any]) -> Sequence[Any]:
    """Torch passes a wrapped-number tensor to Python as a number, which few ops accept back."""
    if torch._C._should_allow_numbers_as_tensors(base_name(op)):
        return args

    def wrap(number: Any) -> torch.Tensor:
        like = find_instances(torch.Tensor, args)[0]
        return torch.tensor(number, dtype=torch.result_type(like, number), device=like.device)

    return [
        wrap(x) if isinstance(x, numbers.Number) and "Tensor" in str(parameter.type) else x
        for x, parameter in zip(args, op._schema.arguments, strict=False)
    ]
