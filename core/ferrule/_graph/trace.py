"""The tracer: builds nodes from the ops that a function calls on placeholders.

It functionalizes in-place writes. Each placeholder's storage maps to one value at a time. A write
makes a new value, which all views of that storage then read, so the graph has no mutation.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from ferrule import _core
from ferrule._base import tracing
from ferrule._base.errors import TraceError
from ferrule._core import Array
from ferrule._graph import constants
from ferrule._graph.ir import Constant, Node, Value, View

# `read` keeps this many intermediate constants, since the next read often continues from one.
_KEPT_INTERMEDIATES = 8


class CacheWindow(NamedTuple):
    """The part of a KV cache that is in use. See `kv_cache.declare_cache`."""

    axis: int
    added: int
    length: int
    visible: int


class Trace:
    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.captured: dict[Hashable, Value] = {}
        self.caches: dict[Value, CacheWindow] = {}
        self._values: dict[int, Value] = {}  # By storage, as is the next.
        self._uninitialized: dict[int, Array] = {}  # From `empty`, and not yet read or written.
        self._storages: list[Array] = []  # Kept, so that no later storage has the same address.
        self._intermediates: list[Constant] = []
        self._first_storage_serial = _core.next_storage_serial()

    def placeholder_for(self, view: View) -> Array:
        """Return a placeholder for a view of a value that was made elsewhere."""
        x = view.placeholder
        self._bind(x, view.value)
        return x

    def value_of(self, x: Array) -> Value:
        """The current value of a placeholder's storage."""
        storage = x._storage
        if storage not in self._values:
            if storage not in self._uninitialized and x.size > 0:
                raise TraceError("this array has no data: it is left over from another trace")
            like = self._uninitialized.pop(storage, x)
            self._bind(x, self._add("empty", [], {}, [like])[0])
        return self._values[storage]

    def view_of(self, x: Array) -> View:
        if x._is_placeholder:
            return View.like(x, self.value_of(x))
        base = x._base
        key, data = constants.captured_part(base)
        if key not in self.captured:
            is_weight = x._storage_serial < self._first_storage_serial
            self.captured[key] = constants.capture(key, data, is_weight=is_weight)
        return View.like(x, self.captured[key], _core.storage_span(base)._offset)

    def is_known(self, x: Array) -> bool:
        """Whether x depends on constants and shapes alone."""
        return self.view_of(x).value.content_key is not None

    def read(self, x: Array) -> Array:
        """The data of x, which must not be written. Any size that it depends on is specialized."""
        if not self.is_known(x):
            raise TraceError(
                f"Python needs the contents of a traced array, {x.dtype} of shape {x.shape}, but a "
                "compiled function knows only shapes and dtypes; choose with ferrule.where, or "
                "pass the value in as a Python argument"
            )
        view = self.view_of(x)
        self._intermediates = constants.evaluate([view.value], keep_last=_KEPT_INTERMEDIATES)
        return constants.read(view)

    def record(
        self,
        op: str,
        inputs: Sequence[Array | None],
        attrs: dict[str, Any],
        outputs: Sequence[Array],
        function: Callable[..., object] | None = None,
    ) -> None:
        if op == "empty":
            self._uninitialized[outputs[0]._storage] = outputs[0]
            self._storages.append(outputs[0])
            return
        if not all(out._is_placeholder for out in outputs):
            raise TraceError(
                "a compiled function cannot write to an array that it captures; pass the array as "
                "an argument, or copy it first, as asarray does with copy=True"
            )
        views = [None if x is None else self.view_of(x) for x in inputs]
        if op == "copy" and not _fills_storage(outputs[0]):
            self._update(outputs[0], views[0])
            return
        for out, value in zip(outputs, self._add(op, views, attrs, outputs, function), strict=True):
            if _fills_storage(out):
                self._uninitialized.pop(out._storage, None)
                self._bind(out, value)
            else:
                self._update(out, value.whole)

    def _update(self, target: Array, source: View | None) -> None:
        window = self.view_of(target)
        if window != source:  # They are equal in the last step of `x[1:] += y`.
            self._bind(target, self._add("update", [window, source], {}, [window.value.buffer])[0])

    def _bind(self, x: Array, value: Value) -> None:
        self._values[x._storage] = value
        self._storages.append(x)

    def _add(
        self,
        op: str,
        inputs: list[View | None],
        attrs: dict[str, Any],
        like: Sequence[Array],
        function: Callable[..., object] | None = None,
    ) -> list[Value]:
        outputs = [Value(x) for x in like]
        self.nodes.append(Node(op, inputs, attrs, outputs, tracing.source_location(), function))
        return outputs


def _fills_storage(x: Array) -> bool:
    return x._is_contiguous and x.size * x.dtype.itemsize == x._storage_size
