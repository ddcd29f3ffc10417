"""`compile`: a function, and its plans by the kind of their arguments."""

import functools
import os
import threading
import types
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, Generic, ParamSpec, TypeVar, overload

from ferrule import _core, _devices, _tracing
from ferrule._core import Array
from ferrule._errors import ArgumentError, DTypeError
from ferrule._graph import trees
from ferrule._graph.explanation import Explanation, explain
from ferrule._graph.function import TracedCall, trace_call
from ferrule._graph.lowering import Lowering, schedule
from ferrule._graph.passes import checked_passes, optimize

_P = ParamSpec("_P")
_R = TypeVar("_R")

MAX_PLANS = 64  # For each function. The one that has gone unused for longest gives way.

_compiling = threading.RLock()  # Engines are promised that their compilations never overlap.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: globals().update(_compiling=threading.RLock()))


class Plan:
    """What one kind of call has been compiled to, and the conditions under which that holds."""

    def __init__(self, call: TracedCall, arrays: Sequence[Array], disabled: frozenset[str]) -> None:
        plugins = {node.device._plugin for node in call.graph.nodes[:-1]}
        self._generations = [(plugin, plugin.generation) for plugin in plugins]
        self._watches = [constant.watch for constant in call.captured]
        self.call = call

        optimize(call.graph, disabled)
        self.schedule = schedule(call.graph.nodes, use_engines="engines" not in disabled)
        lowering = Lowering(call, self.schedule)
        self.steps = _core.Plan(arrays, lowering)
        self._host_steps = lowering.host_steps
        call.graph.unlink()

    def is_current(self) -> bool:
        """False once a captured array is written, or a kernel is switched off or on."""
        for plugin, generation in self._generations:
            if plugin.generation != generation:
                return False
        return not _core.any_stale(self._watches)

    def run(self, arrays: list[Array]) -> Any:
        if self.call.written:
            self._check_writes(arrays)
        return trees.rebuilt(self.call.result_tree, iter(self.steps.run(arrays, self._host_steps)))

    def _check_writes(self, arrays: list[Array]) -> None:
        others = arrays + [constant.data for constant in self.call.captured]
        names = [value.name for value in self.call.graph.arguments]
        for index in self.call.written:
            what = f"the compiled function writes to its argument {names[index]}"
            if arrays[index]._is_read_only:
                raise ArgumentError(f"{what}, which is read-only")
            if (at := _core.first_overlap(arrays[index], others, index)) is not None:
                other = f"argument {names[at]}" if at < len(names) else "an array that it captures"
                raise ArgumentError(f"{what}, which may overlap {other}; pass a copy of one")


class Compiled(Generic[_P, _R]):
    """The result of `compile`. Any number of threads may call it at once."""

    def __init__(self, function: Callable[_P, _R], disable_passes: Iterable[str] = ()) -> None:
        if not callable(function):
            raise DTypeError(f"compile: takes a function, not {type(function).__name__}")
        functools.update_wrapper(self, function, updated=())
        self._function = function
        self._disabled = checked_passes(disable_passes)
        self._slot_for: Callable[[Hashable], list[Plan]] = functools.lru_cache(MAX_PLANS)(
            lambda _: []
        )

    def __call__(self, *args: _P.args, **kwargs: _P.kwargs) -> _R:
        if _tracing.state.trace is not None:
            return self._function(*args, **kwargs)
        arrays: list[Array] = []
        result: _R = self._plan(args, kwargs, arrays).run(arrays)
        return result

    def explain(self, *args: _P.args, **kwargs: _P.kwargs) -> Explanation:
        """Show the plan for these arguments, without running it."""
        with _tracing.untraced():
            plan = self._plan(args, kwargs, [])
            name = getattr(self._function, "__name__", type(self._function).__name__)
            return explain(name, plan.call, plan.schedule, plan.steps.temporary_bytes)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        """As a method, it has a plan for each instance, whose arrays it captures."""
        return self if instance is None else _Method(self, instance)

    def _plan(self, args: tuple[Any, ...], kwargs: dict[str, Any], arrays: list[Array]) -> Plan:
        key = trees.describe((args, kwargs) if kwargs else [args], arrays)
        slot = self._slot_for((key, _devices.default_choice()))
        for plan in slot[:]:
            if plan.is_current():
                return plan
        slot.clear()
        call = trace_call(self._function, args, kwargs)
        with _compiling:
            for plan in slot[:]:
                if plan.is_current():  # Another thread was faster.
                    call.graph.unlink()
                    return plan
            slot[:] = [plan := Plan(call, arrays, self._disabled)]
            return plan


class _Method(functools.partial[Any]):
    def explain(self, *args: object, **kwargs: object) -> Explanation:
        assert isinstance(self.func, Compiled)
        return self.func.explain(*self.args, *args, **kwargs)


@overload
def compile(
    function: Callable[_P, _R], /, *, disable_passes: Iterable[str] = ()
) -> Compiled[_P, _R]: ...
@overload
def compile(
    *, disable_passes: Iterable[str] = ()
) -> Callable[[Callable[_P, _R]], Compiled[_P, _R]]: ...
def compile(
    function: Callable[..., object] | types.EllipsisType = ...,
    /,
    *,
    disable_passes: Iterable[str] = (),
) -> object:
    """Trace a function of arrays, fuse its ops, and run the result without Python.

    The function runs once for each kind of arguments: the shapes, strides, dtypes and devices of
    its arrays, and the values of all others. It also works as a decorator.
    """
    if function is ...:
        return functools.partial(Compiled, disable_passes=checked_passes(disable_passes))
    return Compiled(function, disable_passes)
