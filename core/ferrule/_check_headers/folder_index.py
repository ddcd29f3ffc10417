"""An index of the include folders, so that finding a header does not try each of them in turn."""

import posixpath
import unicodedata
from bisect import bisect_left
from collections import defaultdict
from functools import cached_property

from .errors import InputError
from .tree import Tree

# For each folder's real name, the positions on the search path from which it is reached, in order.
Places = dict[str, list[int]]


class FolderIndex:
    """A trie over the segments of include names. A node lists its folders when first asked."""

    def __init__(self, tree: Tree, places: Places) -> None:
        self._tree = tree
        self._places = places
        self._children: dict[str, FolderIndex] = {}

    def candidates(self, name: str, start: int) -> list[int]:
        """The positions from `start` on that may hold the file `name`, in order."""
        *folders, base = name.split("/")
        node = self
        for segment in folders:
            node = node._child(segment)
        found = []
        for folder in node._holders(base):
            positions = node._places[folder]
            first = bisect_left(positions, start)
            found += positions[first : first + 1]  # The later ones lead to the same file.
        return sorted(found)

    def _child(self, segment: str) -> "FolderIndex":
        if segment in ("", "."):
            return self
        if segment not in self._children:
            places: Places = defaultdict(list)
            for folder in self._places if segment == ".." else self._holders(segment):
                real_name = self._tree.real_name(posixpath.join(folder, segment))
                places[real_name] += self._places[folder]
            for positions in places.values():
                positions.sort()
            self._children[segment] = FolderIndex(self._tree, places)
        return self._children[segment]

    def _holders(self, segment: str) -> list[str]:
        by_entry, unreadable = self._listing
        return by_entry.get(_folded(segment), []) + unreadable

    @cached_property
    def _listing(self) -> tuple[dict[str, list[str]], list[str]]:
        """The folders that hold each entry, and those that cannot be listed but may hold any."""
        by_entry = defaultdict(list)
        unreadable = []
        for folder in self._places:
            try:
                for entry in set(map(_folded, self._tree.entries(folder))):
                    by_entry[entry].append(folder)
            except InputError:
                unreadable.append(folder)
        return by_entry, unreadable


def _folded(name: str) -> str:
    """One key for all the spellings that the file systems of macOS and Windows take as equal."""
    return unicodedata.normalize("NFD", name).casefold()
