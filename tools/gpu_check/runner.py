"""Checks and times ferrule-cuda on the first GPU, offline and within 8 minutes.

It writes summary.md, log.txt and conform.json as it goes, and exits with 1 unless every step
passes. A missed speed target is only reported.
"""

import argparse
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

PYTHON = "3.12"  # That of the bundle's wheels.

# The time that a step gets to write its results and end, once its limit is reached.
GRACE_SECONDS = 2
_FAILURE_LINES = 40
_INTERRUPTED = "INTERRUPTED"

_ACCESSING = ["kernels/*/float32", "kernels/*/float16", "kernels/scatter_add", "engine/graphs"]
_COOPERATING = [
    *(f"kernels/{op}/float32" for op in ("sum", "argmax", "*softmax", "*_norm", "sdpa")),
    *(f"kernels/{op}/float32" for op in ("cumulative_sum", "top_k", "quantized_matmul")),
    "kernels/matmul/int64",
]


class Step(NamedTuple):
    name: str
    seconds: float
    command: Sequence[str]
    is_shown: bool = False  # Whether the summary has its output even if it passes.


def steps(folder: Path, *, is_rehearsal: bool) -> list[Step]:
    """The most valuable come first. Their limits add up to less than 8 minutes."""

    def script(name: str, *arguments: str) -> list[str]:
        return [sys.executable, "-m", f"gpu_check.{name}", *arguments]

    def sanitized(tool: str, paths: list[str]) -> list[str]:
        program = shutil.which("compute-sanitizer") or "/usr/local/cuda/bin/compute-sanitizer"
        options = [f"--tool={tool}", "--error-exitcode=1", "--target-processes=all"]
        return [program, *options, *script("conformance", *paths)]

    cases = ["runtime/copies", "kernels/add/float32", "leaks/add"] if is_rehearsal else []
    small = ["--rehearse"] if is_rehearsal else []
    anywhere = [
        Step("libraries", 20, script("libraries"), is_shown=True),
        Step("network", 15, [sys.executable, "-m", "ferrule", "run", "--device", "cuda"]),
        Step("graphs", 20, script("graphs")),
        Step("conformance", 120, script("conformance", f"--out={folder}", *cases), is_shown=True),
        Step("benchmark", 90, script("benchmark", *small), is_shown=True),
        Step("long-rows", 20, script("long_rows", *small)),
        Step("onnx", 40, script("onnx_cases", *small), is_shown=True),
    ]
    on_a_gpu_only = [
        Step("exchange", 23, script("exchange")),
        Step("memcheck", 55, sanitized("memcheck", _ACCESSING)),
        Step("racecheck", 25, sanitized("racecheck", _COOPERATING)),
        Step("synccheck", 20, sanitized("synccheck", _COOPERATING)),
    ]
    return anywhere if is_rehearsal else anywhere + on_a_gpu_only


def _running_family(known: set[int], group: int) -> set[int]:
    """The live ones among these processes, this process group and all their descendants."""
    parents, family = {}, set(known)
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError, ValueError):  # It has just ended.
            state, parent, its_group = (
                (folder / "stat").read_bytes().rpartition(b")")[2].split()[:3]
            )
            if state != b"Z":
                parents[int(folder.name)] = int(parent)
                if int(its_group) == group:
                    family.add(int(folder.name))
    while children := {pid for pid, parent in parents.items() if parent in family} - family:
        family |= children
    return family & parents.keys()


def _end(process: subprocess.Popen[bytes]) -> None:
    """Let the step report, and then kill what is left, also workers in groups of their own.

    It waits for all of them, since compute-sanitizer may end before the program that it runs.
    A process that is stuck in the driver survives both signals, and is left behind.
    """
    family = _running_family(set(), process.pid)
    for ending, share in ((signal.SIGTERM, 0.8), (signal.SIGKILL, 0.2)):
        # A worker that ended before its parent had noticed would count as a crash.
        for target in [-process.pid, *(family if ending == signal.SIGKILL else ())]:
            with suppress(ProcessLookupError, PermissionError):
                os.kill(target, ending)
        deadline = time.monotonic() + share * GRACE_SECONDS
        while (process.poll() is None or family) and time.monotonic() < deadline:
            time.sleep(0.02)
            family = _running_family(family, process.pid)


