"""The LRU caches of plans: one for each compiled function, under one budget in bytes.

A function always keeps its MIN_PLANS most recent plans, and never more than MAX_PLANS. Its other
plans are charged to the budget, each for the bytes that evicting it would free. So a constant
counts once however many plans share it, and the weights, which the caller owns, not at all.

Most of the budget is for recurring plans: those that a function compiles while its misses are all
for signatures that were evicted. So a program that cycles through many shapes keeps them all, and
one with ever new shapes stays small, even if some repeat by chance.
"""

import itertools
import os
import threading
import weakref
from collections import deque
from collections.abc import Hashable

from ferrule._base import caches
from ferrule._base.errors import ArgumentError
from ferrule._core import Device
from ferrule._graph.plan import Plan

MIN_PLANS = 4
MAX_PLANS = 64

_BUDGET_VARIABLE = "FERRULE_PLAN_CACHE_MB"
_DEFAULT_BUDGET_MB = 256
_FIRST_TIME_SHARE = 1 / 32  # Of the budget, for the plans that are not recurring.
_MIN_REPEATS = 4  # Misses in a row for evicted signatures, from which plans count as recurring.

# Constants folded from a function's weights are free up to this many times the weights' size, so
# that plans which each use a different part of a large model do not evict one another.
_FREE_WEIGHT_COPIES = 2

_clock = itertools.count()
_lock = threading.RLock()  # Reentrant, since a finalizer may call a compiled function.
_charged_caches: "weakref.WeakSet[PlanCache]" = weakref.WeakSet()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: globals().update(_lock=threading.RLock()))


class PlanCache:
    """Thread-safe. Lookups take no lock, so the dict of plans is replaced and never changed."""

    def __init__(self) -> None:
        self._plans: dict[Hashable, Plan] = {}
        self._evicted = deque[int](maxlen=MAX_PLANS)  # Hashes of keys that the budget evicted.
        self._repeats = 0
        self._charge = self._first_time_charge = 0
        caches.register(self, PlanCache.empty)

    def get(self, key: Hashable) -> Plan | None:
        """The plan for the key, if its guards still hold."""
        plan = self._plans.get(key)
        if plan is None:
            return None
        if not plan.guards_hold():
            self._evict([plan])  # So that its constants are freed before its successor's are made.
            return None
        plan.last_used = next(_clock)
        return plan

    def put(self, key: Hashable, plan: Plan) -> None:
        budget = _budget()
        plan.last_used = next(_clock)
        with _lock:
            self._repeats = self._repeats + 1 if hash(key) in self._evicted else 0
            plan.is_recurring = self._repeats >= _MIN_REPEATS
            self._plans = {**self._plans, key: plan}
            self._evict(self._most_recent_first()[MAX_PLANS:])
            charged = list(_charged_caches)
            while sum(c._first_time_charge for c in charged) > budget * _FIRST_TIME_SHARE:
                first_time = [(c, p) for c in charged for p in c._evictable() if not p.is_recurring]
                if (
                    not first_time
                ):  # Lookups have made them the most recent, since they were charged.
                    break
                _evict_oldest(first_time)
            while sum(c._charge for c in charged) > budget:
                _evict_oldest([(c, p) for c in charged for p in c._evictable()])

    def empty(self, device: Device) -> None:
        """Evict the plans that use the device, and those that use none."""
        plans = self._plans.values()
        self._evict([plan for plan in plans if device in plan.devices or not plan.devices])

    def _evict(self, plans: list[Plan]) -> None:
        """Drop these plans, if there are any, and recompute the charge for the rest."""
        with _lock:
            if plans:
                self._plans = {key: plan for key, plan in self._plans.items() if plan not in plans}
            kept = self._most_recent_first()
            first_time = [plan for plan in kept[MIN_PLANS:] if not plan.is_recurring]
            self._charge = _charge_for(kept)
            self._first_time_charge = _charge_for(kept[:MIN_PLANS] + first_time)
            (_charged_caches.add if self._charge else _charged_caches.discard)(self)

    def _most_recent_first(self) -> list[Plan]:
        return sorted(self._plans.values(), key=lambda plan: plan.last_used, reverse=True)

    def _evictable(self) -> list[Plan]:
        return self._most_recent_first()[MIN_PLANS:]


def _evict_oldest(candidates: list[tuple[PlanCache, Plan]]) -> None:
    cache, oldest = min(candidates, key=lambda candidate: candidate[1].last_used)
    cache._evicted.extend(hash(key) for key, plan in cache._plans.items() if plan is oldest)
    cache._evict([oldest])


def _charge_for(plans: list[Plan]) -> int:
    """The bytes that only the plans after the first MIN_PLANS hold."""
    if len(plans) <= MIN_PLANS:
        return 0
    weights: dict[int, int] = {}
    weight_copies: dict[int, int] = {}
    others: dict[int, int] = {}
    for plan in plans:
        weights |= plan.footprint.weights
    for plan in plans[MIN_PLANS:]:
        weight_copies |= plan.footprint.weight_copies
        others |= plan.footprint.others

    free = set(weights)
    for plan in plans[:MIN_PLANS]:
        free.update(plan.footprint.weight_copies, plan.footprint.others)
    copied = sum(weight_copies[address] for address in weight_copies.keys() - free)
    return (
        sum(plan.footprint.own_bytes for plan in plans[MIN_PLANS:])
        + sum(others[address] for address in others.keys() - weight_copies.keys() - free)
        + max(0, copied - _FREE_WEIGHT_COPIES * sum(weights.values()))
    )


def _budget() -> int:
    text = os.environ.get(_BUDGET_VARIABLE, "").strip() or str(_DEFAULT_BUDGET_MB)
    if not text.isdecimal():
        raise ArgumentError(f"{_BUDGET_VARIABLE} must be a whole number of MiB, not {text!r}")
    return int(text) << 20
