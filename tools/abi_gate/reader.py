"""Turns the public headers into a Surface."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from .libclang import FREESTANDING, cindex, evaluate, is_hidden, parse
from .model import (
    GROWABLE,
    MAIN_HEADER,
    NO_ATTRS,
    OPAQUE,
    Declaration,
    Field,
    InputError,
    Kind,
    Surface,
    Version,
)
from .spelling import macro_tokens, spell_macro, spell_type

CursorKind = cindex.CursorKind

# The enumerators that FR_OP and FR_PRIMITIVE declare.
_OP_PREFIX = "FR_ATTRS_SIZE_OF_"
_PRIMITIVE_PREFIX = "FR_IS_PRIMITIVE_"

_PROBE_PREFIX = "abi_gate_probe_"
# A macro that starts with one of these stands for something other than a value.
_NOT_EXPRESSION_STARTS = {
    *("__attribute__", "__declspec", "__cdecl", "__stdcall", "_Pragma", "{"),
    *("extern", "static", "inline", "__inline", "const", "volatile", "restrict", "__restrict"),
    *("struct", "void", "char", "float", "double"),
}


def read_surface(include_dir: Path, target: str) -> Surface:
    """Reads every header under `include_dir`, an absolute path, for a clang target triple."""
    headers = sorted(path.relative_to(include_dir).as_posix() for path in include_dir.rglob("*.h"))
    if MAIN_HEADER not in headers:
        raise InputError(f"{include_dir / MAIN_HEADER} is missing; is --root a Ferrule checkout?")
    reader = _Reader(include_dir, headers, target)
    declarations: dict[tuple[Kind, str], Declaration] = {}
    for each in reader.declarations():
        declarations.setdefault((each.kind, each.name), each)
    version = Version(*(_take_version(declarations, part) for part in ("MAJOR", "MINOR")))
    return Surface(version, tuple(headers), declarations)


def _take_version(declarations: dict[tuple[Kind, str], Declaration], part: str) -> int:
    constant = declarations.pop((Kind.CONSTANT, f"FR_ABI_{part}"), None)
    if constant is None or constant.value is None or constant.value < 0:
        raise InputError(f"the headers must define FR_ABI_{part} as a non-negative integer")
    return constant.value


class _Reader:
    """One translation unit that includes every public header."""

    def __init__(self, include_dir: Path, headers: list[str], target: str) -> None:
        self._include_dir = include_dir
        self._target = target
        self._source = "".join(f"#include <{header}>\n" for header in headers)
        unit = parse(self._source, include_dir, target, macros=True)
        as_c = _layouts(unit.cursor)
        as_cplusplus = _layouts(parse(self._source, include_dir, target, cplusplus=True).cursor)
        for name, layout in as_c.items():
            if differing := sorted(layout ^ as_cplusplus.get(name, set())):
                raise InputError(f"{name}.{differing[0][1]} is laid out differently in C and C++")

        public = {include_dir / header: header for header in headers}
        self._header_of_file: dict[str, str] = {}
        for inclusion in unit.get_includes():
            path = Path(inclusion.include.name).resolve()
            if path in public:
                self._header_of_file[inclusion.include.name] = public[path]
            elif path.parent != FREESTANDING:
                raise InputError(f"{inclusion.source} includes {path}, which is no public header")

        self._cursors = [
            each
            for each in unit.cursor.get_children()
            if each.kind != CursorKind.MACRO_INSTANTIATION and self._header(each)
        ]
        if skipped := sorted(set(headers) - {self._header(each) for each in self._cursors}):
            raise InputError(f"{skipped[0]} declares nothing; does it reuse an include guard?")

    def declarations(self) -> Iterator[Declaration]:
        yield from self._macros()
        code = list(_file_scope(self._cursors))
        enums = [each for each in code if each.kind == CursorKind.ENUM_DECL]
        enumerators = [self._enumerator(each) for enum in enums for each in enum.get_children()]
        yield from enumerators
        # A kernel's signature follows from FR_OP, which is itself recorded.
        kernels = {f"fr_{each.name}_kernel" for each in enumerators if each.kind is Kind.OP}
        for cursor in code:
            if cursor.kind != CursorKind.ENUM_DECL and cursor.spelling not in kernels:
                yield self._declaration(cursor)

    def _header(self, cursor: cindex.Cursor) -> str:
        """The public header that holds a cursor, or "" if none does."""
        file = cursor.location.file
        return self._header_of_file.get(file.name, "") if file else ""

    def _declare(self, kind: Kind, cursor: cindex.Cursor, definition: str = "") -> Declaration:
        line = cursor.location.line
        return Declaration(kind, cursor.spelling, self._header(cursor), definition, line=line)

    def _declaration(self, cursor: cindex.Cursor) -> Declaration:
        match cursor.kind:
            case CursorKind.TYPEDEF_DECL:
                return self._declare(Kind.TYPEDEF, cursor, spell_type(cursor.type))
            case CursorKind.FUNCTION_DECL:
                signature = f"{_linkage(cursor)} {spell_type(cursor.type)}"
                return self._declare(Kind.FUNCTION, cursor, signature)
            case CursorKind.STRUCT_DECL:
                definition = cursor.get_definition()
                if definition is None:
                    return self._declare(Kind.STRUCT, cursor, OPAQUE)
                fields = tuple(_field(each) for each in definition.type.get_fields())
                return replace(self._declare(Kind.STRUCT, definition, GROWABLE), fields=fields)
            case _:
                return self._declare(Kind.UNSUPPORTED, cursor)

    def _enumerator(self, cursor: cindex.Cursor) -> Declaration:
        name, value = cursor.spelling, cursor.enum_value
        if name.startswith(_OP_PREFIX):
            op = self._declare(Kind.OP, cursor, _measured_struct(cursor) if value else NO_ATTRS)
            return replace(op, name=name.removeprefix(_OP_PREFIX), value=value)
        if name.startswith(_PRIMITIVE_PREFIX):
            primitive = self._declare(Kind.PRIMITIVE, cursor)
            return replace(primitive, name=name.removeprefix(_PRIMITIVE_PREFIX))
        return replace(self._declare(Kind.CONSTANT, cursor, str(value)), value=value)

    def _macros(self) -> Iterator[Declaration]:
        """Each macro that is still defined after the last header, evaluated if it has a value.

        libclang evaluates only variables, so a second parse initializes one from each macro.
        """
        cursors = {
            each.spelling: each
            for each in self._cursors
            if each.kind == CursorKind.MACRO_DEFINITION
        }
        tokens = {name: macro_tokens(cursor) for name, cursor in cursors.items()}
        bodies = {name: body for name, (parameters, body) in tokens.items() if parameters is None}
        expressions = {name for name in bodies if _is_expression(name, bodies)}
        probes = "".join(
            f"#ifdef {name}\n"
            f"__extension__ const __auto_type {_PROBE_PREFIX}{name} = "
            f"{name if name in expressions else 0};\n"
            "#endif\n"
            for name in cursors
            if not _is_include_guard(name, bodies)
        )
        unit = parse(self._source + probes, self._include_dir, self._target)
        for probe in unit.cursor.get_children():
            if probe.kind != CursorKind.VAR_DECL or not probe.spelling.startswith(_PROBE_PREFIX):
                continue
            name = probe.spelling.removeprefix(_PROBE_PREFIX)
            value = _value(probe) if name in expressions else None
            if value is None:
                yield self._declare(Kind.MACRO, cursors[name], spell_macro(*tokens[name]))
            elif _has_bare_operator(bodies[name]):
                raise InputError(
                    f"{name} needs parentheses, or its value depends on where it is used"
                )
            else:
                constant = self._declare(Kind.CONSTANT, cursors[name], str(value))
                yield replace(constant, value=value if isinstance(value, int) else None)


def _file_scope(cursors: Iterable[cindex.Cursor]) -> Iterator[cindex.Cursor]:
    """The declarations among `cursors`, and the types inside their structs, which C hoists out."""
    for cursor in cursors:
        if cursor.kind.is_declaration() and cursor.kind != CursorKind.FIELD_DECL:
            yield cursor
        if cursor.kind == CursorKind.STRUCT_DECL:
            yield from _file_scope(cursor.get_children())


def _field(cursor: cindex.Cursor) -> Field:
    width = f" : {cursor.get_bitfield_width()}" if cursor.is_bitfield() else ""
    offset = cursor.get_field_offsetof() // 8
    size = max(cursor.type.get_size(), 0)  # Negative for a flexible array.
    return Field(cursor.spelling, offset, size, spell_type(cursor.type) + width)


def _layouts(root: cindex.Cursor) -> dict[str, set[tuple[int, str, int]]]:
    """The offset, name and size of the fields of each named struct."""
    return {
        each.spelling: {(f.offset, f.name, f.size) for f in map(_field, each.type.get_fields())}
        for each in root.walk_preorder()
        if each.kind == CursorKind.STRUCT_DECL
        and each.is_definition()
        and each.spelling.isidentifier()
    }


def _linkage(function: cindex.Cursor) -> str:
    if function.linkage == cindex.LinkageKind.INTERNAL:
        return "static"
    return "hidden" if is_hidden(function) else "extern"


def _measured_struct(enumerator: cindex.Cursor) -> str:
    """The struct that an op's size macro measures, or "" if the size is a bare number."""
    for node in enumerator.walk_preorder():
        if node.kind == CursorKind.TYPE_REF:
            named = node.type.get_canonical().get_declaration()
            if named.kind == CursorKind.STRUCT_DECL:
                return str(named.spelling)
    return ""


