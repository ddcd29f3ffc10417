"""Runs an FX graph of ATen ops on arrays, for `compile` to trace. Its sizes may be symbolic."""

import operator
from collections.abc import Container, Sequence
from typing import Any

import torch
from torch import Tensor, fx
from torch._ops import OpOverload

from ferrule import _core
from ferrule._base.dtypes import float32, working_dtype
from ferrule._base.errors import UnsupportedError
from ferrule._base.tracing import labelled, untraced
from ferrule._core import Array, Device
from ferrule._device import devices
from ferrule.torch._aten import CONVERTERS
from ferrule.torch._common import cpu_fallback
from ferrule.torch._common.pytree import find_instances, map_instances
from ferrule.torch._common.schemas import overload
from ferrule.torch._common.sizes import host_step_with_sizes, real_operand
from ferrule.torch._common.tensors import (
    Layout,
    copy_with_strides,
    dtype_of,
    storage_length,
    to_cpu_tensor,
    view_cpu_tensor,
)
from ferrule.torch._compile import as_strided, float_steps
from ferrule.torch._compile.scalars import float64_size_nodes
from ferrule.torch._compile.symbols import Symbols
from ferrule.torch._compile.view_outputs import byte_offset

_SYMBOLIC = torch.SymInt | torch.SymFloat | torch.SymBool
# A 0-d array can stand for a float in their first two arguments.
_TAKES_REAL_ARRAYS = {
    *(overload(f"{x}.{y}") for x in ("add", "sub", "mul", "div") for y in ("Tensor", "Scalar")),
    *map(overload, ("full", "full_like", "scalar_tensor")),
}


