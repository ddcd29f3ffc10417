"""What the worker finds when it has loaded a plugin."""

from typing import NamedTuple


class Inventory(NamedTuple):
    device: str
    description: str
    extensions: list[str]
    kernels: list[str]  # Such as add/float32 and cast/bool-int64.
    unchecked_ops: list[str]  # The plugin's own, which have no oracle.
    cases: list[str]
