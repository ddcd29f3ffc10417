"""The `ferrule` command. It exits with 0 if all is well, 1 on a failure, and 2 on wrong usage."""

import os
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from ferrule._base.errors import FerruleError, UnknownDeviceError
from ferrule._cli.audit import audit
from ferrule._cli.conform import conform
from ferrule._cli.devices import devices
from ferrule._cli.doctor import doctor
from ferrule._cli.new import new
from ferrule._cli.run import run
from ferrule._kit.locations import CMAKE_DIR, INCLUDE_DIR


class _Commands(click.Group):
    """Shows a user's mistake or a warning as one message, with no traceback or source line."""

    def invoke(self, ctx: click.Context) -> Any:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: click.echo(f"Warning: {message}", err=True)
            try:
                return super().invoke(ctx)
            except UnknownDeviceError as error:
                raise click.UsageError(str(error)) from None
            except FerruleError as error:
                raise click.ClickException(str(error)) from None


def _folder_option(flag: str, folder: Path, holds: str) -> Callable[[Any], Any]:
    def show(ctx: click.Context, _: click.Parameter, is_given: bool) -> None:
        if is_given:
            click.echo(os.fsencode(folder))
            ctx.exit()

    about = f"Show the folder of {holds} and exit."
    return click.option(flag, is_flag=True, expose_value=False, callback=show, help=about)


@click.group(
    cls=_Commands,
    commands=[audit, conform, devices, doctor, new, run],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="ferrule")
@_folder_option("--include-dir", INCLUDE_DIR, "the C headers")
@_folder_option("--cmake-dir", CMAKE_DIR, "the CMake functions")
def main() -> None:
    """Run arrays and models on any device that has a plugin."""


@main.command(add_help_option=False, context_settings={"ignore_unknown_options": True})
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def check_headers(arguments: tuple[str, ...]) -> None:
    """Check that no public header reaches an internal one."""
    from ferrule import _check_headers

    raise SystemExit(_check_headers.main(list(arguments), prog="ferrule check-headers"))
