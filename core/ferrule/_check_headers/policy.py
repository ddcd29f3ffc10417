"""What a rule says about each file and each include: public, internal, shipped or allowed."""

import posixpath
import re
from collections.abc import Iterable
from functools import cache

from .errors import InputError
from .globs import GlobSet, is_outside, is_supported
from .layers import Layers
from .resolver import Location, Resolver
from .rules import Rule
from .scanner import Include
from .standard_headers import STANDARD_HEADERS
from .suggestions import did_you_mean, suggest
from .tree import Tree

ALL_STANDARD_HEADERS = "@std"

_BUILD_FOLDER = "build/"
_HEADER_FILE = re.compile(
    r"(?i:.*\.(?:h|hh|hp|hpp|hxx|h\+\+|cuh|inc|inl|ipp|tpp|txx|tcc|def)(?:\.in)?)"
    r"|(?!(?:[A-Z]+|Makefile|Doxyfile|Dockerfile)$)[^.]+",  # such as Eigen/Core, but not README
    re.DOTALL,
)
_SOURCE_SUFFIXES = (".c", ".cc", ".cpp", ".cxx", ".c++", ".cu", ".m", ".mm")
_HAS_INCLUDE = re.compile(r"(?<!!)(?<!!\()\b__has_include(?:_next)?\s*\(\s*[<\"]([^>\"]*)")


class Policy:
    def __init__(self, rule: Rule, tree: Tree, resolver: Resolver) -> None:
        def paths(globs: Iterable[str]) -> GlobSet:
            return GlobSet(spelling for glob in globs for spelling in tree.spellings(glob))

        _check_syntax(rule, tree)
        self._rule = rule
        self._tree = tree
        self._resolver = resolver
        self.internal = paths(rule.internal + rule.forbid)
        self._forbidden = GlobSet(map(tree.normalize, rule.forbid))
        self._shipped = paths(rule.shipped or [])
        self._allowed = GlobSet(map(tree.normalize, rule.allow or []))
        self._allows_standard = rule.allow is None or ALL_STANDARD_HEADERS in rule.allow
        self._unlike_folders = cache(self._unlike_folders_uncached)
        self.links_to_internal: dict[str, Location] = {}
        self.public = {
            location.path: location
            for glob in rule.public
            for location in self._public_headers(glob)
        }
        self.covers_sources = any(path.lower().endswith(_SOURCE_SUFFIXES) for path in self.public)
        self.layers = Layers(rule, tree, self.public.values())

    def is_public(self, name: str) -> bool:
        location = self._resolver.find(name)
        return location is not None and location.path in self.public

    def internal_name(self, location: Location) -> str | None:
        """The name under which the file is internal. A symbolic link gives it two."""
        names = dict.fromkeys([location.name, location.real_name])
        return next(filter(self.internal.matches, names), None)

    def forbidden_name(self, include: Include) -> str | None:
        """The include's name if `forbid` matches it, wherever the file is."""
        return include.name if self._forbidden.matches(_split_parents(include.name)[1]) else None

    def absent_internal_name(self, include: Include, includer: Location) -> str | None:
        """The internal path that an include of a missing file spells, if it spells one.

        The name has to be the reason: with `src` internal and on the search path, `<vector>` is
        not `src/vector`. So a blank name of the same shape must not match as well.
        """
        beside_includer, start = self._resolver.search_order(include, includer)
        folders = [includer.folder.name] if beside_includer else []
        folders += self._unlike_folders(start, _split_parents(include.name)[0])
        stem, suffix = posixpath.splitext(include.name)
        blank = "/".join(part if part in ("", ".", "..") else "\0" for part in stem.split("/"))
        for folder in sorted(folders, key=len):  # Most projects spell includes from the root.
            path = posixpath.normpath(posixpath.join(folder, include.name))
            any_path = posixpath.normpath(posixpath.join(folder, blank + suffix))
            if self.internal.matches(path) and not self.internal.matches(any_path):
                return path
        return None

    def is_assumed_external(self, include: Include, location: Location | None) -> bool:
        """Whether the file is not in the project, and nothing says that this is as it should be."""
        return (
            (location is None or is_outside(location.name))
            and include.name not in STANDARD_HEADERS
            and not self._allowed.matches(include.name)
        )

    def ships(self, location: Location) -> bool:
        if location.path in self.public:
            return True
        if self._rule.allow is None and self._rule.shipped is None:
            return not location.name.startswith(("../", _BUILD_FOLDER))
        return self._shipped.matches(location.name)

    def is_available(self, include: Include, location: Location | None) -> bool:
        """Whether users will have the included file, which is at `location` or was not found."""
        if self._allowed.matches(include.name) or (location and self.ships(location)):
            return True
        if location and not location.name.startswith("../"):
            return False
        if _is_optional(include) or (self._allows_standard and include.name in STANDARD_HEADERS):
            return True
        if self._rule.allow is not None or include.name.startswith(("../", "/", _BUILD_FOLDER)):
            return False
        return location is not None or not include.is_quoted  # taken for a third party's

    def _unlike_folders_uncached(self, start: int, parents: str) -> list[str]:
        """The shortest of each group of include folders that the internal globs cannot tell apart.

        `parents` is the `../` at the start of the include's name, if any.
        """
        groups: dict[frozenset[str], str] = {}
        for folder in sorted(self._resolver.folder_names(start), key=len):
            reached = posixpath.normpath(posixpath.join(folder, parents))
            groups.setdefault(self.internal.state_in("" if reached == "." else reached), folder)
        return list(groups.values())

    def _public_headers(self, glob: str) -> list[Location]:
        pattern = self._tree.normalize(glob)
        names = self._tree.expand(pattern, excluded=self.internal)
        if pattern.endswith("*"):
            names = [name for name in names if _HEADER_FILE.fullmatch(posixpath.basename(name))]
        headers = []
        for location in map(self._resolver.locate, names):
            internal = self.internal_name(location)
            if internal is None:
                headers.append(location)
            elif internal != location.name:
                self.links_to_internal[location.name] = location
        if not headers:
            message = f"the public glob '{glob}' matches no header under {self._tree.root}"
            if (meant := suggest(glob, self._tree)) and meant != [glob]:
                message += f"; {did_you_mean(meant)}"
            elif self.internal.globs:
                message += " (a file that matches an internal glob is never public)"
            raise InputError(message)
        return headers


def _check_syntax(rule: Rule, tree: Tree) -> None:
    lists = (rule.public, rule.internal, rule.forbid, rule.layers, rule.allow, rule.shipped)
    for glob in (glob for globs in lists for glob in globs or []):
        if not (glob and is_supported(tree.from_root(glob))):
            meant = suggest(glob, tree)
            raise InputError(
                f"'{glob}' is not a glob: separate folders with / and use only *, **, ? and [...]"
                + (f"; {did_you_mean(meant)}" if meant else "")
            )


def _split_parents(name: str) -> tuple[str, str]:
    """The `../` at the start of a normalized name, and the rest."""
    name = posixpath.normpath(name)
    rest = re.sub(r"^(?:\.\./)+", "", name)
    return name.removesuffix(rest), rest


def _is_optional(include: Include) -> bool:
    """Whether the include is in a branch that tests `__has_include` for the same file."""
    return include.condition is not None and any(
        include.name in _HAS_INCLUDE.findall(condition.term)
        for condition in include.condition.outwards()
    )
