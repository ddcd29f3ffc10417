"""Guess what a glob that matches nothing was meant to say."""

import re
from collections.abc import Iterator
from difflib import get_close_matches
from itertools import chain

from .errors import InputError
from .globs import GlobSet, has_wildcard, is_supported
from .tree import Tree

_QUOTES = "\"'`\u2018\u2019\u201c\u201d"
_SEPARATORS = re.compile(r"[\s,;|]+|(?<!^[A-Za-z]):")
_BRACES = re.compile(r"(?<!\$)\{([^{}]*)\}")
MAX_GLOBS_SUGGESTED = 16


def matches_a_file(glob: str, tree: Tree) -> bool:
    return any(map(tree.has_exact_case, tree.search(GlobSet(tree.spellings(glob)))))


def suggest(glob: str, tree: Tree) -> list[str]:
    """Globs that match files and together say what `glob` probably means. There may be none."""
    parts = split_list(glob)
    if len(parts) > 1 and _is_usable(whole := _tidy(glob).lstrip("/"), tree):
        return [whole]  # A folder's name has a blank or a comma in it.
    repaired = [_repair(part, tree) for part in parts]
    if not any(repaired):
        return []
    return [fixed or part for part, fixed in zip(parts, repaired, strict=True)]


def split_list(text: str) -> list[str]:
    """The globs in a text that was typed as a list of them, with no quotes or blanks around."""
    texts = [re.sub(r"^\s*\[(.*[\"'*])\s*\]\s*$", r"\1", text)]
    while len(texts) < MAX_GLOBS_SUGGESTED and (braces := _BRACES.search(texts[0])):
        first = texts.pop(0)
        texts += (first.replace(braces[0], choice.strip(), 1) for choice in braces[1].split(","))
    parts = (_tidy(part) for each in texts for part in _SEPARATORS.split(each))
    return list(dict.fromkeys(filter(None, parts)))[:MAX_GLOBS_SUGGESTED]


def did_you_mean(globs: list[str]) -> str:
    listed = " and ".join(f"'{glob}'" for glob in globs)
    return f"did you mean {listed}" + (", as separate globs?" if len(globs) > 1 else "?")


def _tidy(glob: str) -> str:
    visible = "".join(char for char in glob if char.isprintable())
    return visible.strip(" " + _QUOTES).replace("\\", "/")


def _repair(glob: str, tree: Tree) -> str | None:
    """The first correction that matches a file, trying the likeliest mistakes first."""
    # The "all below" of regular expressions, and of Bazel and Go.
    translated = re.sub(r"(?:^|(?<=/))\.[*+]|\.\.\.$", "**", glob.lstrip("^").rstrip("$"))
    words = chain([glob, translated], _respelled(translated, tree))
    candidates = (shape for word in words for shape in _reanchored(word))
    return next((candidate for candidate in candidates if _is_usable(candidate, tree)), None)


def _is_usable(glob: str, tree: Tree) -> bool:
    """Whether the glob matches a file, and has more in it than wildcards."""
    try:
        return bool(re.search(r"\w", glob)) and is_supported(glob) and matches_a_file(glob, tree)
    except InputError:
        return False


def _reanchored(glob: str) -> Iterator[str]:
    """The glob, then with a folder's contents, at any depth, and without its leading folders."""
    yield glob.lstrip("/")
    yield glob
    glob = glob.lstrip("/").removeprefix("./")
    if not glob.endswith("**"):
        yield re.sub(r"(?:/\*?)?$", "/**", glob, count=1)
        yield re.sub(r"/(?=[^/]*$)", "/**/", glob)
    yield f"**/{glob}"
    segments = glob.split("/")
    for start in range(1, len(segments)):
        if not has_wildcard(segments[start]):
            yield "/".join(segments[start:])


def _respelled(glob: str, tree: Tree) -> Iterator[str]:
    """The glob with each name replaced by the nearest in the tree, whatever its case."""
    paths = tree.search(GlobSet(["**"]))
    names = {name.casefold(): name for path in paths for name in path.split("/")}
    exact = set(names.values())

    def nearest(segment: str) -> str:
        if segment in exact or segment in ("", ".", ".."):
            return segment
        if has_wildcard(segment):
            return segment.lower()
        close = get_close_matches(segment.casefold(), names, n=1, cutoff=0.65)
        return names[close[0]] if close else segment

    yield "/".join(map(nearest, glob.split("/")))
