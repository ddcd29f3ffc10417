"""The condition under which a line of a header is compiled."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

MAX_TERMS_SHOWN = 64

_ATOM = re.compile(r"!?\s*(?:defined\s+\w+|\w+(?:\s*\([^()]*\))?)")


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Condition:
    """`outer && term`. Branches share their outer part, so deep nesting takes linear space."""

    term: str
    outer: "Condition | None"

    def outwards(self) -> Iterator["Condition"]:
        condition: Condition | None = self
        while condition:
            yield condition
            condition = condition.outer

    def __str__(self) -> str:
        terms = [condition.term for condition in islice(self.outwards(), MAX_TERMS_SHOWN + 1)]
        if len(terms) > MAX_TERMS_SHOWN:
            terms[-1] = "..."
        terms = list(dict.fromkeys(reversed(terms)))
        if len(terms) == 1:
            return self.term
        return " && ".join(f"({term})" if "||" in term or "?" in term else term for term in terms)


def negate(term: str) -> str:
    if not _ATOM.fullmatch(term):
        return f"!({term})"
    return term[1:].lstrip() if term.startswith("!") else f"!{term}"


def implies(inner: Condition | None, outer: Condition | None) -> bool:
    """Whether the branch `inner` lies within the branch `outer`. None is the whole file."""
    return outer is None or (inner is not None and outer in inner.outwards())


def both(first: Condition | None, second: Condition | None) -> Condition | None:
    if implies(first, second):
        return first
    return second if implies(second, first) else Condition(str(second), first)
