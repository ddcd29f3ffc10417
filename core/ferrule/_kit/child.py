"""Runs a generator in a process of its own, and survives its crash or hang."""

import faulthandler
import json
import os
import pkgutil
import signal
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

_OUTPUT_KEPT = 2000  # Bytes.
_ORPHAN_GRACE = 10  # Seconds past its limit at which a child whose parent has died ends itself.


@dataclass(frozen=True)
class Outcome:
    values: list[Any]  # What the generator yielded before it ended.
    accident: str | None  # How the process ended, as in "crashed with SIGSEGV", if not well.
    output: str  # The end of what it printed.


def run_in_child(generator: str, argument: object, timeout: float) -> Outcome:
    """Call "module:function" with the argument. It and what is yielded travel as JSON."""
    with TemporaryDirectory(prefix="ferrule-") as folder:
        request, replies = Path(folder, "request"), Path(folder, "replies")
        request.write_text(json.dumps([generator, argument, timeout]))
        replies.touch()
        # The child sees exactly this process's packages, and none from the working folder.
        command = [sys.executable, "-P", "-u", "-m", __name__, str(request), str(replies)]
        accident, output = _supervise(command, {"PYTHONPATH": os.pathsep.join(sys.path)}, timeout)
        whole_lines = replies.read_text().split("\n")[:-1]
    return Outcome(list(map(json.loads, whole_lines)), accident, output)


def _supervise(command: list[str], extra: dict[str, str], timeout: float) -> tuple[str | None, str]:
    process = subprocess.Popen(
        command,
        env=os.environ | extra,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    )
    tail: deque[int] = deque(maxlen=_OUTPUT_KEPT)
    reader = threading.Thread(target=_drain, args=(process, tail), daemon=True)
    reader.start()
    try:
        accident = describe_ending(process.wait(timeout))
    except subprocess.TimeoutExpired:
        accident = f"hung, and was stopped after {timeout:g} s"
    finally:
        stop(process)
    reader.join(1)  # A daemon that the child started may hold the pipe open.
    return accident, bytes(tail).decode(errors="replace").strip()


def _drain(process: subprocess.Popen[bytes], tail: deque[int]) -> None:
    assert process.stdout is not None
    with process.stdout as pipe:
        for chunk in iter(partial(os.read, pipe.fileno(), 1 << 16), b""):
            tail.extend(chunk[-_OUTPUT_KEPT:])


def stop(process: subprocess.Popen[bytes]) -> None:
    if sys.platform == "win32":
        process.kill()
    else:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
    with suppress(subprocess.TimeoutExpired):  # A process stuck in a driver cannot be killed.
        process.wait(1)


def describe_ending(status: int) -> str | None:
    if status >= 0:
        return f"ended the process with status {status}" if status else None
    names = {number.value: number.name for number in signal.Signals}
    return f"crashed with {names.get(-status, f'signal {-status}')}"


def _serve(request: Path, replies: Path) -> None:
    generator, argument, timeout = json.loads(request.read_text())
    faulthandler.dump_traceback_later(timeout + _ORPHAN_GRACE, exit=True)
    values: Iterator[object] = pkgutil.resolve_name(generator)(argument)
    with replies.open("w") as file:
        for value in values:
            print(json.dumps(value), file=file, flush=True)


if __name__ == "__main__":
    _serve(*map(Path, sys.argv[1:]))
