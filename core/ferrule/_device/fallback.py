"""The policy for ops that a device can neither run nor decompose."""

import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal, TypeVar, cast, get_args

from ferrule import _core
from ferrule._base.errors import ArgumentError, FallbackError, FallbackWarning
from ferrule._base.tracing import refuse_in_trace, users_frame
from ferrule._core import Device, DType, Plugin

_R = TypeVar("_R")

Policy = Literal["error", "warn", "allow"]

_policy: ContextVar[str | None] = ContextVar("ferrule.fallback", default=None)
_warned: set[tuple[Plugin, str, str]] = set()


@contextmanager
def fallback(policy: Policy) -> Iterator[None]:
    """Choose, for this thread or task, what happens when an op would have to run on the CPU.

    "error" refuses it, "warn" (the default) warns once per op, dtype and cause, and "allow" is
    silent. FERRULE_FALLBACK sets the policy for the whole process.
    """
    refuse_in_trace("a fallback policy")
    token = _policy.set(_checked(policy, "the fallback policy"))
    try:
        yield
    finally:
        _policy.reset(token)


def allow_fallback(op: str, device: Device, cause: str) -> None:
    """Apply the policy to one fallback. `cause` says why the device cannot run the op."""
    policy = _policy.get() or _checked(
        os.environ.get("FERRULE_FALLBACK", "").strip().lower() or "warn", "FERRULE_FALLBACK"
    )
    if policy == "error":
        raise FallbackError(f"{op}: {cause}, and fallback to the CPU is set to 'error'")
    # The devices of one plugin have the same kernels, so they share a warning.
    if (
        policy == "warn"
        and (key := (device._plugin, op, cause.replace(str(device), ""))) not in _warned
    ):
        message = f"{op}: {cause}, so it falls back to the CPU; ferrule.profile() counts such ops"
        warnings.warn(message, FallbackWarning, stacklevel=users_frame()[1])
        _warned.add(key)


def fall_back(op: str, dtype: DType, device: Device, work: Callable[[], _R], cause: str = "") -> _R:
    """Call `work`, which runs a front end's op on the host, as a fallback: checked and profiled."""
    cause = cause or f"Ferrule has no implementation of this call in {dtype} for {device}"
    allow_fallback(op, device, cause)
    return cast(_R, _core.profile_as_fallback(op, device, dtype, work))


def _checked(policy: str, source: str) -> str:
    if policy not in get_args(Policy):
        raise ArgumentError(f"{source} must be 'error', 'warn' or 'allow', not {policy!r}")
    return policy
