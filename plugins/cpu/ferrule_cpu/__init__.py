"""Tells Ferrule where the CPU plugin's library is."""

import importlib.util
import sys
from pathlib import Path

import pluggy


def _find_openblas() -> Path | None:
    """Finds scipy-openblas32's library. Importing the package would load its symbols globally."""
    spec = importlib.util.find_spec("scipy_openblas32")
    if spec is None or spec.origin is None:
        return None
    candidates = sorted(Path(spec.origin).with_name("lib").glob("*scipy_openblas*"))
    return next((path for path in candidates if path.suffix in {".so", ".dylib", ".dll"}), None)


@pluggy.HookimplMarker("ferrule")
def ferrule_plugin_library() -> tuple[str, dict[str, str]]:
    """Returns the library's path and its options."""
    name = "ferrule_cpu.dll" if sys.platform == "win32" else "ferrule_cpu.so"
    openblas = _find_openblas()
    return str(Path(__file__).with_name(name)), {"openblas": str(openblas)} if openblas else {}
