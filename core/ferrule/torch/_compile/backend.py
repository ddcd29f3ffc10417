"""The entry point for Dynamo. AOTAutograd splits its graph into a forward and a backward one."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, fx

from ferrule._base.errors import ArgumentError
from ferrule._core import Device
from ferrule._device import devices
from ferrule.torch._aten.decompositions import decompositions, foreach_decompositions
from ferrule.torch._common import storage
from ferrule.torch._common.callbacks import with_caller_context
from ferrule.torch._compile.compiled_graph import CompiledGraph
from ferrule.torch._compile.interpolation import keep_interpolation
from ferrule.torch._compile.module_floats import specialized_module_floats
from ferrule.torch._compile.view_outputs import view_outputs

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

    def compiler(graph: fx.GraphModule, _: object, is_forward: bool, caches_weights: bool) -> Any:
        static, mutated = _static_and_mutated_inputs() if is_forward else ([], [])
        weights = [i for i in static if caches_weights and i not in mutated]
        views = view_outputs(torch._guards.TracingContext.get().fw_metadata) if is_forward else {}
        run: Any = with_caller_context(CompiledGraph(graph, device, weights, mutated, views))
        run._boxed_call = True  # It takes one list of arguments.
        return run

    keep = options.get("keep_weights", True)
    compile_both = aot_autograd(
        fw_compiler=functools.partial(compiler, is_forward=True, caches_weights=False),
        bw_compiler=functools.partial(compiler, is_forward=False, caches_weights=False),
        inference_compiler=functools.partial(compiler, is_forward=True, caches_weights=keep),
        decompositions=decompositions() | foreach_decompositions(),
    )
    keep_interpolation(module)
    with specialized_module_floats(module):
        return compile_both(module, inputs)


def _device_for(inputs: Sequence[Any], requested: Any) -> Device:
    """The device to compute on: the torch device if any input is on it, else the requested one."""
    registered = storage.registered
    torch_devices = {x.device for x in inputs if isinstance(x, Tensor) and not x.is_cpu}
    if not torch_devices:
        return devices.resolve(requested)
    if registered is None or torch_devices != {registered.torch_device}:
        raise ArgumentError(
            f"the back end takes tensors on the CPU or on the device from ferrule.torch.use, "
            f"not on {' and '.join(map(str, torch_devices))}"
        )
    if requested is not None and devices.resolve(requested) is not registered.device:
        raise ArgumentError(
            f"the tensors are on {registered.device}, but the option device is {requested}"
        )
    return registered.device


def _static_and_mutated_inputs() -> tuple[list[int], list[int]]:
    """The positions of the parameters and buffers, and of the inputs that the graph mutates."""
    metadata: Any = torch._guards.TracingContext.get().fw_metadata
    first = len(metadata.tokens)  # Effect tokens come before the inputs.
    return metadata.static_input_indices, [first + i for i in metadata.mutated_inp_runtime_indices]
