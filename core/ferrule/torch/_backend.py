"""The back end for torch.compile: torch's forward and backward graphs, each through `compile`."""

import functools
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, fx

from ferrule._base.errors import ArgumentError
from ferrule._core import Array, Device
from ferrule._device import devices
from ferrule._graph import compile
from ferrule.torch import _storage
from ferrule.torch._autograd import in_callers_context
from ferrule.torch._interpreter import Interpreter
from ferrule.torch._routes import decompositions, foreach_loops
from ferrule.torch._scalars import split_off_scalars
from ferrule.torch._strided import AddressedInputs
from ferrule.torch._tensors import Layout, borrow, copy_with_strides, download, has_strides
from ferrule.torch._weights import CachedWeight, kept_copy

SETTLING_CALLS = 16  # Weights that have changed are folded into plans again after so many calls.

_OPTIONS = ("device", "keep_weights")


def backend(
    module: fx.GraphModule,
    inputs: Sequence[Any],
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """What `torch.compile(..., backend="ferrule")` calls.

    `device` is where the work is done. `keep_weights=False` reads the weights anew at each call.
    """
    from torch._dynamo.backends.common import aot_autograd

    if mode is not None:
        raise ArgumentError(f"mode={mode!r} is for torch's own back end; leave it out")
    options = options or {}
    if unknown := [name for name in options if name not in _OPTIONS]:
        raise ArgumentError(
            f"unknown option {unknown[0]!r}: the options are {' and '.join(_OPTIONS)}"
        )
    device = _device_for(inputs, options.get("device"))

    def compiler(graph: fx.GraphModule, _: object, is_forward: bool, keeps_weights: bool) -> Any:
        static, mutated = _static_and_mutated_inputs() if is_forward else ([], [])
        weights = [i for i in static if keeps_weights and i not in mutated]
        run: Any = in_callers_context(_Graph(graph, device, weights, mutated))
        run._boxed_call = True  # It takes one list of arguments.
        return run

    keep = options.get("keep_weights", True)
    compile_both = aot_autograd(
        fw_compiler=functools.partial(compiler, is_forward=True, keeps_weights=False),
        bw_compiler=functools.partial(compiler, is_forward=False, keeps_weights=False),
        inference_compiler=functools.partial(compiler, is_forward=True, keeps_weights=keep),
        decompositions=decompositions() | foreach_loops(),
    )
    return compile_both(module, inputs)


def _device_for(inputs: Sequence[Any], asked: Any) -> Device:
    """Tensors are on the CPU or on the torch device, and then the work is done there too."""
    bound = _storage.bound
    places = {x.device for x in inputs if isinstance(x, Tensor) and not x.is_cpu}
    if not places:
        return devices.resolve(asked)
    if bound is None or places != {bound.torch_device}:
        raise ArgumentError(
            f"the back end takes tensors on the CPU or on the device from ferrule.torch.use, "
            f"not on {' and '.join(map(str, places))}"
        )
    if asked is not None and devices.resolve(asked) is not bound.device:
        raise ArgumentError(f"the tensors are on {bound.device}, but the option device is {asked}")
    return bound.device


def _static_and_mutated_inputs() -> tuple[list[int], list[int]]:
    """The positions of the parameters and buffers, and of what the graph being compiled writes."""
    facts: Any = torch._guards.TracingContext.get().fw_metadata
    first = len(facts.tokens)  # These come before the inputs, and put side effects in order.
    return facts.static_input_indices, [first + i for i in facts.mutated_inp_runtime_indices]


@dataclass
class _Folding:
    weights: list[weakref.ref[CachedWeight]]
    calls_to_wait: int
    function: Callable[..., Any] | None = None

    def is_for(self, weights: Sequence[CachedWeight]) -> bool:
        return [reference() for reference in self.weights] == weights


class _Graph:
    """Weights are constants of the plans, which fold and pack them, for as long as they last.

    Once they change they are arguments, so that training and evaluating in turns compiles nothing.
    """

    def __init__(
        self, module: fx.GraphModule, device: Device, weights: list[int], mutated: list[int]
    ) -> None:
        self._on_host, self._module = split_off_scalars(module)
        self._device = device
        self._weights = weights
        self._addressed = AddressedInputs(module.graph, mutated)
        (outputs,) = module.graph.output_node().args
        self._places = [_place_of(x) for x in outputs]  # type: ignore[union-attr]
        self._unfolded = compile(functools.partial(self._trace, {}))
        self._folding: _Folding | None = None
        self._has_folded = False

    def __call__(self, inputs: list[Any]) -> list[Any]:
        self._addressed.check(inputs)
        if self._on_host is not None:
            inputs[:] = self._on_host.forward(*inputs)
        weights = [i for i in self._weights if _can_keep(inputs[i])]
        kept = {i: kept_copy(inputs[i], self._device) for i in weights}
        arrays = [None if i in kept else self._array_of(x) for i, x in enumerate(inputs)]
        inputs.clear()
        if kept and (folded := self._folded_for(kept)) is not None:
            results = folded(*arrays)
        else:
            results = self._unfolded(
                *[kept[i].array if i in kept else x for i, x in enumerate(arrays)]
            )
        return [
            self._tensor_of(x, layout, place) if isinstance(x, Array) else x
            for (x, layout), place in zip(results, self._places, strict=True)
        ]

    def _folded_for(self, kept: dict[int, CachedWeight]) -> Any:
        """The function that has these weights as constants, if it is time for one."""
        weights, current = list(kept.values()), self._folding
        if current is None or not current.is_for(weights):
            # The plans hold the weights' arrays, so they go when one of those leaves the cache.
            watches = [weakref.ref(x, lambda _: setattr(self, "_folding", None)) for x in weights]
            current = self._folding = _Folding(watches, SETTLING_CALLS if self._has_folded else 0)
            self._has_folded = True
        if current.calls_to_wait > 0:
            current.calls_to_wait -= 1
        elif current.function is None:
            constants = {i: weight.array for i, weight in kept.items()}
            current.function = compile(functools.partial(self._trace, constants))
        return current.function

    def _trace(self, constants: dict[int, Array], *arguments: Any) -> list[tuple[Any, Any]]:
        """Each array that it returns has memory of its own, laid out as torch expects."""
        inputs = [constants.get(i, x) for i, x in enumerate(arguments)]
        taken = {x._storage for x in inputs if isinstance(x, Array)}
        results = []
        for x, layout in Interpreter(self._module, self._device).run(inputs):
            if isinstance(x, Array):
                if x._storage in taken or x._offset or not has_strides(x, layout.strides):
                    x = copy_with_strides(x, layout.strides)
                taken.add(x._storage)
            results.append((x, layout))
        return results

    def _array_of(self, x: Any) -> Any:
        if not isinstance(x, Tensor):
            return x
        if x.is_cpu:
            return borrow(x).to_device(self._device)
        assert _storage.bound is not None
        return _storage.bound.values_of(x)

    def _tensor_of(self, x: Array, layout: Layout, place: torch.device) -> Tensor:
        if place.type == "cpu":
            return download(x, layout.strides)
        assert _storage.bound is not None
        if x.device is not _storage.bound.device:  # The graph moves a result to the device.
            return download(x, layout.strides).to(place)
        return _storage.bound.tensor_of(x, layout)


def _can_keep(x: object) -> bool:
    """A tensor on the device is there already. One made in inference mode has no version."""
    return isinstance(x, Tensor) and x.is_cpu and not x.is_inference()


def _place_of(output: object) -> Any:
    return getattr(output.meta.get("val"), "device", None) if isinstance(output, fx.Node) else None
