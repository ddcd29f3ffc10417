"""Rows for loading a model, and for its memory. Each round is a fresh process for each library.

"Load" runs from the model's path to its first result, and includes opening Ferrule's CPU device.
The file is in the page cache. Memory is that of the whole process, with its imports.
"""

import json
import statistics
import subprocess
import sys
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from importing import child_environment
from interleaved import wait_until_idle
from onnx_peer import models
from rows import FERRULE, ONNXRUNTIME, Figures, Row, Setting, check
from workloads import minilm_inputs, resnet18_inputs, resnet18_path

MOST_ROUNDS = 5
# Twenty each. The first is the longest, since that needs the most memory even alone.
SHORT = (128, *range(8, 122, 6))
LONG = (512, *range(37, 512, 25))

Report = dict[str, Any]  # What first_results.py prints.
Reports = dict[str, list[Report]]  # Each library's, by round.


def in_fresh_processes(model: Path, feeds: Sequence[dict[str, Any]], setting: Setting) -> Reports:
    files = [setting.folder / f"inputs{index}.npz" for index in range(len(feeds))]
    for file, inputs in zip(files, feeds, strict=True):
        np.savez(file, **inputs)
    script = Path(__file__).with_name("first_results.py")

    def report(library: str, files: Sequence[Path]) -> Any:
        command = [sys.executable, str(script), library, str(setting.threads), str(model)]
        wait_until_idle()
        return json.loads(
            subprocess.check_output([*command, *files], env=child_environment(setting))
        )

    reports: Reports = {FERRULE: [], ONNXRUNTIME: []}
    for library in reports:
        report(library, files[:1])  # Fills the caches.
    for round_number in range(min(setting.rounds, MOST_ROUNDS)):
        for library in sorted(reports, reverse=round_number % 2 == 1):
            reports[library].append(report(library, files))
        for file in files:
            check(FERRULE, *[np.load(file.with_suffix(f".{name}.npy")) for name in reports])
    return reports


@cache
def minilm(lengths: tuple[int, ...], setting: Setting) -> Reports:
    feeds = [minilm_inputs(1, length) for length in lengths]
    return in_fresh_processes(Path(models.minilm_path()), feeds, setting)


@cache
def resnet18(setting: Setting) -> Reports:
    path = resnet18_path(setting.folder, 1, 224)
    return in_fresh_processes(path, [resnet18_inputs(1, 224)], setting)


def each(reports: Reports, figure: Callable[[Report], float]) -> dict[str, list[float]]:
    return {library: list(map(figure, rounds)) for library, rounds in reports.items()}


def to_first_result(report: Report) -> float:
    return float(report["load"] + report["runs"][0]["seconds"])


def model_rows(name: str, reports: Callable[[Setting], Reports]) -> list[Row]:
    def load(setting: Setting) -> Figures:
        return Figures(each(reports(setting), to_first_result))

    def import_and_load(setting: Setting) -> Figures:
        return Figures(each(reports(setting), lambda r: r["import"] + to_first_result(r)))

    def peak(setting: Setting) -> Figures:
        return Figures(each(reports(setting), lambda r: r["runs"][0]["peak"]), "bytes")

    return [
        Row(f"{name}: load to first result, after imports", load, 2.0),
        Row(f"{name}: the same with imports", import_and_load, None),
        Row(f"{name}: peak memory", peak, 1.2),
    ]


def new_length(setting: Setting) -> Figures:
    def median_call(report: Report) -> float:
        return float(statistics.median(run["seconds"] for run in report["runs"][1:]))

    return Figures(each(minilm(SHORT, setting), median_call))


def twenty_lengths(lengths: tuple[int, ...], setting: Setting) -> Figures:
    """The peak of Ferrule's process after all the lengths, against its peak after the first."""
    runs = [report["runs"] for report in minilm(lengths, setting)[FERRULE]]
    peaks = {FERRULE: [r[-1]["peak"] for r in runs], "one length": [r[0]["peak"] for r in runs]}
    return Figures(peaks, "bytes")


ROWS = [
    *model_rows("MiniLM", partial(minilm, SHORT)),
    *model_rows("ResNet-18", resnet18),
    Row("MiniLM: peak memory after twenty lengths up to 128", partial(twenty_lengths, SHORT), 1.2),
    Row("MiniLM: peak memory after twenty lengths up to 512", partial(twenty_lengths, LONG), 1.2),
    Row("MiniLM: first call at a new length, 8 to 116", new_length, None),
]
