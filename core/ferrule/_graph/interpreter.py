"""Interprets nodes as op calls, which either run or, under a recorder, become a plan."""

from collections.abc import Collection, Sequence
from typing import Protocol

from ferrule import _core
from ferrule._core import Array, ops
from ferrule._graph.ir import Node, Value, View


class Step(Protocol):
    @property
    def reads(self) -> list[Value]: ...
    @property
    def outputs(self) -> list[Value]: ...


def internal_copy(x: Array) -> Array:
    """A copy that the compiler inserts, which therefore must not count as fallback."""
    copy = _core.empty(x.shape, x.dtype, x.device)
    if _core.has_strided_copy(x.device, x.dtype):
        return ops.copy(x, out=copy)
    _core.transfer(x, copy)
    return copy


class Interpreter:
    """By liveness, it frees each buffer after its last use, and updates a dead one in place."""

    def __init__(self, steps: Sequence[Step], kept: Collection[Value] = ()) -> None:
        self._steps = steps
        self._buffers: dict[Value, Array] = {}
        self._writable: set[Value] = set()
        self._last_use = {value: at for at, step in enumerate(steps) for value in step.reads}
        self._last_use |= dict.fromkeys(kept, len(steps))
        self._position = 0

    def bind(self, value: Value, buffer: Array, *, writable: bool) -> Array:
        self._buffers[value] = buffer
        if writable:
            self._writable.add(value)
        return buffer

    def buffer_of(self, value: Value) -> Array:
        if value not in self._buffers and value.constant is not None:
            return value.constant.buffer
        return self._buffers[value]

    def allocate(self, value: Value) -> Array:
        like = value.buffer
        return self.bind(value, _core.empty(like.shape, like.dtype, like.device), writable=True)

    def operands(self, node: Node) -> list[Array | None]:
        return [view and view.on(self.buffer_of(view.value)) for view in node.inputs]

    def run_all(self) -> None:
        while self._position < len(self._steps):
            first = self._position
            self.run(self._steps[first])
            self._position += 1
            for step in self._steps[first : self._position]:
                for value in step.reads:
                    if self._last_use[value] < self._position:
                        self._buffers.pop(value, None)

    def run(self, step: Step) -> None:
        assert isinstance(step, Node)
        inputs, result = self.operands(step), step.outputs[0]
        if step.op == "empty":
            self.allocate(result)
        elif step.op == "to_device":
            assert inputs[0] is not None
            _core.transfer(inputs[0], self.allocate(result))
        elif step.op == "update":
            assert inputs[1] is not None
            ops.copy(inputs[1], out=self._window(step))
        elif len(step.outputs) == 1:
            step.callee(*inputs, out=self._target(step), **step.attrs)
        else:
            results = step.callee(*inputs, **step.attrs)
            for value, buffer in zip(step.outputs, results, strict=True):
                self.bind(value, buffer, writable=True)

    def _target(self, node: Node) -> Array:
        """The node's `out`. If only the next update reads it, that is the update's window."""
        result = node.outputs[0]
        after = self._position + 1
        following = self._steps[after] if after < len(self._steps) else None
        if (
            isinstance(following, Node)
            and following.op == "update"
            and following.inputs[1] == result.whole
            and following.operand(0).value is not result
            and self._last_use[result] == after
        ):
            self._position += 1
            return self._window(following)
        if node.updates_input and (x := node.operand(0)).is_whole and self._is_last_use(x):
            return self.bind(result, x.on(self.buffer_of(x.value)), writable=True)
        return self.allocate(result)

    def _window(self, update: Node) -> Array:
        window, result = update.operand(0), update.outputs[0]
        base = self.buffer_of(window.value)
        base = base if self._is_last_use(window) else internal_copy(base)
        return window.on(self.bind(result, result.whole.on(base), writable=True))

    def _is_last_use(self, view: View) -> bool:
        return view.value in self._writable and self._last_use[view.value] == self._position
