"""The released paths of private modules that have moved.

A pickle names a function or a class by the module that defines it, so a stored `fr.sort`, error or
profile record needs that path to import for ever.
"""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType

MOVED = {
    "ferrule._array.drawing": "ferrule._array.random",
    "ferrule._array.fourier": "ferrule._array.fft",
    "ferrule._array.gathering": "ferrule._array.gather",
    "ferrule._array.layers": "ferrule._array.nn",
    "ferrule._array.ordering": "ferrule._array.sorting",
    "ferrule._array.running": "ferrule._array.cumulative",
    "ferrule._checking": "ferrule._debug.checking",
    "ferrule._custom_ops": "ferrule._device.custom_ops",
    "ferrule._devices": "ferrule._device.devices",
    "ferrule._errors": "ferrule._base.errors",
    "ferrule._fallback": "ferrule._device.fallback",
    "ferrule._graph.sections": "ferrule._graph.plan_description",
    "ferrule._profile": "ferrule._profiler.profile",
    "ferrule._profile_records": "ferrule._profiler.records",
    "ferrule._settings": "ferrule._device.settings",
    "ferrule.torch._backend": "ferrule.torch._compile.backend",
    "ferrule.torch._device": "ferrule.torch._eager.registration",
}


class _Importer:
    """Imports each old path as an alias of the new one."""

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in MOVED else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(MOVED[module.__name__])


sys.meta_path.append(_Importer())
