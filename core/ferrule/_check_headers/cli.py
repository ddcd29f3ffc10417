"""The command line."""

import argparse
import os
import sys
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import TextIO

from .baseline import Baseline
from .check import check
from .errors import InputError
from .reports import FORMATS, Report, printable
from .rules import Config, Rule, load_config
from .tree import Tree

EXIT_PASSED, EXIT_FINDINGS, EXIT_USAGE = 0, 1, 2

_DEFAULT_CONFIG = "pyproject.toml"


def main(argv: list[str] | None = None, prog: str | None = None) -> int:
    """Run the checker and return its exit code: 0 if all is well, 1 on findings, 2 on bad input."""
    parser = _parser(prog)
    try:
        arguments = parser.parse_args(argv)
    except SystemExit as stop:
        return EXIT_USAGE if stop.code else EXIT_PASSED
    try:
        report = _run(arguments)
    except (InputError, OSError) as error:
        _write([printable(f"{parser.prog}: error: {error}")], sys.stderr)
        return EXIT_USAGE
    _write(FORMATS[arguments.format](report), sys.stdout)
    return EXIT_PASSED if report.passed else EXIT_FINDINGS


def _parser(prog: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog=prog,
        allow_abbrev=False,  # A later flag could make a script's abbreviation ambiguous.
        description="Check that public C and C++ headers reach nothing internal, in any #if "
        "branch. Without --public, the rules come from [[tool.check-headers.rules]] in "
        "pyproject.toml. All paths and globs are relative to the root.",
        epilog="Exit codes: 0 all is well, 1 findings, 2 wrong usage or unreadable input.",
    )
    add = parser.add_argument
    add("--root", default=".", metavar="DIR", help="the project's folder (default: this one)")
    add("--config", metavar="FILE", help="read the rules from this TOML file")
    add("--format", choices=FORMATS, default="text", help="how to report (default: text)")
    add("--strict", action="store_true", help="fail on warnings, such as a glob with no match")
    add("--baseline", metavar="FILE", help="excuse the findings that this file lists")
    add(
        "--update-baseline",
        action="store_true",
        help="create the baseline, or remove its stale entries; never add to it",
    )

    add = parser.add_argument_group(
        "one rule with no file (each flag can be repeated)"
    ).add_argument
    for flag, meaning in (
        ("--public", "headers that users include"),
        ("--internal", "files that no public header may reach"),
        ("--forbid", "includes that no public header may reach, as written; need not exist"),
        ("--allow", "the only includes from outside the project; @std is the standard libraries"),
        ("--shipped", "files that users get besides the public headers"),
    ):
        add(flag, action="append", metavar="GLOB", help=meaning)

    add = parser.add_argument_group("for every rule").add_argument
    add("-I", dest="include_dirs", action="append", default=[], metavar="DIR", help="search here")
    add("--compile-commands", metavar="FILE", help="take include paths from this database")
    add("--compiler", metavar="COMMAND", help="also compile each public header alone")
    return parser


def _run(arguments: argparse.Namespace) -> Report:
    root = os.path.realpath(arguments.root)
    if not Path(root).is_dir():
        raise InputError(f"the root '{arguments.root}' is not a folder")
    config = _config(arguments, root)
    baseline_name = arguments.baseline or config.baseline or None
    if baseline_name is None and arguments.update_baseline:
        raise InputError("--update-baseline needs --baseline, or 'baseline' in the configuration")
    baseline_path = Path(root, baseline_name or "")
    if baseline_name is None:
        baseline = Baseline()
    elif arguments.update_baseline and not baseline_path.exists():
        baseline = Baseline(suppresses_all=True)
    else:
        baseline = Baseline.load(baseline_path)

    tree = Tree(root)
    results = [check(_with_flags(rule, arguments), tree, baseline) for rule in config.rules]
    if arguments.update_baseline:
        baseline.save_without_stale(baseline_path)
    return Report(
        root=root,
        rules_file=None if arguments.public else arguments.config or _DEFAULT_CONFIG,
        results=results,
        config_warnings=config.warnings,
        strict=arguments.strict or config.strict,
        baseline=baseline_name,
        baselined=len(baseline.used),
        stale=baseline.stale(),
    )


def _config(arguments: argparse.Namespace, root: str) -> Config:
    if arguments.public:
        if arguments.config:
            raise InputError("--public gives a rule of its own, so it cannot go with --config")
        rule = Rule(
            name="command line",
            public=arguments.public,
            internal=arguments.internal or [],
            forbid=arguments.forbid or [],
            allow=arguments.allow,
            shipped=arguments.shipped,
        )
        return Config([rule])
    if arguments.internal or arguments.forbid or arguments.allow or arguments.shipped:
        raise InputError("--internal, --forbid, --allow and --shipped need --public")
    path = Path(root, arguments.config or _DEFAULT_CONFIG)
    if not arguments.config and not path.exists():
        raise InputError(f"there are no rules: {path} does not exist; pass --public or --config")
    return load_config(path)


def _with_flags(rule: Rule, arguments: argparse.Namespace) -> Rule:
    overrides = {
        name: value
        for name in ("compile_commands", "compiler")
        if (value := getattr(arguments, name)) is not None
    }
    return replace(rule, include_dirs=rule.include_dirs + arguments.include_dirs, **overrides)


def _write(lines: Iterable[str], stream: TextIO) -> None:
    encoding = stream.encoding or "utf-8"
    try:
        for line in lines:
            print(line.encode(encoding, "backslashreplace").decode(encoding), file=stream)
        stream.flush()
    except BrokenPipeError:
        # The reader, such as `head`, has had enough. Python flushes again at exit: let it succeed.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
