"""Scaffolds a new plugin project, for `ferrule new`.

The template is a real project for the name "acme", so that it is linted as it stands. The name is
never a whole identifier in C or Python there, so their keywords make good names too.
"""

import re
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

from ferrule._base.errors import ArgumentError
from ferrule._kit.locations import EXTENSION_API

MAX_NAME_LENGTH = 32

_NAME = re.compile(r"[a-z][a-z0-9]*(_[a-z0-9]+)*")
_RESERVED = {
    "cpu": "it is the host",
    "cuda": "it belongs to Ferrule's own ferrule-cuda",
    "custom": "it is the prefix of every vendor's device",
    "npu_simulator": "its package would replace the simulator's",
}
_TEMPLATE = Path(__file__).with_name("template")
_HEADER_CHECKER = Path(__file__).parents[1] / "_check_headers"
# Under its real name it would apply to the template itself.
_RENAMED = {"gitignore": ".gitignore"}


def check_name(name: str) -> None:
    """A name must be valid as a device type, distribution, Python package and CMake target."""
    if len(name) > MAX_NAME_LENGTH:
        raise ArgumentError(f"it has {len(name)} characters, and the limit is {MAX_NAME_LENGTH}")
    if name in _RESERVED:
        raise ArgumentError(f"{name!r} is reserved: {_RESERVED[name]}")
    if not _NAME.fullmatch(name):
        nearest = re.sub(r"[-._ ]+", "_", name.lower().removeprefix("custom:")).strip("_")
        usable = _NAME.fullmatch(nearest) and nearest not in _RESERVED
        raise ArgumentError(
            f"{name!r} must start with a letter, and hold only a-z, 0-9 and single underscores "
            f"between those, as in {nearest if usable else 'acme'!r}"
        )


def check_folder(folder: Path) -> None:
    if folder.is_dir():
        if (entry := next(folder.iterdir(), None)) is not None:
            raise ArgumentError(f"{str(folder)!r} is not empty: it holds {entry.name!r}")
    elif folder.is_symlink() or folder.exists():
        raise ArgumentError(f"{str(folder)!r} exists, and is not a folder")


def write_project(name: str, folder: Path) -> None:
    """Fill a folder that is empty or absent. A failure removes all that was written."""
    with ExitStack() as undo:
        for relative, content in _project_files(name):
            path = folder / relative
            for parent in reversed(path.parents):
                if not parent.is_dir():
                    parent.mkdir()
                    undo.callback(_remove_if_empty, parent)
            with path.open("xb") as file:
                undo.callback(path.unlink, missing_ok=True)
                file.write(content)
        undo.pop_all()


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


def _project_files(name: str) -> Iterator[tuple[str, bytes]]:
    for path, content in _files_under(_TEMPLATE):
        renamed = _RENAMED.get(path, path.replace("acme", name))
        yield renamed, content.replace(b"acme", name.encode())
    for path, content in _files_under(EXTENSION_API):
        yield f"extension_api/{path}", content
    for path, content in _files_under(_HEADER_CHECKER):
        yield f"tools/check_headers/{path}", content


def _files_under(root: Path, prefix: str = "") -> Iterator[tuple[str, bytes]]:
    for path in sorted(root.iterdir()):
        if not path.is_dir():
            yield prefix + path.name, path.read_bytes()
        elif path.name != "__pycache__":
            yield from _files_under(path, f"{prefix}{path.name}/")
