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
_warned: set[tuple[Plugin, str, tuple[DType, ...]]] = set()


@contextmanager
def fallback(policy: Policy) -> Iterator[None]:
    """Choose, for this thread or task, what happens when an op would have to run on the CPU.

    "error" refuses it, "warn" (the default) warns once per op and dtype, and "allow" is silent.
    FERRULE_FALLBACK sets the policy for the whole process.
    """
    refuse_in_trace("a fallback policy")
    token = _policy.set(_checked(policy, "the fallback policy"))
    try:
        yield
    finally:
        _policy.reset(token)


def allow_fallback(op: str, dtypes: tuple[DType, ...], device: Device) -> None:
    policy = _policy.get() or _checked(
        os.environ.get("FERRULE_FALLBACK", "").strip().lower() or "warn", "FERRULE_FALLBACK"
    )
    lack = f"{op}: {device} has no kernel for it in {' and '.join(map(str, dtypes))}"
    if policy == "error":
        raise FallbackError(f"{lack}, and fallback to the CPU is set to 'error'")
    if policy == "warn" and (key := (device._plugin, op, dtypes)) not in _warned:
        message = f"{lack}, so it falls back to the CPU; ferrule.profile() counts such ops"
        warnings.warn(message, FallbackWarning, stacklevel=users_frame()[1])
        _warned.add(key)


def fall_back(op: str, dtype: DType, device: Device, work: Callable[[], _R]) -> _R:
    """Call `work`, which does a front end's op on the host, under the policy and in the profile."""
    allow_fallback(op, (dtype,), device)
    return cast(_R, _core.profile_as_fallback(op, device, dtype, work))


def _checked(policy: str, source: str) -> str:
    if policy not in get_args(Policy):
        raise ArgumentError(f"{source} must be 'error', 'warn' or 'allow', not {policy!r}")
    return policy
