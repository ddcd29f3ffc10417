"""Times Ferrule in turns with its peers, and prints Markdown tables.

Exits with 1 if a result is wrong. A missed target is only reported.
"""

import argparse
import ctypes
import platform
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path

import threadpoolctl  # type: ignore[import-untyped]
import torch

import compiled
import eager
import eager_sweep
import ferrule as fr
import importing
import linalg
import pytorch
import report
import startup
from interleaved import time_turn
from peak import Cost, least_work
from rows import Row, Setting, WrongResultError


@dataclass(frozen=True)
class Table:
    """A sweep has many rows, so its turns are fewer and shorter, and it is not in the chart."""

    name: str
    rows: Sequence[Row]
    is_sweep: bool = False


TABLES = [
    Table("small ops", eager.SMALL),
    Table("import", importing.ROWS),
    Table("large ops", eager.LARGE),
    Table("linear algebra", linalg.ROWS),
    Table("compiled", compiled.ROWS),
    Table("loading", startup.ROWS),
    Table("eager sweep", eager_sweep.ROWS, is_sweep=True),
    Table("compiled sweep", compiled.SWEEP, is_sweep=True),
    Table("torch front end", pytorch.ROWS, is_sweep=True),
]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "only",
        nargs="*",
        default=[""],
        help="run the tables and rows whose names hold any of these",
    )
    parser.add_argument("--threads", type=int, default=2, help="for each library (default: 2)")
    parser.add_argument("--rounds", type=int, help="turns of each (default: 7, and 3 in a sweep)")
    parser.add_argument("--chart", type=Path, metavar="FILE.svg", help="also draw the ratios")
    arguments = parser.parse_args()
    if not chosen_tables(arguments.only):
        parser.error(f"no table's or row's name holds any of {arguments.only}")
    if arguments.threads < 1 or (arguments.rounds is not None and arguments.rounds < 1):
        parser.error("--threads and --rounds must be positive")
    return arguments


def chosen_tables(words: Sequence[str]) -> list[Table]:
    def rows_of(table: Table) -> list[Row]:
        return [r for r in table.rows if any(w in table.name or w in r.name for w in words)]

    return [replace(table, rows=rows) for table in TABLES if (rows := rows_of(table))]


def use_threads(count: int) -> None:
    threadpoolctl.threadpool_limits(count)
    fr.set_num_threads(count)
    torch.set_num_threads(count)


def keep_freed_memory() -> None:
    """Otherwise glibc gives back the peers' large results, and their time is mostly page faults."""
    if platform.libc_ver()[0] == "glibc":
        m_trim_threshold, m_mmap_max = -1, -4
        ctypes.CDLL(None).mallopt(m_trim_threshold, 2**31 - 1)
        ctypes.CDLL(None).mallopt(m_mmap_max, 0)


def describe_machine(threads: int) -> str:
    billion = 10**9
    arithmetic, memory = (
        1 / time_turn(least_work(cost, threads), 0.2)
        for cost in (Cost(flops=billion), Cost(bytes=billion))
    )
    peers = ", ".join(f"{name} {version(name)}" for name in ("numpy", "torch", "onnxruntime"))
    return f"{threads} threads, {arithmetic:.0f} GFLOP/s, {memory:.0f} GB/s from memory; {peers}"


def run_table(table: Table, setting: Setting) -> list[report.Outcome]:
    print(f"\n## {table.name}\n\n{report.HEADING}")
    outcomes = []
    for row in table.rows:
        try:
            outcomes.append(report.Outcome(row, row.measure(setting)))
        except WrongResultError as error:
            sys.exit(f"{row.name}: {error}")
        print(outcomes[-1], flush=True)
    print(f"\n{report.summary(outcomes)}")
    return outcomes


def main() -> None:
    arguments = parse_arguments()
    use_threads(arguments.threads)
    keep_freed_memory()
    print(describe_machine(arguments.threads))
    charted = []
    with tempfile.TemporaryDirectory() as folder, fr.fallback("error"):
        for table in chosen_tables(arguments.only):
            rounds, turn_seconds = (3, 0.02) if table.is_sweep else (7, 0.1)
            rounds = arguments.rounds or rounds
            outcomes = run_table(
                table, Setting(arguments.threads, rounds, turn_seconds, Path(folder))
            )
            charted += [] if table.is_sweep else outcomes
    if arguments.chart and charted:
        report.save_chart(charted, arguments.chart)


if __name__ == "__main__":
    main()
