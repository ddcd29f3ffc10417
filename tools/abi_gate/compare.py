"""Checks that the current headers are backward compatible with a snapshot's surface."""

from collections.abc import Iterator

from .model import GROWABLE, MAIN_HEADER, Declaration, Field, Finding, Kind, Surface


def incompatibilities(old: Surface, new: Surface) -> Iterator[Finding]:
    if new.version.major != old.version.major:
        yield Finding(MAIN_HEADER, 0, f"FR_ABI_MAJOR changed to {new.version.major}")
    elif new.version.minor < old.version.minor:
        yield Finding(MAIN_HEADER, 0, f"FR_ABI_MINOR was lowered to {new.version.minor}")
    yield from _breaks(old, new)
    if new.version.minor <= old.version.minor:
        yield from _additions(old, new)


def _breaks(old: Surface, new: Surface) -> Iterator[Finding]:
    """Breaking changes, which fail whatever the version."""
    for header in old.headers:
        if header not in new.headers:
            yield Finding(header, 0, "the header was removed")
    # A size macro follows its struct: the fields are compared, and the rules tie it to the last.
    size_macros = [old.size_macro(struct) for struct in old.all(Kind.STRUCT)]
    for key, before in old.declarations.items():
        after = new.declarations.get(key)
        if after is None:
            yield before.finding(f"{before} was removed")
            continue
        if after.header != before.header:
            yield after.finding(f"{after} moved here from {before.header}")
        if after.definition != before.definition and before not in size_macros:
            yield after.finding(
                f"{after} changed from `{before.definition}` to `{after.definition}`"
            )
        elif after.definition == GROWABLE:
            yield from map(after.finding, _field_breaks(before, after))
    for primitive in new.all(Kind.PRIMITIVE):
        if old.find(Kind.PRIMITIVE, primitive.name) is None:
            yield primitive.finding(f"{primitive} was added, but that list never grows; use FR_OP")


def _field_breaks(before: Declaration, after: Declaration) -> list[str]:
    old_fields = {field.name: field for field in before.fields}
    new_fields = {field.name: field for field in after.fields}
    kept = [(old, new_fields[old.name]) for old in before.fields if old.name in new_fields]
    last_kept_offset = max((new.offset for _, new in kept), default=0)
    added = {field.offset: field for field in _added_fields(before, after)}

    problems = []
    for name, old in old_fields.items():
        if name not in new_fields:
            successor = added.pop(old.offset, None)
            fate = f"renamed to or replaced by {successor.name}" if successor else "removed"
            problems.append(f"{name} was {fate}")
    problems += [
        f"{field.name} was inserted at offset {field.offset}; add fields only at the end"
        for field in added.values()
        if field.offset < last_kept_offset
    ]
    problems += [
        f"{old.name} changed from {_describe(old)} to {_describe(new)}"
        for old, new in kept
        if (old.type, old.size) != (new.type, new.size)
    ]
    # Any of the above shifts every later field, and listing those would bury the cause.
    problems = problems or [
        f"{old.name} moved from offset {old.offset} to {new.offset}"
        for old, new in kept
        if old.offset != new.offset
    ]
    return [f"{after.name}.{problem}" for problem in problems]


def _describe(field: Field) -> str:
    return f"`{field.type}` ({field.size} bytes)"


def _added_fields(before: Declaration, after: Declaration) -> list[Field]:
    old_names = {field.name for field in before.fields}
    return [field for field in after.fields if field.name not in old_names]


def _additions(old: Surface, new: Surface) -> Iterator[Finding]:
    """The changes that need a higher minor version."""
    unversioned = "was added without raising FR_ABI_MINOR"
    for header in new.headers:
        if header not in old.headers:
            yield Finding(header, 0, f"the header {unversioned}")
    for key, after in new.declarations.items():
        before = old.declarations.get(key)
        if before is None:
            if after.kind is not Kind.PRIMITIVE:
                yield after.finding(f"{after} {unversioned}")
        elif not _field_breaks(before, after):
            for field in _added_fields(before, after):
                yield after.finding(f"{after.name}.{field.name} {unversioned}")
