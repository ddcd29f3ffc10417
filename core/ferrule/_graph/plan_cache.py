"""The caches of graphs and of plans: a pair for each compiled function, under one budget in bytes.

A cache always keeps MIN_ENTRIES recent entries. Its others are charged to the budget, and wait in
one of two queues, as in the 2Q policy. A small share of the budget is for entries that have been
needed once. The rest is for recurring ones: those that are used again while they wait, and those
that are made while a function's misses all repeat evicted calls. So a program that cycles
through many shapes keeps them all, and one with ever new shapes stays small.
"""

import array
import itertools
import os
import threading
import weakref
from collections import OrderedDict
from collections.abc import Hashable, Iterable
from typing import Any, Generic, TypeVar

from ferrule._base.errors import ArgumentError
from ferrule._graph.footprint import Footprint, Ledger

MIN_ENTRIES = 4

_BUDGET_VARIABLE = "FERRULE_PLAN_CACHE_MB"
_DEFAULT_BUDGET_MB = 256
_FIRST_TIME_SHARE = 1 / 32
_MIN_REPEATS = 4  # Misses in a row for evicted calls, from which new entries count as recurring.
_REMEMBERED_CALLS = 1024

clock = itertools.count()
# It guards the caches and all compiling, since an engine's compilations must never overlap.
# A finalizer may call a compiled function during either, so two locks would have no fixed order.
lock = threading.RLock()
_charged_caches: "weakref.WeakSet[Cache[Any]]" = weakref.WeakSet()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: globals().update(lock=threading.RLock()))


class Entry:
    """Its user sets `last_used` from `clock`. An entry with a `parent` is evicted with that."""

    def __init__(self, footprint: Footprint, parent: "Entry | None" = None) -> None:
        self.footprint = footprint
        self.parent = parent
        self.key: Hashable = None
        self.call_hash = 0
        self.last_used = next(clock)
        self.is_recurring = False


_E = TypeVar("_E", bound=Entry)


class Cache(Generic[_E]):
    """Thread-safe. `children` is the cache of the entries whose parents are in this one."""

    def __init__(self, children: "Cache[Any] | None" = None) -> None:
        self.by_key: dict[Hashable, tuple[_E, ...]] = {}  # Newest first. Reading it takes no lock.
        self._children = children
        self._by_parent: dict[Entry | None, set[_E]] = {}
        self._free: list[_E] = []
        # Each queued entry, with the time at which it joined.
        self._first_time = OrderedDict[_E, int]()
        self._recurring = OrderedDict[_E, int]()
        self._first_time_bytes: dict[_E, int] = {}  # What each added to the charge.
        self._first_time_charge = 0
        self._ledger = Ledger()
        self._evicted = array.array("q")  # The `call_hash` of entries that the budget evicted.
        self._repeats = 0

    def put(self, key: Hashable, entry: _E, call: Hashable) -> None:
        """`call` is the signature that the entry was made for. Unlike `key`, it has the lengths."""
        budget = _budget()
        with lock:
            entry.key, entry.call_hash = key, hash(call)
            self._repeats = self._repeats + 1 if entry.call_hash in self._evicted else 0
            entry.is_recurring |= self._repeats >= _MIN_REPEATS
            self.by_key[key] = (entry, *self.by_key.get(key, ()))
            self._by_parent.setdefault(entry.parent, set()).add(entry)
            self._free.append(entry)
            self._ledger.update(entry.footprint, free=1)
            if len(self._free) > MIN_ENTRIES:
                self._charge(min(self._free[:-1], key=lambda other: other.last_used))
            _keep_within(budget)

    def entries(self) -> list[_E]:
        with lock:
            return [*self._free, *self._first_time, *self._recurring]

    def evict(self, entries: Iterable[_E]) -> None:
        with lock:
            for entry in entries:
                self._remove(entry)

    def _charge(self, entry: _E) -> None:
        before = self._ledger.charge
        self._free.remove(entry)
        self._ledger.update(entry.footprint, free=-1, charged=1)
        _charged_caches.add(self)
        if entry.is_recurring:
            self._recurring[entry] = next(clock)
            return
        self._first_time[entry] = next(clock)
        self._first_time_bytes[entry] = self._ledger.charge - before
        self._first_time_charge += self._first_time_bytes[entry]

    def _dequeue(self, entry: _E) -> None:
        self._first_time_charge -= self._first_time_bytes.pop(entry, 0)
        self._first_time.pop(entry, None)
        self._recurring.pop(entry, None)

    def _remove(self, entry: _E) -> None:
        if entry not in (siblings := self._by_parent.get(entry.parent, set())):
            return
        siblings.remove(entry)
        if not siblings:
            del self._by_parent[entry.parent]
        if others := tuple([other for other in self.by_key[entry.key] if other is not entry]):
            self.by_key[entry.key] = others
        else:
            del self.by_key[entry.key]
        if entry in self._free:
            self._free.remove(entry)
            self._ledger.update(entry.footprint, free=-1)
        else:
            self._dequeue(entry)
            self._ledger.update(entry.footprint, charged=-1)
        if self._children is not None:
            self._children.evict(list(self._children._by_parent.get(entry, ())))

    def _evict_or_requeue_oldest(self, queue: OrderedDict[_E, int], started: int) -> None:
        """An entry that was used while it waited gets a second chance."""
        entry, joined = next(iter(queue.items()))
        if joined < entry.last_used and joined < started:
            self._dequeue(entry)
            self._recurring[entry] = next(clock)
            return
        self._evicted.append(entry.call_hash)
        del self._evicted[:-_REMEMBERED_CALLS]
        self._remove(entry)


def _keep_within(budget: int) -> None:
    caches, started = list(_charged_caches), next(clock)

    def evict_oldest(queues: list[tuple[Cache[Any], OrderedDict[Any, int]]]) -> None:
        waiting = [(cache, queue) for cache, queue in queues if queue]
        cache, queue = min(waiting, key=lambda item: next(iter(item[1].values())))
        cache._evict_or_requeue_oldest(queue, started)

    while sum([cache._first_time_charge for cache in caches]) > budget * _FIRST_TIME_SHARE:
        evict_oldest([(cache, cache._first_time) for cache in caches])
    while sum([cache._ledger.charge for cache in caches]) > budget:
        evict_oldest([(c, queue) for c in caches for queue in (c._first_time, c._recurring)])


def _budget() -> int:
    text = os.environ.get(_BUDGET_VARIABLE, "").strip() or str(_DEFAULT_BUDGET_MB)
    if not text.isdecimal():
        raise ArgumentError(f"{_BUDGET_VARIABLE} must be a whole number of MiB, not {text!r}")
    return int(text) << 20
