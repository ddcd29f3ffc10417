"""Write the findings as text, JSON or GitHub annotations."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NamedTuple

from .baseline import Entry
from .findings import BlindSpot, Chain, Kind, Offence, RuleResult, Step

MAX_CHAINS_SHOWN = 20
MAX_COMPILER_LINES = 20
MAX_LINE_LENGTH = 2000

_HEADLINES = {
    Kind.INTERNAL: "includes the internal header {}",
    Kind.UNSHIPPED: "includes {}, which is not shipped",
    Kind.UNRESOLVED: "cannot tell which file '#include {}' names",
}
_JSON_KEYS = {
    Kind.INTERNAL: "internal_includes",
    Kind.UNSHIPPED: "unshipped",
    Kind.UNRESOLVED: "unresolved",
}
# CI runners obey these in any output: `::` at the start of a line, `##[` anywhere.
_RUNNER_COMMAND = re.compile(r"^(\s*:)(?=:)|(#)(?=#(?:vso)?\[)")


@dataclass(frozen=True)
class Report:
    root: str
    rules_file: str | None  # None for a rule on the command line
    results: list[RuleResult]
    config_warnings: list[BlindSpot]  # those that belong to no rule
    strict: bool  # whether warnings are errors
    baseline: str | None  # relative to the root
    baselined: int
    stale: list[Entry]

    @property
    def passed(self) -> bool:
        if self.stale or (self.strict and self.warnings):
            return False
        return all(result.passed for result in self.results)

    @property
    def warnings(self) -> list[tuple[str | None, BlindSpot]]:
        """Each with its rule's name."""
        of_rules = [(each.rule, warning) for each in self.results for warning in each.warnings]
        return [*((None, warning) for warning in self.config_warnings), *of_rules]

    @property
    def warning_severity(self) -> str:
        return "error" if self.strict else "warning"


class _Message(NamedTuple):
    """A finding in words."""

    rule: str | None
    file: str | None
    line: int | None
    headline: str
    details: list[str]
    severity: str = "error"


def printable(line: str) -> str:
    """Escape control characters and CI runner commands in a line that quotes user input."""
    if len(line) > MAX_LINE_LENGTH:
        line = f"{line[: MAX_LINE_LENGTH // 2]} ... {line[-MAX_LINE_LENGTH // 2 :]}"
    if not line.isprintable():
        line = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in line)
    return _RUNNER_COMMAND.sub(r"\1\2\\", line)


def as_text(report: Report) -> Iterator[str]:
    for message in _messages(report):
        place = f"{message.file}:{message.line}" if message.line else message.file
        line = ": ".join(filter(None, (place, message.severity, message.headline)))
        yield printable(f"{line} [{message.rule}]" if message.rule else line)
        yield from (printable(f"  {detail}") for detail in message.details)
        yield ""
    yield from map(printable, _summary(report))


def as_github(report: Report) -> Iterator[str]:
    for message in _messages(report):
        # GitHub looks for the file from the top of the checkout, which is where steps run.
        file = message.file and os.path.relpath(Path(report.root, message.file))
        properties = {"file": file, "line": message.line, "title": message.rule}
        listed = ",".join(
            f"{key}={_escape(str(value), '%:,')}" for key, value in properties.items() if value
        )
        body = "%0A".join(_escape(line, "%") for line in [message.headline, *message.details])
        yield f"::{message.severity} {listed}::{body}"
    yield from map(printable, _summary(report))


def as_json(report: Report) -> Iterator[str]:
    sections: dict[str, list[object]] = {
        key: [] for key in ("violations", *_JSON_KEYS.values(), "compile_failures", "rules")
    }
    for result in report.results:
        rule = result.rule
        sections["violations"] += (_chain_json(rule, chain) for chain in result.leaks)
        for chain in result.offences:
            sections[_JSON_KEYS[chain.offence.kind]].append(_chain_json(rule, chain))
        sections["compile_failures"] += (
            {"rule": rule, **failure._asdict()} for failure in result.compile_failures
        )
        sections["rules"].append(
            {
                "name": rule,
                "public_headers": result.public_headers,
                "files_read": result.files_read,
            }
        )
    sections["stale_baseline"] = [entry.as_json() for entry in report.stale]
    sections["warnings"] = [
        {"rule": rule, "severity": report.warning_severity, **asdict(warning)}
        for rule, warning in report.warnings
    ]
    yield json.dumps({**sections, "baselined": report.baselined}, indent=2)


