"""Runs the cases of `ferrule conform cuda` in a worker process for each core.

If it is terminated, it still reports the cases that have ended.
"""

import argparse
import itertools
import json
import os
import queue
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from ferrule._conform.case import LOAD, Result
from ferrule._conform.environment import clear_user_settings
from ferrule._conform.inventory import Inventory
from ferrule._conform.report import Report
from ferrule._conform.selection import Selection
from ferrule._conform.supervisor import Supervisor
from ferrule._kit.child import interrupted_by_termination

_DEVICE = "cuda"
_CASE_SECONDS = 60

# These fill the GPU's memory, so they run before any other worker has started.
_ALONE = "runtime/out-of-memory"


class Workers:
    def __init__(self, count: int, results: dict[str, Result]) -> None:
        self._results = results
        self._is_stopping = threading.Event()
        self._all = [Supervisor(_DEVICE, _CASE_SECONDS) for _ in range(count)]
        self._idle: queue.LifoQueue[Supervisor] = queue.LifoQueue()
        for supervisor in reversed(self._all):
            self._idle.put(supervisor)

    def inventory(self) -> Inventory:
        first = self._all[0]
        self._results[LOAD] = loading = first.start()
        found = first.inventory([]) if loading.status == "passed" else loading
        if isinstance(found, Result):
            raise SystemExit(f"The plugin does not load: {found.detail}")
        return found

    def run(self, case_ids: Sequence[str]) -> None:
        """The cases of one op and dtype share their kernels, and so go to one worker."""
        shards = itertools.groupby(case_ids, lambda case_id: case_id.split("/")[:3])
        pool = ThreadPoolExecutor(len(self._all))
        try:
            list(pool.map(self._run_shard, [list(shard) for _, shard in shards]))
        except BaseException:
            self._is_stopping.set()
            raise
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def stop(self) -> None:
        self._is_stopping.set()
        with ThreadPoolExecutor(len(self._all)) as pool:
            pool.map(Supervisor.stop, self._all)

    def _run_shard(self, case_ids: list[str]) -> None:
        supervisor = self._idle.get()
        try:
            for case_id in case_ids:
                result = supervisor.run(case_id)
                if self._is_stopping.is_set():  # Its worker was killed, which is no crash.
                    return
                self._results[case_id] = result
        finally:
            self._idle.put(supervisor)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="*", help="run only the cases at or under these")
    parser.add_argument("--out", type=Path, help="the folder for conform.json")
    arguments = parser.parse_args()
    clear_user_settings(_DEVICE)
    # Each worker has one core, also for its oracle.
    os.environ |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    selection, results = Selection(patterns=arguments.paths), dict[str, Result]()
    workers = Workers(len(os.sched_getaffinity(0)), results)
    try:
        inventory = workers.inventory()
        if unmatched := selection.unmatched(inventory.cases):
            parser.error(f"no case fits {' or '.join(unmatched)}")
        cases = list(filter(selection.includes, inventory.cases))
        try:
            with suppress(KeyboardInterrupt), interrupted_by_termination():
                workers.run([case for case in cases if case.startswith(_ALONE)])
                workers.run([case for case in cases if not case.startswith(_ALONE)])
        finally:
            # This comes first, since the workers' contexts may take longer to end than is left.
            ended = {case: results[case] for case in [LOAD, *cases] if case in results}
            left = len(cases) + 1 - len(ended)
            report = Report(_DEVICE, not arguments.paths, bool(left), inventory, ended)
            print(f"```text\n{report}\n```", flush=True)
            if left:
                print(f"{left} cases were not run.", flush=True)
            if arguments.out:
                (arguments.out / "conform.json").write_text(json.dumps(report.as_json()))
    finally:
        workers.stop()
    raise SystemExit(1 if report.failures or left else 0)


if __name__ == "__main__":
    main()
