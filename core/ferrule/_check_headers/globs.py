"""Glob matching, in which `*` stops at `/` and `**` does not. Nothing here reads the disk."""

import posixpath
import re
from collections.abc import Iterable
from functools import cache

from .errors import InputError

_TOKEN = re.compile(r"(?<![^/])(?:\*\*+/)+|\*+|\[[!^]?[^\]/]+\]|.", re.DOTALL)
_WILDCARD = re.compile(r"[*?\[]")


class GlobSet:
    """Matches paths relative to the root. One that ends in a folder's name covers its contents."""

    def __init__(self, globs: Iterable[str]) -> None:
        self.globs = list(dict.fromkeys(globs))
        self._patterns = [(is_outside(glob), to_regex(glob)) for glob in self.globs]

    def matches(self, path: str) -> bool:
        # `**/detail/**` is about this project, not about a library that is installed beside it.
        outside = is_outside(path)
        return any(
            looks_outside == outside and pattern.fullmatch(path)
            for looks_outside, pattern in self._patterns
        )

    def covers_folder(self, folder: str) -> bool:
        """Whether files of any name, at any depth below `folder`, match."""
        return self.matches(f"{folder}/\0") and self.matches(f"{folder}/\0/\0")

    def state_in(self, folder: str) -> frozenset[str]:
        """Two folders with equal states have the same relative paths matching below them."""
        outside = is_outside(f"{folder}/")
        return frozenset(
            rest
            for glob in self.globs
            if is_outside(glob) == outside
            for rest in remainders(glob, folder)
        )


def is_outside(path: str) -> bool:
    return path.startswith("../")


def has_wildcard(glob: str) -> bool:
    return _WILDCARD.search(glob) is not None


def is_supported(glob: str) -> bool:
    """False for the syntax of other tools: backslashes, braces and a leading `!`."""
    return bool(glob) and not re.search(r"[\\{}\0]|^!", glob)


def escape(path: str) -> str:
    return _WILDCARD.sub(r"[\g<0>]", path)


def remainders(glob: str, folder: str) -> frozenset[str]:
    """What is left of `glob` once it has matched `folder`, as globs relative to that folder."""
    if not folder:
        return frozenset([glob])
    return frozenset(rest for start, rest in _splits(glob) if start.fullmatch(folder))


@cache
def _splits(glob: str) -> list[tuple[re.Pattern[str], str]]:
    """Each place where a folder's path can end: at a `/`, or inside a `**`, which then goes on."""
    splits = [] if has_wildcard(posixpath.basename(glob)) else [(to_regex(glob), "**")]
    for cut in re.finditer(r"/|\*\*+", glob):
        before, after = glob[: cut.start()], glob[cut.end() :]
        kept = "" if cut[0] == "/" else "**"
        splits.append((to_regex(before + kept, with_contents=False), kept + after))
    return splits


@cache
def to_regex(glob: str, with_contents: bool = True) -> re.Pattern[str]:
    pattern = _without_backtracking(_TOKEN.findall(glob))
    if with_contents and not has_wildcard(posixpath.basename(glob)):
        pattern += "(?:/.*)?"
    try:
        return re.compile(pattern, re.DOTALL)
    except re.error as error:
        raise InputError(f"'{glob}' is not a glob: {error.msg}") from error


def _without_backtracking(tokens: list[str]) -> str:
    """Make each star lazy and atomic, since a later star can absorb whatever it leaves.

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
