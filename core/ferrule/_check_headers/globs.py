"""Globs in which `*` stops at `/` and `**` does not."""

# Paths are strings here: this runs for every file, and pathlib is several times slower.
# ruff: noqa: PTH112, PTH117, PTH118

import os
import posixpath
import re
from collections import deque
from collections.abc import Iterable, Iterator

from .errors import InputError
from .files import cause_of

_TOKEN = re.compile(r"(?<![^/])(?:\*\*+/)+|\*+|\[[!^]?[^\]/]+\]|.", re.DOTALL)
_WILDCARD = re.compile(r"[*?\[]")


class GlobSet:
    """Matches paths relative to the root. One that ends in a folder's name covers its contents."""

    def __init__(self, globs: Iterable[str]) -> None:
        self._patterns = [(glob.startswith("../"), _compile(glob)) for glob in globs]

    def matches(self, path: str) -> bool:
        # `**/detail/**` is about this project, not about a library that is installed beside it.
        is_outside = path.startswith("../")
        return any(
            looks_outside == is_outside and pattern.fullmatch(path)
            for looks_outside, pattern in self._patterns
        )

    def covers_folder(self, folder: str) -> bool:
        """Whether files of any name, at any depth below `folder`, match."""
        return self.matches(f"{folder}/\0") and self.matches(f"{folder}/\0/\0")


def normalize(glob: str, root: str) -> str:
    """Spell `glob` as the paths are that it will meet: relative to the root, with no `./`."""
    if not glob or re.search(r"[\\{}\0]|^!", glob):
        raise InputError(
            f"'{glob}' is not a glob: separate folders with / and use only *, **, ? and [...]"
        )
    folder_contents = "/**" if glob.endswith("/") else ""
    if os.path.isabs(glob):
        glob = os.path.relpath(glob, root)
    return posixpath.normpath(glob + folder_contents)


def expand(glob: str, root: str, excluded: GlobSet) -> list[str]:
    """The files that match, found without entering a folder that cannot hold one."""
    segments = glob.split("/")
    paths = [""]
    for index, segment in enumerate(segments):
        if "**" in segment:
            pattern = _compile(glob, with_contents=False)
            wants_hidden = any(rest.startswith(".") for rest in segments[index:])
            below = _walk(root, paths, excluded, wants_hidden)
            return sorted(path for path in below if pattern.fullmatch(path))
        if _WILDCARD.search(segment):
            pattern = _compile(segment)
            paths = [
                posixpath.join(folder, entry.name)
                for folder in paths
                for entry in _entries(root, folder, wants_hidden=segment.startswith("."))
                if pattern.fullmatch(entry.name)
            ]
        else:
            paths = [posixpath.join(folder, segment) for folder in paths]
    located = ((path, os.path.join(root, path)) for path in paths)
    return sorted(
        path for path, full in located if os.path.lexists(full) and not os.path.isdir(full)
    )


def _walk(root: str, starts: list[str], excluded: GlobSet, wants_hidden: bool) -> Iterator[str]:
    """Yield the files below `starts`. Each folder is entered once, by its own name if possible."""
    pending = deque(starts)
    entered = set()
    while pending:
        folder = pending.popleft()
        real_folder = os.path.realpath(os.path.join(root, folder))
        if real_folder in entered or excluded.covers_folder(folder):
            continue
        entered.add(real_folder)
        for entry in _entries(root, folder, wants_hidden):
            path = posixpath.join(folder, entry.name)
            if entry.is_dir(follow_symlinks=False):
                pending.appendleft(path)
            elif not (entry.is_symlink() and os.path.isdir(entry)):
                yield path
            elif not _is_within(real_folder, os.path.realpath(entry)):  # else the link is a loop
                pending.append(path)


def _is_within(path: str, folder: str) -> bool:
    return os.path.join(path, "").startswith(os.path.join(folder, ""))


def _entries(root: str, folder: str, wants_hidden: bool) -> list[os.DirEntry[str]]:
    path = os.path.join(root, folder)
    try:
        with os.scandir(path) as entries:
            wanted = (entry for entry in entries if wants_hidden or not entry.name.startswith("."))
            return sorted(wanted, key=lambda entry: entry.name)
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError as error:
        raise InputError(f"cannot list {path}: {cause_of(error)}") from error


def _compile(glob: str, with_contents: bool = True) -> re.Pattern[str]:
    pattern = _without_backtracking(_TOKEN.findall(glob))
    if with_contents and not _WILDCARD.search(posixpath.basename(glob)):
        pattern += "(?:/.*)?"
    try:
        return re.compile(pattern, re.DOTALL)
    except re.error as error:
        raise InputError(f"'{glob}' is not a glob: {error.msg}") from error


def _without_backtracking(tokens: list[str]) -> str:
    """A star takes as little as it can, for good, once a later star can take up any slack.

    Otherwise the time to find that `*a*a*a*b` does not match would grow as a power of its stars.
    """
    settled = since_double_star = since_star = ""
    for token in tokens:
        if token.startswith("**"):
            settled += f"(?>{since_double_star}{since_star})"
            since_double_star, since_star = _translate(token), ""
        elif token == "*":
            since_double_star += f"(?>{since_star})"
            since_star = _translate(token)
        else:
            since_star += _translate(token)
    return settled + since_double_star + since_star


def _translate(token: str) -> str:
    if token.startswith("**"):
        return "(?:.*?/)??" if token.endswith("/") else ".*?"
    if token.startswith("[") and token.endswith("]"):
        is_negated = token[1] in "!^"
        members = re.escape(token[1 + is_negated : -1]).replace(r"\-", "-")
        return f"[^/{members}]" if is_negated else f"(?!/)[{members}]"
    return {"*": "[^/]*?", "?": "[^/]"}.get(token) or re.escape(token)
