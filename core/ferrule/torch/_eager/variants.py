"""Derives an op's in-place and `out=` variants from its functional kernel."""

import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch._ops import OpOverload

from ferrule.torch._common.schemas import base_name

Kernel = Callable[..., Any]

_FACTORY_OPTIONS = {"dtype", "layout", "device", "pin_memory"}


def _parameters(op: OpOverload, without: set[str]) -> list[tuple[str, str]]:
    kept = [x for x in op._schema.arguments if not x.is_out and x.name not in without]
    return [(x.name, str(x.type)) for x in kept]


def _overloads_of(name: str) -> list[OpOverload]:
    packet = getattr(torch.ops.aten, name, None)
    return [getattr(packet, variant) for variant in packet.overloads()] if packet else []


def variants(op: OpOverload, kernel: Kernel, write: Kernel) -> dict[OpOverload, Kernel]:
    """`kernel` computes `op`, and `write(source, target)` copies between tensors."""
    name, found = base_name(op), {}
    wanted = _parameters(op, _FACTORY_OPTIONS)
    for other in _overloads_of(f"{name}_"):
        if _parameters(other, _FACTORY_OPTIONS) == wanted:
            found[other] = _in_place(other, kernel, write)
    for other in _overloads_of(name):
        outs = [x for x in other._schema.arguments if x.is_out]
        takes_tensors = outs and all(str(x.type) == "Tensor" for x in outs)
        if takes_tensors and _parameters(other, _FACTORY_OPTIONS) == wanted:
            found[other] = _with_out(op, [x.name for x in outs], kernel, write)
    return found


def _check_cast(result: torch.Tensor, target: torch.Tensor) -> None:
    if result.dtype is not target.dtype and not torch.can_cast(result.dtype, target.dtype):
        raise RuntimeError(
            f"result type {result.dtype} can't be cast to the desired output type {target.dtype}"
        )


def _in_place(op: OpOverload, kernel: Kernel, write: Kernel) -> Kernel:
    def run(target: torch.Tensor, *args: Any, **kwargs: Any) -> torch.Tensor:
        result = kernel(target, *args, **kwargs)
        _check_cast(result, target)
        if result.shape != target.shape:
            raise RuntimeError(
                f"{op}: cannot write a result of shape {tuple(result.shape)} into a tensor of "
                f"shape {tuple(target.shape)}"
            )
        write(result, target)
        return target

    return run


def _with_out(op: OpOverload, names: list[str], kernel: Kernel, write: Kernel) -> Kernel:
    options = {x.name for x in op._schema.arguments if x.kwarg_only}

    def run(*args: Any, **kwargs: Any) -> Any:
        targets = [kwargs.pop(name) for name in names]
        if "device" in options:
            kwargs["device"] = targets[0].device
        if "dtype" in options and kwargs.get("dtype") is None:
            kwargs["dtype"] = targets[0].dtype
        results = kernel(*args, **kwargs)
        for result, target in zip(results if names[1:] else [results], targets, strict=True):
            _check_cast(result, target)
            if result.shape != target.shape:
                if target.numel():
                    warnings.warn(f"{op}: `out` was resized, though not empty", stacklevel=2)
                target.resize_(result.shape)
            write(result, target)
        return tuple(targets) if names[1:] else targets[0]

    return run
