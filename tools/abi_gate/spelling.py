"""Canonical text for types and macros, which changes only when their meaning does."""

from .libclang import FREESTANDING, calling_convention, cindex

TypeKind = cindex.TypeKind


def spell_type(
    type_: cindex.Type, declarator: str = "", qualifiers: frozenset[str] = frozenset()
) -> str:
    """A type in C syntax, with the project's typedefs expanded and no parameter names.

    Unlike clang's canonical types it keeps the standard typedefs, since int64_t is `long` on one
    target and `long long` on the next. `declarator` and `qualifiers` are what the enclosing types
    contribute: C writes a type from the inside out.
    """
    qualifiers |= _qualifiers(type_)
    match type_.kind:
        case TypeKind.ELABORATED:
            return spell_type(type_.get_named_type(), declarator, qualifiers)
        case TypeKind.TYPEDEF if not _is_standard(type_):
            underlying = type_.get_declaration().underlying_typedef_type
            return spell_type(underlying, declarator, qualifiers)
        case TypeKind.POINTER:
            pointer = " ".join(["*", *sorted(qualifiers)]) + declarator
            needs_parentheses = type_.get_pointee().get_canonical().kind in (
                TypeKind.FUNCTIONPROTO,
                TypeKind.CONSTANTARRAY,
            )
            return spell_type(
                type_.get_pointee(), f" ({pointer})" if needs_parentheses else pointer
            )
        case TypeKind.CONSTANTARRAY:
            return spell_type(
                type_.element_type, f"{declarator}[{type_.element_count}]", qualifiers
            )
        case TypeKind.INCOMPLETEARRAY:
            return spell_type(type_.element_type, f"{declarator}[]", qualifiers)
        case TypeKind.FUNCTIONPROTO:
            return spell_type(type_.get_result(), declarator + _spell_parameters(type_))
        case _:
            return " ".join([*sorted(qualifiers), _name(type_)]) + declarator


def macro_tokens(macro: cindex.Cursor) -> tuple[list[str] | None, list[str]]:
    """A macro's parameters (None if it is object-like) and its body, without comments."""
    name, *tokens = (each for each in macro.get_tokens() if each.kind != cindex.TokenKind.COMMENT)
    # A token at the very start of a continued line includes the splice before it.
    words = [each.spelling.replace("\\\r\n", "").replace("\\\n", "") for each in tokens]
    if words[:1] != ["("] or tokens[0].extent.start.offset != name.extent.end.offset:
        return None, words
    close = words.index(")")
    return [word for word in words[1:close] if word != ","], words[close + 1 :]


def spell_macro(parameters: list[str] | None, body: list[str]) -> str:
    """A macro's tokens, with its parameters numbered so that their names do not matter."""
    if parameters is None:
        return " ".join(body)
    numbers = {name: f"${n}" for n, name in enumerate(parameters, 1) if name != "..."}
    head = ", ".join(numbers.get(name, name) for name in parameters)
    return " ".join([f"({head}) ->", *(numbers.get(word, word) for word in body)])


def _qualifiers(type_: cindex.Type) -> frozenset[str]:
    present = {
        "const": type_.is_const_qualified(),
        "restrict": type_.is_restrict_qualified(),
        "volatile": type_.is_volatile_qualified(),
    }
    return frozenset(name for name, is_present in present.items() if is_present)


def _is_standard(typedef: cindex.Type) -> bool:
    file = typedef.get_declaration().location.file
    return file is None or file.name.startswith(str(FREESTANDING))


def _spell_parameters(function: cindex.Type) -> str:
    parameters = [spell_type(each) for each in function.argument_types()]
    if function.is_function_variadic():
        parameters.append("...")
    convention = calling_convention(function)
    suffix = "" if convention is None else f" convention({convention})"
    return f"({', '.join(parameters) or 'void'}){suffix}"


def _name(type_: cindex.Type) -> str:
    """The name of a type that is built from no other, without its qualifiers."""
    if type_.kind == TypeKind.TYPEDEF:
        return str(type_.get_typedef_name())
    if type_.kind in (TypeKind.RECORD, TypeKind.ENUM):
        tag = type_.get_declaration()
        keyword = tag.kind.name.removesuffix("_DECL").lower()
        return f"{keyword} {'unnamed' if tag.is_anonymous() else tag.spelling}"
    words = type_.get_canonical().spelling.split()
    return " ".join(word for word in words if word not in ("const", "volatile"))
