"""The NPU simulator's hook. Its entry point is named ``npu``, which makes it ``custom:npu``."""

import sys
from pathlib import Path

import pluggy


@pluggy.HookimplMarker("ferrule")
def ferrule_plugin_library() -> tuple[str, dict[str, str]]:
    """Return the library's path, and the options to set before its devices are counted."""
    name = "ferrule_npu.dll" if sys.platform == "win32" else "ferrule_npu.so"
    return str(Path(__file__).with_name(name)), {}