class Interpreter:
    """Serves one trace. Each node's layout comes from its fake tensor, in symbolic sizes."""

    def __init__(self, module: fx.GraphModule, device: Device, inputs: Sequence[Any]) -> None:
        self._module = module
        self._device = device
        placeholders = module.graph.find_nodes(op="placeholder")
        self._values: dict[fx.Node, Any] = dict(zip(placeholders, inputs, strict=True))
        self._symbols = Symbols(placeholders, inputs)
        self._evaluate = self._symbols.evaluate
        self._on_host = float64_size_nodes(module.graph)

    def run(self, views: Container[int]) -> list[tuple[Any, Any]]:
        """Return each output, with its layout if it is a tensor. A float may be a 0-d array.

        The outputs at the positions in `views` are given as offsets from their bases, in bytes.
        """
        graph = self._module.graph
        for node in graph.nodes:
            if node.op == "get_attr":
                self._values[node] = self._constant(node)
            elif node.op == "call_function" and not _is_size_arithmetic(node):
                with labelled(node.name):
                    self._values[node] = self._call(node)
            elif node.op == "call_function" and float_steps.is_step(node):
                with labelled(node.name):
                    self._define(node)
        (outputs,) = graph.output_node().args
        return [self._output(x, i in views) for i, x in enumerate(outputs)]  # type: ignore[arg-type]

    def _define(self, node: fx.Node) -> None:
        expression, value = node.meta["val"].node.expr, None
        if float_steps.follows_one_operation(node):
            value = self._symbols.rounded(expression)
        self._symbols.define(expression, self._call(node) if value is None else value)

    def _output(self, x: Any, is_view: bool) -> tuple[Any, Any]:
        if not isinstance(x, fx.Node):
            return x, None
        if is_view:
            return self._evaluate(byte_offset(x)), self._layouts(x)
        if _is_symbolic_float(x):
            return self._symbols.real(x.meta["val"].node.expr), None
        return self._values[x] if x in self._on_host else self._value(x), self._layouts(x)

    def _value(self, node: fx.Node) -> Any:
        """Arithmetic on sizes waits until it is read, since making a float specializes them."""
        recorded = node.meta.get("val")
        if isinstance(recorded, torch.SymInt):
            return self._evaluate(recorded)
        if node not in self._values:
            self._values[node] = self._call(node)
        value = self._values[node]
        if value is None and isinstance(recorded, torch.SymFloat):
            return self._symbols.specialized(recorded)
        return value.to_device(self._device) if node in self._on_host else value

    def _arguments(self, node: fx.Node) -> Any:
        def value(x: fx.Node) -> Any:
            if node in self._on_host and isinstance(x.meta["val"], Tensor):
                return self._values[x].to_device(devices.host())
            if (
                node.target in _TAKES_REAL_ARRAYS
                and x in node.args[:2]
                and x not in others
                and _is_symbolic_float(x)
            ):
                out = self._layouts(node)
                real = self._symbols.real(x.meta["val"].node.expr)
                return real_operand(real, working_dtype(out.dtype), out.device)
            return self._value(x)

        others = [*node.args[2:], *node.kwargs.values()]
        return fx.map_arg((node.args, node.kwargs), value)

    def _offset(self, node: Any) -> int:
        return self._evaluate(node.meta["val"].storage_offset())

    def _layouts(self, node: fx.Node) -> Any:
        def layout(x: Tensor) -> Layout:
            shape, strides = (tuple(map(self._evaluate, sizes)) for sizes in (x.shape, x.stride()))
            return Layout(shape, strides, dtype_of(x.dtype), device)

        device = devices.host() if node in self._on_host else self._device
        recorded = node.meta.get("val")
        return map_instances(layout, Tensor, recorded) if find_instances(Tensor, recorded) else None

    def _constant(self, node: fx.Node) -> Array:
        value = operator.attrgetter(str(node.target))(self._module)
        if not isinstance(value, Tensor):
            raise UnsupportedError("the graph has control flow, such as torch.cond, inside it")
        with untraced():
            return _core.contiguous_copy(view_cpu_tensor(value.cpu())).to_device(self._device)

    def _call(self, node: fx.Node) -> Any:
        op: Any = node.target
        if op is torch.ops.aten.true_divide.Tensor:  # Torch adds these after its decompositions.
            op = torch.ops.aten.div.Tensor
        args, kwargs = self._arguments(node)
        if op is torch.ops.higher_order.with_effects and isinstance(args[1], OpOverload):
            return self._with_effects(node, args[0], args[1])
        if not isinstance(op, OpOverload):
            if isinstance(op, torch._ops.HigherOrderOperator):
                raise UnsupportedError(f"the graph has {op.name()}, which the back end cannot run")
            return op(*args, **kwargs)  # Arithmetic on sizes, or `getitem`.
        recorded = node.meta.get("val")
        if isinstance(recorded, _SYMBOLIC) and op.__name__.startswith("sym_"):
            return self._evaluate(recorded)
        if op is torch.ops.aten._assert_tensor_metadata.default:
            return None  # Torch checked it when it traced the graph.
        if op is torch.ops.aten._assert_scalar.default:
            return op(*args, **kwargs)  # Its condition has become a guard of this trace.
        if op is torch.ops.aten.as_strided.default:
            args = self._as_strided_arguments(node, *args[1:])
        layouts = self._layouts(node)
        if converter := CONVERTERS.get(op):
            results = converter.run(layouts, converter.arguments(args, kwargs))
            if results is not NotImplemented:
                return results
        return self._fall_back(node, op, node.args, layouts)

    def _with_effects(self, node: fx.Node, token: Any, op: OpOverload) -> tuple[Any, ...]:
        """An op with a side effect, such as `linalg.inv`'s check. Host steps need no token."""
        return token, *self._fall_back(node, op, node.args[2:], self._layouts(node)[1:])

    def _as_strided_arguments(
        self, node: fx.Node, shape: Any, strides: Any, *_: Any
    ) -> tuple[Any, ...]:
        """`as_strided` reads its base's storage, so rebuild that with torch's strides."""
        base = as_strided.base_of(node)
        base_layout, view = self._layouts(base), self._layouts(node)
        as_strided.check_no_gaps(base_layout.shape, base_layout.strides)
        offset = node.meta["val"].storage_offset() - base.meta["val"].storage_offset()
        start = self._evaluate(offset)
        end = start + storage_length(view.shape, view.strides)
        if start < 0 or end > storage_length(base_layout.shape, base_layout.strides):
            raise as_strided.unsupported("lacks some of the elements that it asks for")
        return copy_with_strides(self._values[base], base_layout.strides), shape, strides, start

    def _fall_back(self, node: fx.Node, op: OpOverload, args: Any, layouts: Any) -> Any:
        if isinstance(node.meta.get("val"), _SYMBOLIC):
            raise UnsupportedError(
                f"the graph reads a number from a tensor, with {op}; compile without "
                "fullgraph=True and capture_scalar_outputs, so that torch splits the graph there"
            )
        arguments = args, node.kwargs
        if op.__name__.startswith("as_strided") and self._offset(args[0]):
            raise as_strided.unsupported("begins inside its storage")
        inputs = find_instances(Array, fx.map_arg(arguments, self._value))
        call = fx.map_arg(arguments, lambda x: self._layouts(x) or self._value(x))
        results = map_instances(lambda x: _core.empty(x.shape, x.dtype, x.device), Layout, layouts)
        outputs, device = find_instances(Array, results), self._device
        dtype = next((x.dtype for x in (*inputs, *outputs)), float32)

        def work(call: Any, arrays: Sequence[Array]) -> None:
            given = iter(arrays)
            on_cpu = map_instances(
                lambda layout: to_cpu_tensor(next(given), layout.strides), Layout, call
            )
            cpu_results = cpu_fallback.call_on_cpu(op, *on_cpu)
            for tensor, out in zip(find_instances(Tensor, cpu_results), given, strict=True):
                _core.transfer(view_cpu_tensor(tensor.reshape(out.shape)), out)

        def step(call: Any, *arrays: Array) -> None:
            cpu_fallback.with_fallback_policy(op, dtype, device, lambda: work(call, arrays))

        host_step_with_sizes(str(op), step, call, inputs, outputs)
        return results


def _is_symbolic_float(node: fx.Node) -> bool:
    value = node.meta.get("val")
    return isinstance(value, torch.SymFloat) and not value.node.expr.is_number


def _is_size_arithmetic(node: fx.Node) -> bool:
    is_op = isinstance(node.target, torch._ops.OperatorBase)
    return not is_op and isinstance(node.meta.get("val"), _SYMBOLIC)
