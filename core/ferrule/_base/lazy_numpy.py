"""NumPy, imported when it is first used, since that takes longer than importing all the rest.

The modules that `import ferrule` runs take `np` from here, and use it only inside functions.
"""

import importlib
from typing import TYPE_CHECKING

__all__ = ["np"]


class _NumPy:
    def __getattr__(self, name: str) -> object:
        value = getattr(importlib.import_module("numpy"), name)
        setattr(self, name, value)
        return value


if TYPE_CHECKING:
    import numpy as np
else:
    np = _NumPy()
