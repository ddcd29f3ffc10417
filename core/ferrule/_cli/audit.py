"""`ferrule audit`"""

import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from ferrule._kit.audit import Report


@click.command()
@click.argument("wheel", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option(
    "--external",
    multiple=True,
    metavar="LIBRARY",
    help="A library that the driver installs, such as 'libacme.so.*'. It can be repeated.",
)
@click.option("--json", "as_json", is_flag=True, help="Print a JSON object, for programs.")
def audit(wheel: Path, external: tuple[str, ...], as_json: bool) -> None:
    """Check a plugin's WHEEL, without running anything in it."""
    from ferrule._kit.audit import audit_wheel

    if not wheel.is_file():
        raise click.BadParameter(f"{str(wheel)!r} is not a regular file", param_hint="WHEEL")
    report = audit_wheel(wheel, external)
    if as_json:
        click.echo(json.dumps({"passed": not report.findings, **asdict(report)}, indent=2))
    else:
        _show(report)
    raise SystemExit(1 if report.findings else 0)


def _show(report: "Report") -> None:
    from ferrule._check_headers.reports import printable
    from ferrule._kit.audit import CHECKS

    lines = [": ".join(filter(None, (report.wheel, ", ".join(report.devices))))]
    for check in CHECKS:
        findings = [remark.message for remark in report.findings if remark.check == check]
        verdict = "FAILED" if findings else "not checked" if check in report.skipped else "ok"
        lines.append(f"  {check:<12} {verdict}")
        lines += [f"    {message}" for message in findings]
        lines += [f"    note: {remark.message}" for remark in report.notes if remark.check == check]
    count = len(report.findings)
    lines.append(f"{count} finding{'s' * (count > 1)}." if count else "The wheel passes.")
    click.echo("\n".join(map(printable, lines)))
