"""The thread's tracing state, for the layers below the compiler, which it does not import."""

import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from types import FrameType
from typing import Any, Protocol

from ferrule import _core
from ferrule._base.errors import TraceError
from ferrule._core import Array


class Trace(Protocol):
    """The interface of `_graph.trace.Trace` that lower layers use."""

    def is_known(self, x: Array) -> bool: ...

    def read(self, x: Array) -> Array: ...

    def record(
        self,
        op: str,
        inputs: Sequence[Array | None],
        attrs: dict[str, Any],
        outputs: Sequence[Array],
        function: Callable[..., object] | None = None,
    ) -> None: ...


class _ThreadState(threading.local):
    trace: Trace | None = None
    label: str | None = None


state = _ThreadState()


@contextmanager
def tracing(trace: Trace | None) -> Iterator[None]:
    """Send this thread's ops to the trace, or run them if there is none."""
    outer, state.trace = state.trace, trace
    try:
        _core.set_tracing(trace is not None)
        yield
    finally:
        state.trace = outer
        _core.set_tracing(outer is not None)


def untraced() -> AbstractContextManager[None]:
    """Run ops eagerly, even inside a compiled function."""
    return tracing(None)


@contextmanager
def labelled(label: str) -> Iterator[None]:
    """Use this label as the source location of traced nodes, in place of a file and line."""
    outer, state.label = state.label, label
    try:
        yield
    finally:
        state.label = outer


def refuse_in_trace(setting: str) -> None:
    if state.trace is not None:
        raise TraceError(
            f"{setting} would hold only while the function is traced, and not while its plan runs; "
            "put it around the call"
        )


def host_step(
    name: str,
    function: Callable[..., object],
    inputs: Sequence[Array] = (),
    outputs: Sequence[Array] = (),
) -> None:
    """Call `function(*inputs, *outputs)`: now, or in each run of the plan that is being traced.

    The outputs are new arrays for it to fill. Host steps are never dropped, merged or reordered.
    The function must hold no symbolic size, which would keep the value that it was traced with.
    """
    if state.trace is None:
        function(*inputs, *outputs)
    else:
        state.trace.record(name, inputs, {}, outputs, function)


def source_location() -> str:
    """The label of the code that is being traced, or else its file and line."""
    if state.label is not None:
        return state.label
    frame, _ = users_frame()
    return f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}"  # noqa: PTH119


def is_ours(frame: FrameType) -> bool:
    """Whether the frame is Ferrule's, or that of a standard decorator around Ferrule's code."""
    package = frame.f_globals.get("__name__", "").partition(".")[0]
    return package in ("ferrule", "contextlib", "functools")


def users_frame() -> tuple[FrameType, int]:
    """Return the innermost frame that is not Ferrule's, and its `stacklevel` for the caller."""
    frame, level = sys._getframe(1), 1
    while frame.f_back and is_ours(frame):
        frame, level = frame.f_back, level + 1
    return frame, level
