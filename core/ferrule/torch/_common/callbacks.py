"""Wrappers for the Python functions that torch calls: kernels and compiled graphs."""

from collections.abc import Callable
from typing import Any

import torch
from torch._C._dynamo import eval_frame


def with_caller_context(function: Callable[..., Any]) -> Callable[..., Any]:
    """Run the function in the `contextvars` context of the thread that called `backward`.

    That context holds the fallback policy, which autograd's own threads would otherwise lack.
    """

    def run(*args: Any, **kwargs: Any) -> Any:
        if torch._C._is_key_in_tls("context"):
            return torch._C._get_obj_in_tls("context").copy().run(function, *args, **kwargs)
        return function(*args, **kwargs)

    return skip_dynamo(run)


def skip_dynamo(function: Callable[..., Any]) -> Callable[..., Any]:
    """Keep Dynamo from tracing the function, or its callees, when compiled code calls it."""
    skip = eval_frame._FrameAction.SKIP
    eval_frame.set_code_exec_strategy(function.__code__, eval_frame._FrameExecStrategy(skip, skip))
    return function
