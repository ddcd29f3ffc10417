"""`profile`: which device and route ran each op, and how long it took."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from ferrule import _core
from ferrule._base.text_table import format_table
from ferrule._core import DType
from ferrule._profiler.records import CopyRecord, OpRecord, OpWithCopies, Route


class OpTotal(NamedTuple):
    """All the records that agree in their first four fields."""

    op: str
    device: str
    dtype: DType
    route: Route
    calls: int
    duration_ns: int
    bytes_moved: int


class Profile:
    """The result of `profile()`. Print it for a table."""

    def __init__(self, collector: _core.Profile) -> None:
        self._collector = collector

    @property
    def records(self) -> list[OpRecord]:
        """Each op, in the order in which they finished."""
        return [record for record, _ in self._ops()]

    def _ops(self) -> Iterator[OpWithCopies]:
        for row in self._collector.records():
            copies = list(map(CopyRecord._make, row[6]))
            yield OpRecord(*row[:6], sum(copy.size for copy in copies)), copies

    @property
    def totals(self) -> list[OpTotal]:
        """The records added up by op, device, dtype and route, with the most time first."""
        groups: dict[tuple[str, str, DType, Route], list[OpRecord]] = {}
        for record in self.records:
            groups.setdefault(record[:4], []).append(record)
        totals = [
            OpTotal(
                *key,
                calls=len(group),
                duration_ns=sum(record.duration_ns for record in group),
                bytes_moved=sum(record.bytes_moved for record in group),
            )
            for key, group in groups.items()
        ]
        return sorted(totals, key=lambda total: -total.duration_ns)

    @property
    def fallbacks(self) -> list[OpTotal]:
        """The missing kernels: the totals of the ops that fell back, the costliest first."""
        return [total for total in self.totals if total.route == "fallback"]

    def __str__(self) -> str:
        rows: list[tuple[object, ...]] = [
            ("op", "dtype", "ran on", "as", "calls", "ms", "bytes moved")
        ]
        for op, device, dtype, route, calls, duration_ns, bytes_moved in self.totals:
            place = f"cpu, for {device}" if route == "fallback" else device
            rows.append((op, dtype, place, route, calls, f"{duration_ns / 1e6:.3f}", bytes_moved))
        return "\n\n".join([format_table(rows, "<<<<>>>"), *self._ranking()])

    __repr__ = __str__

    def _ranking(self) -> list[str]:
        if not (missing := self.fallbacks):
            return []
        whole = sum(total.duration_ns for total in self.totals)
        rows: list[tuple[object, ...]] = [
            ("", "op", "dtype", "device", "ms", "of all", "bytes moved")
        ]
        for rank, (op, device, dtype, _, _, cost_ns, moved) in enumerate(missing, 1):
            rows.append(
                (rank, op, dtype, device, f"{cost_ns / 1e6:.3f}", f"{cost_ns / whole:.0%}", moved)
            )
        return [f"Kernels to write next, by what fallback costs:\n{format_table(rows, '><<<>>>')}"]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a trace that Perfetto opens, with a track for each stream."""
        import json
        from pathlib import Path

        from ferrule._profiler.chrome_trace import trace_events

        Path(path).write_text(json.dumps({"traceEvents": trace_events(self._ops())}), "utf-8")


@contextmanager
def profile() -> Iterator[Profile]:
    """Record the ops of all threads. It synchronizes after each op, to time that op alone."""
    collector = _core.Profile()
    try:
        yield Profile(collector)
    finally:
        collector.stop()
