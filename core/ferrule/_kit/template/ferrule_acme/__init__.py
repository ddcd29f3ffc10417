"""Tells Ferrule where the library is. It is imported when `custom:acme` is first asked for."""

import sys
from pathlib import Path

import pluggy


@pluggy.HookimplMarker("ferrule")
def ferrule_plugin_library() -> tuple[Path, dict[str, str]]:
    """Return the library's path, and any options for FrPlugin.set_option."""
    suffix = ".dll" if sys.platform == "win32" else ".so"
    return Path(__file__).with_name("ferrule_acme" + suffix), {}
