#!/usr/bin/env python3
"""Run the header checker from a bare checkout: no build, no install, only the standard library."""

import importlib.util
import sys
from pathlib import Path
from types import ModuleType

PACKAGE = Path(__file__).resolve().parents[1] / "core" / "ferrule" / "_check_headers"


def load_checker() -> ModuleType:
    """Load the package by its path.

    Importing `ferrule` would need a build, and with its folder on sys.path its modules could hide
    those of the standard library.
    """
    spec = importlib.util.spec_from_file_location(PACKAGE.name, PACKAGE / "__init__.py")
    assert spec is not None
    assert spec.loader is not None
    package = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(package)
    return package


if __name__ == "__main__":
    # As a pre-commit hook this runs under whichever python3 comes first on the PATH.
    if importlib.util.find_spec("tomllib") is None:
        print("check_headers.py: error: Python 3.11 or later is needed", file=sys.stderr)
        sys.exit(2)
    sys.exit(load_checker().main())
