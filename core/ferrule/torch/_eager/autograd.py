"""Lets an exception leave a backward pass, though the device guard is written in Python."""

import ctypes
from typing import Any

import torch

_DEVICE_TYPE = torch._C._autograd.DeviceType.PrivateUse1
# ctypes raises the pending exception after any call into `pythonapi`.
_raise_pending_error = ctypes.pythonapi.PyErr_Occurred
_stashed_errors: list[BaseException] = []


class DeviceGuard(torch._C._acc.DeviceGuard):
    """Torch calls `type_` while it unwinds, and aborts if an exception is pending. So stash it."""

    def type_(self) -> Any:
        try:
            _raise_pending_error()
        except BaseException as error:
            _stashed_errors.append(error)
        return _DEVICE_TYPE


class Engine(torch._C._ImperativeEngine):
    """Raises the stashed exception in place of the SystemError that its absence causes."""

    def run_backward(self, *args: Any, **kwargs: Any) -> Any:
        try:
            return super().run_backward(*args, **kwargs)
        except SystemError:
            if not _stashed_errors:
                raise
        raise _stashed_errors.pop()
