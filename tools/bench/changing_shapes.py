"""Times ONNX models whose shapes change at every call, in turns with onnxruntime.

A turn is a few calls, and then the same calls again at shapes that have now been seen. Ratios are
Ferrule's time over onnxruntime's. The ratio of the totals includes every retrace, which the medians
hide. Exits with 1 if a result is wrong. A missed target is only reported.
"""

import argparse
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import islice
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from typing import Any
from unittest import mock

import numpy as np

import ferrule as fr
import memory
import startup
from ferrule._graph.planner import Planner
from interleaved import wait_until_idle
from onnx_peer import decoders, models, onnxruntime_session
from report import verdict
from rows import FERRULE, ONNXRUNTIME, TOLERANCE, Setting, WrongResultError, check, normal
from workloads import minilm_inputs

WARM_UP_SHAPES = 3
CALLS_IN_A_TURN = 4  # The plan cache always keeps this many, so a repeat compiles nothing.
TARGET = 1.1
MEMORY_SHAPES = 2000
MEMORY_THREADS = 4
TABLES = ("specializing", "loading", "memory")

Feed = dict[str, Any]
Run = Callable[[Feed], Iterable[Any]]
Times = dict[str, list[float]]  # Each library's seconds for each call.


def shuffled(shapes: Iterable[tuple[int, int]]) -> list[tuple[int, int]]:
    listed = list(shapes)
    return [listed[index] for index in np.random.default_rng(0).permutation(len(listed))]


def minilm(shapes: list[tuple[int, int]], folder: Path) -> tuple[Path, Iterable[Feed]]:
    return models.minilm_path(), (minilm_inputs(*shape) for shape in shapes)


def piper(folder: Path) -> tuple[Path, Iterable[Feed]]:
    path, feeds = memory.piper(100, folder)
    return path, list({feed["input"].shape: feed for feed in feeds}.values())[: WARM_UP_SHAPES + 40]


def smollm2(folder: Path) -> tuple[Path, Iterable[Feed]]:
    """A prompt of 128 tokens, and then one token at a time.

    The KV cache is the model's own. A random one magnifies rounding errors a hundredfold.
    """
    path = decoders.smollm2_path()

    def generate() -> Iterator[Feed]:
        session, feed = onnxruntime_session(path, threads=1), decoders.SMOLLM2.feeds(128)
        for _ in range(WARM_UP_SHAPES + 128):
            yield feed
            feed = decoders.SMOLLM2.next_feeds(session.run(None, feed))

    return path, generate()


def growing_loop(rounds: int, folder: Path) -> tuple[Path, Iterable[Feed]]:
    graph = """
        (int64 rounds, float[1, 64] x) => (float[N, 64] y) {
            y = Loop(rounds, , x) <body = step (int64 i, bool go, float[M, 64] state)
                                               => (bool again, float[K, 64] longer) {
                again = Identity(go)
                mean = ReduceMean<axes = [0]>(state)
                row = Cos(mean)
                longer = Concat<axis = 0>(state, row)
            }>
        }
    """
    path = models.save_text_model(folder / "loop.onnx", graph, opset=17)
    return path, [{"rounds": np.array(n), "x": normal(1, 64)} for n in (WARM_UP_SHAPES, rounds)]


@dataclass(frozen=True)
class Workload:
    """The first `warm_up` feeds are not timed. All are run on each of `loads` fresh models."""

    name: str
    prepare: Callable[[Path], tuple[Path, Iterable[Feed]]]
    target: float | None = TARGET
    tolerance: float = TOLERANCE
    warm_up: int = WARM_UP_SHAPES
    loads: int = 1


def cycle(lengths: int) -> Workload:
    shapes = [(1, 8 + n) for n in range(lengths)] * 3
    name = f"MiniLM, cycling over {lengths} lengths"
    return Workload(name, partial(minilm, shapes), warm_up=lengths)


def loop(rounds: int) -> Workload:
    name = f"Loop whose state grows, {rounds} rounds"
    return Workload(name, partial(growing_loop, rounds), None, warm_up=1, loads=7)


