#!/usr/bin/env python3
"""Run the header checker from a bare checkout: no build, no install, only the standard library."""

import importlib.util
import sys
from pathlib import Path

PACKAGE = Path(__file__).resolve().parents[1] / "core" / "ferrule" / "_check_headers"


def main() -> int:
    if importlib.util.find_spec("tomllib") is None:
        print("check_headers.py: error: Python 3.11 or later is needed", file=sys.stderr)
        return 2
    # Loaded by path: importing `ferrule` needs its extension module, and on sys.path the modules
    # beside the package could hide those of the standard library.
    spec = importlib.util.spec_from_file_location(PACKAGE.name, PACKAGE / "__init__.py")
    assert spec is not None
    assert spec.loader is not None
    package = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(package)
    return int(package.main())


if __name__ == "__main__":
    sys.exit(main())
