"""Measures resident memory while a model runs on ever new shapes, and prints a Markdown table.

Each library runs each workload in a fresh process. Memory is that of the whole process, with its
imports, read from Linux after each run. Exits with 1 if the libraries' results differ. A missed
target is only reported.
"""

import argparse
import json
import os
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np

from first_results import import_ferrule, import_onnxruntime

MB = 10**6
TARGET_GROWTH = 100 * MB
LIBRARIES = {"Ferrule": import_ferrule, "onnxruntime": import_onnxruntime}

# Piper is a deep network whose waveform is sensitive to rounding.
TOLERANCE = 1e-2

# As espeak spells them, which is what Piper reads.
WORDS = (
    "ðə ænd əv wɪð ˈoʊvɚ ˈʌndɚ ɹˈɪvɚ mˈɔːɹnɪŋ kwˈaɪət ɡˈɑːɹdən wˈɪndoʊ tɹˈævəlɚ "  # noqa: RUF001
    "bɹˈaʊn fˈɑːks dʒˈʌmps lˈɛɾɚ mˈaʊntɪn ɹɪmˈɛmbɚ stˈeɪʃən jˈɛloʊ ʃˈɪp θˈɔːt"  # noqa: RUF001
)

Feeds = list[dict[str, Any]]


def piper(count: int, folder: Path) -> tuple[Path, Feeds]:
    """Seeded sentences of 6 to 18 words, with the model's noise turned off.

    Each library keeps the workspace of the longest so far, so the growth depends on the first.
    That has 227 ids, and the others have 83 to 255.
    """
    from onnx_peer import models

    config = Path(models.piper_path(".json"))
    id_of = json.loads(config.read_text(encoding="utf-8"))["phoneme_id_map"]
    rng = np.random.default_rng(0)
    feeds = []
    for _ in range(count):
        sentence = " ".join(rng.choice(WORDS.split(), rng.integers(6, 19)))
        ids = [id_of[symbol][0] for symbol in "_".join(f"^{sentence}.$")]
        feeds.append(
            {
                "input": np.array([ids], np.int64),
                "input_lengths": np.array([len(ids)], np.int64),
                "scales": np.array([0, 1, 0], np.float32),
            }
        )
    return Path(models.piper_path()), feeds


def conv1d(count: int, folder: Path) -> tuple[Path, Feeds]:
    """One layer of Piper's vocoder, at the lengths from 20,480 up."""
    from onnx.helper import make_node

    from onnx_peer import models

    rng = np.random.default_rng(0)
    node = make_node("Conv", ["x", "w"], ["y"], dilations=[3], pads=[9, 9])
    weights = {"w": rng.standard_normal((32, 32, 7), np.float32)}
    path = models.save_model(folder / "conv.onnx", [node], {"x": [1, 32, "n"]}, ["y"], weights)
    shapes = [(1, 32, 20_480 + extra) for extra in range(count)]
    return path, [{"x": rng.standard_normal(shape, np.float32)} for shape in shapes]


@dataclass(frozen=True)
class Workload:
    name: str
    shapes: int
    prepare: Callable[[int, Path], tuple[Path, Feeds]]


WORKLOADS = [Workload("Piper", 50, piper), Workload("1-D Conv", 90, conv1d)]


@dataclass(frozen=True)
class Report:
    resident: list[int]  # Bytes, after each run.
    after_empty_cache: int | None
    last_result: Any


def resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def measure(library: str, threads: int, model: Path, files: list[Path]) -> Report:
    """Runs in the fresh process. It reads one input at a time, so that the rest take no memory."""
    run = LIBRARIES[library](threads)(str(model))
    resident = []
    for file in files:
        result = run(dict(np.load(file))).copy()
        resident.append(resident_bytes())
    if library != "Ferrule":
        return Report(resident, None, result)
    import ferrule as fr

    fr.empty_cache("cpu")
    return Report(resident, resident_bytes(), result)


def run_workload(workload: Workload, shapes: int, threads: int) -> dict[str, Report]:
    with tempfile.TemporaryDirectory() as folder:
        model, feeds = workload.prepare(shapes, Path(folder))
        files = [Path(folder, f"{index}.npz") for index in range(shapes)]
        for file, inputs in zip(files, feeds, strict=True):
            np.savez(file, **inputs)
        with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
            return {
                library: pool.submit(measure, library, threads, model, files).result()
                for library in LIBRARIES
            }


def table_row(work: str, library: str, report: Report) -> str:
    first, last, most = report.resident[0], report.resident[-1], max(report.resident)
    figures = [first, last, most, report.after_empty_cache]
    cells = ["" if size is None else f"{size / MB:.0f}" for size in figures]
    verdict = "met" if last - first <= TARGET_GROWTH else "missed"
    target = f"{TARGET_GROWTH // MB}: {verdict}" if library == "Ferrule" else ""
    return f"| {' | '.join([work, library, *cells, f'{(last - first) / MB:+.0f}', target])} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="?", default="", help="run only workloads with this name")
    parser.add_argument("--shapes", type=int, help="how many shapes, in place of 50 and 90")
    parser.add_argument("--threads", type=int, default=2)
    arguments = parser.parse_args()
    chosen = [workload for workload in WORKLOADS if arguments.only in workload.name]
    if not chosen:
        parser.error(f"the workloads are {' and '.join(each.name for each in WORKLOADS)}")
    if arguments.shapes is not None and arguments.shapes < 1:
        parser.error("--shapes must be at least 1")

    print("| Work | Library | First, MB | Last | Most | After `empty_cache` | Growth | Target |")
    print("|---|---|--:|--:|--:|--:|--:|---|")
    for workload in chosen:
        shapes = arguments.shapes or workload.shapes
        reports = run_workload(workload, shapes, arguments.threads)
        ours, theirs = (report.last_result for report in reports.values())
        tolerance = TOLERANCE * np.abs(theirs).max()
        if ours.shape != theirs.shape or not np.allclose(ours, theirs, rtol=0, atol=tolerance):
            sys.exit(f"{workload.name}: the libraries' results differ")
        for library, report in reports.items():
            print(table_row(f"{workload.name}, {shapes} shapes", library, report), flush=True)


if __name__ == "__main__":
    main()
