"""`compile`: wraps a function, and runs a plan for each call."""

import contextlib
import functools
import inspect
import operator
import sys
import types
import weakref
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Generic, ParamSpec, TypeVar, overload

from ferrule._base import tracing
from ferrule._base.errors import DTypeError
from ferrule._graph.dynamic import Dynamic, DynamicLike, check_names, checked_dynamic
from ferrule._graph.explanation import Explanation, explain
from ferrule._graph.passes import checked_passes
from ferrule._graph.planner import Planner
from ferrule._graph.recompiles import Executables

_P = ParamSpec("_P")
_R = TypeVar("_R")


class Compiled(Generic[_P, _R]):
    """The result of `compile`. Any number of threads may call it at once."""

    def __init__(
        self,
        function: Callable[_P, _R],
        disable_passes: Iterable[str] = (),
        dynamic: DynamicLike | Dynamic | None = None,
        executables: Executables | None = None,
    ) -> None:
        if not callable(function):
            raise DTypeError(f"compile: takes a function, not {type(function).__name__}")
        functools.update_wrapper(self, function, updated=())
        self._function = function
        self._disabled = checked_passes(disable_passes)
        self._methods: dict[int, Compiled[..., _R]] = {}  # By the id of the instance.
        self._dynamic = checked_dynamic(dynamic)
        check_names(self._dynamic, function)
        executables = executables or Executables()
        self._planner = Planner(function, self._disabled, self._dynamic, executables)

    def __call__(self, *args: _P.args, **kwargs: _P.kwargs) -> _R:
        if tracing.state.trace is not None:
            return self._function(*args, **kwargs)
        plan, arrays = self._planner.plan(args, kwargs)
        result: _R = plan.run(arrays)
        return result

    def explain(self, *args: _P.args, **kwargs: _P.kwargs) -> Explanation:
        """Show the plan for these arguments, without running it."""
        with tracing.untraced():
            plan, _ = self._planner.plan(args, kwargs)
            name = getattr(self._function, "__name__", type(self._function).__name__)
            return explain(name, plan, self._planner.retraces)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        """As a method, it has plans for each instance, which are freed with the instance."""
        if instance is None:
            return self
        if id(instance) not in self._methods:
            try:
                self._methods[id(instance)] = self._bound_weakly(instance)
            except TypeError:
                # It takes no weak reference, so it can only be an argument.
                return _BoundMethod(self, instance, (instance,))
        return _BoundMethod(self._methods[id(instance)], instance, ())

    def __reduce__(self) -> str | tuple[Any, ...]:
        """Plans are not pickled. A decorated function is pickled by name, like any function."""
        name = getattr(self, "__qualname__", "")
        with contextlib.suppress(AttributeError, KeyError):
            if operator.attrgetter(name)(sys.modules[self.__module__]) is self:
                return name
        return Compiled, (self._function, self._disabled, *filter(None, [self._dynamic]))

    def _bound_weakly(self, instance: object) -> "Compiled[..., _R]":
        key, weak_self = id(instance), weakref.ref(self)

        def forget(_: object) -> None:
            if (owner := weak_self()) is not None:
                owner._methods.pop(key, None)

        reference = weakref.ref(instance, forget)
        function: Callable[..., _R] = self._function

        @functools.wraps(function)
        def method(*args: object, **kwargs: object) -> _R:
            return function(reference(), *args, **kwargs)

        method.__signature__ = inspect.signature(types.MethodType(function, key))  # type: ignore[attr-defined]
        return Compiled(method, self._disabled, self._dynamic)


@dataclass(frozen=True, eq=False)
class _BoundMethod:
    compiled: Compiled[..., Any]
    instance: object  # The bound method keeps it alive.
    bound_args: tuple[object, ...]

    def __call__(self, *args: object, **kwargs: object) -> Any:
        return self.compiled(*self.bound_args, *args, **kwargs)

    def explain(self, *args: object, **kwargs: object) -> Explanation:
        return self.compiled.explain(*self.bound_args, *args, **kwargs)


@overload
def compile(
    function: Callable[_P, _R],
    /,
    *,
    disable_passes: Iterable[str] = (),
    dynamic: DynamicLike | None = None,
) -> Compiled[_P, _R]: ...
@overload
def compile(
    *, disable_passes: Iterable[str] = (), dynamic: DynamicLike | None = None
) -> Callable[[Callable[_P, _R]], Compiled[_P, _R]]: ...
def compile(
    function: Callable[..., object] | types.EllipsisType = ...,
    /,
    *,
    disable_passes: Iterable[str] = (),
    dynamic: DynamicLike | None = None,
) -> object:
    """Trace a function of arrays, fuse its ops, and run the result without Python.

    The function is traced once for each signature: the shapes, strides, dtypes and devices of its
    array arguments, and the values of all others. It is traced again if that plan has left the
    cache, or a captured array was written. This also works as a decorator.

    `dynamic={"x": [1]}` lets axis 1 of the argument x change with no new trace. In the function its
    length is then symbolic, and acts as an int. The function is traced again only for a length with
    which it would have acted otherwise.

    Fusions and engines may use another formula for the same value, so floats can differ from the
    eager result in rounding, and in whether an intermediate value overflows.
    """
    if function is ...:
        return functools.partial(
            Compiled,
            disable_passes=checked_passes(disable_passes),
            dynamic=checked_dynamic(dynamic),
        )
    return Compiled(function, disable_passes, dynamic)
