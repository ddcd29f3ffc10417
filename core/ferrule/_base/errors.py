"""Every error is a FerruleError, and also the built-in that a Python user would catch."""

import sys
from importlib.util import find_spec
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pathlib import Path


class FerruleError(Exception):
    """The base of all of Ferrule's errors."""


class ArgumentError(FerruleError, ValueError):
    """A shape, an attribute or a combination of arguments that makes no sense."""


class AxisError(ArgumentError, IndexError):
    """An axis that the array does not have."""


class RangeError(ArgumentError, OverflowError):
    """A number that the dtype cannot hold."""


class DTypeError(FerruleError, TypeError):
    """A dtype, or a Python type, that the function does not take."""


class IndexingError(FerruleError, IndexError):
    """An index that is out of range, or is not an index."""


class OutOfMemoryError(FerruleError, MemoryError):
    """The device is full. It works again once arrays are freed."""


class UnsupportedError(FerruleError, NotImplementedError):
    """Valid, but beyond this release or this plugin."""


class UnknownDeviceError(ArgumentError):
    """No installed plugin has a device of this name."""


class DeviceError(FerruleError, RuntimeError):
    """The device's plugin is installed, but cannot start, finds no hardware, or has failed."""


class FallbackError(FerruleError, RuntimeError):
    """An op would have to run on the CPU, and the fallback policy is "error"."""


class TraceError(FerruleError, RuntimeError):
    """A compiled function does what cannot be traced, such as branching on an array's contents."""


class MismatchError(FerruleError, ArithmeticError):
    """In checking mode, a device's result is not the CPU's. `path` is the file with its inputs."""

    def __init__(self, message: str, path: "Path | None" = None) -> None:
        super().__init__(message)
        self.path = path


class StateError(FerruleError, RuntimeError):
    """A run of a model with state has failed, so the state must be reset."""


class ModelError(ArgumentError):
    """The file is not a valid model."""


class ModelNotFoundError(ModelError, FileNotFoundError):
    """There is no file at the model's path."""


class MissingExtraError(FerruleError, ImportError):
    """An optional dependency is not installed."""


class FallbackWarning(UserWarning):
    """An op ran on the CPU because its device has no way to run it."""


class EngineWarning(UserWarning):
    """A device's engine failed to select or compile nodes, which therefore run one by one."""


def install_command(extra: str) -> str:
    # Another Python's pip would look for Ferrule in a registry. Any shell reads double quotes.
    python = f'"{sys.executable}"' if " " in sys.executable else sys.executable
    return f'{python} -m pip install "ferrule[{extra}]"'


def require_extra(extra: str, purpose: str, *packages: str) -> None:
    if not all(map(find_spec, packages)):
        raise MissingExtraError(f"{purpose} needs the {extra} extra: {install_command(extra)}")
