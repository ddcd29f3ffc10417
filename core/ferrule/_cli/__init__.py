"""The `ferrule` command. It exits with 0 if all is well, 1 on a failure, and 2 on wrong usage."""

import warnings
from typing import Any

import click

from ferrule._cli.devices import devices
from ferrule._cli.run import run
from ferrule._errors import FerruleError, UnknownDeviceError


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


@click.group(cls=_Commands, commands=[devices, run])
@click.version_option(package_name="ferrule")
def main() -> None:
    """Run arrays and models on any device that has a plugin."""


@main.command(add_help_option=False, context_settings={"ignore_unknown_options": True})
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def check_headers(arguments: tuple[str, ...]) -> None:
    """Check that no public header reaches an internal one."""
    from ferrule import _check_headers

    raise SystemExit(_check_headers.main(list(arguments), prog="ferrule check-headers"))
