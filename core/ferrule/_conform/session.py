"""Gives the cases to pytest, sealed off from the user's own configuration and plugins."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple

import pytest
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from ferrule._conform.case import LOAD, Result, subject_of
from ferrule._conform.environment import drop_users_settings
from ferrule._conform.inventory import Inventory
from ferrule._conform.report import Report
from ferrule._conform.supervisor import Supervisor
from ferrule._errors import FerruleError


class Selection(NamedTuple):
    """A case must be about one of the ops, if any are given, and match one of the patterns."""

    ops: Sequence[str] = ()
    patterns: Sequence[str] = ()

    def includes(self, case_id: str) -> bool:
        if self.ops and subject_of(case_id).partition("/")[2] not in self.ops:
            return False
        globs = [
            glob for pattern in self.patterns for glob in (pattern, f"{pattern.rstrip('/')}/*")
        ]
        return not globs or any(fnmatchcase(case_id, glob) for glob in globs)


class NothingSelectedError(FerruleError, ValueError):
    """The plugin has no case that fits the selection."""


class _CaseItem(pytest.Item):
    def __init__(self, *, case_id: str, run: "_Run", **node: Any) -> None:
        super().__init__(**node)
        self._case_id, self._run = case_id, run

    def runtest(self) -> None:
        result = self._run.result_of(self._case_id)
        if result.status == "failed":
            pytest.fail(self._run.report.explanation(self._case_id), pytrace=False)
        if result.status != "passed":
            pytest.skip(f"{result.status}: {result.detail}")

    def reportinfo(self) -> tuple[str, int, str]:
        return "", 0, self._case_id


class _Run:
    """The pytest plugin."""

    def __init__(self, report: Report, supervisor: Supervisor, case_ids: list[str]) -> None:
        self.report, self._supervisor, self._case_ids = report, supervisor, case_ids
        self._failures = 0
        console = Console(stderr=True)
        self._progress = Progress(
            BarColumn(),
            MofNCompleteColumn(),
            TimeElapsedColumn(),
            TextColumn("{task.description}", markup=False),
            console=console,
            transient=True,
            disable=not console.is_terminal,
        )
        self._task = self._progress.add_task("", total=len(case_ids))

    def result_of(self, case_id: str) -> Result:
        failed = f"{self._failures} failed  " if self._failures else ""
        self._progress.update(self._task, description=failed + case_id)
        result = self.report.results.get(case_id) or self._supervisor.run(case_id)
        self.report.results[case_id] = result
        self._failures += result.status == "failed"
        self._progress.advance(self._task)
        return result

    def pytest_collection(self, session: pytest.Session) -> bool:
        session.items = [self._item(session, case_id) for case_id in self._case_ids]
        session.testscollected = len(session.items)
        return True

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self) -> Iterator[None]:
        with self._progress:
            return (yield)

    def _item(self, session: pytest.Session, case_id: str) -> pytest.Item:
        # JUnit's class is then such as kernels.add, and its name float32/strided.
        subject = subject_of(case_id)
        name = case_id.removeprefix(subject).lstrip("/") or subject
        nodeid = f"{subject}::{name}"
        return _CaseItem.from_parent(session, name=name, nodeid=nodeid, case_id=case_id, run=self)


def _run_pytest(run: _Run, junit: Path | None) -> None:
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    with tempfile.TemporaryDirectory() as root:
        config = Path(root, "pytest.ini")
        config.write_text("[pytest]\njunit_suite_name = ferrule conform\n", encoding="utf-8")
        unused = ("terminal", "cacheprovider", "faulthandler", "logging", "warnings")
        arguments = ["-c", str(config), "--noconftest", "--capture=no", "--assert=plain", root]
        arguments += [f"-pno:{plugin}" for plugin in unused]
        if junit:
            # pytest would expand variables in the user's path.
            arguments.append(f"--junit-xml={Path(root, 'junit.xml')}")
        status = pytest.main(arguments, plugins=[run])
        if status == pytest.ExitCode.INTERRUPTED:
            raise KeyboardInterrupt
        if status not in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED):
            raise FerruleError(f"pytest could not run the suite: {status!r}")
        if junit:
            junit.write_bytes(Path(root, "junit.xml").read_bytes())


def conform(device: str, selection: Selection, timeout: float, junit: Path | None) -> Report:
    drop_users_settings(device)
    report = Report(device, is_whole=not any(selection))
    supervisor = Supervisor(device, timeout)
    try:
        loading = supervisor.start()
        found = supervisor.inventory([*selection.ops]) if loading.status == "passed" else loading
        report.results[LOAD] = found if isinstance(found, Result) else loading
        case_ids = [LOAD]
        if isinstance(found, Inventory):
            report.inventory = found
            case_ids += filter(selection.includes, found.cases)
            if case_ids == [LOAD] and not selection.includes(LOAD):
                raise NothingSelectedError(f"{found.device} has no case that fits the selection")
        _run_pytest(_Run(report, supervisor, case_ids), junit)
    finally:
        supervisor.stop()
    return report
