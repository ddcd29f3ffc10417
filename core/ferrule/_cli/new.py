"""`ferrule new`"""

import os
import shlex
from pathlib import Path

import click

from ferrule._base.errors import ArgumentError
from ferrule._base.names import user_path
from ferrule._kit import project


@click.command()
@click.argument("name")
@click.option(
    "--output",
    type=click.Path(readable=False),
    metavar="DIR",
    help="The project's folder, which must be empty or absent. [default: ferrule-NAME]",
)
def new(name: str, output: str | None) -> None:
    """Write a plugin project for the device custom:NAME."""
    try:
        project.check_name(name)
    except ArgumentError as error:
        raise click.BadParameter(str(error), param_hint="NAME") from None
    try:
        # Resolved first, since absent/.. looks absent but may be a folder that is in use.
        folder = Path(os.path.realpath(user_path(output or f"ferrule-{name}")))
        project.check_folder(folder)
        project.write_project(name, folder)
    except ArgumentError as error:
        raise click.UsageError(f"{error}. Choose another folder with --output.") from None
    except OSError as error:
        raise click.ClickException(f"nothing was written: {error}") from None
    click.echo(f"Wrote ferrule-{name}, a plugin for custom:{name}. Next:\n")
    click.echo(f"  cd {shlex.quote(click.format_filename(folder))}")
    click.echo("  pip wheel . --wheel-dir dist && ferrule audit dist/*.whl")
    click.echo(f"  pip install dist/*.whl && ferrule conform custom:{name}")
