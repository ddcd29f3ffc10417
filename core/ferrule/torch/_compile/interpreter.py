"""Runs an FX graph of ATen ops on arrays, which `compile` traces once for each set of shapes."""

import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, fx
from torch._ops import OpOverload

from ferrule import _core
from ferrule._base.dtypes import float32
from ferrule._base.errors import UnsupportedError
from ferrule._base.tracing import host_step, labelled, untraced
from ferrule._core import Array, Device
from ferrule.torch._aten import CONVERTERS
from ferrule.torch._common import cpu_fallback
from ferrule.torch._common.pytree import find_instances, map_instances
from ferrule.torch._common.tensors import (
    Layout,
    copy_with_strides,
    dtype_of,
    storage_length,
    to_cpu_tensor,
    view_cpu_tensor,
)
from ferrule.torch._compile import as_strided

_SYMBOLIC = torch.SymInt | torch.SymFloat | torch.SymBool


class Interpreter:
    """Serves one trace. Each node's layout comes from its fake tensor, in symbolic sizes."""

    def __init__(self, module: fx.GraphModule, device: Device) -> None:
        self._module = module
        self._device = device
        self._values: dict[fx.Node, Any] = {}
        self._symbol_values: dict[Any, int] = {}  # By SymPy expression.

    def run(self, inputs: Sequence[Any]) -> list[tuple[Any, Any]]:
        """Return each output, with its layout if it is an array."""
        graph = self._module.graph
        for node, value in zip(graph.find_nodes(op="placeholder"), inputs, strict=True):
            self._bind(node, value)
        for node in graph.nodes:
            if node.op == "get_attr":
                self._values[node] = self._constant(node)
            elif node.op == "call_function":
                with labelled(node.name):
                    self._values[node] = self._call(node)
        (outputs,) = graph.output_node().args
        return [
            (self._values[x], self._layouts(x)) if isinstance(x, fx.Node) else (x, None)
            for x in outputs  # type: ignore[union-attr]
        ]

    def _bind(self, node: fx.Node, value: Any) -> None:
        self._values[node], recorded = value, node.meta.get("val")
        is_array = isinstance(value, Array)
        pairs = zip(recorded.shape, value.shape, strict=True) if is_array else [(recorded, value)]  # type: ignore[union-attr]
        for symbol, number in pairs:
            if isinstance(symbol, torch.SymInt):
                self._symbol_values[symbol.node.expr] = number

    def _evaluate(self, value: Any) -> int:
        if not isinstance(value, torch.SymInt):
            return int(value)
        if (expression := value.node.expr) not in self._symbol_values:
            found = expression.xreplace(self._symbol_values)
            if getattr(found, "free_symbols", None):
                raise UnsupportedError(
                    "the graph has a shape that depends on the data; compile without "
                    "fullgraph=True and capture_dynamic_output_shape_ops, so that torch splits it"
                )
            self._symbol_values[expression] = int(found)
        return self._symbol_values[expression]

    def _offset(self, node: Any) -> int:
        return self._evaluate(node.meta["val"].storage_offset())

    def _layouts(self, node: fx.Node) -> Any:
        def layout(x: Tensor) -> Layout:
            shape, strides = (tuple(map(self._evaluate, sizes)) for sizes in (x.shape, x.stride()))
            return Layout(shape, strides, dtype_of(x.dtype), self._device)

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
        args, kwargs = fx.map_arg((node.args, node.kwargs), self._values.__getitem__)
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
        inputs = find_instances(Array, fx.map_arg(arguments, self._values.__getitem__))
        call = fx.map_arg(arguments, lambda x: self._layouts(x) or self._values[x])
        results = map_instances(lambda x: _core.empty(x.shape, x.dtype, x.device), Layout, layouts)
        outputs, device = find_instances(Array, results), self._device
        dtype = next((x.dtype for x in (*inputs, *outputs)), float32)

        def work(arrays: Sequence[Array]) -> None:
            given = iter(arrays)
            on_cpu = map_instances(
                lambda layout: to_cpu_tensor(next(given), layout.strides), Layout, call
            )
            cpu_results = cpu_fallback.call_on_cpu(op, *on_cpu)
            for tensor, out in zip(find_instances(Tensor, cpu_results), given, strict=True):
                _core.transfer(view_cpu_tensor(tensor.reshape(out.shape)), out)

        def step(*arrays: Array) -> None:
            cpu_fallback.with_fallback_policy(op, dtype, device, lambda: work(arrays))

        host_step(str(op), step, inputs, outputs)
        return results
