"""Parses the device names, op names, paths and environment variables that users type."""

import os
import re
from pathlib import Path
from typing import Any

from ferrule import _core
from ferrule._base.errors import ArgumentError, DTypeError, UnknownDeviceError

LIBRARY_VARIABLE = "FERRULE_PLUGIN_LIBRARY"

# The names that users know from other frameworks. Every other type is "custom:TYPE".
_UNPREFIXED = ("cpu", "cuda")
_DEVICE_NAME = re.compile(r"(?:custom:(?![0-9]|$))?([A-Za-z][\w.-]*)(?::([0-9]{1,9}))?", re.ASCII)


def parse_device(name: str) -> tuple[str, int]:
    if not isinstance(name, str):
        kind = f"{type(name).__module__}.{type(name).__name__}".removeprefix("builtins.")
        raise DTypeError(f"a device is a name such as 'cpu', or a ferrule.Device, not {kind}")
    match = _DEVICE_NAME.fullmatch(name.strip())
    if match is None:
        raise UnknownDeviceError(
            f"{name!r} is not a device name; those look like 'cpu', 'custom:npu' or 'custom:npu:1'"
        )
    return match[1], int(match[2] or 0)


def is_device_type(name: str) -> bool:
    return ":" not in name and _DEVICE_NAME.fullmatch(name) is not None


def display_name(device_type: str) -> str:
    return device_type if device_type in _UNPREFIXED else f"custom:{device_type}"


def unknown_type_message(device_type: str, installed: list[str]) -> str:
    import difflib

    if device_type == "cuda":
        return (
            "the device 'cuda' needs ferrule-cuda, which is not installed. "
            "In Ferrule's source folder, run: pip install './plugins/cuda[cu13]'"
        )
    close = difflib.get_close_matches(device_type.lower(), installed, n=1)
    if device_type.lower() == "gpu":  # It is one letter from "cpu" and "npu", and means neither.
        close = ["cuda"]
    guess = f" (did you mean {display_name(close[0])!r}?)" if close else ""
    names = ", ".join(sorted(map(display_name, installed))) or "none"
    return f"unknown device {device_type!r}{guess}: no plugin has that name. Installed: {names}"


def user_path(text: str | os.PathLike[str]) -> Path:
    """A shell leaves the ~ in --output=~/x as it is."""
    return Path(os.path.expanduser(text))  # noqa: PTH111 (Path's raises for "~x")


def op_named(name: str) -> _core.Op[Any]:
    op = getattr(_core.ops, name, None) if isinstance(name, str) else None
    if not isinstance(op, _core.Op):
        known = ", ".join(op.name for op in _core.all_ops)
        raise ArgumentError(f"there is no op named {name!r}. The ops are: {known}")
    return op


def kernels_disabled_by_environment(device_type: str, installed: list[str]) -> list[_core.Op[Any]]:
    """Read FERRULE_DISABLE_KERNELS, which looks like "npu:matmul,cpu:softmax"."""
    ops = []
    for entry in os.environ.get("FERRULE_DISABLE_KERNELS", "").replace(",", " ").split():
        device, _, op = entry.rpartition(":")
        try:
            entry_type, entry_op = parse_device(device)[0], op_named(op)
            if entry_type not in installed:
                raise ArgumentError(unknown_type_message(entry_type, installed))
        except ArgumentError as error:
            message = f"FERRULE_DISABLE_KERNELS has {entry!r}, which is not DEVICE:OP: {error}"
            raise ArgumentError(message) from None
        if entry_type == device_type:
            ops.append(entry_op)
    return ops


def libraries_in_environment() -> dict[str, Path]:
    """Read FERRULE_PLUGIN_LIBRARY, which looks like "acme=build/acme.so", joined as in PATH."""
    libraries: dict[str, Path] = {}
    for entry in os.environ.get(LIBRARY_VARIABLE, "").split(os.pathsep):
        if not entry.strip():
            continue
        name, _, path = (part.strip() for part in entry.partition("="))
        if not path or not is_device_type(name):
            message = f"{LIBRARY_VARIABLE} has {entry!r}, which is not like 'acme=build/acme.so'"
            raise ArgumentError(message)
        if name in libraries:
            raise ArgumentError(f"{LIBRARY_VARIABLE} gives {name!r} twice")
        libraries[name] = user_path(path)
    return libraries
