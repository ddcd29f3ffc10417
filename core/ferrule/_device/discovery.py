"""Finds plugins by their entry points, and loads each when it is first asked for."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from importlib import metadata
from pathlib import Path

import pluggy

from ferrule import _core
from ferrule._base.errors import ArgumentError, DeviceError
from ferrule._base.names import LIBRARY_VARIABLE, libraries_in_environment

ENTRY_POINT_GROUP = "ferrule.plugins"
MAX_DEVICES = 4096  # Of one plugin. `ferrule devices` opens each.

# A vendor's plugin overrides the simulator, so that nobody mistakes the simulator for hardware.
_OVERRIDABLE = {("ferrule", "npu")}

Library = str | os.PathLike[str]


class _Hooks:
    @pluggy.HookspecMarker("ferrule")(firstresult=True)
    def ferrule_plugin_library(self) -> tuple[Library, Mapping[str, object]] | Library | None:
        """Return the library's path, alone or with options to set before devices are counted."""


@dataclass(frozen=True)
class WheelProvider:
    """One distribution's entry point for a device type."""

    distribution: metadata.Distribution
    entry_point: metadata.EntryPoint

    @cached_property
    def project(self) -> str:
        name = self.distribution.name or "an unnamed distribution"
        return name.lower().replace("_", "-").replace(".", "-")

    @property
    def device_type(self) -> str:
        return self.entry_point.name

    def locate(self) -> tuple[Library, Mapping[str, object]]:
        return _call_hook(self.entry_point)

    def __str__(self) -> str:
        return f"{self.project} {self.distribution.version}"


@dataclass(frozen=True)
class PathProvider:
    """A library that the environment names. It takes the place of any wheel for its device type."""

    device_type: str
    library: Path

    def locate(self) -> tuple[Library, Mapping[str, object]]:
        return self.library, {}

    def __str__(self) -> str:
        return LIBRARY_VARIABLE


Provider = WheelProvider | PathProvider


@dataclass(frozen=True)
class LoadedPlugin:
    plugin: _core.Plugin
    provider: Provider
    device_count: int


def find_providers() -> dict[str, list[Provider]]:
    """Map each device type to the plugins that provide it. This imports none of them."""
    wheels: dict[str, list[WheelProvider]] = {}
    for distribution in metadata.distributions():
        try:
            entry_points = distribution.entry_points.select(group=ENTRY_POINT_GROUP)
        except (TypeError, ValueError):
            continue  # One package's damaged metadata must not hide every device.
        for entry_point in entry_points:
            wheels.setdefault(entry_point.name, []).append(WheelProvider(distribution, entry_point))
    providers: dict[str, list[Provider]] = {
        name: [*_deduplicated(name, candidates)] for name, candidates in wheels.items()
    }
    for name, library in libraries_in_environment().items():
        providers[name] = [PathProvider(name, library)]
    return providers


def _deduplicated(name: str, providers: list[WheelProvider]) -> list[WheelProvider]:
    if len(providers) == 1:
        return providers
    # A project that is on the path twice counts once, where Python would import it from.
    first_of_each = {provider.project: provider for provider in reversed(providers)}
    distinct = list(reversed(first_of_each.values()))
    return [
        provider for provider in distinct if (provider.project, name) not in _OVERRIDABLE
    ] or distinct


def load(providers: list[Provider]) -> LoadedPlugin:
    """Start the one plugin that provides a name. Any failure is a DeviceError with the cause."""
    provider = sole_provider(providers)
    try:
        plugin = start(*provider.locate(), provider.device_type)
        device_count = plugin.count_devices()
    except (Exception, SystemExit) as error:
        cause = error if isinstance(error, DeviceError) else f"{type(error).__name__}: {error}"
        raise DeviceError(f"its plugin, from {provider}, failed to start: {cause}") from error
    if device_count > MAX_DEVICES:
        raise DeviceError(
            f"its plugin, from {provider}, is refused: it counts {device_count} devices, "
            f"and the limit is {MAX_DEVICES}"
        )
    if device_count == 0:
        raise DeviceError(f"its plugin, from {provider}, is installed but finds no hardware")
    return LoadedPlugin(plugin, provider, device_count)


def sole_provider(providers: list[Provider]) -> Provider:
    if len(providers) > 1:
        candidates = " and ".join(sorted(map(str, providers)))
        raise DeviceError(f"both {candidates} claim the name; uninstall one")
    return providers[0]


def start(library: Library, options: Mapping[str, object], device_type: str) -> _core.Plugin:
    plugin = _core.Plugin.load(library, device_type)
    if plugin.is_host != (device_type == "cpu"):
        raise DeviceError("the plugin named cpu must declare FR_HOST, and no other may")
    set_options(plugin, options)
    return plugin


# The last value of each option that was set, since a plugin cannot be asked for it.
options_set: dict[tuple[_core.Plugin, str], str] = {}


def set_options(plugin: _core.Plugin, options: Mapping[str, object]) -> None:
    for name, value in options.items():
        text = str(value).lower() if isinstance(value, bool) else str(value)
        try:
            f"{name}{text}".encode()
        except UnicodeEncodeError:
            raise ArgumentError(f"cannot set {name!r} to {text!r}: options are UTF-8") from None
        plugin.set_option(name, text)
        options_set[plugin, name] = text


def _call_hook(entry_point: metadata.EntryPoint) -> tuple[Library, Mapping[str, object]]:
    # Each plugin has a manager of its own, so one that fails halfway leaves nothing behind.
    manager = pluggy.PluginManager("ferrule")
    manager.add_hookspecs(_Hooks)
    manager.register(entry_point.load(), name=entry_point.name)
    match manager.hook.ferrule_plugin_library():
        case str() | os.PathLike() as path:
            return path, {}
        case (str() | os.PathLike() as path, Mapping() as options):
            return path, options
        case None:
            raise DeviceError(f"{entry_point.value} has no ferrule_plugin_library hook")
        case other:
            raise DeviceError(f"its hook must give a path, or a path and options, not {other!r}")
