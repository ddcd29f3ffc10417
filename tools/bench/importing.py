"""Rows for the time to import, each in a new process, without the interpreter's own start."""

import os
import subprocess
import sys
from functools import partial

from interleaved import in_turns, wait_until_idle
from rows import FERRULE, NUMPY, ONNXRUNTIME, PYTORCH, Figures, Row, Setting, WrongResultError

FIRST_ADD = "import ferrule as fr; a = fr.asarray([1.0, 2.0]); b = a + a"
CHECK = "assert b.tolist() == [2.0, 4.0]"

SCRIPT = """
import time
start = time.perf_counter()
{timed}
print(time.perf_counter() - start)
{check}
"""


def child_environment(setting: Setting) -> dict[str, str]:
    """Bytecode is cached, as it is for any installed package."""
    environment = {**os.environ, "PYTHONPYCACHEPREFIX": str(setting.folder / "bytecode")}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    return environment


def seconds(setting: Setting, timed: str, check: str = "") -> float:
    wait_until_idle()
    command = [sys.executable, "-c", SCRIPT.format(timed=timed, check=check)]
    child = subprocess.run(command, env=child_environment(setting), capture_output=True, text=True)
    if child.returncode != 0:
        raise WrongResultError(child.stderr)
    return float(child.stdout)


def measure(ours: str, peers: dict[str, str], setting: Setting) -> Figures:
    measures = {FERRULE: partial(seconds, setting, ours, CHECK)} | {
        name: partial(seconds, setting, f"import {module}") for name, module in peers.items()
    }
    in_turns(measures, 1)  # Fills the caches.
    return Figures(in_turns(measures, setting.rounds))


ROWS = [
    Row(
        "import and a first add",
        partial(measure, FIRST_ADD, {NUMPY: "numpy", PYTORCH: "torch", ONNXRUNTIME: "onnxruntime"}),
        1.3,
        rivals=(NUMPY,),
    ),
    Row(
        "the same, and reading the sum, which imports NumPy",
        partial(measure, f"{FIRST_ADD}; b.tolist()", {NUMPY: "numpy"}),
        None,
    ),
]
