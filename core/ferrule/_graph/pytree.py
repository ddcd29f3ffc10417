"""Pytrees: arguments and results as arrays nested in tuples, lists, dicts and dataclasses."""

import copy
import dataclasses
import operator
import sys
from collections.abc import Callable, Hashable, Iterator, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from ferrule import _core
from ferrule._base.errors import ArgumentError, DTypeError
from ferrule._core import Array
from ferrule._graph.dynamic import Size
from ferrule._graph.keys import exact

MAX_DEPTH = 64

_ONLY_ARRAYS = frozenset([Array])


class _Attribute(NamedTuple):
    """The name of a child that is an attribute, and not an item."""

    name: str

    def __str__(self) -> str:
        return self.name


def _children(tree: Any, depth: int) -> dict[Any, Any] | None:
    """None for a leaf. It has all that `rebuilt` copies, so that the signature misses nothing."""
    if depth > MAX_DEPTH:
        raise ArgumentError(f"compile: arguments and results nest at most {MAX_DEPTH} deep")
    if type(tree) in (tuple, list) or (isinstance(tree, tuple) and hasattr(tree, "_fields")):
        return dict(enumerate(tree))
    if type(tree) is dict:
        return tree
    is_dataclass = dataclasses.is_dataclass(tree) and not isinstance(tree, type)
    if not (is_dataclass or isinstance(tree, dict | SimpleNamespace)):
        return None
    fields = [field.name for field in dataclasses.fields(tree)] if is_dataclass else []
    names = [name for name in (*fields, *getattr(tree, "__dict__", ())) if hasattr(tree, name)]
    items = tree.items() if isinstance(tree, dict) else ()
    return {**dict(items), **{_Attribute(name): getattr(tree, name) for name in names}}


def call_signature(
    args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Hashable, Sequence[Array]]:
    """Return the plan cache's key and the arrays, with a fast path for a call of arrays alone."""
    given = (*args, *kwargs.values()) if kwargs else args
    if _ONLY_ARRAYS.issuperset(map(type, given)):
        return (*kwargs, *map(_core.layout_key, given)), given
    arrays: list[Array] = []
    return signature((args, kwargs) if kwargs else [args], arrays), arrays


def signature(tree: object, arrays: list[Array], depth: int = 0) -> Hashable:
    """Return everything about the tree that a plan can depend on, and append its arrays."""
    if type(tree) is Array:
        arrays.append(tree)
        return _core.layout_key(tree)
    if type(tree) in (tuple, list) and depth < MAX_DEPTH:
        return type(tree), *[signature(item, arrays, depth + 1) for item in tree]  # type: ignore[attr-defined]
    if (children := _children(tree, depth)) is None:
        return _static_key(tree)
    return type(tree), *[
        (_static_key(name), signature(item, arrays, depth + 1)) for name, item in children.items()
    ]


def family_signature(
    args: tuple[Any, ...], kwargs: dict[str, Any], size_type: type = Size
) -> tuple[Hashable, list[int]]:
    """As `call_signature` without the lengths, the strides and each size. Also return the sizes."""
    integers: list[Any] = []

    def family(tree: object) -> Hashable:
        if type(tree) is Array:
            return tree.dtype, tree.device, tree.ndim
        if type(tree) is size_type:
            integers.append(tree)
            return Size
        if (children := _children(tree, 0)) is None:
            return _static_key(tree)
        return type(tree), *[(_static_key(name), family(item)) for name, item in children.items()]

    return (tuple(map(family, args)), *kwargs, *map(family, kwargs.values())), integers


def _static_key(value: object) -> tuple[object, object]:
    """A static leaf's key. The value will not do: 1 == True, 0.0 == -0.0, and NaN != NaN."""
    if isinstance(value, float | complex):
        return type(value), exact(value)
    if isinstance(value, np.inexact):
        return type(value), (repr(value), exact(complex(value)))
    if isinstance(value, np.generic | slice):
        return type(value), repr(value)
    try:
        hash(value)
    except TypeError:
        advice = "; convert it with ferrule.asarray" if isinstance(value, np.ndarray) else ""
        raise DTypeError(
            "compile: an argument that is no Ferrule array is part of the plan's key, so it must "
            f"be hashable, unlike {type(value).__name__}{advice}"
        ) from None
    return type(value), value


def all_leaves(tree: object, path: str = "", depth: int = 0) -> Iterator[tuple[str, Any]]:
    """Each leaf, with its path."""
    if type(tree) is Array or (children := _children(tree, depth)) is None:
        yield path, tree
    else:
        for name, item in children.items():
            yield from all_leaves(item, f"{path}.{name}", depth + 1)


def leaves(tree: object, path: str = "") -> list[tuple[str, Array]]:
    """Each array, with its path."""
    return [leaf for leaf in all_leaves(tree, path) if type(leaf[1]) is Array]


def static_sizes(trees: Sequence[object]) -> dict[int, int]:
    """The bytes of each large leaf that is not an array, by its id."""
    sizes, pending = {}, list(trees)
    while pending:
        if type(tree := pending.pop()) is Array:
            continue
        if (children := _children(tree, 0)) is not None:
            pending += children.values()
        elif (size := sys.getsizeof(tree, 0)) > 1024:
            sizes[id(tree)] = size
    return sizes


def rebuilt(tree: Any, replacements: Iterator[object], leaf_type: type = Array) -> Any:
    """A copy of the tree, with the next replacement in place of each leaf of this type."""
    if type(tree) is leaf_type:
        return next(replacements)
    if (children := _children(tree, 0)) is None:
        return tree
    items = {name: rebuilt(item, replacements, leaf_type) for name, item in children.items()}
    if isinstance(tree, tuple | list):
        return getattr(tree, "_make", type(tree))(items.values())
    result = copy.copy(tree)
    for name, item in items.items():
        if isinstance(name, _Attribute):
            object.__setattr__(result, name.name, item)
        else:
            result[name] = item
    return result


def rebuilder(tree: Any) -> Callable[[list[Array]], Any]:
    """`rebuilt` specialized to one tree, with fast paths for the usual results of a function."""
    if type(tree) is Array:
        return operator.itemgetter(0)
    if type(tree) in (tuple, list) and _ONLY_ARRAYS.issuperset(map(type, tree)):
        return type(tree)
    return lambda arrays: rebuilt(tree, iter(arrays))
