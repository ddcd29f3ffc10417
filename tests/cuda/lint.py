#!/usr/bin/env python3
"""Runs clang-tidy on the CUDA plugin and the stand-in. Arguments go to tools/tidy.py."""

import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path.append(str(HERE.parents[1] / "tools"))

from cuda_wheel import BUILD, HEADER_ROOTS, PLUGIN, ROOT, fetch_headers  # noqa: E402


def main():
    fetch_headers(BUILD / "downloads")
    builds = {source: BUILD / "lint" / source.name for source in (PLUGIN, HERE / "stand_in")}
    for source, build in builds.items():
        options = ["--log-level=WARNING", "-GNinja", f"-DFERRULE_CUDA_ROOTS={HEADER_ROOTS}"]
        subprocess.run(["cmake", *options, "-S", source, "-B", build], check=True)
    return subprocess.call(
        [sys.executable, ROOT / "tools/tidy.py", *sys.argv[1:], *builds.values()]
    )


if __name__ == "__main__":
    sys.exit(main())
