#!/usr/bin/env python3
"""Runs clang-tidy, in parallel, on each of our sources that the given CMake builds compile."""

import argparse
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def output_of(*command: str) -> str:
    return subprocess.run(command, cwd=ROOT, check=True, capture_output=True, text=True).stdout


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("builds", nargs="+", type=Path, help="folders with compile_commands.json")
    parser.add_argument(
        "--uncommitted", action="store_true", help="only sources that differ from HEAD"
    )
    options = parser.parse_args()
    tracked = {ROOT / name for name in output_of("git", "ls-files").splitlines()}
    build_of: dict[Path, Path] = {}
    for build in options.builds:
        for entry in json.loads((build / "compile_commands.json").read_bytes()):
            if (source := Path(entry["file"]).resolve()) in tracked:
                build_of.setdefault(source, build)
    if not build_of:
        parser.error("these builds compile none of our sources")
    if options.uncommitted:
        changed = {
            ROOT / name for name in output_of("git", "diff", "--name-only", "HEAD").splitlines()
        }
        build_of = {source: build for source, build in build_of.items() if source in changed}

    # The commands may be GCC's: clang lacks some of its flags, and its omp.h.
    compilers_headers = output_of("c++", "-print-file-name=include").strip()
    flags = ["-Wno-ignored-optimization-argument", f"-idirafter{compilers_headers}"]

    def passes(source: Path) -> bool:
        command = ["clang-tidy", "--quiet", f"-p={build_of[source]}", str(source)]
        command += [f"--extra-arg={flag}" for flag in flags]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        if result.returncode != 0:
            print(result.stdout or result.stderr, flush=True)
        return result.returncode == 0

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        failures = list(pool.map(passes, build_of)).count(False)
    print(f"clang-tidy: {len(build_of)} sources, {failures} with findings")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
