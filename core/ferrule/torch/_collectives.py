"""Collectives of tensors on the device, done on copies by the process group's CPU back end."""

import functools
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload

from ferrule.torch._aten import overload
from ferrule.torch._tensors import instances, mapped
from ferrule.torch._variants import Kernel

# Each op, and whether its first argument is filled without being read. All write only that one.
_COLLECTIVES = {
    "allreduce_": False,
    "allreduce_coalesced_": False,
    "broadcast_": False,
    "reduce_": False,
    "barrier": False,
    "allgather_": True,
    "_allgather_base_": True,
    "gather_": True,
    "scatter_": True,
    "reduce_scatter_": True,
    "_reduce_scatter_base_": True,
    "alltoall_base_": True,
}


def kernels() -> dict[OpOverload, Kernel]:
    if not torch.distributed.is_available():
        return {}
    found = {overload(f"c10d::{name}"): only_fills for name, only_fills in _COLLECTIVES.items()}
    return {op: functools.partial(_staged, op, only_fills) for op, only_fills in found.items()}


def _staged(op: OpOverload, only_fills: bool, targets: Any, *args: Any, **kwargs: Any) -> Any:
    """It waits for the other ranks, so the work that it returns is done."""
    c10d: Any = torch._C._distributed_c10d

    def on_host(x: Tensor, reads: bool = True) -> Tensor:
        copy = torch.empty(x.shape, dtype=x.dtype, device="cpu")
        return copy.copy_(x) if reads else copy

    copies = mapped(lambda x: on_host(x, not only_fills), Tensor, targets)
    results = op(copies, *mapped(on_host, Tensor, args), **kwargs)
    work = results[-1] if isinstance(results, tuple) else results
    if work is not None:
        c10d.Work.unbox(work).wait()
    written = instances(Tensor, targets)
    for target, copy in zip(written, instances(Tensor, copies), strict=True):
        target.copy_(copy)
    future: torch.futures.Future[list[Tensor]] = torch.futures.Future()
    future.set_result(written)
    done = c10d._create_work_from_future(future).boxed()
    return (targets, done) if isinstance(results, tuple) else done
