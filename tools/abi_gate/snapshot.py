"""The files in extension_api/abi: one for each ABI version, with a surface for each target.

The first target is written in full. Each other has only the declarations in which it differs from
that one, with null for one that it lacks.
"""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, TypeVar

from .model import GROWABLE, Declaration, Field, InputError, Kind, Surface, Version

_FORMAT = 1

T = TypeVar("T")
Headers = dict[str, dict[str, object]]  # The content of each declaration, by header and label.


@dataclass(frozen=True)
class Snapshot:
    version: Version
    draft: bool
    surfaces: dict[str, Surface]  # By target triple.

    @property
    def file_name(self) -> str:
        return f"{self.version}.json"


def load_snapshots(directory: Path) -> list[Snapshot]:
    """Every snapshot in a directory, oldest first."""
    return sorted(map(_load, directory.glob("*.json")), key=lambda each: each.version)


def save_snapshot(snapshot: Snapshot, directory: Path) -> None:
    (first, base), *others = ((key, _encode(each)) for key, each in snapshot.surfaces.items())
    document = {
        "format": _FORMAT,
        "abi": str(snapshot.version),
        "draft": snapshot.draft,
        "targets": {first: base} | {target: _differences(base, each) for target, each in others},
    }
    directory.mkdir(exist_ok=True)
    (directory / snapshot.file_name).write_bytes(f"{_render(document)}\n".encode())


def _encode(surface: Surface) -> Headers:
    """Sorted by name, so that rearranging a header leaves its snapshot as it was."""
    headers: Headers = {header: {} for header in surface.headers}
    for each in sorted(surface.declarations.values(), key=str):
        headers[each.header][str(each)] = list(map(asdict, each.fields)) or each.definition
    return headers


def _differences(base: Headers, headers: Headers) -> Headers:
    changes = {
        header: {
            label: entries.get(label)
            for label in sorted(base[header] | entries)
            if entries.get(label) != base[header].get(label)
        }
        for header, entries in headers.items()
    }
    return {header: entries for header, entries in changes.items() if entries}


def _render(value: object, indent: str = "") -> str:
    """JSON with one line for each declaration and each field, which keeps diffs short."""
    inner = indent + "  "
    if isinstance(value, dict) and value:
        lines = [f"{inner}{json.dumps(key)}: {_render(item, inner)}" for key, item in value.items()]
        return "{\n" + ",\n".join(lines) + f"\n{indent}}}"
    if isinstance(value, list):
        return "[\n" + ",\n".join(inner + json.dumps(item) for item in value) + f"\n{indent}]"
    return json.dumps(value)


def _load(path: Path) -> Snapshot:
    try:
        document = _expect(dict, json.loads(path.read_bytes()))
        if document["format"] != _FORMAT:
            raise InputError(f"{path} has format {document['format']!r}; this gate reads {_FORMAT}")
        major, minor = map(int, _expect(str, document["abi"]).split("."))
        version = Version(major, minor)
        targets = _expect(dict, document["targets"])
        base: object = next(iter(targets.values()), {})
        surfaces = {target: _decode(version, base, each) for target, each in targets.items()}
        snapshot = Snapshot(version, _expect(bool, document["draft"]), surfaces)
    except KeyError as error:
        raise InputError(f"{path} is not a snapshot: {error} is missing") from error
    except ValueError as error:
        raise InputError(f"{path} is not a snapshot: {error}") from error
    if not surfaces or not all(surface.declarations for surface in surfaces.values()):
        raise InputError(f"{path} records no declarations")
    if path.name != snapshot.file_name:
        raise InputError(f"{path} describes ABI {version}, so it must be {snapshot.file_name}")
    return snapshot


def _decode(version: Version, base: Any, differences: Any) -> Surface:
    headers = {
        header: _expect(dict, base.get(header, {})) | _expect(dict, differences.get(header, {}))
        for header in _expect(dict, base) | _expect(dict, differences)
    }
    declarations = [
        _decode_declaration(header, label, content)
        for header, entries in headers.items()
        for label, content in entries.items()
        if content is not None
    ]
    return Surface(version, tuple(headers), {(each.kind, each.name): each for each in declarations})


def _decode_declaration(header: str, label: str, content: object) -> Declaration:
    kind, _, name = label.partition(" ")
    if isinstance(content, str):
        return Declaration(Kind(kind), name, header, content)
    fields = tuple(_decode_field(_expect(dict, each)) for each in _expect(list, content))
    return Declaration(Kind(kind), name, header, GROWABLE, fields)


def _decode_field(field: dict[str, object]) -> Field:
    return Field(
        name=_expect(str, field["name"]),
        offset=_expect(int, field["offset"]),
        size=_expect(int, field["size"]),
        type=_expect(str, field["type"]),
    )


def _expect(expected: type[T], value: object) -> T:
    if not isinstance(value, expected):
        raise ValueError(f"expected a {expected.__name__}, not {value!r:.60}")
    return value
