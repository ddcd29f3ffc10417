"""A profile's records in the Trace Event format, which Perfetto opens."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ferrule._device import devices
from ferrule._profiler.records import CopyRecord, OpRecord, OpWithCopies


class _Span(NamedTuple):
    track: str
    name: str
    category: str
    start_ns: int
    duration_ns: int
    details: dict[str, object]


def trace_events(ops: Iterable[OpWithCopies]) -> list[dict[str, object]]:
    spans = [span for record, copies in ops for span in _spans(record, copies)]
    tracks = {name: id for id, name in enumerate(sorted({span.track for span in spans}), 1)}
    origin = min((span.start_ns for span in spans), default=0)
    names: list[dict[str, object]] = [
        {"ph": "M", "name": "thread_name", "pid": 1, "tid": id, "args": {"name": name}}
        for name, id in tracks.items()
    ]
    return names + [
        {
            "ph": "X",
            "name": span.name,
            "cat": span.category,
            "pid": 1,
            "tid": tracks[span.track],
            "ts": (span.start_ns - origin) / 1000,
            "dur": span.duration_ns / 1000,
            "args": span.details,
        }
        for span in spans
    ]


def _spans(record: OpRecord, its_copies: list[CopyRecord]) -> Iterator[_Span]:
    """A span for the op, on the track that ran it, and one for each of its copies."""
    compute = copies = record.device
    if devices.lookup(record.device)._plugin.has_streams:
        compute, copies = f"{record.device} compute stream", f"{record.device} copy stream"
    track = {"fallback": f"cpu, for {record.device}", "transfer": copies}.get(record.route, compute)
    details = {"dtype": record.dtype.name, "bytes moved": record.bytes_moved}
    yield _Span(track, record.op, record.route, record.start_ns, record.duration_ns, details)
    for name, start_ns, duration_ns, size in its_copies:
        yield _Span(copies, name, "copy", start_ns, duration_ns, {"bytes": size, "for": record.op})
