"""How the timing benchmarks start."""

import argparse
import os
import subprocess
import sys
from collections.abc import Sequence


def parse_arguments(description: str | None, rows: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("only", nargs="?", default="", help="run the rows whose names hold this")
    parser.add_argument("--threads", type=int, default=2, help="for each library (default: 2)")
    parser.add_argument("--rounds", type=int, default=7, help="turns of each library (default: 7)")
    arguments = parser.parse_args()
    if not any(arguments.only in name for name in rows):
        parser.error(f"no row's name holds {arguments.only!r}")
    if min(arguments.threads, arguments.rounds) < 1:
        parser.error("--threads and --rounds must be positive")
    return arguments


def restart_with(**variables: str) -> None:
    """Runs this script again and exits, unless these environment variables are already so."""
    if any(os.environ.get(name) != value for name, value in variables.items()):
        environment = {**os.environ, **variables}
        sys.exit(
            subprocess.run(sys.orig_argv, executable=sys.executable, env=environment).returncode
        )
