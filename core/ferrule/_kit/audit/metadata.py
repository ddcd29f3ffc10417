"""The checks on a wheel's entry points and tags."""

import ast
import re
import warnings
from email.parser import BytesHeaderParser
from importlib import metadata
from pathlib import Path

from ferrule._base.names import display_name, is_device_type
from ferrule._device.discovery import ENTRY_POINT_GROUP
from ferrule._kit.audit.binaries import Binary, System
from ferrule._kit.audit.report import Report, listing
from ferrule._kit.audit.wheel import Wheel

_HOOK = "ferrule_plugin_library"

_PLATFORMS: dict[System, str] = {
    "Linux": r"(?:manylinux_(\d+)_(\d+)|(?:many|musl)?linux(?:\d+|_\d+_\d+)?)_(\w+)",
    "macOS": r"macosx_(\d+)_(\d+)_(\w+)",
    "Windows": r"win_?()()(\w+)",
}
_MANYLINUX_ALIASES = {"manylinux1": "2_5", "manylinux2010": "2_12", "manylinux2014": "2_17"}
# The names that tags and file formats give to one machine.
_SAME_MACHINE = (
    {"x86_64", "amd64"},
    {"aarch64", "arm64"},
    {"i386", "i686", "32"},
    {"arm", "armv7l"},
    {"ppc64", "ppc64le"},
    {"s390", "s390x"},
    {"riscv", "riscv64"},
    {"loongarch", "loongarch64"},
)


def check_entry_points(wheel: Wheel, scratch: Path, report: Report) -> None:
    if (name := f"{wheel.dist_info}/entry_points.txt") in wheel.files:
        (scratch / "entry_points.txt").write_bytes(wheel.read(name))
    try:  # With the parser that discovery uses.
        found = metadata.Distribution.at(scratch).entry_points.select(group=ENTRY_POINT_GROUP)
    except (TypeError, ValueError):
        report.fail("entry point", f"{name} is not UTF-8 lines of NAME = MODULE under [GROUP]")
        return
    if not found:
        report.fail("entry point", f"there is none in the group {ENTRY_POINT_GROUP}")
    for entry_point in found:
        if not is_device_type(entry_point.name) or entry_point.name == "cpu":
            report.fail("entry point", f"{entry_point.name!r} cannot be a vendor's device type")
        else:
            report.devices.append(display_name(entry_point.name))
        if problem := _hook_problem(entry_point, wheel):
            report.fail("entry point", problem)


def _hook_problem(entry_point: metadata.EntryPoint, wheel: Wheel) -> str | None:
    target = entry_point.pattern.match(entry_point.value)
    if target is None:
        return f"{entry_point.value!r} is not the name of a module"
    stem = target["module"].replace(".", "/")
    path = next((p for p in (f"{stem}/__init__.py", f"{stem}.py") if p in wheel.files), None)
    if path is None:
        return f"the wheel has no source for the module {target['module']}"
    try:
        with warnings.catch_warnings(action="ignore"):
            nodes = list(ast.walk(ast.parse(wheel.read(path), path)))
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        return f"{path} is not valid Python: {str(error) or 'it is nested too deeply'}"
    if target["attr"] == _HOOK:
        return f"{entry_point.value} is the hook itself; name its module, {target['module']}"
    return _definition_problem(nodes, path)


def _definition_problem(nodes: list[ast.AST], path: str) -> str | None:
    problem = f"{path} does not define the hook {_HOOK}"
    for node in nodes:
        match node:
            case ast.FunctionDef(name=name, decorator_list=[]) if name == _HOOK:
                problem = f'{_HOOK} in {path} lacks @pluggy.HookimplMarker("ferrule")'
            case ast.FunctionDef(name=name) | ast.Name(id=name) if name == _HOOK:
                return None
            case ast.alias(name=name, asname=alias) if (alias or name) in (_HOOK, "*"):
                return None
    return problem


def check_tags(wheel: Wheel, report: Report) -> None:
    fields = BytesHeaderParser().parsebytes(wheel.read(f"{wheel.dist_info}/WHEEL"))
    declared = {str(tag).strip().lower() for tag in fields.get_all("Tag", [])}
    if declared != (named := set(map(str, wheel.tags))):
        message = f"its name says {listing(named)}, but WHEEL says {listing(declared) or 'nothing'}"
        report.fail("tag", message)
    if not any((tag.interpreter, tag.abi) == ("py3", "none") for tag in wheel.tags):
        report.fail("tag", f"{listing(named)} leaves out some Pythons; use py3-none-PLATFORM")
    platforms = {tag.platform for tag in wheel.tags}
    if "any" in platforms:
        report.fail("tag", "a wheel with a library must name its platform, not 'any'")
    for platform in sorted(p for p in platforms if p.startswith("linux_")):
        report.note("tag", f"pip installs {platform}, but PyPI takes only manylinux or musllinux")


def check_platform(wheel: Wheel, path: str, binary: Binary, report: Report) -> None:
    """The library must load wherever the tag lets pip install it."""
    for platform in sorted({tag.platform for tag in wheel.tags} - {"any"}):
        family, _, rest = platform.partition("_")
        alias = _MANYLINUX_ALIASES.get(family)
        spelled_out = f"manylinux_{alias}_{rest}" if alias else platform
        match = re.fullmatch(_PLATFORMS[binary.system], spelled_out)
        if match is None or not _runs_on(binary, match[3]):
            about = f"{binary.system} on {listing(binary.machines)}"
            report.fail("tag", f"the tag says {platform}, but {path} is for {about}")
        elif match[1] and (needed := binary.oldest_system or []) > [int(match[1]), int(match[2])]:
            what = "glibc" if binary.system == "Linux" else binary.system
            message = f"the tag says {platform}, but {path} needs {what} {needed[0]}.{needed[1]}"
            report.fail("tag", message)


def _runs_on(binary: Binary, machine: str) -> bool:
    if machine == "universal2":
        return _runs_on(binary, "x86_64") and _runs_on(binary, "arm64")
    names = next((names for names in _SAME_MACHINE if machine in names), {machine})
    return not names.isdisjoint(binary.machines)
