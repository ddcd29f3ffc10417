"""A loaded plugin's features and cases, as the worker reports them."""

from typing import NamedTuple


class Inventory(NamedTuple):
    device: str
    description: str
    extensions: list[str]
    kernels: list[str]  # Such as add/float32 and cast/bool-int64.
    unchecked_ops: list[str]  # Its custom ops, which have no oracle.
    cases: list[str]
