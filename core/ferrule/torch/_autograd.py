"""What Python code needs in order to be called from deep inside torch."""

import ctypes
from collections.abc import Callable
from typing import Any

import torch
from torch._C._dynamo import eval_frame

_DEVICE_TYPE = torch._C._autograd.DeviceType.PrivateUse1
_raise_pending_error = ctypes.pythonapi.PyErr_Occurred  # As any function of this library does.
_set_aside: list[BaseException] = []


class DeviceGuard(torch._C._acc.DeviceGuard):
    """Torch asks for the type while it unwinds from a hook's error, and aborts if that is set."""

    def type_(self) -> Any:
        try:
            _raise_pending_error()
        except BaseException as error:
            _set_aside.append(error)
        return _DEVICE_TYPE


class Engine(torch._C._ImperativeEngine):
    """Raises the error that the guard took away, where torch finds none to raise."""

    def run_backward(self, *args: Any, **kwargs: Any) -> Any:
        try:
            return super().run_backward(*args, **kwargs)
        except SystemError:
            if not _set_aside:
                raise
        raise _set_aside.pop()


def in_callers_context(function: Callable[..., Any]) -> Callable[..., Any]:
    """Give the function the fallback policy of whoever called `backward`, in any thread."""

    def run(*args: Any, **kwargs: Any) -> Any:
        if torch._C._is_key_in_tls("context"):
            return torch._C._get_obj_in_tls("context").copy().run(function, *args, **kwargs)
        return function(*args, **kwargs)

    return hidden_from_dynamo(run)


def hidden_from_dynamo(function: Callable[..., Any]) -> Callable[..., Any]:
    """Inside a compiled function, torch would otherwise try to compile our own Python too."""
    skip = eval_frame._FrameAction.SKIP
    eval_frame.set_code_exec_strategy(function.__code__, eval_frame._FrameExecStrategy(skip, skip))
    return function
