"""Find the file that an include names, in the order that GCC and Clang search."""

# Paths are strings here: this runs for every file, and pathlib is several times slower.
# ruff: noqa: PTH116, PTH117, PTH118, PTH120

import os
import posixpath
import stat
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

from .errors import InputError
from .files import cause_of
from .scanner import Include


@dataclass
class SearchPath:
    """Absolute folders, by the compiler option that adds them, and the -D macros."""

    quote: list[str] = field(default_factory=list)
    regular: list[str] = field(default_factory=list)
    system: list[str] = field(default_factory=list)
    after: list[str] = field(default_factory=list)
    macros: list[tuple[str, str]] = field(default_factory=list)


class Folder(NamedTuple):
    name: str  # relative to the root, as it was reached
    path: str  # absolute, with no symbolic link


class Location(NamedTuple):
    name: str  # relative to the root, as it was reached
    real_name: str  # relative to the root, with no symbolic link
    path: str  # absolute; only the last part can be a symbolic link
    next_folder: int  # where an #include_next in this file starts to search

    @property
    def folder(self) -> Folder:
        return Folder(posixpath.dirname(self.name), os.path.dirname(self.path))


class Resolver:
    def __init__(self, root: str, search_path: SearchPath) -> None:
        """`root` has no symbolic link. It is searched after the -I folders."""
        self._root = root
        self._real_folder = cache(self._resolve_folder)
        self._look_in = cache(self._look_in_uncached)
        self._search = cache(self._search_uncached)
        quote = self._distinct(search_path.quote)
        angle = self._distinct(
            [*search_path.regular, root, *search_path.system, *search_path.after]
        )
        self._folders = quote + angle
        self._first_angle_folder = len(quote)

    def locate(self, name: str) -> Location:
        """The location of a public header, as if a user had included it by the search path."""
        location = self._look_in(Folder("", self._root), name)
        if location is None:
            raise InputError(f"cannot read {name}: it is a symbolic link to nothing")
        holders = [
            (len(folder.path), index + 1)
            for index, folder in enumerate(self._folders)
            if folder.path != self._root and location.path.startswith(folder.path + os.sep)
        ]
        return location._replace(next_folder=max(holders)[1]) if holders else location

    def resolve(self, include: Include, includer: Location) -> Location | None:
        beside_includer, start = self._plan(include, includer)
        nearby = self._look_in(includer.folder, include.name) if beside_includer else None
        return nearby or self._search(include.name, start)

    def folders_searched(self, include: Include, includer: Location) -> Iterator[str]:
        beside_includer, start = self._plan(include, includer)
        if beside_includer:
            yield includer.folder.name
        yield from (folder.name for folder in self._folders[start:])

    def _plan(self, include: Include, includer: Location) -> tuple[bool, int]:
        """Whether to look beside the includer, and the first folder to search after that."""
        if include.is_next:
            return False, includer.next_folder
        return (True, 0) if include.is_quoted else (False, self._first_angle_folder)

    def _search_uncached(self, name: str, start: int) -> Location | None:
        for index in range(start, len(self._folders)):
            if location := self._look_in_uncached(self._folders[index], name):
                return location._replace(next_folder=index + 1)
        return None

    def _look_in_uncached(self, folder: Folder, name: str) -> Location | None:
        path = os.path.join(folder.path, name)
        try:
            mode = os.lstat(path).st_mode
            is_link = stat.S_ISLNK(mode)
            if stat.S_ISDIR(os.stat(path).st_mode if is_link else mode):
                return None
        except (FileNotFoundError, NotADirectoryError):
            return None
        except (OSError, ValueError) as error:
            raise InputError(f"cannot read {path}: {cause_of(error)}") from error

        parent, base = os.path.split(path)
        real_parent = self._real_folder(parent)
        spelled = posixpath.normpath(posixpath.join(folder.name, name))
        unlinked = posixpath.join(real_parent.name, base)
        if os.path.isabs(name) or (".." in name and not self._lies_in(spelled, real_parent)):
            spelled = unlinked  # `link/..` is the parent of the link's target.
        real_name = self._relative(os.path.realpath(path)) if is_link else unlinked
        return Location(spelled, real_name, os.path.join(real_parent.path, base), next_folder=0)

    def _lies_in(self, name: str, folder: Folder) -> bool:
        return self._real_folder(os.path.join(self._root, posixpath.dirname(name))) == folder

    def _resolve_folder(self, path: str) -> Folder:
        real_path = os.path.realpath(path)
        return Folder(self._relative(real_path), real_path)

    def _distinct(self, paths: list[str]) -> list[Folder]:
        folders: dict[str, Folder] = {}
        for path in paths:
            real, spelled = self._real_folder(path), self._relative(path)
            name = real.name if spelled.startswith("..") else spelled
            folders.setdefault(real.path, Folder(name, real.path))
        return list(folders.values())

    def _relative(self, path: str) -> str:
        name = os.path.relpath(path, self._root).replace(os.sep, "/")
        return "" if name == "." else name
