"""Turn a header's directives into its includes and macros, each with its condition."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

from .conditions import Condition, negate
from .errors import InputError
from .lexer import INCLUDE_KEYWORDS, Directive, directives

MAX_NESTING = 1000

_OPENERS = frozenset({"if", "ifdef", "ifndef"})
_ALTERNATIVES = frozenset({"elif", "elifdef", "elifndef", "else"})
_OBJECT_MACRO = re.compile(r"(\w+)(?![\w(])\s*(.*)", re.DOTALL)
_NOT_DEFINED = re.compile(r"!\s*defined\b[\s(]*(\w+)[\s)]*")
_GUARD_NAME = re.compile(r"_(?:H|HH|HPP|HXX|CUH|INCLUDED)_*$", re.IGNORECASE)


class Include(NamedTuple):
    line: int
    operand: str  # "name", <name> or a macro
    is_next: bool
    condition: Condition | None

    @property
    def names_a_file(self) -> bool:
        return len(self.operand) > 2 and self.operand[0] + self.operand[-1] in ('""', "<>")

    @property
    def is_quoted(self) -> bool:
        return self.operand.startswith('"')

    @property
    def name(self) -> str:
        """The path between the delimiters. A backslash separates folders, as on Windows."""
        return self.operand[1:-1].replace("\\", "/")


class Definition(NamedTuple):
    line: int
    value: str | None  # None for #undef
    condition: Condition | None


@dataclass(slots=True)
class Source:
    includes: list[Include] = field(default_factory=list)
    macros: dict[str, list[Definition]] = field(default_factory=dict)
    has_include_next: bool = False


@dataclass(slots=True)
class _Block:
    """An open #if, in one of its branches."""

    line: int
    is_in_dead_code: bool
    otherwise: Condition | None  # holds when no branch so far was taken
    condition: Condition | None = None
    is_dead: bool = False

    def enter_branch(self, test: str | None) -> None:
        self.is_dead = self.is_in_dead_code or test == "0"
        self.condition = self.otherwise
        if test and not self.is_dead:
            self.condition = Condition(test, self.otherwise)
            self.otherwise = Condition(negate(test), self.otherwise)


def scan(text: str, file: str) -> Source:
    """Collect from every branch but a literal `#if 0`. `file` is used only in error messages."""
    found = [directive for directive in directives(text, file) if directive.keyword != "pragma"]
    guards = _include_guards(found)
    source = Source()
    blocks = [_Block(line=0, is_in_dead_code=False, otherwise=None)]
    for directive in found:
        line, keyword, argument = directive
        block = blocks[-1]
        if keyword in _OPENERS:
            if len(blocks) > MAX_NESTING:
                raise InputError(f"{file}:{line}: #if is nested more than {MAX_NESTING} deep")
            blocks.append(_Block(line, block.is_dead, block.condition))
            blocks[-1].enter_branch(_test_of(directive))
            if directive in guards:
                blocks[-1].condition = block.condition
        elif keyword in _ALTERNATIVES or keyword == "endif":
            if len(blocks) == 1:
                raise InputError(f"{file}:{line}: #{keyword} has no #if")
            if keyword == "endif":
                blocks.pop()
            else:
                block.enter_branch(_test_of(directive))
        elif block.is_dead:
            continue
        elif keyword in INCLUDE_KEYWORDS:
            is_next = keyword == "include_next"
            source.has_include_next |= is_next
            source.includes.append(Include(line, argument, is_next, block.condition))
        elif keyword in ("define", "undef") and (macro := _OBJECT_MACRO.match(argument)):
            value = macro[2] if keyword == "define" else None
            source.macros.setdefault(macro[1], []).append(Definition(line, value, block.condition))
    if len(blocks) > 1:
        raise InputError(f"{file}:{blocks[-1].line}: this #if has no #endif")
    return source


def _test_of(directive: Directive) -> str | None:
    if directive.keyword == "else":
        return None
    expression = " ".join(directive.argument.split())
    if directive.keyword.endswith("ndef"):
        return f"!defined({expression})"
    return f"defined({expression})" if directive.keyword.endswith("def") else expression


def _include_guards(found: list[Directive]) -> set[Directive]:
    """The outermost `#ifndef X` blocks that define X, and span the file or are named as guards."""
    guards = set()
    depth = start = 0
    defined: set[str] = set()
    for index, (_, keyword, argument) in enumerate(found):
        if keyword in _OPENERS:
            if depth == 0:
                start, defined = index, set()
            depth += 1
        elif keyword == "define" and depth == 1:
            defined.update(argument.split()[:1])
        elif keyword == "endif":
            depth -= 1
            test = _NOT_DEFINED.fullmatch(_test_of(found[start]) or "") if depth == 0 else None
            spans_file = start == 0 and index == len(found) - 1
            if test and test[1] in defined and (spans_file or _GUARD_NAME.search(test[1])):
                guards.add(found[start])
    return guards
