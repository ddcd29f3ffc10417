"""What the gate knows about a set of headers, whether just parsed or loaded from a snapshot."""

from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

MAIN_HEADER = "ferrule/extension.h"

# Fixed `definition` values: an incomplete struct, a struct with fields, an op with no attributes.
OPAQUE = "opaque"
GROWABLE = "growable"
NO_ATTRS = "no attributes"


class InputError(Exception):
    """The headers or the snapshots cannot be read, so there is no verdict."""


class Kind(StrEnum):
    CONSTANT = "constant"
    MACRO = "macro"
    TYPEDEF = "typedef"
    STRUCT = "struct"
    FUNCTION = "function"
    OP = "op"
    PRIMITIVE = "primitive"
    UNSUPPORTED = "declaration"  # Anything else. The rules refuse it, so no snapshot has one.


class Version(NamedTuple):
    major: int
    minor: int

    def __str__(self) -> str:
        return f"{self.major}.{self.minor}"


@dataclass(frozen=True)
class Field:
    """A member of a struct. The offset and the size are in bytes."""

    name: str
    offset: int
    size: int
    type: str

    @property
    def end(self) -> int:
        return self.offset + self.size


@dataclass(frozen=True)
class Declaration:
    """One name that a header declares.

    `definition` is canonical: two spellings with one meaning give the same text. It is the value
    of a constant, the tokens of a macro, the type of a typedef or a function, or the name of an
    op's attribute struct. `line` and `value` serve messages and rules, and are not in snapshots.
    """

    kind: Kind
    name: str
    header: str
    definition: str = ""
    fields: tuple[Field, ...] = ()
    line: int = 0
    value: int | None = None  # An integer constant's value, or an op's attribute size.

    def __str__(self) -> str:
        return f"{self.kind} {self.name}"

    def finding(self, message: str) -> "Finding":
        return Finding(self.header, self.line, message)


@dataclass(frozen=True)
class Finding:
    """One reason to fail. `line` is 0 when the subject is a whole header or is gone."""

    header: str
    line: int
    message: str


@dataclass(frozen=True)
class Surface:
    """The public headers as one target sees them. Paths are relative to the include directory."""

    version: Version
    headers: tuple[str, ...]
    declarations: dict[tuple[Kind, str], Declaration]

    def all(self, kind: Kind) -> list[Declaration]:
        return [each for each in self.declarations.values() if each.kind is kind]

    def find(self, kind: Kind, name: str) -> Declaration | None:
        return self.declarations.get((kind, name))

    def size_macro(self, struct: Declaration) -> Declaration | None:
        """FR_FILL_ATTRS_SIZE for FrFillAttrs, wherever the author put the underscores."""
        wanted = f"{struct.name}SIZE".upper().replace("_", "")
        constants = self.all(Kind.CONSTANT)
        return next((each for each in constants if each.name.replace("_", "") == wanted), None)
