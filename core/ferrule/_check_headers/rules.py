"""Named rules, and the TOML table that holds them."""

import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from .errors import InputError
from .files import read_text
from .findings import BlindSpot, WarningKind

_TABLE = "tool.check-headers"
_STRING, _STRINGS, _TABLES = "a string", "a list of strings", "a list of tables"
_BOOLEAN = "true or false"
_CONFIG_KEYS = {"rules": _TABLES, "baseline": _STRING, "strict": _BOOLEAN}
_RULE_KEYS = {
    "name": _STRING,
    "public": _STRINGS,
    "internal": _STRINGS,
    "forbid": _STRINGS,
    "layers": _STRINGS,
    "include-dirs": _STRINGS,
    "allow": _STRINGS,
    "shipped": _STRINGS,
    "compile-commands": _STRING,
    "compiler": _STRING,
}


@dataclass(frozen=True)
class Rule:
    """Paths and globs are relative to the root. For `allow` and `shipped`, None is not []."""

    name: str
    public: list[str]
    internal: list[str] = field(default_factory=list)
    forbid: list[str] = field(default_factory=list)
    layers: list[str] = field(default_factory=list)
    include_dirs: list[str] = field(default_factory=list)
    allow: list[str] | None = None
    shipped: list[str] | None = None
    compile_commands: str | None = None
    compiler: str | None = None


@dataclass(frozen=True)
class Config:
    rules: list[Rule]
    baseline: str | None = None
    strict: bool = False
    warnings: list[BlindSpot] = field(default_factory=list)


def load_config(path: Path) -> Config:
    try:
        document = tomllib.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}") from error
    tools = document.get("tool")
    table = tools.get("check-headers") if isinstance(tools, dict) else None
    if isinstance(table, dict):
        _check_keys(table, _CONFIG_KEYS, f"{path}: [{_TABLE}]")
    if not isinstance(table, dict) or not table.get("rules"):
        raise InputError(f"{path} has no [[{_TABLE}.rules]]; add one, or pass --public")

    rules: dict[str, Rule] = {}
    for number, entry in enumerate(table["rules"], start=1):
        rule = _parse_rule(entry, f"{path}: rule {number}")
        if rules.setdefault(rule.name, rule) is not rule:
            raise InputError(f"{path}: two rules are named '{rule.name}'")
    ignored = list(_misspelled_tables(document))
    return Config(list(rules.values()), table.get("baseline"), table.get("strict", False), ignored)


def _misspelled_tables(document: Mapping[str, object]) -> Iterator[BlindSpot]:
    """The rules under a name such as `tool.check_headers` would be lost without a word."""
    names = [*document]
    for outer, table in document.items():
        names += [f"{outer}.{inner}" for inner in table] if isinstance(table, dict) else []
    for name in names:
        leaf = name.rpartition(".")[2].lower()
        if name != _TABLE and get_close_matches(leaf, ["check-headers"], cutoff=0.85):
            message = f"the table [{name}] is not read"
            yield BlindSpot(WarningKind.IGNORED_TABLE, message, f"did you mean [{_TABLE}]?")


def _parse_rule(entry: Mapping[str, Any], where: str) -> Rule:
    _check_keys(entry, _RULE_KEYS, where)
    for key in ("name", "public"):
        if not entry.get(key):
            raise InputError(f"{where}: '{key}' is required and cannot be empty")
    return Rule(**{key.replace("-", "_"): value for key, value in entry.items()})


def _check_keys(table: Mapping[str, object], expected: Mapping[str, str], where: str) -> None:
    for key, value in table.items():
        if key not in expected:
            raise InputError(f"{where}: unknown key '{key}'; the keys are {', '.join(expected)}")
        if not _has_type(value, expected[key]):
            raise InputError(f"{where}: '{key}' must be {expected[key]}, not {value!r}")


def _has_type(value: object, description: str) -> bool:
    if description == _BOOLEAN:
        return isinstance(value, bool)
    if description == _STRING:
        return _is_text(value)
    return isinstance(value, list) and all(
        _is_text(item) if description == _STRINGS else isinstance(item, dict) for item in value
    )


def _is_text(value: object) -> bool:
    return isinstance(value, str) and "\0" not in value
