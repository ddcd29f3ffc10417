"""The files in extension_api/abi: one for each ABI version, with a surface for each target."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, TypeVar

from .model import GROWABLE, Declaration, Field, InputError, Kind, Surface, Version

_FORMAT = 1

T = TypeVar("T")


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
    document = {
        "format": _FORMAT,
        "abi": str(snapshot.version),
        "draft": snapshot.draft,
        "targets": {target: _encode(surface) for target, surface in snapshot.surfaces.items()},
    }
    directory.mkdir(exist_ok=True)
    (directory / snapshot.file_name).write_bytes(f"{_render(document)}\n".encode())


def _encode(surface: Surface) -> dict[str, dict[str, object]]:
    """Sorted by name, so that rearranging a header leaves its snapshot as it was."""
    headers: dict[str, dict[str, object]] = {header: {} for header in surface.headers}
    for each in sorted(surface.declarations.values(), key=str):
        headers[each.header][str(each)] = list(map(asdict, each.fields)) or each.definition
    return headers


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
        surfaces = {target: _decode(version, headers) for target, headers in targets.items()}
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


def _decode(version: Version, headers: Any) -> Surface:
    declarations = [
        _decode_declaration(header, label, content)
        for header, entries in _expect(dict, headers).items()
        for label, content in _expect(dict, entries).items()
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
