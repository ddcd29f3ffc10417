"""The checks on what a plugin's library exports, imports and needs."""

import posixpath
import re
from collections.abc import Sequence
from fnmatch import fnmatchcase

from ferrule._kit.audit.binaries import Binary
from ferrule._kit.audit.loader import Loading, is_baseline, is_relocatable
from ferrule._kit.audit.report import Report, listing
from ferrule._kit.audit.wheel import Wheel

ENTRY_SYMBOL = "ferrule_plugin_init"

# C names, and the namespace in Itanium and MSVC name mangling.
_FORBIDDEN_SYMBOLS = {
    "Python": re.compile(r"^_?Py[A-Z_]"),
    "Ferrule": re.compile(r"^(fr|ferrule)_|^_Z[A-Z]*7ferrule|@ferrule@@"),
}
_FORBIDDEN_LIBRARIES = {
    "Python": re.compile(r"(?i)(lib)?python\d[\w.]*|python"),
    "Ferrule": re.compile(r"(?i)_core\.(abi3\.so|pyd)|ferrule_(cpu|npu)\.(so|dll)"),
}
# The other baseline libraries give each symbol a version, so one without cannot be meant for them.
_WITHOUT_VERSIONS = re.compile(r"^libz\.|^libc\.so$|musl")


def check_exports(plugin: str, binary: Binary, report: Report) -> None:
    if others := set(binary.exports) - {ENTRY_SYMBOL}:
        report.fail(
            "exports",
            f"{plugin} must export {ENTRY_SYMBOL} alone, but also exports {listing(others)}. "
            "ferrule_add_plugin() in CMake hides all the rest.",
        )


def check_imports(loading: Loading, binaries: dict[str, Binary], report: Report) -> None:
    """Check the plugin, and the bundled libraries that it loads."""
    supplied = {symbol for path in loading.loaded for symbol in binaries[path].exports}
    nothing_else_supplies = all(
        is_baseline(need, "Linux") and not _WITHOUT_VERSIONS.search(need)
        for need in loading.outside
    )
    for path in loading.loaded:
        imports = set(binaries[path].imports) - supplied
        for owner, pattern in _FORBIDDEN_SYMBOLS.items():
            if names := set(filter(pattern.search, imports)):
                report.fail("imports", f"{path} imports symbols of {owner}: {listing(names)}")
                imports -= names
        unresolved = imports.intersection(binaries[path].unversioned_imports or ())
        if unresolved and nothing_else_supplies:
            message = f"{path} imports {listing(unresolved)}, which no library that it links has"
            report.fail("imports", message)
    for need, user in loading.outside.items():
        if owner_of_library := _owner_of(need):
            report.fail("imports", f"{user} links {need}, which is part of {owner_of_library}")


def check_libraries(
    loading: Loading,
    wheel: Wheel,
    binaries: dict[str, Binary],
    external: Sequence[str],
    report: Report,
) -> None:
    for need, user in loading.outside.items():
        if _owner_of(need) or is_baseline(need, binaries[user].system):
            continue
        if any(is_declared(need, pattern) for pattern in external):
            report.note("libraries", f"{user} needs {need}, which is declared external")
        else:
            report.fail("libraries", f"{user} needs {need}, {_why_absent(need, wheel, binaries)}")
    for path in loading.loaded:
        if fixed := [repr(f) for f in binaries[path].search_path if not is_relocatable(f)]:
            report.note("libraries", f"{path} searches {listing(fixed)}, outside the wheel")


def is_declared(need: str, pattern: str) -> bool:
    return need == pattern or fnmatchcase(posixpath.basename(need).lower(), pattern.lower())


def _owner_of(library: str) -> str | None:
    name = posixpath.basename(library)
    return next((owner for owner, p in _FORBIDDEN_LIBRARIES.items() if p.fullmatch(name)), None)


def _why_absent(need: str, wheel: Wheel, binaries: dict[str, Binary]) -> str:
    name = posixpath.basename(need)
    copy = next((path for path in wheel.files if posixpath.basename(path) == name), None)
    if copy is None:
        return f"which the wheel lacks. Ship it, or if a driver installs it pass --external {name}"
    if copy not in binaries:
        return f"but {copy} is not a library. A wheel cannot hold symbolic links."
    about = f"{binaries[copy].system} on {listing(binaries[copy].machines)}"
    return (
        f"but would not load {copy}, which is for {about}. "
        "It must be in a folder that is searched, as by a RUNPATH from $ORIGIN."
    )
