"""Simulates the dynamic loader: which files in a wheel it would open for a plugin."""

import posixpath
import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field

from ferrule._kit.audit.binaries import Binary, System

# The libraries that every installation has. For Linux these are the manylinux ones that are not
# for graphics, and musl. Python itself brings vcruntime to Windows.
_BASELINE: dict[System, str] = {
    "Linux": r"lib(c|m|mvec|dl|rt|pthread|util|resolv|anl|nsl|gcc_s|stdc\+\+|atomic|z)\.so\.\d+"
    r"|ld(64|-linux[\w-]*|-musl[\w-]*)\.so\.\d+|libc\.so|libc\.musl-\w+\.so\.1",
    "macOS": r"/usr/lib/.*|/System/Library/.*",
    "Windows": r"(?i)(api-ms-win-[\w-]+|kernel32|kernelbase|ntdll|user32|advapi32|shell32|shlwapi"
    r"|ole32|oleaut32|ws2_32|bcrypt|bcryptprimitives|crypt32|psapi|version|winmm|userenv|dbghelp"
    r"|setupapi|cfgmgr32|msvcrt|ucrtbase|vcruntime140|vcruntime140_1)\.dll",
}
_ORIGIN = re.compile(r"(\$ORIGIN|\$\{ORIGIN\}|@loader_path)(/|$)")


@dataclass
class Loading:
    loaded: list[str]  # Paths in the wheel, with the plugin first.
    outside: dict[str, str] = field(default_factory=dict)  # Each other library, and who needs it.


def is_baseline(library: str, system: System) -> bool:
    return re.fullmatch(_BASELINE[system], library) is not None


def is_relocatable(folder: str) -> bool:
    return _ORIGIN.match(folder) is not None


def simulate_loading(plugin: str, binaries: dict[str, Binary]) -> Loading:
    """Breadth first, as glibc does it: a name is looked up once, for the first that needs it."""
    system, machines = binaries[plugin].system, set(binaries[plugin].machines)
    key = str.lower if system == "Windows" else str
    usable = {
        key(path): path
        for path, binary in binaries.items()
        if binary.system == system and machines <= set(binary.machines)
    }
    loading, seen = Loading([plugin]), set()
    pending = deque([(plugin, _dll_folders(plugin, binaries) if system == "Windows" else [])])
    while pending:
        user, inherited = pending.popleft()
        binary = binaries[user]
        own = [_expand(folder, user) for folder in binary.search_path if is_relocatable(folder)]
        searched = [*own, *inherited] if binary.search_is_inherited else own
        for need in binary.needs:
            if (identity := key(_expand(need, user))) in seen:
                continue
            seen.add(identity)
            places = (key(posixpath.normpath(p)) for p in _places(need, user, system, searched))
            found = next((usable[place] for place in places if place in usable), None)
            if found is None:
                loading.outside[need] = user
            elif found not in loading.loaded:
                loading.loaded.append(found)
                pending.append((found, searched if binary.search_is_inherited else inherited))
    return loading


def _dll_folders(plugin: str, binaries: dict[str, Binary]) -> list[str]:
    """The plugin's own, and those that delvewheel makes and has the package add to the search."""
    folders = set(map(posixpath.dirname, binaries))
    return [posixpath.dirname(plugin), *sorted(f for f in folders if f.endswith(".libs"))]


def _places(need: str, user: str, system: System, folders: list[str]) -> Iterator[str]:
    name = need.removeprefix("@rpath/")
    if is_relocatable(need):
        yield _expand(need, user)
    elif name != need if system == "macOS" else "/" not in need:
        yield from (posixpath.join(folder, name) for folder in folders)


def _expand(path: str, user: str) -> str:
    match = _ORIGIN.match(path)
    return posixpath.join(posixpath.dirname(user), "./" + path[match.end() :]) if match else path
