"""Running an ATen op on torch's CPU kernel."""

import numbers
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch._ops import OpOverload

from ferrule._core import Device, DType
from ferrule._device.fallback import fall_back
from ferrule.torch._schemas import base_name
from ferrule.torch._tensors import instances, mapped

_R = TypeVar("_R")

# These only draw numbers. As in ferrule.random that is the host's job, and so no fallback.
_DRAWS = """bernoulli.p bernoulli_.float cauchy exponential geometric log_normal normal_.default
normal_functional rand rand_like randint randint_like randn randn_like random randperm uniform"""
_CPU = torch.device("cpu")


def _only_draws(op: OpOverload) -> bool:
    base = base_name(op).removesuffix("_")
    return op.namespace == "aten" and not {op.__name__, base}.isdisjoint(_DRAWS.split())


def under_policy(op: OpOverload, dtype: DType, device: Device, work: Callable[[], _R]) -> _R:
    """Call `work`, which brings the arguments to the host, runs the op and returns its results."""
    return work() if _only_draws(op) else fall_back(str(op.overloadpacket), dtype, device, work)


def call_on_cpu(op: OpOverload, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    args, kwargs = mapped(lambda _: _CPU, torch.device, (args, kwargs))
    return op(*with_numbers_wrapped(op, args), **kwargs)


def with_numbers_wrapped(op: OpOverload, args: Sequence[Any]) -> Sequence[Any]:
    """Torch hands a kernel a number in place of some tensors, but few ops take it back as one."""
    if torch._C._should_allow_numbers_as_tensors(base_name(op)):
        return args

    def wrapped(number: Any) -> torch.Tensor:
        like = instances(torch.Tensor, args)[0]
        return torch.tensor(number, dtype=torch.result_type(like, number), device=like.device)

    return [
        wrapped(x) if isinstance(x, numbers.Number) and "Tensor" in str(parameter.type) else x
        for x, parameter in zip(args, op._schema.arguments, strict=False)
    ]
