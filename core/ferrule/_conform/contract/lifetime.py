"""Starting, forking and exiting."""

import os
from collections.abc import Iterator

from ferrule._conform.case import EXIT, Case, require
from ferrule._conform.contract.plugin_caller import MIB, random_bytes, require_same
from ferrule._conform.guarded_tensor import upload
from ferrule._core import Array, Device

_alive_at_exit: list[Array] = []


def _with_live_arrays(device: Device) -> None:
    data = random_bytes(4 * MIB)
    _alive_at_exit.extend(upload(data, device) for _ in range(8))


def _in_forked_child(device: Device) -> None:
    data = random_bytes(MIB)
    x = upload(data, device)
    if (child := os.fork()) == 0:
        status = 1
        try:
            require_same(upload(x.numpy(), device).numpy(), data, "wrong value", "")
            status = 0
        finally:
            os._exit(status)
    failed = os.waitpid(child, 0)[1]
    require(not failed, "error", "it declares FR_FORK_SAFE, but copies fail in a forked child")


def cases(device: Device) -> Iterator[Case]:
    if device._plugin.is_fork_safe and hasattr(os, "fork"):
        yield Case("runtime/fork/copies", _in_forked_child)
    yield Case(f"{EXIT}/live-arrays-and-queued-work", _with_live_arrays)
