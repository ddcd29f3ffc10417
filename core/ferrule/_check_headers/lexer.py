"""Find the preprocessor directives in C or C++ text, as translation phases 2 and 3 do."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from itertools import accumulate
from typing import NamedTuple

from .errors import InputError

INCLUDE_KEYWORDS = frozenset({"include", "include_next", "import"})

_SPLICE = re.compile(r"\\[ \t\f\v]*\n")
_BLOCK_COMMENT = r"/\*[^*]*\*+(?:[^/*][^*]*\*+)*/"
_COMMENT = rf"//[^\n]*|{_BLOCK_COMMENT}"
_BLANKS = rf"[ \t\f\v]*(?:{_BLOCK_COMMENT}[ \t\f\v]*)*"
# As in GCC, a quote that is never closed ends with its line.
_LITERAL = r"""
    "(?: (?<=R")(?<![\w$'"]R") | (?<=[uUL]R")(?<![\w$'"].R") | (?<=u8R")(?<![\w$'"]u8R") )
        (?P<delimiter>[^\s()\\]{0,16}) \( (?s:.*?) (?: \)(?P=delimiter)" | (?P<open_string>\Z) )
  | "[^"\\\n]*(?:\\.[^"\\\n]*)*"?
  | '(?<=[0-9a-fA-F]')(?=[0-9a-fA-F][^'])   # a digit separator, as in 1'000
  | '[^'\\\n]*(?:\\.[^'\\\n]*)*'?
"""
_OPAQUE = rf"{_COMMENT} | /\*(?P<open_comment>) | {_LITERAL}"
_DIRECTIVE_START = rf"\n{_BLANKS}(?P<hash>\#|%:){_BLANKS}(?P<keyword>\w*)"
_IN_CODE = re.compile(rf"{_OPAQUE} | {_DIRECTIVE_START}", re.VERBOSE)
_IN_DIRECTIVE = re.compile(rf"{_OPAQUE} | \n", re.VERBOSE)
_HEADER_NAME = re.compile(rf'{_BLANKS}(<[^>\n]*>|"[^"\n]*")')


class Directive(NamedTuple):
    line: int
    keyword: str
    argument: str  # Without comments. For an include of a file, only "name" or <name>.


def directives(text: str, file: str) -> Iterator[Directive]:
    """Yield the directives in order. `file` is used only in error messages."""
    pieces = _SPLICE.split(f"\n{text}\n".replace("\0", " "))  # Compilers take NUL for a blank.
    text = "".join(pieces)
    lines = _LineCounter(text, splices=list(accumulate(map(len, pieces[:-1]))))

    def next_token(pattern: re.Pattern[str], position: int) -> re.Match[str] | None:
        token = pattern.search(text, position)
        if token and token.lastgroup in ("open_comment", "open_string"):
            what = "comment" if token.lastgroup == "open_comment" else "raw string"
            raise InputError(f"{file}:{lines.at(token.start())}: this {what} is never closed")
        return token

    def rest_of_line(position: int) -> tuple[str, int]:
        parts = []
        while token := next_token(_IN_DIRECTIVE, position):
            parts.append(text[position : token.start()])
            if token[0] == "\n":
                return "".join(parts).strip(), token.start()
            parts.append(" " if token[0].startswith("/") else token[0])
            position = token.end()
        return ("".join(parts) + text[position:]).strip(), len(text)

    position = 0
    last_start = max(text.rfind("#"), text.rfind("%:"))
    while position <= last_start and (token := next_token(_IN_CODE, position)):
        position = token.end()
        if keyword := token["keyword"]:
            line = lines.at(token.start("hash"))
            # A header name is one token: neither // nor a backslash means anything in it.
            if keyword in INCLUDE_KEYWORDS and (name := _HEADER_NAME.match(text, position)):
                argument, position = name[1], name.end()
            else:
                argument, position = rest_of_line(position)
            yield Directive(line, keyword, argument)


class _LineCounter:
    """Maps offsets in the spliced text, asked for in rising order, to lines of the file."""

    def __init__(self, text: str, splices: list[int]) -> None:
        self._text = text
        self._splices = splices
        self._offset = 0
        self._line_feeds = 0

    def at(self, offset: int) -> int:
        self._line_feeds += self._text.count("\n", self._offset, offset)
        self._offset = offset
        return self._line_feeds + bisect_right(self._splices, offset)
