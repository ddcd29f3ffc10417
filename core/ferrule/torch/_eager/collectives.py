"""Collectives of tensors on the device, run on host copies by the process group's CPU back end."""

import functools
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload

from ferrule.torch._common.pytree import find_instances, map_instances
from ferrule.torch._common.schemas import overload
from ferrule.torch._eager.variants import Kernel

# Each op, and whether its first argument is write-only. No op writes any other argument.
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
    ops = {name: overload(f"c10d::{name}") for name in _COLLECTIVES}
    return {op: functools.partial(_run_on_host, op, _COLLECTIVES[name]) for name, op in ops.items()}


def _run_on_host(
    op: OpOverload, is_write_only: bool, targets: Any, *args: Any, **kwargs: Any
) -> Any:
    """Block until the collective ends, and return a `Work` that has already completed."""
    c10d: Any = torch._C._distributed_c10d

    def on_host(x: Tensor, reads: bool = True) -> Tensor:
        copy = torch.empty(x.shape, dtype=x.dtype, device="cpu")
        return copy.copy_(x) if reads else copy

    copies = map_instances(lambda x: on_host(x, not is_write_only), Tensor, targets)
    results = op(copies, *map_instances(on_host, Tensor, args), **kwargs)
    work = results[-1] if isinstance(results, tuple) else results
    if work is not None:
        c10d.Work.unbox(work).wait()
    written = find_instances(Tensor, targets)
    for target, copy in zip(written, find_instances(Tensor, copies), strict=True):
        target.copy_(copy)
    future: torch.futures.Future[list[Tensor]] = torch.futures.Future()
    future.set_result(written)
    done = c10d._create_work_from_future(future).boxed()
    return (targets, done) if isinstance(results, tuple) else done