def _has_bare_operator(body: list[str]) -> bool:
    """Whether a binary operator stands outside all parentheses."""
    depth = 0
    for position, token in enumerate(body):
        depth += (token == "(") - (token == ")")
        if position > 0 and depth == 0 and token[0] in "+-*/%<>&|^?=!":
            return True
    return False


def _is_include_guard(name: str, bodies: dict[str, list[str]]) -> bool:
    return name.endswith(("_H", "_H_")) and bodies.get(name) == []


def _is_expression(word: str, bodies: dict[str, list[str]]) -> bool:
    """Whether the expansion of `word` starts as an expression does."""
    if word not in bodies:
        is_type = word.startswith("Fr") or word.endswith("_t")
        return not is_type and word not in _NOT_EXPRESSION_STARTS
    others = {name: body for name, body in bodies.items() if name != word}
    return bool(bodies[word]) and _is_expression(bodies[word][0], others)


def _value(probe: cindex.Cursor) -> int | float | str | None:
    """The number, or the quoted string, that initializes a variable."""
    number = evaluate(probe)
    if number is not None:
        return number
    node = probe
    while node.kind in (CursorKind.VAR_DECL, CursorKind.UNEXPOSED_EXPR, CursorKind.PAREN_EXPR):
        children = list(node.get_children())
        if len(children) != 1:
            return None
        node = children[0]
    return str(node.spelling) if node.kind == CursorKind.STRING_LITERAL else None
