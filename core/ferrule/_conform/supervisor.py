"""Runs cases in a worker process, and starts another when the plugin has ruined one."""

from collections import Counter
from typing import Any

from ferrule._base.errors import FerruleError
from ferrule._conform.case import EXIT, FOUNDATIONS, Fault, Result, subject_of
from ferrule._conform.inventory import Inventory
from ferrule._kit.child import Child, describe_ending

# For what the plugin has no part in: starting Python, and listing the cases.
_SETUP_SECONDS = 300

# After these the worker's memory or its device cannot be trusted.
_RUINOUS: tuple[Fault, ...] = (
    "crash",
    "hang",
    "error",
    "stray write",
    "wrong order",
    "race",
    "leak",
)

# A subject is given up after one hang or so many restarts, and the run after so many hangs with no
# pass between them.
_MOST_RESTARTS = 3
_MOST_LOST_SUBJECTS = 3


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
            return self.exit(timeout, is_due=False)

    def exit(self, timeout: float, *, is_due: bool) -> Result:
        status = self.finish(timeout)
        if status is None:
            return self._failure("hang", f"the process did not end in {timeout:g} seconds")
        if status == 0 and is_due:
            return Result("passed")
        return self._failure("crash", f"the plugin {describe_ending(status)}")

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
        self._given_up: dict[str, str] = {}  # The reason, by subject. "" stands for all.
        self._lost_subjects: list[str] = []

    @property
    def has_given_up(self) -> bool:
        """Whether all further cases are skipped."""
        return "" in self._given_up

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
            if scope in self._given_up:
                return Result("skipped", self._given_up[scope])
        # A heap that earlier cases have used has free room, in which a leak would hide.
        if "leaks/" in case_id and "leaks/" not in self._last_case:
            self.stop()
        self._last_case = case_id
        if not self._worker and (loading := self.start()).status != "passed":
            self._given_up[""] = "the plugin stopped loading"
            detail = f"on loading the plugin again, {loading.detail}"
            return Result("failed", detail, loading.fault or "error")

        assert self._worker
        result = Result(*self._worker.ask(self._timeout, "run", case_id))
        if subject == EXIT and result.status == "passed":
            result = self._worker.exit(self._timeout, is_due=True)
            self.stop()
        self._learn_from(subject, result)
        return result

    def _learn_from(self, subject: str, result: Result) -> None:
        if result.status == "passed":
            self._lost_subjects.clear()
        if result.status == "failed" and subject in FOUNDATIONS:
            self._given_up[""] = f"{subject} failed, and the other cases rely on it"
        if result.fault not in _RUINOUS:
            return
        self.stop()
        self._restarts[subject] += 1
        if result.fault == "hang" or self._restarts[subject] == _MOST_RESTARTS:
            self._given_up[subject] = f"{subject} was given up ({result.fault})"
            if result.fault == "hang":
                self._lost_subjects.append(subject)
        if len(self._lost_subjects) == _MOST_LOST_SUBJECTS:
            self._given_up[""] = f"{', '.join(self._lost_subjects)} hung, one after another"
