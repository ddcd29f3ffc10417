"""`ferrule doctor`"""

import json
import platform
from dataclasses import asdict
from importlib import metadata
from typing import TYPE_CHECKING

import click

from ferrule._base.errors import UnknownDeviceError
from ferrule._base.names import parse_device, unknown_type_message
from ferrule._core import ABI
from ferrule._device.discovery import find_providers

if TYPE_CHECKING:
    from ferrule._kit.doctor import Diagnosis

_OUTPUT_LINES = 10


@click.command()
@click.argument("devices", nargs=-1)
@click.option(
    "--timeout",
    type=click.IntRange(1, 86_400),
    default=30,
    show_default=True,
    metavar="SECONDS",
    help="How long each plugin may take.",
)
@click.option("--json", "as_json", is_flag=True, help="Print a JSON object, for programs.")
def doctor(devices: tuple[str, ...], timeout: int, as_json: bool) -> None:
    """Try each plugin, or those of DEVICES, in a process of its own, and say why any fails."""
    from ferrule._kit.doctor import diagnose

    claims = find_providers()
    chosen = dict.fromkeys(parse_device(name)[0] for name in devices) or sorted(claims)
    if unknown := [device_type for device_type in chosen if device_type not in claims]:
        raise UnknownDeviceError(unknown_type_message(unknown[0], list(claims)))
    about = {
        "ferrule": metadata.version("ferrule"),
        "abi": ABI,
        "python": platform.python_version(),
        "platform": platform.platform(),
    }
    if not as_json:
        click.echo("Ferrule {ferrule}, ABI {abi}, Python {python}, {platform}".format(**about))
    diagnoses = []
    for device_type in chosen:
        diagnoses.append(diagnose(device_type, claims[device_type], timeout))
        if not as_json:
            _show(diagnoses[-1])
    if as_json:
        plugins = [{"ok": each.cause is None, **asdict(each)} for each in diagnoses]
        click.echo(json.dumps({**about, "plugins": plugins}, indent=2))
    raise SystemExit(1 if any(each.cause is not None for each in diagnoses) else 0)


def _show(diagnosis: "Diagnosis") -> None:
    from ferrule._check_headers.reports import printable

    stage = " of ".join(filter(None, (diagnosis.stage, diagnosis.failed_device)))
    fields = {
        "cause": diagnosis.cause,
        "from": ", in ".join(filter(None, (diagnosis.distribution, diagnosis.location))),
        "library": diagnosis.library,
        "ABI": diagnosis.abi,
        "about": diagnosis.description,
        "working": ", ".join(diagnosis.devices),
        "printed": "\n".join(diagnosis.output.splitlines()[-_OUTPUT_LINES:]),
    }
    lines = ["", f"{diagnosis.name}: {f'FAILED at {stage}' if stage else 'ok'}"]
    for label, text in fields.items():
        for number, line in enumerate((text or "").splitlines()):
            lines.append(f"  {'' if number else label:<8} {line}")
    click.echo("\n".join(map(printable, lines)))
