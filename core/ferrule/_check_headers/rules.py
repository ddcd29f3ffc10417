"""Named rules, and the TOML table that holds them."""

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .errors import InputError
from .files import read_text

_TABLE = "tool.check-headers"
_STRING, _STRINGS, _TABLES = "a string", "a list of strings", "a list of tables"
_CONFIG_KEYS = {"rules": _TABLES, "baseline": _STRING}
_RULE_KEYS = {
    "name": _STRING,
    "public": _STRINGS,
    "internal": _STRINGS,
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
    include_dirs: list[str] = field(default_factory=list)
    allow: list[str] | None = None
    shipped: list[str] | None = None
    compile_commands: str | None = None
    compiler: str | None = None


@dataclass(frozen=True)
class Config:
    rules: list[Rule]
    baseline: str | None = None


def load_config(path: Path) -> Config:
    try:
        tools = tomllib.loads(read_text(path)).get("tool")
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}") from error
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
    return Config(list(rules.values()), table.get("baseline"))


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
    if description == _STRING:
        return _is_text(value)
    return isinstance(value, list) and all(
        _is_text(item) if description == _STRINGS else isinstance(item, dict) for item in value
    )


def _is_text(value: object) -> bool:
    return isinstance(value, str) and "\0" not in value
