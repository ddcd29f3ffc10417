"""Tells Ferrule where the CUDA plugin's library is, and tells that where NVIDIA's are."""

import importlib.util
import os
from pathlib import Path

import pluggy


def _library_folders() -> list[Path]:
    """NVIDIA's wheels share the namespace package `nvidia`. This imports none of them."""
    spec = importlib.util.find_spec("nvidia")
    roots = spec.submodule_search_locations if spec else None
    return [folder for root in roots or [] for folder in sorted(Path(root).glob("*/lib"))]


def _cache_folder() -> str:
    """An empty name turns the cache off."""
    if (chosen := os.environ.get("FERRULE_CUDA_CACHE")) is not None:
        return chosen and str(Path(chosen).absolute())
    # Unlike Path.home(), this does not raise for a user who has no home.
    base = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))  # noqa: PTH111
    return str(base / "ferrule/cuda") if base.is_absolute() else ""


@pluggy.HookimplMarker("ferrule")
def ferrule_plugin_library() -> tuple[Path, dict[str, str]]:
    """Return the library's path and its options."""
    options = {
        "library_folders": "\n".join(map(str, _library_folders())),
        "cache_folder": _cache_folder(),
    }
    return Path(__file__).with_name("ferrule_cuda.so"), options
