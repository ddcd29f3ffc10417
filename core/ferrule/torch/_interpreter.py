"""Runs a graph of ATen ops on arrays, which `compile` traces once for each set of shapes."""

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
from ferrule.torch import _host, _strided
from ferrule.torch._aten import TABLE
from ferrule.torch._tensors import (
    Layout,
    borrow,
    copy_with_strides,
    download,
    dtype_of,
    instances,
    mapped,
    span,
)

_SYMBOLIC = torch.SymInt | torch.SymFloat | torch.SymBool


class Interpreter:
    """For one trace. Torch has recorded each node's layout, in terms of the inputs' lengths."""

    def __init__(self, module: fx.GraphModule, device: Device) -> None:
        self._module = module
        self._device = device
        self._values: dict[fx.Node, Any] = {}
        self._numbers: dict[Any, int] = {}  # By symbolic expression.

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
                self._numbers[symbol.node.expr] = number

    def _number(self, value: Any) -> int:
        if not isinstance(value, torch.SymInt):
            return int(value)
        if (expression := value.node.expr) not in self._numbers:
            found = expression.xreplace(self._numbers)
            if getattr(found, "free_symbols", None):
                raise UnsupportedError(
                    "the graph has a shape that depends on the data; compile without "
                    "fullgraph=True and capture_dynamic_output_shape_ops, so that torch splits it"
                )
            self._numbers[expression] = int(found)
        return self._numbers[expression]

    def _offset(self, node: Any) -> int:
        return self._number(node.meta["val"].storage_offset())

    def _layouts(self, node: fx.Node) -> Any:
        def layout(x: Tensor) -> Layout:
            shape, strides = (tuple(map(self._number, part)) for part in (x.shape, x.stride()))
            return Layout(shape, strides, dtype_of(x.dtype), self._device)

        recorded = node.meta.get("val")
        return mapped(layout, Tensor, recorded) if instances(Tensor, recorded) else None

    def _constant(self, node: fx.Node) -> Array:
        value = operator.attrgetter(str(node.target))(self._module)
        if not isinstance(value, Tensor):
            raise UnsupportedError("the graph has control flow, such as torch.cond, inside it")
        with untraced():
            return _core.contiguous_copy(borrow(value.cpu())).to_device(self._device)

    def _call(self, node: fx.Node) -> Any:
        op: Any = node.target
        args, kwargs = fx.map_arg((node.args, node.kwargs), self._values.__getitem__)
        if op is torch.ops.higher_order.with_effects and isinstance(args[1], OpOverload):
            return self._with_effects(node, args[0], args[1])
        if not isinstance(op, OpOverload):
            if isinstance(op, torch._ops.HigherOrderOperator):
                raise UnsupportedError(f"the graph has {op.name()}, which the back end cannot run")
            return op(*args, **kwargs)  # Arithmetic on lengths, or one of several results.
        recorded = node.meta.get("val")
        if isinstance(recorded, _SYMBOLIC) and op.__name__.startswith("sym_"):
            return self._number(recorded)
        if op is torch.ops.aten._assert_tensor_metadata.default:
            return None  # Torch checked it when it traced the graph.
        if op is torch.ops.aten.as_strided.default:
            args = self._over_storage(node, *args[1:])
        layouts, entry = self._layouts(node), TABLE.get(op)
        results = entry.run(layouts, entry.arguments(args, kwargs)) if entry else NotImplemented
        if results is NotImplemented:
            return self._on_host(node, op, node.args, layouts)
        return results

    def _with_effects(self, node: fx.Node, token: Any, op: OpOverload) -> tuple[Any, ...]:
        """Such as the check in `linalg.inv`. Host steps keep their order without the token."""
        return token, *self._on_host(node, op, node.args[2:], self._layouts(node)[1:])

    def _over_storage(self, node: fx.Node, shape: Any, strides: Any, *_: Any) -> tuple[Any, ...]:
        """The arguments of `as_strided`, which reads the storage that its tensor is a view of."""
        base = _strided.base_of(node)
        whole, part = self._layouts(base), self._layouts(node)
        _strided.check_no_gaps(whole.shape, whole.strides)
        start = self._number(node.meta["val"].storage_offset() - base.meta["val"].storage_offset())
        if start < 0 or start + span(part.shape, part.strides) > span(whole.shape, whole.strides):
            raise _strided.refusal("lacks some of the elements that it asks for")
        return copy_with_strides(self._values[base], whole.strides), shape, strides, start

    def _on_host(self, node: fx.Node, op: OpOverload, args: Any, layouts: Any) -> Any:
        if isinstance(node.meta.get("val"), _SYMBOLIC):
            raise UnsupportedError(
                f"the graph reads a number from a tensor, with {op}; compile without "
                "fullgraph=True and capture_scalar_outputs, so that torch splits the graph there"
            )
        arguments = args, node.kwargs
        if op.__name__.startswith("as_strided") and self._offset(args[0]):
            raise _strided.refusal("begins inside its storage")
        inputs = instances(Array, fx.map_arg(arguments, self._values.__getitem__))
        call = fx.map_arg(arguments, lambda x: self._layouts(x) or self._values[x])
        results = mapped(lambda x: _core.empty(x.shape, x.dtype, x.device), Layout, layouts)
        outputs, device = instances(Array, results), self._device
        dtype = next((x.dtype for x in (*inputs, *outputs)), float32)

        def work(arrays: Sequence[Array]) -> None:
            given = iter(arrays)
            on_cpu = mapped(lambda layout: download(next(given), layout.strides), Layout, call)
            made = _host.call_on_cpu(op, *on_cpu)
            for tensor, out in zip(instances(Tensor, made), given, strict=True):
                _core.transfer(borrow(tensor.reshape(out.shape)), out)

        def step(*arrays: Array) -> None:
            _host.under_policy(op, dtype, device, lambda: work(arrays))

        host_step(str(op), step, inputs, outputs)
        return results
