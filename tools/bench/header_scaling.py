"""Measure how the header checker's time and memory grow with the number of headers."""

import argparse
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

CHECKER = Path(__file__).resolve().parents[1] / "check_headers.py"
LEAK = '#include "funcs/secret.h"\n'

Files = Iterator[tuple[str, str]]


def include(name: str) -> str:
    return f'#include "{name}.h"\n'


def library(size: int) -> Files:
    """Each header has 40 declarations and includes 5 earlier ones; 1 in 100 leaks directly."""
    rng = random.Random(0)
    body = "// Adds two numbers.\nint add(int left, int right);\n" * 40
    for index in range(size):
        earlier = rng.sample(range(index), min(index, 5))
        includes = "".join(include(f"api/{number}") for number in earlier)
        yield f"api/{index}", includes + (LEAK if index % 100 == 99 else "") + body


def public_chain(size: int) -> Files:
    """Every link is public, so the chains together have size * size / 2 steps."""
    for index in range(size - 1):
        yield f"api/{index}", include(f"api/{index + 1}")
    yield f"api/{size - 1}", LEAK


def funnel(size: int) -> Files:
    """Half of the headers are public, and all enter one chain made of the other half."""
    for index in range(size // 2):
        yield f"api/{index}", include("detail/0")
        yield f"detail/{index}", include(f"detail/{index + 1}") if index + 1 < size // 2 else LEAK


def leaky_cycle(size: int) -> Files:
    """One public header enters a ring in which every header leaks."""
    yield "api/0", include("detail/1")
    for index in range(1, size):
        yield f"detail/{index}", include(f"detail/{index % (size - 1) + 1}") + LEAK


def umbrella(size: int) -> Files:
    """One header includes all the others, and each includes it back."""
    yield "api/all", "".join(include(f"api/{index}") for index in range(1, size)) + LEAK
    for index in range(1, size):
        yield f"api/{index}", include("api/all")


def macro_chain(size: int) -> Files:
    """Each header names the next by a macro, and includes another that only the last defines."""
    for index in range(size - 1):
        yield f"api/{index}", f'#define NEXT "api/{index + 1}.h"\n#include NEXT\n#include CONFIG\n'
    yield f"api/{size - 1}", '#define CONFIG "funcs/secret.h"\n'


def include_folders(size: int) -> Files:
    """One -I folder for each 10 headers. A public one includes one by -I, and an absent one."""
    for index in range(size // 2):
        yield f"api/{index}", f"#include <lib/{index}.h>\n#include <vendor/{index}.h>\n"
        yield f"modules/{index // 5}/lib/{index}", LEAK if index % 100 == 0 else ""


SHAPES: list[Callable[[int], Files]] = [
    library,
    public_chain,
    funnel,
    leaky_cycle,
    umbrella,
    macro_chain,
    include_folders,
]

# A child's peak memory starts from its parent's, so the report is parsed in another process.
COUNT_LEAKS = "import json, sys; print(len(json.load(sys.stdin)['violations']))"


class Cost(NamedTuple):
    wall_seconds: float
    cpu_seconds: float
    peak_mib: float


def run_checker(root: Path, report: Path) -> Cost:
    flags = ["--public", "api/**", "--internal", "funcs/**", "--format", "json"]
    flags += [f"-I{folder}" for folder in sorted(root.glob("modules/*"))]
    with report.open("w") as output:
        start = time.perf_counter()
        process = subprocess.Popen([sys.executable, CHECKER, "--root", root, *flags], stdout=output)
        _, status, usage = os.wait4(process.pid, 0)
        wall_seconds = time.perf_counter() - start
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode != 1:
        sys.exit(f"expected the checker to find leaks, but it exited with {process.returncode}")
    return Cost(wall_seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def measure(files: Files, repeats: int) -> tuple[Cost, int]:
    """The lowest of each cost over the runs, and the number of leaking headers."""
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        for name, text in files:
            path = root / f"{name}.h"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"#pragma once\n{text}")
        report = root / "report.json"
        costs = [run_checker(root, report) for _ in range(repeats)]
        with report.open() as text_in:
            leaks = int(subprocess.check_output([sys.executable, "-c", COUNT_LEAKS], stdin=text_in))
    return Cost(*map(min, zip(*costs, strict=True))), leaks


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[2_000, 20_000])
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    print(f"{'shape':<16}{'headers':>8}{'leaking':>9}{'wall s':>8}{'CPU s':>8}{'peak MiB':>10}")
    for shape in SHAPES:
        for size in arguments.sizes:
            (wall, cpu, peak), leaks = measure(shape(size), arguments.repeats)
            print(f"{shape.__name__:<16}{size:>8}{leaks:>9}{wall:>8.2f}{cpu:>8.2f}{peak:>10.0f}")


if __name__ == "__main__":
    main()
