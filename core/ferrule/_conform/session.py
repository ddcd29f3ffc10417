"""Runs the cases under pytest, isolated from the user's own configuration and plugins."""

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from ferrule._base.errors import FerruleError, UnknownDeviceError
from ferrule._conform.case import LOAD, Result, subject_of
from ferrule._conform.environment import clear_user_settings
from ferrule._conform.inventory import Inventory
from ferrule._conform.report import Report
from ferrule._conform.selection import Selection
from ferrule._conform.supervisor import Supervisor
from ferrule._kit.child import interrupted_by_termination


class NothingSelectedError(FerruleError, ValueError):
    """The plugin has no case that fits a part of the selection."""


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
        self.internal_error: BaseException | None = (
            None  # An error of the suite itself, which ends the run.
        )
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

    def pytest_exception_interact(self, node: pytest.Item, call: pytest.CallInfo[None]) -> None:
        if call.excinfo and not call.excinfo.errisinstance(pytest.fail.Exception):
            self.internal_error = call.excinfo.value
            node.session.shouldfail = "a case could not be run"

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


def _run_pytest(run: _Run) -> bytes:
    """Return the JUnit XML."""
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    with tempfile.TemporaryDirectory() as root:
        config, junit = Path(root, "pytest.ini"), Path(root, "junit.xml")
        config.write_text("[pytest]\njunit_suite_name = ferrule conform\n", encoding="utf-8")
        unused = ("terminal", "cacheprovider", "faulthandler", "logging", "warnings")
        arguments = ["-c", str(config), "--noconftest", "--capture=no", "--assert=plain", root]
        arguments += [f"-pno:{plugin}" for plugin in unused]
        status = pytest.main([*arguments, f"--junit-xml={junit}"], plugins=[run])
        if run.internal_error:
            raise FerruleError(
                f"the suite could not go on: {run.internal_error}"
            ) from run.internal_error
        if status == pytest.ExitCode.INTERRUPTED:
            raise KeyboardInterrupt
        if status not in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED):
            raise FerruleError(f"pytest could not run the suite: {status!r}")
        return junit.read_bytes()


def _select(inventory: Inventory, selection: Selection) -> list[str]:
    if unmatched := selection.unmatched([LOAD, *inventory.cases]):
        options = " or ".join(unmatched)
        raise NothingSelectedError(f"{inventory.device} has no case that fits {options}")
    return list(filter(selection.includes, inventory.cases))


@interrupted_by_termination()
def conform(device: str, selection: Selection, timeout: float) -> Report:
    clear_user_settings(device)
    report = Report(device, is_whole=not any(selection))
    supervisor = Supervisor(device, timeout)
    try:
        loading = supervisor.start()
        if loading.status == "skipped":
            raise UnknownDeviceError(loading.detail)
        found = supervisor.inventory([*selection.ops]) if loading.status == "passed" else loading
        report.results[LOAD] = found if isinstance(found, Result) else loading
        case_ids = [LOAD]
        if isinstance(found, Inventory):
            report.inventory = found
            case_ids += _select(found, selection)
        report.junit = _run_pytest(_Run(report, supervisor, case_ids))
        report.was_aborted = supervisor.has_aborted
    finally:
        supervisor.stop()
    return report
