"""The result layouts of eager ops, cached by call signature. All ops share one budget of bytes."""

import sys
import threading
from collections import OrderedDict
from collections.abc import Hashable
from typing import Any

from ferrule._base import caches

MAX_BYTES = 16 << 20

_SLOT_BYTES = 200  # What the dict spends on each entry.


class LayoutCache:
    """Evicts the oldest entry first. An LRU cache would slow the hit that every eager op makes."""

    def __init__(self) -> None:
        self.nbytes = 0
        self._entries: OrderedDict[Hashable, tuple[Any, int]] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: Hashable) -> Any:
        """Return the layouts, or None."""
        entry = self._entries.get(key)
        return entry and entry[0]

    def add(self, key: Hashable, layouts: Any) -> None:
        size = _SLOT_BYTES + _size_of(key) + _size_of(layouts)
        with self._lock:
            if size <= MAX_BYTES and key not in self._entries:
                self._entries[key] = layouts, size
                self.nbytes += size
            while self.nbytes > MAX_BYTES:
                _, (_, evicted) = self._entries.popitem(last=False)
                self.nbytes -= evicted

    def clear(self) -> None:
        with self._lock:
            self._entries.clear()
            self.nbytes = 0


def _size_of(value: object) -> int:
    """Types, dtypes and devices are shared, and so cost nothing."""
    if isinstance(value, tuple | list):
        return sys.getsizeof(value) + sum(map(_size_of, value))
    return sys.getsizeof(value) if isinstance(value, int | float | complex | str) else 0


layout_cache = caches.register(LayoutCache(), lambda cache, _: cache.clear())
