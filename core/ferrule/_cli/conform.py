"""`ferrule conform`"""

import json
import math
import os
from pathlib import Path

import click

from ferrule._base.errors import ArgumentError, require_extra
from ferrule._base.names import op_named, user_path

_NEEDED = ("pytest", "rich", "psutil")
_STDOUT = Path("-")


def _op_names(_: click.Context, __: click.Parameter, values: tuple[str, ...]) -> list[str]:
    names = " ".join(values).replace(",", " ").split()
    if values and not names:
        raise click.BadParameter("it names no op")
    try:
        return [op_named(name).name for name in names]
    except ArgumentError as error:
        raise click.BadParameter(str(error)) from None


def _report_file(_: click.Context, __: click.Parameter, name: str | None) -> Path | None:
    """Refuse now what would otherwise be found out after the run."""
    if name is None or name == "-":
        return _STDOUT if name else None
    path = user_path(name)
    try:
        if path.is_dir() or name.endswith(("/", os.sep)):
            raise click.BadParameter(f"{name!r} names a folder, not a file")
        if path.exists():
            if not os.access(path, os.W_OK):
                raise click.BadParameter(f"{name!r} cannot be written to")
        elif not (path.parent.is_dir() and os.access(path.parent, os.W_OK)):
            raise click.BadParameter(f"{path.parent} is not a folder that can be written to")
    except OSError as error:
        raise click.BadParameter(str(error)) from None
    return path


def _write(path: Path, content: bytes) -> None:
    try:
        with click.open_file(path, "wb") as file:
            file.write(content)
    except OSError as error:
        raise click.ClickException(f"{path} could not be written: {error.strerror}") from None


def _seconds(_: click.Context, __: click.Parameter, seconds: float) -> float:
    if math.isnan(seconds):
        raise click.BadParameter("nan is not a number of seconds")
    return seconds


@click.command()
@click.argument("device")
@click.option(
    "--op", "ops", multiple=True, callback=_op_names, metavar="OP", help="Check only these ops."
)
@click.option(
    "--only",
    "patterns",
    multiple=True,
    metavar="PATH",
    help="Run only the cases at or under this path, such as runtime or 'kernels/*/float32'.",
)
@click.option(
    "--json",
    "json_path",
    callback=_report_file,
    metavar="FILE",
    help="Write the results as JSON. With -, print that in place of the summary.",
)
@click.option(
    "--junit",
    "junit_path",
    callback=_report_file,
    metavar="FILE",
    help="Write the results as JUnit XML. With -, print that in place of the summary.",
)
@click.option(
    "--timeout",
    type=click.FloatRange(0, 86_400, min_open=True),
    default=30,
    show_default=True,
    callback=_seconds,
    metavar="SECONDS",
    help="How long one case may take before it counts as a hang.",
)
def conform(
    device: str,
    ops: list[str],
    patterns: tuple[str, ...],
    json_path: Path | None,
    junit_path: Path | None,
    timeout: float,
) -> None:
    """Check a plugin's kernels against an oracle, and its side of the runtime contract."""
    if json_path and junit_path and os.path.realpath(json_path) == os.path.realpath(junit_path):
        raise click.UsageError("--json and --junit name the same file")
    require_extra("kit", "ferrule conform", *_NEEDED)
    from ferrule._conform import session
    from ferrule._conform.selection import Selection

    try:
        report = session.conform(device, Selection(ops, patterns), timeout)
    except session.NothingSelectedError as error:
        raise click.UsageError(str(error)) from None
    if _STDOUT not in (json_path, junit_path):
        click.echo(str(report))
    if json_path:
        _write(json_path, json.dumps(report.as_json(), indent=1).encode() + b"\n")
    if junit_path:
        _write(junit_path, report.junit)
    raise SystemExit(1 if report.failures else 0)
