"""The baseline: findings that a project has accepted for now. It only shrinks."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from .errors import InputError
from .files import cause_of, read_json
from .findings import Kind

FORMAT_VERSION = 1


class Entry(NamedTuple):
    """A finding without its line number, so that it survives unrelated edits."""

    rule: str
    kind: Kind
    file: str
    target: str = ""

    def as_json(self) -> dict[str, str]:
        return {key: value for key, value in self._asdict().items() if value}


class Baseline:
    """Suppresses the findings that it lists, and records which entries were used."""

    def __init__(self, entries: Iterable[Entry] = (), suppresses_all: bool = False) -> None:
        self._entries = set(entries)
        self._suppresses_all = suppresses_all
        self._unchecked: set[Entry] = set()
        self.used: set[Entry] = set()

    @classmethod
    def load(cls, path: Path) -> "Baseline":
        if not path.exists():
            raise InputError(f"the baseline {path} does not exist; --update-baseline creates it")
        document = read_json(path)
        if not isinstance(document, dict) or "version" not in document:
            raise InputError(f"{path} is not a baseline: it has no 'version'")
        version = document["version"]
        if type(version) is not int or version != FORMAT_VERSION:
            raise InputError(
                f"{path} has baseline format version {version!r}, "
                f"but this checker reads only version {FORMAT_VERSION}"
            )
        entries = document.get("entries")
        if not isinstance(entries, list):
            raise InputError(f"{path}: 'entries' must be a list")
        return cls(
            _parse_entry(entry, f"{path}: entry {number}")
            for number, entry in enumerate(entries, start=1)
        )

    def suppresses(self, entry: Entry) -> bool:
        if self._suppresses_all or entry in self._entries:
            self.used.add(entry)
        return entry in self.used

    def leave_unchecked(self, rule: str, kind: Kind) -> None:
        """Keep the entries of a check that did not run: they are not known to be fixed."""
        self._unchecked.update(
            entry for entry in self._entries if (entry.rule, entry.kind) == (rule, kind)
        )

    def stale(self) -> list[Entry]:
        return sorted(self._entries - self.used - self._unchecked)

    def save_without_stale(self, path: Path) -> None:
        self._entries = self.used | self._unchecked
        # One entry on each line keeps diffs and merges small.
        rows = ",".join(f"\n    {json.dumps(entry.as_json())}" for entry in sorted(self._entries))
        text = f'{{\n  "version": {FORMAT_VERSION},\n  "entries": [{rows}\n  ]\n}}\n'
        try:
            path.write_text(text, encoding="utf-8")
        except OSError as error:
            raise InputError(f"cannot write {path}: {cause_of(error)}") from error


def _parse_entry(entry: object, where: str) -> Entry:
    if not (
        isinstance(entry, dict)
        and entry.keys() - {"target"} == {"rule", "kind", "file"}
        and all(isinstance(value, str) for value in entry.values())
    ):
        raise InputError(f"{where} must have the strings rule, kind, file and optionally target")
    if entry["kind"] not in list(Kind):
        raise InputError(
            f"{where}: unknown kind '{entry['kind']}'; the kinds are {', '.join(Kind)}"
        )
    return Entry(entry["rule"], Kind(entry["kind"]), entry["file"], entry.get("target", ""))
