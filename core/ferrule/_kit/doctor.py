"""Finds out whether a plugin works, and if not why, without loading it into this process."""

from dataclasses import dataclass, field, replace

from ferrule._base.names import display_name
from ferrule._device.discovery import Provider, WheelProvider
from ferrule._kit.child import run_in_child


@dataclass(frozen=True)
class Diagnosis:
    name: str
    distribution: str  # With its version.
    location: str | None  # Where the wheel is installed.
    library: str | None = None
    abi: str | None = None  # The one that the plugin was built for, once it has loaded.
    description: str | None = None
    devices: list[str] = field(default_factory=list)  # Those that passed.
    stage: str | None = "start"  # Where it failed.
    failed_device: str | None = None
    cause: str | None = None
    output: str = ""  # The end of what it printed.


def diagnose(device_type: str, claims: list[Provider], timeout: float) -> Diagnosis:
    folders = (str(c.distribution.locate_file("")) for c in claims if isinstance(c, WheelProvider))
    location = ", ".join(dict.fromkeys(folders)) or None
    found = Diagnosis(display_name(device_type), ", ".join(map(str, claims)), location)

    result = run_in_child("ferrule._kit.probe:examine", device_type, timeout)
    for update in result.values:
        found = replace(found, **update)

    if found.stage == "exit" and result.status == 0:
        return replace(found, stage=None, output=result.output)
    return replace(
        found, cause=found.cause or f"it {result.exit_description}", output=result.output
    )
