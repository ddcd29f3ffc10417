"""Find the file that an include names, in the order that GCC and Clang search."""

# Paths are strings here: this runs for every file, and pathlib is several times slower.
# ruff: noqa: PTH116, PTH117, PTH118, PTH120

import os
import posixpath
import stat
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

from .errors import InputError
from .files import cause_of
from .folder_index import FolderIndex, Places
from .globs import is_outside
from .scanner import Include
from .tree import Tree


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
    def __init__(self, tree: Tree, search_path: SearchPath) -> None:
        """The tree's root is searched after the -I folders."""
        self._root = root = tree.root
        self._real_folder = cache(self._resolve_folder)
        self._look_in = cache(self._look_in_uncached)
        self._search = cache(self._search_uncached)
        quote = self._distinct(search_path.quote)
        angle = self._distinct(
            [*search_path.regular, root, *search_path.system, *search_path.after]
        )
        self._folders = quote + angle
        self._first_angle_folder = len(quote)
        self._position = {folder.path: index for index, folder in enumerate(self._folders)}
        places: Places = defaultdict(list)
        for index, folder in enumerate(self._folders):
            places[self._relative(folder.path)].append(index)
        self._index = FolderIndex(tree, places)

    def find(self, name: str) -> Location | None:
        """The file at this path from the root, if there is one."""
        return self._look_in(Folder("", self._root), name)

    def locate(self, name: str) -> Location:
        """The location of a public header, as if a user had included it by the search path."""
        location = self.find(name)
        if location is None:
            raise InputError(f"cannot read {name}: it is a symbolic link to nothing")
        path = location.path
        while path != (path := os.path.dirname(path)):
            if path in self._position and path != self._root:
                return location._replace(next_folder=self._position[path] + 1)
        return location

    def resolve(self, include: Include, includer: Location) -> Location | None:
        beside_includer, start = self.search_order(include, includer)
        nearby = self._look_in(includer.folder, include.name) if beside_includer else None
        return nearby or self._search(include.name, start)

    def folder_names(self, start: int) -> list[str]:
        return [folder.name for folder in self._folders[start:]]

    def search_order(self, include: Include, includer: Location) -> tuple[bool, int]:
        """Whether to look beside the includer, and the first folder to search after that."""
        if include.is_next:
            return False, includer.next_folder
        return (True, 0) if include.is_quoted else (False, self._first_angle_folder)

    def _search_uncached(self, name: str, start: int) -> Location | None:
        if os.path.isabs(name):
            candidates = list(range(start, len(self._folders))[:1])
        else:
            candidates = self._index.candidates(name, start)
        for index in candidates:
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
        elif is_outside(spelled) and not is_outside(unlinked):
            spelled = unlinked  # The path leaves the root and comes back in.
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
