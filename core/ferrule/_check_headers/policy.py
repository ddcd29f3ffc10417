"""What a rule says about each file and each include: public, internal, shipped or allowed."""

import posixpath
import re
from collections.abc import Iterable

from .errors import InputError
from .globs import GlobSet, expand, normalize
from .resolver import Location, Resolver
from .rules import Rule
from .scanner import Include
from .standard_headers import STANDARD_HEADERS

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
    def __init__(self, rule: Rule, root: str, resolver: Resolver) -> None:
        def glob_set(globs: Iterable[str]) -> GlobSet:
            return GlobSet(normalize(glob, root) for glob in globs)

        self._rule = rule
        self._internal = glob_set(rule.internal)
        self._shipped = glob_set(rule.shipped or [])
        self._allowed = glob_set(rule.allow or [])
        self._allows_standard = rule.allow is None or ALL_STANDARD_HEADERS in rule.allow
        self.public = {
            location.path: location
            for glob in rule.public
            for location in self._public_headers(glob, root, resolver)
        }
        self.covers_sources = any(path.lower().endswith(_SOURCE_SUFFIXES) for path in self.public)

    def internal_name(self, location: Location) -> str | None:
        """The name under which the file is internal. A symbolic link gives it two."""
        names = dict.fromkeys([location.name, location.real_name])
        return next(filter(self._internal.matches, names), None)

    def absent_internal_name(self, include: Include, folders: Iterable[str]) -> str | None:
        """The internal path that an include of a missing file spells, if it spells one.

        The name has to be the reason: with `src` internal and on the search path, `<vector>` is
        not `src/vector`. So a blank name of the same shape must not match as well.
        """
        stem, suffix = posixpath.splitext(include.name)
        blank = "/".join(part if part in ("", ".", "..") else "\0" for part in stem.split("/"))
        for folder in sorted(folders, key=len):  # Most projects spell includes from the root.
            path = posixpath.normpath(posixpath.join(folder, include.name))
            any_path = posixpath.normpath(posixpath.join(folder, blank + suffix))
            if self._internal.matches(path) and not self._internal.matches(any_path):
                return path
        return None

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

    def _public_headers(self, glob: str, root: str, resolver: Resolver) -> list[Location]:
        pattern = normalize(glob, root)
        names = expand(pattern, root, excluded=self._internal)
        if pattern.endswith("*"):
            names = [name for name in names if _HEADER_FILE.fullmatch(posixpath.basename(name))]
        headers = [found for found in map(resolver.locate, names) if not self.internal_name(found)]
        if not headers:
            aside = " (a file that matches an internal glob is never public)"
            raise InputError(
                f"the public glob '{glob}' matches no header under {root}"
                + (aside if self._rule.internal else "")
            )
        return headers


def _is_optional(include: Include) -> bool:
    """Whether the include is in a branch that tests `__has_include` for the same file."""
    return include.condition is not None and any(
        include.name in _HAS_INCLUDE.findall(condition.term)
        for condition in include.condition.outwards()
    )
