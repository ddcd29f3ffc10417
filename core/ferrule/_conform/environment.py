"""Removes the environment variables that could change the suite's results."""

import os

from ferrule._base.names import LIBRARY_VARIABLE, parse_device


def clear_user_settings(device: str) -> None:
    """Keep only FERRULE_PLUGIN_LIBRARY and the plugin's own variables, FERRULE_TYPE_*."""
    kept = (LIBRARY_VARIABLE, f"FERRULE_{parse_device(device)[0].upper()}_")
    for name in list(os.environ):
        if name.startswith(("FERRULE_", "PYTEST_", "PYTHONWARNINGS")) and not name.startswith(kept):
            del os.environ[name]