FORMATS: dict[str, Callable[[Report], Iterator[str]]] = {
    "text": as_text,
    "json": as_json,
    "github": as_github,
}


def _escape(text: str, special: str) -> str:
    return "".join(f"%{ord(char):02X}" if char in special else char for char in printable(text))


def _chain_json(rule: str, chain: Chain) -> dict[str, object]:
    steps = [
        {"file": file, "line": line, "condition": str(condition) if condition else None}
        for file, line, condition in chain.steps
    ]
    return {
        "rule": rule,
        "header": chain.header,
        "reaches": chain.offence.target,
        "chain": steps,
        **({"omitted_steps": chain.omitted} if chain.omitted else {}),
        "fix": chain.offence.fix,
    }


def _messages(report: Report) -> Iterator[_Message]:
    for result in report.results:
        groups: dict[Offence, dict[str, Chain]] = defaultdict(dict)
        by_kind = sorted(result.offences, key=lambda chain: chain.offence.kind)
        for chain in by_kind + result.leaks:
            groups[chain.offence].setdefault(chain.header, chain)
        for offence, chains in groups.items():
            headline = _HEADLINES[offence.kind].format(offence.target)
            details = [*_chain_lines(list(chains.values()), _noun(result)), f"fix: {offence.fix}"]
            yield _Message(result.rule, offence.step.file, offence.step.line, headline, details)
        for header, output in result.compile_failures:
            details = output.expandtabs().splitlines()[:MAX_COMPILER_LINES]
            details.append("fix: include or declare all that the header uses")
            yield _Message(result.rule, header, None, "does not compile alone", details)
    for rule, kind, file, target in report.stale:
        headline = f"stale baseline entry: {kind} {file}" + (f" -> {target}" if target else "")
        fix = "fix: this is no longer found, so remove the entry, or run with --update-baseline"
        yield _Message(rule, str(report.baseline), None, headline, [fix])
    for name, warning in report.warnings:
        place, details = warning.file or report.rules_file, [f"fix: {warning.fix}"]
        yield _Message(name, place, warning.line, warning.message, details, report.warning_severity)


def _noun(result: RuleResult) -> str:
    return "file" if result.covers_sources else "public header"


def _chain_lines(chains: list[Chain], noun: str) -> Iterator[str]:
    chains.sort(key=lambda chain: len(chain.steps) + chain.omitted)
    for chain in chains[:MAX_CHAINS_SHOWN]:
        first, *rest = map(_step_text, chain.steps)
        yield f"from {first}"
        if chain.omitted:
            yield f"  -> ... {chain.omitted} more includes"
        yield from (f"  -> {step}" for step in rest)
        yield f"  -> {chain.offence.target}"
    if (hidden := len(chains) - MAX_CHAINS_SHOWN) > 0:
        yield f"and from {_count(hidden, f'more {noun}')}; --format json lists them all"


def _step_text(step: Step) -> str:
    return f"{step.file}:{step.line}" + (f"  (if {step.condition})" if step.condition else "")


def _summary(report: Report) -> Iterator[str]:
    for result in report.results:
        headers = _count(result.public_headers, _noun(result))
        kinds = [chain.offence.kind for chain in result.offences]
        counts = [
            (kinds.count(Kind.UNSHIPPED), "unshipped include"),
            (kinds.count(Kind.UNRESOLVED), "unresolved include"),
            (len(result.compile_failures), "compile failure"),
        ]
        parts = [f"{len(result.leaks)} of {headers} leaking"]
        parts += (_count(number, noun) for number, noun in counts if number)
        passed = result.passed and not (report.strict and result.warnings)
        verdict = ["ok", headers] if passed else ["FAILED", *parts]
        verdict += [_count(len(result.warnings), "warning")] if result.warnings else []
        yield f"{result.rule}: {', '.join(verdict)}"
    if report.strict and report.warnings:
        yield f"strict: FAILED, {_count(len(report.warnings), 'warning')}"
    if report.baseline is not None:
        excused = _count(report.baselined, "finding")
        yield f"{report.baseline}: {excused} excused, {len(report.stale)} stale"


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"