LENGTHS = shuffled((1, n) for n in range(8, 8 + WARM_UP_SHAPES + 120))
BATCHES = shuffled((b, n) for b in range(1, 9) for n in range(8, 65))[: WARM_UP_SHAPES + 120]

WORKLOADS = [
    Workload("MiniLM, 120 lengths in random order", partial(minilm, LENGTHS)),
    Workload("MiniLM, changing batch and length", partial(minilm, BATCHES)),
    Workload("Piper, a new sentence each time", piper, tolerance=memory.TOLERANCE),
    Workload("SmolLM2-135M, each new token", smollm2),
    *[cycle(lengths) for lengths in (64, 65)],
    *[loop(rounds) for rounds in (60, 70)],
]


def load_both(path: Path, threads: int) -> dict[str, Run]:
    model = fr.onnx.load(path, device="cpu")
    return {
        FERRULE: lambda feed: [output.numpy() for output in model.run(feed).values()],
        ONNXRUNTIME: partial(onnxruntime_session(path, threads).run, None),
    }


def timed_calls(run: Run, feeds: list[Feed], seconds: list[float]) -> Iterator[Any]:
    """Appends to `seconds`. It yields copies of the outputs, so the library can reuse its own."""
    for feed in feeds:
        start = time.perf_counter()
        outputs = run(feed)
        seconds.append(time.perf_counter() - start)
        yield from [output.copy() for output in outputs]
        del outputs


def measure(workload: Workload, calls: int | None, setting: Setting) -> tuple[Times, Times]:
    """Returns the times of the calls, and of their repeats."""
    first: Times = {FERRULE: [], ONNXRUNTIME: []}
    repeated: Times = {FERRULE: [], ONNXRUNTIME: []}
    order = [FERRULE, ONNXRUNTIME]
    for _ in range(workload.loads):
        path, all_feeds = workload.prepare(setting.folder)
        feeds = islice(all_feeds, None if calls is None else workload.warm_up + calls)
        runs = load_both(path, setting.threads)
        for feed in islice(feeds, workload.warm_up):
            for run in runs.values():
                run(feed)
        while turn := list(islice(feeds, CALLS_IN_A_TURN)):
            outputs = {}
            for library in order:
                wait_until_idle()
                outputs[library] = [
                    *timed_calls(runs[library], turn, first[library]),
                    *timed_calls(runs[library], turn, repeated[library]),
                ]
            for ours, theirs in zip(outputs[FERRULE], outputs[ONNXRUNTIME], strict=True):
                check(FERRULE, ours, theirs, workload.tolerance)
            order.reverse()
    return first, repeated


def ratio(times: Times, figure: Callable[[list[float]], float]) -> float:
    return figure(times[FERRULE]) / figure(times[ONNXRUNTIME])


def medians(times: Times) -> list[str]:
    """Each library's in milliseconds, and their ratio."""
    milliseconds = [f"{median(times[name]) * 1e3:.2f}" for name in (FERRULE, ONNXRUNTIME)]
    return [*milliseconds, f"{ratio(times, median):.2f}"]


def print_row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def print_heading(*names: str) -> None:
    print()
    print_row(*names)
    print("|---" + "|--:" * (len(names) - 1) + "|")


def print_calls(workloads: list[Workload], calls: int | None, setting: Setting) -> None:
    print_heading(
        *("Work", "Calls", "Ferrule, median ms", "onnxruntime", "Ratio", "Of totals", "Target"),
        *("Repeated: Ferrule", "onnxruntime", "Ratio", "Of totals"),
    )
    for workload in workloads:
        try:
            first, repeated = measure(workload, calls, setting)
        except WrongResultError as error:
            sys.exit(f"{workload.name}: {error}")
        total = ratio(first, sum)
        print_row(
            *(workload.name, len(first[FERRULE]), *medians(first), f"{total:.2f}"),
            *(verdict(total, workload.target), *medians(repeated), f"{ratio(repeated, sum):.2f}"),
        )


