"""A rule's ordered layers, each of which may include only itself and those before it."""

from collections.abc import Iterable
from functools import cache

from .errors import InputError
from .globs import GlobSet
from .resolver import Location
from .rules import Rule
from .tree import Tree

_NO_LAYER = -1  # Below every layer, so that no file outside them can lead back up into one.


class Layers:
    def __init__(self, rule: Rule, tree: Tree, public: Iterable[Location]) -> None:
        """Each public file must be in a layer, and each layer must hold a public file."""
        self._names = rule.layers
        self._globs = [GlobSet(tree.spellings(glob)) for glob in rule.layers]
        self._rank = cache(self._rank_uncached)
        if not rule.layers:
            return
        members = {self._rank(location): location for location in public}
        for rank, glob in enumerate(rule.layers):
            if rank not in members:
                raise InputError(
                    f"the layer '{glob}' of '{rule.name}' has no public file of its own"
                )
        if stray := members.get(_NO_LAYER):
            raise InputError(
                f"{stray.name} is in no layer of '{rule.name}'; move it into one, or add a layer"
            )

    def fix_for(self, includer: Location, included: Location) -> str | None:
        """What to do about an include that points to a later layer, or None if it does not."""
        lower, upper = self._rank(includer), self._rank(included)
        if upper <= lower:
            return None
        who = "a file in no layer" if lower == _NO_LAYER else f"the layer '{self._names[lower]}'"
        return (
            f"{who} may not include the later layer '{self._names[upper]}': remove this include, "
            "and move what is needed from it to an earlier layer"
        )

    def _rank_uncached(self, location: Location) -> int:
        """A file belongs to the first layer that matches it."""
        for name in (location.real_name, location.name):
            for rank, globs in enumerate(self._globs):
                if globs.matches(name):
                    return rank
        return _NO_LAYER
