"""One FX graph from AOTAutograd, as a function of tensors that runs plans of `ferrule.compile`."""

import functools
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, fx

from ferrule._core import Array, Device
from ferrule._graph import Compiled
from ferrule.torch._common import storage
from ferrule.torch._common.tensors import (
    Layout,
    copy_with_strides,
    has_strides,
    to_cpu_tensor,
    view_cpu_tensor,
)
from ferrule.torch._compile.as_strided import OffsetGuards
from ferrule.torch._compile.interpreter import Interpreter
from ferrule.torch._compile.scalars import split_scalar_prologue
from ferrule.torch._compile.symbols import DynamicInputs
from ferrule.torch._compile.view_outputs import ViewOutputs, input_offsets, metadata_tensor
from ferrule.torch._compile.weight_cache import CachedWeight, cached_weight

REFREEZE_AFTER_CALLS = 16  # Changed weights are frozen again once they last for so many calls.


@dataclass
class _FrozenGraph:
    weights: list[weakref.ref[CachedWeight]]
    calls_to_wait: int
    function: Callable[..., Any] | None = None

    def is_for(self, weights: Sequence[CachedWeight]) -> bool:
        return [reference() for reference in self.weights] == weights


class CompiledGraph:
    """Freezes the weights: they are captured constants of the plans, which fold and pack them.

    After a change they are passed as arguments for a while, so that alternating between training
    and evaluation compiles nothing.
    """

    def __init__(
        self,
        module: fx.GraphModule,
        device: Device,
        weights: list[int],
        mutated: list[int],
        views: ViewOutputs,
    ) -> None:
        self._prologue, self._module = split_scalar_prologue(module)
        self._device = device
        self._weight_positions = weights
        self._offset_guards = OffsetGuards(module.graph, mutated)
        (outputs,) = module.graph.output_node().args
        self._output_devices = [_device_of(x) for x in outputs]  # type: ignore[union-attr]
        self._dynamic_inputs = DynamicInputs(self._module.graph)
        self._views = views if self._dynamic_inputs.dynamic else {}
        self._unfrozen = self._compile({})
        self._frozen: _FrozenGraph | None = None
        self._was_frozen = False

    def __call__(self, inputs: list[Any]) -> list[Any]:
        self._offset_guards.check(inputs)
        offsets = input_offsets(self._views, inputs) if self._views else {}
        if self._prologue is not None:
            inputs[:] = self._prologue.forward(*inputs)
        weights = [i for i in self._weight_positions if _is_cacheable(inputs[i])]
        cached = {i: cached_weight(inputs[i], self._device) for i in weights}
        arrays = [None if i in cached else self._array_of(x) for i, x in enumerate(inputs)]
        inputs.clear()
        self._dynamic_inputs.mark(arrays)
        if cached and (frozen := self._frozen_for(cached)) is not None:
            results = frozen(*arrays)
        else:
            arrays = [cached[i].array if i in cached else x for i, x in enumerate(arrays)]
            results = self._unfrozen(*arrays)
        outputs = [
            self._to_torch(x, layout, torch_device) if isinstance(x, Array) else x
            for (x, layout), torch_device in zip(results, self._output_devices, strict=True)
        ]
        for position, start in offsets.items():
            offset, layout = results[position]
            outputs[position] = metadata_tensor(layout, start + offset)
        return outputs

    def _frozen_for(self, cached: dict[int, CachedWeight]) -> Any:
        """The function that captures these weights, or None while they are too new to freeze."""
        weights, current = list(cached.values()), self._frozen
        if current is None or not current.is_for(weights):
            # The plans hold the weights' arrays, so they go when one of those leaves the cache.
            references = [weakref.ref(x, lambda _: setattr(self, "_frozen", None)) for x in weights]
            wait = REFREEZE_AFTER_CALLS if self._was_frozen else 0
            current = self._frozen = _FrozenGraph(references, wait)
            self._was_frozen = True
        if current.calls_to_wait > 0:
            current.calls_to_wait -= 1
        elif current.function is None:
            current.function = self._compile({i: weight.array for i, weight in cached.items()})
        return current.function

    def _compile(self, constants: dict[int, Array]) -> Callable[..., Any]:
        function = functools.partial(self._trace, constants)
        return Compiled(function, dynamic=self._dynamic_inputs.dynamic)

    def _trace(self, constants: dict[int, Array], *arguments: Any) -> list[tuple[Any, Any]]:
        """No array that it returns aliases an input or another, and each has torch's strides."""
        inputs = [constants.get(i, x) for i, x in enumerate(arguments)]
        aliased = {x._storage for x in inputs if isinstance(x, Array)}
        results = []
        for x, layout in Interpreter(self._module, self._device, inputs).run(self._views):
            if isinstance(x, Array) and layout is not None:
                if x._storage in aliased or x._offset or not has_strides(x, layout.strides):
                    x = copy_with_strides(x, layout.strides)
                aliased.add(x._storage)
            results.append((x, layout))
        return results

    def _array_of(self, x: Any) -> Any:
        if not isinstance(x, Tensor):
            return x
        if x.is_cpu:
            return view_cpu_tensor(x).to_device(self._device)
        assert storage.registered is not None
        return storage.registered.values_of(x)

    def _to_torch(self, x: Array, layout: Layout | None, torch_device: torch.device) -> Any:
        if layout is None:  # A float that depends on the sizes.
            return x.item()
        if torch_device.type == "cpu":
            return to_cpu_tensor(x, layout.strides)
        assert storage.registered is not None
        if x.device is not storage.registered.device:  # The graph moves a result to the device.
            return to_cpu_tensor(x, layout.strides).to(torch_device)
        return storage.registered.tensor_of(x, layout)


def _is_cacheable(x: object) -> bool:
    """A tensor on the device needs no copy, and an inference tensor has no version counter."""
    return isinstance(x, Tensor) and x.is_cpu and not x.is_inference()


def _device_of(output: object) -> Any:
    return getattr(output.meta.get("val"), "device", None) if isinstance(output, fx.Node) else None
