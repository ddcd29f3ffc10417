"""What a check finds."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from .conditions import Condition


class Kind(StrEnum):
    """The values are part of the baseline format."""

    LEAK = "leaking-header"
    INTERNAL = "internal-include"
    UNSHIPPED = "unshipped-include"
    UNRESOLVED = "unresolved-include"
    COMPILE = "compile-failure"


class WarningKind(StrEnum):
    """The values are part of the JSON report."""

    UNMATCHED_GLOB = "unmatched-glob"
    SHALLOW_GLOB = "shallow-glob"
    LINK_TO_INTERNAL = "link-to-internal"
    OFF_SEARCH_PATH = "off-search-path"
    IGNORED_TABLE = "ignored-table"


@dataclass(frozen=True)
class BlindSpot:
    """A reason to doubt a pass. It is reported as a warning, or with `strict` as an error."""

    kind: WarningKind
    message: str
    fix: str
    glob: str | None = None
    suggestions: list[str] = field(default_factory=list)  # the globs that were probably meant
    file: str | None = None  # None if the cause is in the rules
    line: int | None = None


class Step(NamedTuple):
    """One include directive."""

    file: str
    line: int
    condition: Condition | None


class Offence(NamedTuple):
    """An include that breaks the rule: the line that has to change."""

    kind: Kind
    step: Step
    target: str  # a path from the root if there is one, and otherwise the operand as written
    fix: str


class Chain(NamedTuple):
    """The includes that lead from a public header to an offence, which is the last step."""

    offence: Offence
    steps: list[Step]
    omitted: int  # how many steps are left out after the first

    @property
    def header(self) -> str:
        return self.steps[0].file


class CompileFailure(NamedTuple):
    header: str
    output: str


@dataclass
class RuleResult:
    """The findings of one rule that the baseline does not suppress."""

    rule: str
    public_headers: int
    files_read: int
    covers_sources: bool  # whether source files are among its "public headers"
    leaks: list[Chain] = field(default_factory=list)  # one for each leaking public header
    offences: list[Chain] = field(default_factory=list)  # one for each offending include
    compile_failures: list[CompileFailure] = field(default_factory=list)
    warnings: list[BlindSpot] = field(default_factory=list)

    @property
    def passed(self) -> bool:
        return not (self.leaks or self.offences or self.compile_failures)
