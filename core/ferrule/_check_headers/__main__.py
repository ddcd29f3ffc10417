"""Runs a copy of this folder in another project, as `python -m FOLDER`."""

from .cli import main

raise SystemExit(main(prog="check-headers"))
