"""Python floats that change between calls, which torch hands to a graph as 0-d float64 tensors.

Few devices have float64, so the host does the arithmetic among them, up to the cast that ends it.
"""

from typing import Any

import torch
from torch import Tensor, fx
from torch._ops import OpOverload

from ferrule.torch._schemas import is_random


def split_off_scalars(module: fx.GraphModule) -> tuple[fx.GraphModule | None, fx.GraphModule]:
    """Return what turns the graph's inputs into those of the rest, if needed, and the rest.

    The inputs keep their positions, with None for those that only the host reads.
    """
    inputs = list(module.graph.find_nodes(op="placeholder"))
    on_host = dict.fromkeys(filter(_is_float, inputs))
    for node in module.graph.nodes if on_host else ():
        sources = node.all_input_nodes
        is_fed = any(map(_is_float, [node, *sources])) and all(x in on_host for x in sources)
        if is_fed and _is_scalar(node) and _is_pure(node.target):
            on_host[node] = None
    if not (steps := [node for node in on_host if node.op != "placeholder"]):
        return None, module
    needed = {node for node in on_host if any(user not in on_host for user in node.users)}
    handed = inputs + [node for node in steps if node in needed]
    outputs = [None if node in on_host and node not in needed else node for node in handed]
    others = [
        x for x in module.graph.nodes if x not in on_host and x.op.startswith(("call", "get"))
    ]
    rest = _part(module, handed, others, module.graph.output_node().args[0])
    return _part(module, inputs, steps, outputs), rest


def _part(
    module: fx.GraphModule, inputs: list[fx.Node], steps: list[fx.Node], outputs: Any
) -> fx.GraphModule:
    graph, copies = fx.Graph(), {}
    for node in inputs:
        copies[node] = graph.placeholder(node.name)
        copies[node].meta = node.meta
    for node in steps:
        copies[node] = graph.node_copy(node, copies.__getitem__)
    graph.output(fx.map_arg(outputs, copies.__getitem__))
    return fx.GraphModule(module, graph)


def _is_scalar(node: fx.Node) -> bool:
    value = node.meta.get("val")
    return isinstance(value, Tensor) and value.is_cpu and value.ndim == 0


def _is_float(node: fx.Node) -> bool:
    return _is_scalar(node) and node.meta["val"].dtype is torch.float64


def _is_pure(op: object) -> bool:
    return isinstance(op, OpOverload) and not is_random(op)
