"""Check that the public headers of a C or C++ project reach nothing internal.

This folder is copied into other projects: it imports only itself and the standard library.
"""

from .cli import main

__all__ = ["main"]
