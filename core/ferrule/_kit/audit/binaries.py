"""The shared libraries in a wheel, in terms that are the same for every platform."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from ferrule._kit.audit.wheel import Wheel, WheelError
from ferrule._kit.child import run_in_child

System = Literal["Linux", "macOS", "Windows"]

LIBRARY_NAME = re.compile(r"\.(so(\.\d+)*|dylib|dll|pyd)$", re.IGNORECASE)

_READING_TIMEOUT = 300
_MAGIC: dict[System, tuple[bytes, ...]] = {
    "Linux": (b"\x7fELF",),
    "macOS": (b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe"),
    "Windows": (b"MZ",),
}


@dataclass(frozen=True)
class Binary:
    """Symbols are spelled as in C, without Mach-O's underscore."""

    system: System
    machines: list[str]
    exports: list[str]
    imports: list[str]
    needs: list[str]  # DT_NEEDED entries, or the platform's equivalent.
    search_path: list[str]  # RPATH or RUNPATH entries.
    search_is_inherited: bool = True  # Its dependencies search there too. False for RUNPATH.
    unversioned_imports: list[str] | None = None  # Required ones, where glibc's have versions.
    oldest_system: list[int] | None = None  # The version of glibc or macOS that it needs.


def read_binaries(wheel: Wheel) -> dict[str, Binary]:
    """Leaves out each file that is not a whole shared library.

    The parser is native code, which a damaged file can crash, so it gets a process of its own.
    """
    systems = {name: system for name, copy in wheel.files.items() if (system := _system_of(copy))}
    if not systems:
        return {}
    requests = [(str(wheel.files[name]), system) for name, system in systems.items()]
    result = run_in_child("ferrule._kit.audit.formats:read_each", requests, _READING_TIMEOUT)
    if unread := list(systems)[len(result.values) :]:
        raise WheelError(f"{unread[0]} may be damaged: reading it {result.exit_description}")
    fields_of = dict(zip(systems, result.values, strict=True))
    return {name: Binary(**fields) for name, fields in fields_of.items() if fields}


def _system_of(path: Path) -> System | None:
    with path.open("rb") as file:
        start = file.read(4)
    return next((system for system, magic in _MAGIC.items() if start.startswith(magic)), None)
