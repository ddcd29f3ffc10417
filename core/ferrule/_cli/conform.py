"""`ferrule conform`"""

import json
import math
import os
from importlib.util import find_spec
from pathlib import Path

import click

from ferrule._errors import ArgumentError, MissingExtraError
from ferrule._names import op_named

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


def _writable(_: click.Context, __: click.Parameter, path: Path | None) -> Path | None:
    """Refuse now what would otherwise be found out after the run."""
    if path is None or path == _STDOUT or path.exists():
        return path
    if not (path.parent.is_dir() and os.access(path.parent, os.W_OK)):
        raise click.BadParameter(f"{path.parent} is not a folder that can be written to")
    return path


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
    type=click.Path(dir_okay=False, writable=True, allow_dash=True, path_type=Path),
    callback=_writable,
    help="Write the results as JSON. With -, print that in place of the summary.",
)
@click.option(
    "--junit",
    "junit_path",
    type=click.Path(dir_okay=False, writable=True, path_type=Path),
    callback=_writable,
    help="Write the results as JUnit XML.",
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
    if not all(map(find_spec, _NEEDED)):
        raise MissingExtraError("ferrule conform needs the kit extra: pip install 'ferrule[kit]'")
    from ferrule._conform import session

    try:
        report = session.conform(device, session.Selection(ops, patterns), timeout, junit_path)
    except session.NothingSelectedError as error:
        raise click.UsageError(str(error)) from None
    if json_path != _STDOUT:
        click.echo(str(report))
    if json_path:
        with click.open_file(json_path, "w", encoding="utf-8") as file:
            print(json.dumps(report.as_json(), indent=1), file=file)
    raise SystemExit(1 if report.failures else 0)
