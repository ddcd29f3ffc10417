"""Which cases a run includes."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from ferrule._conform.case import subject_of


class Selection(NamedTuple):
    """A case must be about one of the ops, if any are given, and match one of the patterns."""

    ops: Sequence[str] = ()
    patterns: Sequence[str] = ()

    def includes(self, case_id: str) -> bool:
        if self.ops and subject_of(case_id).partition("/")[2] not in self.ops:
            return False
        globs = [
            glob for pattern in self.patterns for glob in (pattern, f"{pattern.rstrip('/')}/*")
        ]
        return not globs or any(fnmatchcase(case_id, glob) for glob in globs)

    def unmatched(self, case_ids: Sequence[str]) -> list[str]:
        """Return each op and pattern that selects nothing, as the user's option."""
        parts = {f"--op {op}": self._replace(ops=[op]) for op in self.ops}
        parts |= {f"--only {p!r}": self._replace(patterns=[p]) for p in self.patterns}
        return [option for option, part in parts.items() if not any(map(part.includes, case_ids))]
