"""Runs cases in a worker process, and starts another when the plugin has ruined one."""

import json
import os
import queue
import subprocess
import sys
import threading
from collections import Counter, deque
from contextlib import suppress
from typing import Any

from ferrule._conform.case import EXIT, FOUNDATIONS, Fault, Result, subject_of
from ferrule._conform.inventory import Inventory
from ferrule._errors import UnknownDeviceError
from ferrule._kit.child import describe_ending, stop

# For what the plugin has no part in: starting Python, and listing the cases.
_SETUP_SECONDS = 300

_MOST_LOG_BYTES = 2000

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


class _Worker:
    def __init__(self, timeout: float) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "ferrule._conform.worker", str(timeout + _SETUP_SECONDS)],
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
            start_new_session=True,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )
        self._lines: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._printed: deque[int] = deque(maxlen=_MOST_LOG_BYTES)
        self._listener = threading.Thread(target=self._read_prints, daemon=True)
        self._listener.start()
        threading.Thread(target=self._read_replies, daemon=True).start()
        self._reply(_SETUP_SECONDS)

    def ask(self, timeout: float, *request: str) -> Any:
        """Return the reply, or else a failed Result."""
        assert self._process.stdin
        self._printed.clear()
        with suppress(BrokenPipeError):
            self._process.stdin.write(json.dumps(request).encode() + b"\n")
            self._process.stdin.flush()
        return self._reply(timeout)

    def exit(self, timeout: float) -> Result:
        assert self._process.stdin
        self._process.stdin.close()
        return self._ending(timeout, fine=0)

    def kill(self) -> None:
        assert self._process.stdin
        stop(self._process)
        with suppress(BrokenPipeError):
            self._process.stdin.close()

    def _read_replies(self) -> None:
        assert self._process.stdout
        with self._process.stdout as lines:
            for line in lines:
                self._lines.put(line)
        self._lines.put(b"")

    def _read_prints(self) -> None:
        assert self._process.stderr
        with self._process.stderr as pipe:
            while chunk := os.read(pipe.fileno(), 1 << 16):
                self._printed.extend(chunk[-_MOST_LOG_BYTES:])

    def _reply(self, timeout: float) -> Any:
        try:
            line = self._lines.get(timeout=timeout)
        except queue.Empty:
            return self._failure("hang", f"no answer in {timeout:g} seconds")
        return json.loads(line) if line.endswith(b"\n") else self._ending(timeout, fine=None)

    def _ending(self, timeout: float, fine: int | None) -> Result:
        try:
            status = self._process.wait(timeout)
        except subprocess.TimeoutExpired:
            return self._failure("hang", f"the process did not end in {timeout:g} seconds")
        if status == fine:
            return Result("passed")
        how = describe_ending(status) or "ended the process with status 0"
        return self._failure("crash", f"the plugin {how}")

    def _failure(self, fault: Fault, detail: str) -> Result:
        stop(self._process)
        self._listener.join(1)  # A daemon that the plugin started may hold the pipe open.
        printed = bytes(self._printed.copy()).decode(errors="replace").strip()
        return Result("failed", f"{detail}\nIt printed: {printed}" if printed else detail, fault)


class Supervisor:
    def __init__(self, device: str, timeout: float) -> None:
        self._device, self._timeout = device, timeout
        self._worker: _Worker | None = None
        self._last_case = ""
        self._restarts: Counter[str] = Counter()
        self._given_up: dict[str, str] = {}  # The reason, by subject. "" stands for all.
        self._lost_subjects: list[str] = []

    def start(self) -> Result:
        """Load the plugin in a new worker."""
        self.stop()
        self._worker = _Worker(self._timeout)
        result = Result(*self._worker.ask(self._timeout, "load", self._device))
        if result.status != "passed":
            self.stop()
        if result.status == "skipped":
            raise UnknownDeviceError(result.detail)
        return result

    def stop(self) -> None:
        if self._worker:
            self._worker.kill()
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
        if not self._worker and (loading := self.start()).status == "failed":
            self._given_up[""] = "the plugin stopped loading"
            return loading._replace(detail=f"on loading the plugin again, {loading.detail}")

        assert self._worker
        result = Result(*self._worker.ask(self._timeout, "run", case_id))
        if subject == EXIT and result.status == "passed":
            result = self._worker.exit(self._timeout)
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
