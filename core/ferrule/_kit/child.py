"""Runs code in a process of its own, and survives its crash or hang.

Requests and replies are lines of JSON on the child's standard input and output. The child first
moves both to private descriptors, so that a plugin cannot read or write them.
"""

import faulthandler
import json
import os
import pkgutil
import queue
import signal
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

_OUTPUT_KEPT = 2000  # Bytes.
_ORPHAN_GRACE = 10  # Seconds past its limit at which a child whose parent has died ends itself.
_READY = b"ferrule is ready\n"  # What precedes it was printed while Python started.


class Child:
    """A module that runs as a program, and calls `connect_to_parent`."""

    def __init__(self, module: str, *arguments: str) -> None:
        # The child sees exactly this process's packages, and none from the working folder.
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-u", "-m", module, *arguments],
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )
        self._replies: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._printed: deque[int] = deque(maxlen=_OUTPUT_KEPT)
        jobs = self._read_replies, self._read_stderr
        self._readers = [threading.Thread(target=job, daemon=True) for job in jobs]
        for reader in self._readers:
            reader.start()

    @property
    def output(self) -> str:
        """The end of what it has printed since the last request."""
        return bytes(self._printed.copy()).decode(errors="replace").strip()

    def send(self, request: object) -> None:
        assert self._process.stdin
        self._printed.clear()
        with suppress(BrokenPipeError):
            self._process.stdin.write(json.dumps(request).encode() + b"\n")
            self._process.stdin.flush()

    def receive(self, timeout: float) -> Any:
        """Raises EOFError if there will be no more replies, and TimeoutError if one is late."""
        try:
            line = self._replies.get(timeout=timeout)
        except queue.Empty:
            # A process that it forked may outlive it, and hold the pipe open.
            raise (TimeoutError if self._process.poll() is None else EOFError) from None
        if line is None:
            raise EOFError
        return json.loads(line)

    def finish(self, timeout: float) -> int | None:
        """End the requests and wait. Return its exit status, or None if it still runs."""
        assert self._process.stdin
        with suppress(BrokenPipeError):
            self._process.stdin.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(timeout)
        return self._process.returncode

    def stop(self) -> None:
        """Kill its whole process group, and read the rest of their output."""
        if sys.platform == "win32":
            self._process.kill()
        else:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
        self.finish(1)  # A process stuck in a driver cannot be killed.
        for reader in self._readers:
            reader.join(1)  # A daemon that it started may hold the pipe open.

    def _read_replies(self) -> None:
        assert self._process.stdout
        with self._process.stdout as lines:
            for line in lines:
                if line.endswith(_READY):
                    break
            for line in lines:
                if line.endswith(b"\n"):
                    self._replies.put(line)
        self._replies.put(None)

    def _read_stderr(self) -> None:
        assert self._process.stderr
        with self._process.stderr as pipe:
            while chunk := os.read(pipe.fileno(), 1 << 16):
                self._printed.extend(chunk[-_OUTPUT_KEPT:])


def connect_to_parent() -> tuple[Iterator[Any], Callable[[object], None]]:
    """In the child, return the requests and a function that sends a reply."""
    requests, replies = os.fdopen(os.dup(0), "rb"), os.dup(1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)

    def write(line: bytes) -> None:
        with os.fdopen(replies, "wb", closefd=False) as pipe:
            pipe.write(line)

    write(_READY)
    return map(json.loads, requests), lambda reply: write(json.dumps(reply).encode() + b"\n")


@contextmanager
def interrupted_by_termination() -> Iterator[None]:
    """Treat `kill` and a closed terminal as Ctrl-C. Neither reaches a child, so we must stop it."""
    endings = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP")]
    with ExitStack() as undo:
        for number in endings if threading.current_thread() is threading.main_thread() else ():
            if signal.getsignal(number) == signal.SIG_DFL:
                signal.signal(number, signal.default_int_handler)
                undo.callback(signal.signal, number, signal.SIG_DFL)
        yield


def describe_exit(status: int) -> str:
    if status >= 0:
        return f"ended the process with status {status}"
    names = {number.value: number.name for number in signal.Signals}
    return f"crashed with {names.get(-status, f'signal {-status}')}"


@dataclass(frozen=True)
class ChildResult:
    values: list[Any]  # What the generator yielded before it ended.
    status: int | None  # None if it hung.
    exit_description: str  # As in "crashed with SIGSEGV".
    output: str  # The end of what it printed.


def run_in_child(generator: str, argument: object, timeout: float) -> ChildResult:
    """Call "module:function" with the argument, and gather what it yields."""
    with interrupted_by_termination():
        child = Child(__name__)
        try:
            child.send([generator, argument, timeout])
            status = child.finish(timeout)
        finally:
            child.stop()
    values = []
    with suppress(EOFError, TimeoutError):
        while True:
            values.append(child.receive(0))
    hang = f"hung, and was stopped after {timeout:g} s"
    return ChildResult(
        values, status, hang if status is None else describe_exit(status), child.output
    )


def _serve() -> None:
    requests, reply = connect_to_parent()
    generator, argument, timeout = next(requests)
    faulthandler.dump_traceback_later(timeout + _ORPHAN_GRACE, exit=True)
    for value in pkgutil.resolve_name(generator)(argument):
        reply(value)


if __name__ == "__main__":
    _serve()
