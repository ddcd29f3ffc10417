"""Finds and imports onnxruntime, and turns its errors into ours."""

import functools
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from ferrule._base.errors import (
    ArgumentError,
    FerruleError,
    MissingExtraError,
    OutOfMemoryError,
    install_command,
)

_SWITCH = "FERRULE_ONNXRUNTIME"

# A status code, or a place in onnxruntime's sources with the function there.
_NOISE = re.compile(
    r"\[ONNXRuntimeError\] : \d+ : \w+ : |Non-zero status code returned .*? Status Message: "
    r"|Exception during initialization: |This is an invalid model\. |Fatal error: "
    r"|\S+\.(?:cc|cpp|h):\d+ (?:[^(]*\(.*?\)(?: const)?(?: \[with .*?\])? (?=\S)|\w+ )"
)
_OUT_OF_MEMORY = re.compile(r"bad_alloc|bad allocation|Failed to allocate")


def _is_switched_on() -> bool:
    value = os.environ.get(_SWITCH, "").strip() or "1"
    if value not in ("0", "1"):
        raise ArgumentError(f"{_SWITCH} must be 0 or 1, not {value!r}")
    return value == "1"


def is_available() -> bool:
    """It does not import onnxruntime."""
    return _is_switched_on() and find_spec("onnxruntime") is not None


def advice() -> str:
    """What to do about an unsupported node when onnxruntime is not available."""
    what = "With the onnxruntime extra, most such nodes run on the host, as fallback"
    if _is_switched_on():
        return f"{what}: {install_command('onnxruntime')}"
    return f"{what}, but {_SWITCH}=0 switches that off"


@functools.cache
def onnxruntime() -> Any:
    # Its wheels report to Microsoft by default, and read this once, when they start.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    try:
        return import_module("onnxruntime")
    except ImportError as error:
        raise MissingExtraError(f"onnxruntime is installed, but fails to import: {error}") from None


@contextmanager
def errors_as(kind: type[FerruleError], prefix: str = "") -> Iterator[None]:
    """onnxruntime's errors share no base but Exception."""
    try:
        yield
    except FerruleError:
        raise
    except Exception as error:
        text = _NOISE.sub("", " ".join(str(error).split()))
        if isinstance(error, MemoryError) or _OUT_OF_MEMORY.search(text):
            raise OutOfMemoryError(f"onnxruntime is out of memory: {text}") from None
        raise kind(prefix + text.rstrip(".")) from None
