"""What an audit finds."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, get_args

Check = Literal["archive", "entry point", "tag", "exports", "imports", "libraries"]
CHECKS: tuple[Check, ...] = get_args(Check)

_MAX_LISTED = 20


@dataclass(frozen=True)
class Remark:
    check: Check
    message: str


@dataclass
class Report:
    wheel: str
    devices: list[str] = field(default_factory=list)
    plugins: list[str] = field(default_factory=list)  # The libraries that export the entry symbol.
    skipped: list[Check] = field(default_factory=list)  # A finding left them nothing to check.
    findings: list[Remark] = field(default_factory=list)
    notes: list[Remark] = field(default_factory=list)  # These do not fail the audit.

    def fail(self, check: Check, message: str) -> None:
        self.findings.append(Remark(check, message))

    def note(self, check: Check, message: str) -> None:
        self.notes.append(Remark(check, message))


def listing(names: Iterable[str]) -> str:
    ordered = sorted(names)
    rest = len(ordered) - _MAX_LISTED
    return ", ".join(ordered[:_MAX_LISTED]) + (f" and {rest} more" if rest > 0 else "")
