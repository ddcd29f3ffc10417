"""The results of a run, as text and as JSON."""

import os
import textwrap
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, get_args

from ferrule._base.names import LIBRARY_VARIABLE
from ferrule._base.text_table import format_table
from ferrule._check_headers.reports import printable
from ferrule._conform import level
from ferrule._conform.case import Result, Status, subject_of
from ferrule._conform.inventory import Inventory

JSON_VERSION = 1

_SHOWN_FOR_EACH_SUBJECT = 3


@dataclass
class Report:
    device: str
    is_whole: bool  # Whether all cases were selected.
    was_aborted: bool = False  # Whether the remaining cases were skipped.
    inventory: Inventory | None = None  # None if the plugin did not load.
    results: dict[str, Result] = field(default_factory=dict)
    junit: bytes = b""  # The results as pytest writes them.

    @property
    def failures(self) -> dict[str, Result]:
        return {id: result for id, result in self.results.items() if result.status == "failed"}

    @property
    def level(self) -> int | None:
        if not (self.inventory and self.is_whole) or self.was_aborted:
            return None
        return level.level_reached(self.inventory, self.results)

    def reproduction(self, case_id: str) -> str:
        lines = [
            "from ferrule._conform import reproduce",
            f"reproduce({self.device!r}, {case_id!r})",
        ]
        if library := os.environ.get(LIBRARY_VARIABLE):
            lines.insert(0, f"import os; os.environ[{LIBRARY_VARIABLE!r}] = {library!r}")
        return "\n".join(lines)

    def explanation(self, case_id: str) -> str:
        result = self.results[case_id]
        reproduction = textwrap.indent(self.reproduction(case_id), "  ")
        return f"{result.fault}: {result.detail}\nTo reproduce it, in Python:\n{reproduction}"

    def as_json(self) -> dict[str, Any]:
        inventory = self.inventory or Inventory(self.device, "", [], [], [], [])
        counts = Counter(result.status for result in self.results.values())
        return {
            "version": JSON_VERSION,
            "device": inventory.device,
            "description": inventory.description,
            "extensions": inventory.extensions,
            "whole_suite": self.is_whole,
            "level": self.level,
            "missing_primitives": _by_op(level.missing_primitives(inventory)),
            "unproven_primitives": _by_op(level.unproven_primitives(self.results)),
            "unchecked_ops": inventory.unchecked_ops,
            "counts": {status: counts[status] for status in get_args(Status)},
            "cases": [
                {"id": case_id, **result._asdict()}
                | {"reproduction": self.reproduction(case_id) if result.fault else None}
                for case_id, result in self.results.items()
            ],
        }

    def __str__(self) -> str:
        text = "\n\n".join(filter(None, [*self._failures(), self._table(), self._conclusion()]))
        return "\n".join(map(printable, text.splitlines()))  # It quotes what the plugin printed.

    def _failures(self) -> list[str]:
        """One fault fails many cases, so only the first few of a subject are given in full."""
        groups: dict[str, list[str]] = {}
        for case_id in self.failures:
            groups.setdefault(subject_of(case_id), []).append(case_id)
        parts = []
        for case_ids in groups.values():
            shown, rest = case_ids[:_SHOWN_FOR_EACH_SUBJECT], case_ids[_SHOWN_FOR_EACH_SUBJECT:]
            parts += [f"FAILED {id}\n{textwrap.indent(self.explanation(id), '  ')}" for id in shown]
            if rest:
                parts.append(_paragraph("FAILED too, and reproduced in the same way", rest))
        return parts

    def _table(self) -> str:
        counts: dict[str, Counter[str]] = {}
        for case_id, result in self.results.items():
            group = subject_of(case_id) if case_id.startswith("runtime/") else case_id.split("/")[0]
            counts.setdefault(group, Counter())[result.status] += 1
        counts["all"] = sum(counts.values(), Counter())
        rows = [(group, *(row[s] for s in get_args(Status))) for group, row in counts.items()]
        return format_table([("", *get_args(Status)), *rows], "<>>>>")

    def _conclusion(self) -> str:
        if not self.inventory:
            return f"{self.device} reaches no level: its plugin does not load."
        declined = [subject_of(id) for id, r in self.results.items() if r.status == "declined"]
        skipped = [r.detail for r in self.results.values() if r.status == "skipped"]
        missing = _by_op(level.missing_primitives(self.inventory))
        unproven = _by_op(level.unproven_primitives(self.results))
        lines = [
            _paragraph("Declined, so not counted as passes", _tally(declined)),
            *(f"Skipped: {reason}" for reason in _tally(skipped)),
            _paragraph("Not checked, for want of an oracle", self.inventory.unchecked_ops),
            _paragraph(f"Primitives still missing ({len(missing)})", _with_dtypes(missing)),
            _paragraph("Primitives that do not pass every case", _with_dtypes(unproven)),
            self._verdict(self.inventory.device),
        ]
        return "\n".join(filter(None, lines))

    def _verdict(self, device: str) -> str:
        if not self.is_whole:
            return f"Only some cases were selected, so the level of {device} is not judged."
        if any(case_id.startswith("runtime/") for case_id in self.failures):
            return f"{device} reaches no level: it breaks the runtime contract."
        if self.was_aborted:
            return f"{device} reaches no level: the run had to be given up."
        return f"{device} reaches level {self.level}."


def _by_op(kernels: list[str]) -> dict[str, list[str]]:
    dtypes: dict[str, list[str]] = {}
    for kernel in kernels:
        op, label = kernel.split("/")
        dtypes.setdefault(op, []).append(label)
    return dtypes


def _with_dtypes(kernels: dict[str, list[str]]) -> list[str]:
    """Name the dtypes only where they are not all of those that level 1 asks for."""
    whole = _by_op(level.primitives())
    return [op if some == whole[op] else f"{op} ({' '.join(some)})" for op, some in kernels.items()]


def _tally(items: list[str]) -> list[str]:
    return [f"{item} ({count})" for item, count in Counter(items).items()]


def _paragraph(heading: str, items: list[str]) -> str:
    text = f"{heading}: {', '.join(items)}" if items else ""
    return textwrap.fill(text, 100, subsequent_indent="  ", break_on_hyphens=False)
