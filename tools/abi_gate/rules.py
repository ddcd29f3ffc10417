"""The ABI rules that the current headers must follow, whatever the snapshots say."""

import re
from collections.abc import Iterator
from pathlib import Path

from .model import GROWABLE, MAIN_HEADER, NO_ATTRS, Declaration, Finding, Kind, Surface

_MAX_MAIN_HEADER_LINES = 500
_ENTRY_POINT = "ferrule_plugin_init"
_PREFIXES = {
    Kind.CONSTANT: "FR_",
    Kind.MACRO: "FR_",
    Kind.TYPEDEF: "Fr",
    Kind.STRUCT: "Fr",
    Kind.FUNCTION: "fr_",
}

# Patterns over canonical types, which also match inside pointers and signatures.
_STRUCT_BY_VALUE = r"\bstruct \w+(?![\w*])"
_FORBIDDEN_IN_FIELDS = {
    r" : \d+$": "is a bit-field; use a fixed-width integer and flag constants",
    r"\benum\b": "uses an enum; use a fixed-width integer and constants",
    r"\b_Bool\b": "uses bool; use a fixed-width integer",
    r"\bunion\b": "uses a union; give each member a field of its own",
    r"\[\]$": "is a flexible array, which nothing can follow; use a pointer",
    r"\b(short|int|long|signed|unsigned|size_t|ptrdiff_t|u?intptr_t)\b|\bchar\b(?![*\[])": (
        "uses a type whose width or sign depends on the platform; use a fixed-width one"
    ),
    _STRUCT_BY_VALUE: "holds a struct by value, which stops that struct growing; use a pointer",
}


def broken_rules(surface: Surface, include_dir: Path) -> Iterator[Finding]:
    length = len((include_dir / MAIN_HEADER).read_bytes().splitlines())
    if length > _MAX_MAIN_HEADER_LINES:
        message = f"has {length} lines, and the limit is {_MAX_MAIN_HEADER_LINES}"
        yield Finding(MAIN_HEADER, 0, f"{message}; move optional parts into an extension")
    for declaration in surface.declarations.values():
        yield from map(declaration.finding, _problems(declaration, surface))


def _problems(declaration: Declaration, surface: Surface) -> Iterator[str]:
    prefix = _PREFIXES.get(declaration.kind, "")
    if not declaration.name.startswith(prefix) and declaration.name != _ENTRY_POINT:
        yield f"{declaration} lacks the prefix {prefix}"
    match declaration.kind:
        case Kind.STRUCT if declaration.definition == GROWABLE:
            yield from _growth_problems(declaration, surface)
            yield from _field_problems(declaration)
        case Kind.FUNCTION if _passes_struct_by_value(declaration):
            yield f"{declaration} passes a struct by value; use a pointer"
        case Kind.OP if declaration.definition != NO_ATTRS:
            yield from _attribute_problems(declaration, surface)
        case Kind.UNSUPPORTED:
            yield f"{declaration} is not a struct, typedef, function or constant"


def _passes_struct_by_value(function: Declaration) -> bool:
    """A static helper may: it is compiled into its caller, and crosses no boundary."""
    is_helper = function.definition.startswith("static ")
    return not is_helper and re.search(_STRUCT_BY_VALUE, function.definition) is not None


def _growth_problems(struct: Declaration, surface: Surface) -> Iterator[str]:
    first, last = struct.fields[0], struct.fields[-1]
    if (first.name, first.type) != ("struct_size", "uint32_t"):
        yield f"{struct} must start with `uint32_t struct_size`, not `{first.type} {first.name}`"
    size_macro = surface.size_macro(struct)
    right_size = f"FR_SIZE_THROUGH({struct.name}, {last.name})"
    if size_macro is None:
        name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", struct.name).upper()
        yield f"{struct} has no size macro; define {name}_SIZE as {right_size}"
    elif size_macro.value != last.end:
        yield (
            f"{size_macro.name} is {size_macro.definition}, but the last field, "
            f"{struct.name}.{last.name}, ends at {last.end}; define it as {right_size}"
        )


def _field_problems(struct: Declaration) -> Iterator[str]:
    for field in struct.fields:
        for pattern, problem in _FORBIDDEN_IN_FIELDS.items():
            if re.search(pattern, field.type):
                yield f"{struct.name}.{field.name} (`{field.type}`) {problem}"


def _attribute_problems(op: Declaration, surface: Surface) -> Iterator[str]:
    attrs = surface.find(Kind.STRUCT, op.definition)
    if attrs is None or not attrs.fields or op.value != attrs.fields[-1].end:
        yield f"{op} must give FR_NO_ATTRS or the size macro of its attribute struct"
        return
    size = attrs.fields[-1].end
    limit = surface.find(Kind.CONSTANT, "FR_MAX_ATTRS_SIZE")
    if limit is None or limit.value is None:
        yield f"{op} has attributes, but FR_MAX_ATTRS_SIZE is not defined as an integer"
    elif size > limit.value:
        yield f"{op}: {attrs.name} takes {size} bytes, and FR_MAX_ATTRS_SIZE is {limit.value}"
