"""The user's settings, which must not change what the suite finds."""

import os

from ferrule._base.names import LIBRARY_VARIABLE, parse_device


def drop_users_settings(device: str) -> None:
    """Keep only those that say where the plugin is, and the plugin's own, FERRULE_TYPE_*."""
    kept = (LIBRARY_VARIABLE, f"FERRULE_{parse_device(device)[0].upper()}_")
    for name in list(os.environ):
        if name.startswith(("FERRULE_", "PYTEST_", "PYTHONWARNINGS")) and not name.startswith(kept):
            del os.environ[name]