def print_specializing(calls: int | None, setting: Setting) -> None:
    """Times all that a call does only at a new shape, between real runs that leave caches cold."""
    seconds: list[float] = []
    new_plan = Planner._new_plan

    def timed(*arguments: Any) -> Any:
        start = time.perf_counter()
        plan = new_plan(*arguments)
        seconds[-1] += time.perf_counter() - start
        return plan

    print_heading("Making the plans for a new shape", "Median ms", "Target")
    for workload, target in zip(WORKLOADS[:4], (2, 2, None, None), strict=True):
        path, feeds = workload.prepare(setting.folder)
        model = fr.onnx.load(path, device="cpu")
        seconds.clear()
        with mock.patch.object(Planner, "_new_plan", timed):
            for feed in islice(feeds, None if calls is None else workload.warm_up + calls):
                seconds.append(0)
                model.run(feed)
        milliseconds = median(seconds[workload.warm_up :]) * 1e3
        print_row(workload.name, f"{milliseconds:.2f}", verdict(milliseconds, target))


def print_loading(setting: Setting) -> None:
    reports = startup.minilm((128,), setting)
    print_heading("MiniLM in a fresh process", "Ferrule, median ms", "onnxruntime", "Ratio")
    print_row("Load", *medians(startup.each(reports, lambda r: r["load"])))
    print_row("First call", *medians(startup.each(reports, lambda r: r["runs"][0]["seconds"])))
    print_row("Both", *medians(startup.each(reports, startup.to_first_result)))


def resident_after(library: str, counts: list[int], threads: int) -> tuple[list[int], Any]:
    """Runs in a fresh process. Returns its bytes after each count of shapes, and the last result.

    The shapes are the 2,000 with the fewest tokens, in random order.
    """
    grid = [(batch, length) for batch in range(1, 65) for length in range(1, 513)]
    shapes = shuffled(sorted(grid, key=np.prod)[:MEMORY_SHAPES])
    run = memory.LIBRARIES[library](threads)(models.minilm_path())
    resident = []
    with ThreadPoolExecutor(MEMORY_THREADS) as pool:
        for start, end in zip([0, *counts], counts, strict=False):
            for result in pool.map(lambda shape: run(minilm_inputs(*shape)), shapes[start:end]):
                last = result
            resident.append(memory.resident_bytes())
    return resident, last.copy()


def print_memory(calls: int | None, threads: int) -> None:
    total = min(calls or MEMORY_SHAPES, MEMORY_SHAPES)
    counts = sorted({total // 10, total // 2, total} - {0})
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        reports = {
            library: pool.submit(resident_after, library, counts, threads).result()
            for library in (FERRULE, ONNXRUNTIME)
        }
    check(FERRULE, *[last for _, last in reports.values()])
    title = f"Resident MB, MiniLM from {MEMORY_THREADS} threads"
    print_heading(title, *[f"{count:,} shapes" for count in counts])
    for library, (resident, _) in reports.items():
        print_row(library, *[f"{size / memory.MB:.0f}" for size in resident])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "only",
        nargs="*",
        default=[""],
        help="run the rows whose names hold any of these, or these tables: " + ", ".join(TABLES),
    )
    parser.add_argument("--calls", type=int, help="at most this many in each row")
    parser.add_argument("--threads", type=int, default=2, help="for each library (default: 2)")
    arguments = parser.parse_args()
    if arguments.threads < 1 or (arguments.calls is not None and arguments.calls < 1):
        parser.error("--threads and --calls must be positive")

    def is_chosen(name: str) -> bool:
        return any(word in name for word in arguments.only)

    workloads = [workload for workload in WORKLOADS if is_chosen(workload.name)]
    if not (workloads or any(map(is_chosen, TABLES))):
        parser.error(f"no table's or row's name holds any of {arguments.only}")
    fr.set_num_threads(arguments.threads)
    with tempfile.TemporaryDirectory() as folder, fr.fallback("error"):
        setting = Setting(arguments.threads, startup.MOST_ROUNDS, 0, Path(folder))
        if workloads:
            print_calls(workloads, arguments.calls, setting)
        if is_chosen("specializing"):
            print_specializing(arguments.calls, setting)
        if is_chosen("loading"):
            print_loading(setting)
        if is_chosen("memory"):
            print_memory(arguments.calls, arguments.threads)


if __name__ == "__main__":
    main()