def _outcome(step: Step, log: BinaryIO, environment: Mapping[str, str]) -> str:
    try:
        process = subprocess.Popen(
            step.command,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            env=environment,
            start_new_session=True,
        )
    except OSError as error:
        return f"FAILED to start ({error})"
    try:
        return "FAILED" if process.wait(step.seconds) else "passed"
    except subprocess.TimeoutExpired:
        return "RAN OUT OF TIME"
    except KeyboardInterrupt:
        return _INTERRUPTED
    finally:
        _end(process)


def run_steps(chosen: Sequence[Step], folder: Path, environment: Mapping[str, str]) -> bool:
    """Run each step whatever became of the others, until Ctrl-C, and return whether all passed.

    A step may also use half of the time that those before it have left.
    """
    outcomes, spare = [], 0.0
    with (
        (folder / "log.txt").open("w+b", buffering=0) as log,
        (folder / "summary.md").open("w", encoding="utf-8") as summary,
    ):
        for step in chosen:
            log.write(f"\n== {step.name}\n".encode())
            position, start = log.tell(), time.monotonic()
            extended = step._replace(seconds=step.seconds + spare / 2)
            outcomes.append(outcome := _outcome(extended, log, environment))
            spare = max(spare + step.seconds - (time.monotonic() - start), 0)
            log.seek(position)
            lines = log.read().decode(errors="replace").splitlines()
            text = f"## {step.name}: {outcome}, {time.monotonic() - start:.0f} s\n"
            if step.is_shown or outcome != "passed":
                text += "\n".join(["", *(lines if step.is_shown else lines[-_FAILURE_LINES:]), ""])
            for file in (summary, sys.stdout):
                print(text, file=file, flush=True)
            if outcome == _INTERRUPTED:
                break
    return set(outcomes) == {"passed"}


def main() -> None:
    names = [step.name for step in steps(Path(), is_rehearsal=False)]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("gpu-results"), help="the results' folder")
    parser.add_argument("--only", nargs="+", choices=names, default=names, help="the steps to run")
    parser.add_argument(
        "--rehearse",
        action="store_true",
        help="for the stand-in: few cases, tiny sizes, and no step that needs a real GPU",
    )
    arguments = parser.parse_args()
    if not sys.version.startswith(f"{PYTHON}."):
        parser.error(f"this bundle is for Python {PYTHON}, not {sys.version.split()[0]}")
    folder = arguments.out.absolute()
    chosen = [s for s in steps(folder, is_rehearsal=arguments.rehearse) if s.name in arguments.only]
    if not chosen:
        parser.error("those steps cannot be rehearsed")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "conform.json").unlink(missing_ok=True)
    except OSError as error:
        parser.error(f"--out: {error}")

    # No signal to this process reaches a step, so each must end the run as Ctrl-C does.
    for ending in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(ending) == signal.SIG_DFL:
            signal.signal(ending, signal.default_int_handler)
    with tempfile.TemporaryDirectory() as site, zipfile.ZipFile(sys.argv[0]) as bundle:
        bundle.extractall(site)
        inherited = filter(None, [os.environ.get("PYTHONPATH")])
        environment = {"FERRULE_CUDA_CACHE": f"{site}/kernels"} | os.environ
        environment |= {"PYTHONPATH": os.pathsep.join([site, *inherited])}
        environment |= {"PYTHONSAFEPATH": "1", "PYTHONUNBUFFERED": "1", "PYTHONFAULTHANDLER": "1"}
        sys.exit(0 if run_steps(chosen, folder, environment) else 1)
