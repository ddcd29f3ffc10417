#!/usr/bin/env python3
"""Checks and times ferrule-cuda on a machine with a GPU and no network.

It installs prebuilt wheels into a new environment, runs each step there, and keeps a log of each.
It exits with 1 if a step fails or cannot be run. A missed speed target is only reported.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HERE = Path(__file__).resolve().parent
PACKAGES = ["ferrule[kit,onnx]", "ferrule-cuda[cu{0}]", "torch", "cupy-cuda{0}x"]
REQUIRE = """
import ferrule as fr
for library in ("nvrtc", "cublas", "cusolver", "cudnn"):
    fr.configure("cuda", require=library)
"""

Command = list[str | Path]


def steps(python: Path, logs: Path) -> dict[str, Command]:
    ferrule: Command = [python, "-m", "ferrule"]
    sanitizer = shutil.which("compute-sanitizer") or "/usr/local/cuda/bin/compute-sanitizer"
    graphs: Command = [python, HERE / "graphs.py"]

    def sanitized(tool: str, command: Command) -> Command:
        options = [f"--tool={tool}", "--error-exitcode=1", "--target-processes=all"]
        return [sanitizer, *options, *command]

    # The runtime's cases run out of memory on purpose, which the sanitizer would count as errors.
    def cases(ops: list[str], *more: str) -> Command:
        paths = [f"kernels/{op}/{dtype}" for op in ops for dtype in ("float32", "float16")]
        only = [f"--only={path}" for path in (*paths, *more)]
        return [*ferrule, "conform", "cuda", "--timeout=600", *only]

    accessing = cases(["*"], "kernels/scatter_add", "kernels/copy", "engine/*")
    sharing = cases(
        ["sum", "argmax", "*softmax", "layer_norm"], "kernels/matmul/int64", "engine/graphs"
    )
    return {
        "card": ["nvidia-smi"],
        "libraries": [python, "-c", REQUIRE],
        "network": [*ferrule, "run", "--device", "cuda"],
        "exchange": [python, HERE / "exchange.py"],
        "graphs": graphs,
        "benchmark": [python, HERE / "benchmark.py"],
        "conform": [*ferrule, "conform", "cuda", "--timeout=120", f"--json={logs}/conform.json"],
        "memcheck": sanitized("memcheck", accessing),
        "memcheck-graphs": sanitized("memcheck", graphs),
        "racecheck": sanitized("racecheck", sharing),
        "synccheck": sanitized("synccheck", sharing),
    }


def passes(name: str, command: Command, logs: Path) -> bool:
    start, log = time.monotonic(), logs / f"{name}.log"
    with log.open("w") as file:
        try:
            code = subprocess.run(command, stdout=file, stderr=file, check=False).returncode
        except OSError as error:
            print(f"It could not be run: {error}", file=file)
            code = 1
    print(f"{name}: {'FAILED' if code else 'passed'} in {time.monotonic() - start:.0f} s")
    if code or name == "benchmark":
        print(*log.read_text(errors="replace").splitlines()[-30:], sep="\n")
    sys.stdout.flush()
    return code == 0


def main() -> int:
    names = list(steps(Path(), Path()))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wheels", type=Path, help="the folder with every wheel that is needed")
    parser.add_argument("--logs", type=Path, default=Path("gpu-logs"), help="default: gpu-logs")
    parser.add_argument("--cuda", choices=["12", "13"], default="13", help="that of the wheels")
    parser.add_argument("--only", nargs="+", choices=names, default=names, help="steps to run")
    arguments = parser.parse_args()
    if not any(arguments.wheels.glob("ferrule_cuda-*.whl")):
        parser.error(f"{arguments.wheels} has no wheel of ferrule-cuda")
    logs = arguments.logs
    logs.mkdir(parents=True, exist_ok=True)

    with tempfile.TemporaryDirectory() as folder:
        os.environ.setdefault("FERRULE_CUDA_CACHE", f"{folder}/kernels")
        python = Path(folder, "bin/python")
        install: Command = [python, "-m", "pip", "install", "--no-index", "-f", arguments.wheels]
        install += [package.format(arguments.cuda) for package in PACKAGES]
        create: Command = [sys.executable, "-m", "venv", folder]
        if not (passes("venv", create, logs) and passes("install", install, logs)):
            return 1
        results = [passes(name, steps(python, logs)[name], logs) for name in arguments.only]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
