"""Runs the bundle that `make gpu-bundle` built as a GPU's machine would, but on the stand-in.

The environment has that machine's Python and NumPy, and no Ferrule, pip or network. It lacks
PyTorch, whose CUDA build is gigabytes, so test_conformance.py rehearses the benchmark instead.
Run it through run.py, which builds the stand-in.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
sys.path.append(str(ROOT / "tools"))

from check_packages import find_python, run  # noqa: E402
from gpu_check.runner import PYTHON, steps  # noqa: E402

OFFLINE = """
import sys

def refuse_network(event, _):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.sendto"):
        raise OSError("this machine is offline")

sys.addaudithook(refuse_network)
"""


def make_environment(venv):
    python = venv / "bin/python"
    run(find_python(PYTHON), "-m", "venv", "--without-pip", venv)
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-compile", "numpy")
    packages = venv / f"lib/python{PYTHON}/site-packages"
    (packages / "offline.py").write_text(OFFLINE)
    (packages / "offline.pth").write_text("import offline")
    return python


def main():
    dropped = ("PYTHONPATH", "FERRULE_CUDA_CACHE")
    environment = {name: value for name, value in os.environ.items() if name not in dropped}
    names = [step.name for step in steps(Path(), is_rehearsal=True) if step.name != "benchmark"]
    with tempfile.TemporaryDirectory() as venv, tempfile.TemporaryDirectory() as folder:
        command = [make_environment(Path(venv)), ROOT / "dist/gpu-check.pyz", "--rehearse"]
        subprocess.run([*command, "--only", *names], cwd=folder, env=environment, check=True)
        written = {path.name: path.read_text() for path in Path(folder).rglob("*.*")}
    assert written.keys() == {"summary.md", "log.txt", "conform.json"}
    assert json.loads(written["conform.json"])["counts"]["passed"] > 10
    assert written["summary.md"].count(": passed, ") == len(names)


if __name__ == "__main__":
    main()
