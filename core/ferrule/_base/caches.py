"""The registry through which `empty_cache` reaches the caches of higher layers."""

import functools
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

from ferrule._core import Device

_T = TypeVar("_T")

# A plain dict, which can be copied while other threads add to it, unlike a WeakKeyDictionary.
_registered: dict["weakref.ref[Any]", Callable[[Any, Device], object]] = {}


def register(cache: _T, empty: Callable[[_T, Device], object]) -> _T:
    """Have `empty_cache(device)` call `empty(cache, device)`, on any thread. Return the cache.

    The registry does not keep the cache alive, so `empty` must not refer to it either.
    """
    _registered[weakref.ref(cache, _registered.pop)] = empty
    return cache


def lru_cache(
    maxsize: int,
) -> "Callable[[Callable[..., _T]], functools._lru_cache_wrapper[_T]]":
    """A `functools.lru_cache` that `empty_cache` clears, for any device.

    It bounds the number of entries, so it suits only entries of a small, bounded size.
    """
    return lambda function: register(
        functools.lru_cache(maxsize)(function), lambda cache, _: cache.cache_clear()
    )


def empty_all(device: Device) -> None:
    for reference, empty in _registered.copy().items():
        if (cache := reference()) is not None:
            empty(cache, device)
