"""Runs the audit's checks in order: the archive, its metadata, then its libraries."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from ferrule._kit.audit import linkage, metadata
from ferrule._kit.audit.binaries import LIBRARY_NAME, Binary, read_binaries
from ferrule._kit.audit.linkage import ENTRY_SYMBOL
from ferrule._kit.audit.loader import simulate_loading
from ferrule._kit.audit.report import CHECKS, Report
from ferrule._kit.audit.wheel import Wheel, WheelError, unpack


def audit_wheel(path: Path, external: Sequence[str] = ()) -> Report:
    """`external` has globs for the libraries that a driver installs, so the wheel need not."""
    report = Report(path.name)
    try:
        with TemporaryDirectory(prefix="ferrule-") as scratch:
            wheel = unpack(path, Path(scratch))
            metadata.check_entry_points(wheel, Path(scratch), report)
            metadata.check_tags(wheel, report)
            binaries = read_binaries(wheel)
    except WheelError as error:
        report = Report(path.name, skipped=[check for check in CHECKS if check != "archive"])
        report.fail("archive", str(error))
        return report

    report.plugins = [name for name, binary in binaries.items() if ENTRY_SYMBOL in binary.exports]
    if report.plugins:
        _check_plugins(wheel, binaries, external, report)
    else:
        report.fail("exports", _why_no_plugin(wheel, binaries))
        report.skipped = ["imports", "libraries"]
    return report


def _check_plugins(
    wheel: Wheel, binaries: dict[str, Binary], external: Sequence[str], report: Report
) -> None:
    loadings = {plugin: simulate_loading(plugin, binaries) for plugin in report.plugins}
    for plugin, loading in loadings.items():
        linkage.check_exports(plugin, binaries[plugin], report)
        linkage.check_imports(loading, binaries, report)
        linkage.check_libraries(loading, wheel, binaries, external, report)
    for path in dict.fromkeys(path for loading in loadings.values() for path in loading.loaded):
        metadata.check_platform(wheel, path, binaries[path], report)
    for complaint in _unreadable_libraries(wheel, binaries):
        report.note("libraries", complaint)
    needs = {need for loading in loadings.values() for need in loading.outside}
    for pattern in external:
        if not any(linkage.is_declared(need, pattern) for need in needs):
            report.note("libraries", f"--external {pattern} matches nothing that the wheel lacks")


def _unreadable_libraries(wheel: Wheel, binaries: dict[str, Binary]) -> list[str]:
    paths = (path for path in wheel.files if LIBRARY_NAME.search(path) and path not in binaries)
    return [f"{path} is damaged, or is not a shared library" for path in paths]


def _why_no_plugin(wheel: Wheel, binaries: dict[str, Binary]) -> str:
    problem = f"no library exports {ENTRY_SYMBOL}"
    for path, binary in binaries.items():
        if mangled := [symbol for symbol in binary.exports if ENTRY_SYMBOL in symbol]:
            return f"{problem}. {path} has {mangled[0]}: in C++, declare it with FR_EXPORT."
    if complaints := _unreadable_libraries(wheel, binaries):
        return f"{problem}. {complaints[0]}."
    return problem if binaries else f"{problem}: the wheel has no shared library at all"
