"""Walks an op's arguments or results. It costs less per call than `torch.utils._pytree`."""

from collections.abc import Callable
from typing import Any


def map_instances(function: Callable[[Any], Any], kind: Any, tree: Any) -> Any:
    """Apply a function to each instance of `kind` in an op's arguments or results."""
    if isinstance(tree, kind):
        return function(tree)
    if isinstance(tree, tuple | list):
        items = [map_instances(function, kind, item) for item in tree]
        return items if isinstance(tree, list) else tuple(items)
    if isinstance(tree, dict):
        return {name: map_instances(function, kind, item) for name, item in tree.items()}
    return tree


def find_instances(kind: Any, tree: Any) -> list[Any]:
    found: list[Any] = []
    map_instances(found.append, kind, tree)
    return found
