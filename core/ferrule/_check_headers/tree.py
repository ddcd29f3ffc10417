"""The project's folders on disk: which files a glob matches, and its other spellings."""

# Paths are strings here: this runs for every file, and pathlib is several times slower.
# ruff: noqa: PTH112, PTH117, PTH118, PTH121

import os
import posixpath
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, partial

from .errors import InputError
from .files import cause_of
from .globs import GlobSet, escape, has_wildcard, is_outside, remainders, to_regex

# Keeps a glob such as `/**/src` from having the whole disk searched just to word a warning.
MAX_FOLDERS_OUTSIDE = 10_000

Entries = dict[str, os.DirEntry[str]]
Lister = Callable[[str], Entries]


class Tree:
    """Names are relative to `root`, which has no symbolic link. Each folder is listed only once."""

    def __init__(self, root: str) -> None:
        self.root = root
        self.real_name = cache(self._real_name)
        self.entries = cache(self._list)

    def from_root(self, glob: str) -> str:
        """`glob` without its leading folders, if those spell the root in any way."""
        segments = glob.split("/")
        for count in range(len(segments), 0, -1):
            with suppress(OSError, ValueError):
                start = os.path.join(self.root, "/".join(segments[:count]) or "/")
                if os.path.samefile(start, self.root):
                    return "/".join([".", *segments[count:]])
        return glob

    def normalize(self, glob: str) -> str:
        """Spell `glob` like the paths that it is matched with: from the root, with no `./`."""
        glob = self._trimmed(glob)
        return posixpath.normpath(self._relative(glob) if os.path.isabs(glob) else glob)

    def spellings(self, glob: str) -> list[str]:
        """`glob` normalized, and again for the real path of each folder or file that it names."""
        normal = self.normalize(glob)
        segments = self._trimmed(glob).split("/")
        if all(segment in ("", ".", "..") or has_wildcard(segment) for segment in segments):
            return [normal]  # `../**` means all that is outside the root, and not the root too.

        spellings = [normal]
        shallow = segments[: _first_double_star(segments)]
        named = max((i + 1 for i, part in enumerate(shallow) if not has_wildcard(part)), default=0)
        rest = "/".join(segments[named:])
        start = "" if segments[0] else "/"
        for path in self._match_segments(start, segments[:named], self._readable_entries):
            real = self.real_name(path)
            if real != posixpath.normpath(path):
                spellings.append(posixpath.join(escape(real), rest or "**"))
                spellings += [] if rest else [escape(real)]
            if set(real.split("/")) == {".."}:  # The rest can lead back down into the root.
                way_down = os.path.relpath(self.root, os.path.join(self.root, real))
                spellings += sorted(remainders(rest, way_down.replace(os.sep, "/")))
        return list(dict.fromkeys(filter(None, spellings)))

    def expand(self, glob: str, excluded: GlobSet) -> list[str]:
        """All the files that a normalized glob matches. A folder that is unreadable is an error."""

        def entries(folder: str) -> Entries:
            return {} if excluded.covers_folder(folder) else self.entries(folder)

        return sorted(self._files(glob, entries))

    def search(self, globs: GlobSet) -> Iterator[str]:
        """Yield the files that match, lazily, passing over folders that are unreadable."""
        outside: set[str] = set()

        def entries(folder: str) -> Entries:
            if is_outside(self.real_name(folder)):
                outside.add(folder)
                if len(outside) > MAX_FOLDERS_OUTSIDE:
                    return {}
            return self._readable_entries(folder)

        for glob in globs.globs:
            is_named = not has_wildcard(posixpath.basename(glob))
            for pattern in [glob, f"{glob}/**"] if is_named else [glob]:
                yield from filter(globs.matches, self._files(pattern, entries))

    def has_exact_case(self, name: str) -> bool:
        """False if `name` opens only because the file system ignores case, as globs do not."""
        folder, base = posixpath.split(name)
        if base in ("", ".."):
            return True
        entries = self._readable_entries(folder)
        return (base in entries or not entries) and self.has_exact_case(folder)

    def is_file(self, name: str) -> bool:
        path = os.path.join(self.root, name)
        return os.path.lexists(path) and not os.path.isdir(path)

    def _files(self, glob: str, entries: Lister) -> Iterator[str]:
        segments = glob.split("/")
        deep = _first_double_star(segments)
        starts = self._match_segments("", segments[:deep], entries)
        if deep == len(segments):
            return filter(self.is_file, starts)
        wants_hidden = any(segment.startswith(".") for segment in segments[deep:])
        below = self._walk(starts, entries, wants_hidden, partial(remainders, glob))
        return filter(to_regex(glob, with_contents=False).fullmatch, below)

    def _match_segments(self, start: str, segments: list[str], entries: Lister) -> list[str]:
        """The paths that match segments with no `**`. Only a wildcard has its folder listed."""
        paths = [start]
        for segment in filter(None, segments):
            if not has_wildcard(segment):
                paths = [posixpath.join(folder, segment) for folder in paths]
                continue
            pattern = to_regex(segment)
            paths = [
                posixpath.join(folder, name)
                for folder in paths
                for name in entries(folder)
                if pattern.fullmatch(name) and (segment.startswith(".") or name[0] != ".")
            ]
        return paths

    def _walk(
        self,
        starts: list[str],
        entries: Lister,
        wants_hidden: bool,
        state: Callable[[str], frozenset[str]],
    ) -> Iterator[str]:
        """Yield the files below `starts`, breadth first, with links to folders last.

        A folder with several paths is entered once for each `state` of the glob that they give.
        """
        folders, links = deque(starts), deque[str]()
        entered = set()
        while folders or links:
            folder = (folders or links).popleft()
            real_folder = os.path.join(self.root, self.real_name(folder))
            if (key := (real_folder, state(folder))) in entered:
                continue
            entered.add(key)
            for name, entry in entries(folder).items():
                path = posixpath.join(folder, name)
                if name.startswith(".") and not wants_hidden:
                    continue
                if entry.is_dir(follow_symlinks=False):
                    folders.append(path)
                elif not (entry.is_symlink() and os.path.isdir(entry)):
                    yield path
                elif not _is_within(real_folder, os.path.realpath(entry)):  # else it is a loop
                    links.append(path)

    def _trimmed(self, glob: str) -> str:
        return self.from_root(glob) + ("**" if glob.endswith("/") else "")

    def _real_name(self, name: str) -> str:
        return self._relative(os.path.realpath(os.path.join(self.root, name)))

    def _relative(self, path: str) -> str:
        name = os.path.relpath(path, self.root).replace(os.sep, "/")
        return "" if name == "." else name

    def _readable_entries(self, folder: str) -> Entries:
        try:
            return self.entries(folder)
        except InputError:
            return {}

    def _list(self, folder: str) -> Entries:
        path = os.path.join(self.root, folder)
        try:
            with os.scandir(path) as entries:
                return {entry.name: entry for entry in sorted(entries, key=lambda e: e.name)}
        except (FileNotFoundError, NotADirectoryError):
            return {}
        except OSError as error:
            raise InputError(f"cannot list {path}: {cause_of(error)}") from error


def _first_double_star(segments: list[str]) -> int:
    return next((i for i, segment in enumerate(segments) if "**" in segment), len(segments))


def _is_within(path: str, folder: str) -> bool:
    return os.path.join(os.path.normpath(path), "").startswith(os.path.join(folder, ""))
