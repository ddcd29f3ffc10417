"""`ferrule devices`"""

import json

import click

from ferrule._base.text_table import format_table
from ferrule._device.devices import survey


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print a JSON list, for programs.")
def devices(as_json: bool) -> None:
    """List the installed devices, and why any is unusable.

    This loads every plugin. If one crashes or hangs, `ferrule doctor` says which.
    """
    plugins = survey()
    if as_json:
        entries = [
            {
                "name": plugin.name,
                "available": bool(plugin.devices),
                "reason": plugin.reason,
                "devices": list(map(str, plugin.devices)),
                "description": plugin.description,
                "distribution": plugin.distribution,
            }
            for plugin in plugins
        ]
        click.echo(json.dumps(entries, indent=2))
        return
    rows = [("name", "devices", "from", "about")]
    for plugin in plugins:
        about = "; ".join(filter(None, (plugin.description, plugin.reason)))
        count = str(len(plugin.devices) or "unavailable")
        rows.append((plugin.name, count, plugin.distribution, about))
    click.echo(format_table(rows, "<<<<"))
