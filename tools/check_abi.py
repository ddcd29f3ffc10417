"""Checks the public headers against the ABI rules and every snapshot.

See docs/internals/extend-the-abi.md.
"""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

try:
    from abi_gate.gate import INCLUDE_DIR, SNAPSHOT_DIR, Gate
    from abi_gate.model import Finding, InputError
except ModuleNotFoundError as missing:
    if missing.name != "clang":
        raise
    print("check_abi: libclang is missing; run `pip install libclang`", file=sys.stderr)
    sys.exit(2)


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns 0 if all is well, 1 on findings, and 2 if the input cannot be read."""
    options = _parser().parse_args(arguments)
    try:
        gate = Gate(options.root)
        return _update(gate) if options.update else _check(gate)
    except (InputError, OSError, UnicodeError) as error:
        print(f"check_abi: {error}", file=sys.stderr)
        return 2


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--root",
        type=Path,
        default=Path(__file__).resolve().parent.parent,
        metavar="DIR",
        help="the checkout to check (default: the one that holds this script)",
    )
    parser.add_argument(
        "--update", action="store_true", help="write the draft snapshot for the headers' version"
    )
    return parser


def _check(gate: Gate) -> int:
    findings = gate.check()
    version = gate.current.version
    if not findings:
        versions = ", ".join(str(each.version) for each in gate.snapshots)
        print(f"The ABI {version} headers keep the rules and are compatible with {versions}.")
        return 0
    _print_findings(findings)
    if any(each.draft and each.version == version for each in gate.snapshots):
        print(f"ABI {version} is a draft: --update records a change that keeps the rules.")
    return 1


def _update(gate: Gate) -> int:
    findings = gate.update()
    if not findings:
        print(f"Wrote {SNAPSHOT_DIR / gate.current.file_name}.")
        return 0
    _print_findings(findings)
    print("No snapshot was written.")
    return 1


def _print_findings(findings: list[Finding]) -> None:
    for finding in findings:
        line = f":{finding.line}" if finding.line else ""
        print(f"{INCLUDE_DIR / finding.header}{line}: {finding.message}")


if __name__ == "__main__":
    sys.exit(main())
