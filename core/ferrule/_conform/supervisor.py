"""Runs cases in a worker process, and restarts it after a crash, a hang or memory corruption."""

from collections import Counter
from typing import Any

from ferrule._base.errors import FerruleError
from ferrule._conform.case import EXIT, PREREQUISITES, Fault, Result, subject_of
from ferrule._conform.inventory import Inventory
from ferrule._kit.child import Child, describe_exit

# The timeout for steps that run no plugin code: starting Python, and listing the cases.
_SETUP_SECONDS = 300

# After these faults the worker is restarted: its memory or its device may be corrupt.
_NEEDS_RESTART: tuple[Fault, ...] = (
    "crash",
    "hang",
    "error",
    "stray write",
    "wrong order",
    "race",
    "leak",
)

# The rest of a subject is skipped after one hang, or after _MAX_RESTARTS. The rest of the run is
# skipped once _MAX_HUNG_SUBJECTS have hung with no pass between them.
_MAX_RESTARTS = 3
_MAX_HUNG_SUBJECTS = 3


class _Worker(Child):
    def __init__(self, timeout: float) -> None:
        super().__init__("ferrule._conform.worker", str(timeout + _SETUP_SECONDS))

    def ask(self, timeout: float, *request: str) -> Any:
        self.send(request)
        return self.reply(timeout)

    def reply(self, timeout: float) -> Any:
        """Return the reply, or else a failed Result."""
        try:
            return self.receive(timeout)
        except TimeoutError:
            return self._failure("hang", f"no answer in {timeout:g} seconds")
        except EOFError:
            return self.exit(timeout, is_expected=False)

    def exit(self, timeout: float, *, is_expected: bool) -> Result:
        status = self.finish(timeout)
        if status is None:
            return self._failure("hang", f"the process did not end in {timeout:g} seconds")
        if status == 0 and is_expected:
            return Result("passed")
        return self._failure("crash", f"the plugin {describe_exit(status)}")

    def _failure(self, fault: Fault, detail: str) -> Result:
        self.stop()
        printed = f"\nIt printed: {self.output}" if self.output else ""
        return Result("failed", detail + printed, fault)


class Supervisor:
    def __init__(self, device: str, timeout: float) -> None:
        self._device, self._timeout = device, timeout
        self._worker: _Worker | None = None
        self._last_case = ""
        self._restarts: Counter[str] = Counter()
        self._skip_reasons: dict[str, str] = {}  # The reason, by subject. "" stands for all.
        self._hung_subjects: list[str] = []

    @property
    def has_aborted(self) -> bool:
        """Whether all further cases are skipped."""
        return "" in self._skip_reasons

    def start(self) -> Result:
        """Load the plugin in a new worker. It is "skipped" if there is no such device."""
        self.stop()
        self._worker = _Worker(self._timeout)
        if self._worker.reply(_SETUP_SECONDS) is not None:
            raise FerruleError(f"the suite's own process did not start: {self._worker.output}")
        result = Result(*self._worker.ask(self._timeout, "load", self._device))
        if result.status != "passed":
            self.stop()
        return result

    def stop(self) -> None:
        if self._worker:
            self._worker.stop()
        self._worker = None

    def inventory(self, ops: list[str]) -> Inventory | Result:
        assert self._worker
        reply = self._worker.ask(_SETUP_SECONDS, "list", *ops)
        return Inventory(**reply) if isinstance(reply, dict) else Result(*reply)

    def run(self, case_id: str) -> Result:
        subject = subject_of(case_id)
        for scope in ("", subject, subject.replace("leaks/", "kernels/")):
            if scope in self._skip_reasons:
                return Result("skipped", self._skip_reasons[scope])
        # A heap that earlier cases have used has free room, in which a leak would hide.
        if "leaks/" in case_id and "leaks/" not in self._last_case:
            self.stop()
        self._last_case = case_id
        if not self._worker and (loading := self.start()).status != "passed":
            self._skip_reasons[""] = "the plugin stopped loading"
            detail = f"on loading the plugin again, {loading.detail}"
            return Result("failed", detail, loading.fault or "error")

        assert self._worker
        result = Result(*self._worker.ask(self._timeout, "run", case_id))
        if subject == EXIT and result.status == "passed":
            result = self._worker.exit(self._timeout, is_expected=True)
            self.stop()
        self._update_after(subject, result)
        return result

    def _update_after(self, subject: str, result: Result) -> None:
        if result.status == "passed":
            self._hung_subjects.clear()
        if result.status == "failed" and subject in PREREQUISITES:
            self._skip_reasons[""] = f"{subject} failed, and the other cases rely on it"
        if result.fault not in _NEEDS_RESTART:
            return
        self.stop()
        self._restarts[subject] += 1
        if result.fault == "hang" or self._restarts[subject] == _MAX_RESTARTS:
            self._skip_reasons[subject] = f"{subject} was given up ({result.fault})"
            if result.fault == "hang":
                self._hung_subjects.append(subject)
        if len(self._hung_subjects) == _MAX_HUNG_SUBJECTS:
            self._skip_reasons[""] = f"{', '.join(self._hung_subjects)} hung, one after another"
