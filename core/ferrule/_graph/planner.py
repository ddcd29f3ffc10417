"""Finds the plan for a call: in the cache, by specializing a graph, or else by tracing one."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from ferrule import _core
from ferrule._base import caches
from ferrule._base.errors import DeviceError
from ferrule._core import Array, Device
from ferrule._device import devices
from ferrule._graph import plan_cache, pytree
from ferrule._graph.dynamic import Dynamic
from ferrule._graph.plan import CompiledGraph, Plan, TokenPlan
from ferrule._graph.plan_cache import Cache, clock
from ferrule._graph.preamble import result_layouts
from ferrule._graph.recompiles import SLOW_SECONDS, Executables, Retraces
from ferrule._graph.traced_call import trace_call

_ARGUMENTS = "the arguments"  # The place of a violation that comes before any guard.
_DEVICE = "the device"  # That of a changed answer from `supports`, `claims` or `select`.


class Planner:
    """Serves one function, on any number of threads.

    A plan's key is the call's signature. A graph's key is the call's family: the same signature if
    there are no dynamic axes, and otherwise one without the lengths, which the guards then check.
    The plan of a graph that has a preamble is kept under the graph and the sizes in its body.
    """

    def __init__(
        self,
        function: Callable[..., object],
        disabled: frozenset[str],
        dynamic: Dynamic | None,
        executables: Executables,
    ) -> None:
        self._function = function
        self._disabled = disabled
        self._dynamic = dynamic
        self._executables = executables
        self._plans = Cache[Plan]()
        self._graphs = Cache[CompiledGraph](self._plans)
        self._slow_plans = 0
        self.retraces = Retraces()
        caches.register(self, Planner._empty)

    def plan(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[Plan | TokenPlan, Sequence[Array]]:
        """Also return the call's arrays."""
        signature, arrays = pytree.call_signature(args, kwargs)
        key = signature, devices.default_choice()
        return self._cached(key) or self._new_plan(key, args, kwargs, arrays), arrays

    def _cached(self, key: Hashable) -> Plan | None:
        if (found := self._plans.by_key.get(key)) is None:
            return None
        plan = found[0]
        if plan.graph.is_stale():
            # So that its constants are freed before its successor's are made.
            self._graphs.evict([plan.graph])
            self._plans.evict(found)
            return None
        plan.last_used = plan.graph.last_used = next(clock)
        return plan

    def _new_plan(
        self, key: Hashable, args: tuple[Any, ...], kwargs: dict[str, Any], arrays: Sequence[Array]
    ) -> Plan | TokenPlan:
        family, shapes = key, None
        if self._dynamic is not None:
            signature, integers = pytree.family_signature(args, kwargs)
            family, shapes = (
                (signature, devices.default_choice()),
                _core.CallShapes(arrays, integers),
            )
        with plan_cache.lock:
            if plan := self._from_a_graph(key, family, shapes, arrays):
                return plan

        call = trace_call(self._function, args, kwargs, self._dynamic)
        try:
            with plan_cache.lock:
                if plan := self._from_a_graph(key, family, shapes, arrays):
                    return plan  # Another thread was faster.
                self._note_retrace(family, shapes)
                graph = CompiledGraph(call, self._disabled)
                sizes = shapes and graph.match(shapes)
                if isinstance(sizes, tuple):
                    assert sizes[1] == _DEVICE, f"a graph refuses its own call: {sizes}"
                    raise DeviceError(
                        f"a device gave two answers for one graph, on whether {sizes[0]}"
                    )
                self._graphs.put(family, graph, key)
                return self._plan_for(key, graph, sizes, arrays)
        finally:
            call.close()

    def _from_a_graph(
        self,
        key: Hashable,
        family: Hashable,
        shapes: _core.CallShapes | None,
        arrays: Sequence[Array],
    ) -> Plan | TokenPlan | None:
        if plan := self._cached(key):
            return plan
        for graph in self._graphs.by_key.get(family, ()):
            sizes = shapes and graph.match(shapes)
            if isinstance(sizes, tuple):
                continue
            if graph.is_stale():
                self._graphs.evict([graph])
                continue
            graph.is_recurring, graph.last_used = True, next(clock)
            return self._plan_for(key, graph, sizes, arrays)
        return None

    def _plan_for(
        self,
        key: Hashable,
        graph: CompiledGraph,
        sizes: _core.Sizes | None,
        arrays: Sequence[Array],
    ) -> Plan | TokenPlan:
        if (parts := graph.preamble) is None or sizes is None:
            return self._specialize(key, graph, sizes, arrays)
        lowered = parts.lowered
        preamble = Plan(
            graph, lowered, sizes, [arrays[at] for at in parts.arguments], self._executables.cache
        )
        found = lowered.native.result_sizes(sizes)
        returned, body_sizes = found[: parts.returned_sizes], found[parts.returned_sizes :]
        key = graph, *body_sizes
        if (body := self._cached(key)) is None:
            given = [arrays[at] for at in parts.body_arguments]
            given += result_layouts(lowered.call, body_sizes)
            body = self._specialize(key, graph, sizes, given)
        return TokenPlan(parts, preamble, body, returned)

    def _specialize(
        self,
        key: Hashable,
        graph: CompiledGraph,
        sizes: _core.Sizes | None,
        arrays: Sequence[Array],
    ) -> Plan:
        cache = self._executables.cache
        before = cache.compile_seconds
        plan = Plan(graph, graph.lowered, sizes, arrays, cache)
        seconds = cache.compile_seconds - before
        if is_slow := seconds >= SLOW_SECONDS:
            plan.is_recurring = graph.is_recurring = True  # Too dear to make twice.
            self._slow_plans += 1
        self._plans.put(key, plan, key)
        if is_slow:
            self._executables.warn_once_if_slow(self._slow_plans, seconds)
        return plan

    def _note_retrace(self, family: Hashable, shapes: _core.CallShapes | None) -> None:
        """Blame the latest graph whose arguments fit, or else the latest."""
        if shapes is None:
            return
        blamed = None
        graphs = self._graphs.by_key.get(family, ())
        for graph in sorted(graphs, key=lambda graph: graph.last_used, reverse=True):
            if isinstance(violation := graph.match(shapes), tuple):
                if violation[1] != _ARGUMENTS:
                    blamed = violation
                    break
                blamed = blamed or violation
        if blamed:
            self.retraces.add(*blamed)

    def _empty(self, device: Device) -> None:
        """Evict what uses the device, and what uses none."""

        def is_affected(graph: CompiledGraph) -> bool:
            return device in graph.devices or not graph.devices

        with plan_cache.lock:
            self._graphs.evict(filter(is_affected, self._graphs.entries()))
            self._plans.evict([plan for plan in self._plans.entries() if is_affected(plan.graph)])
