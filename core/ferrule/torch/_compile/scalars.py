"""Python floats that change between calls, which torch hands to a graph as 0-d float64 tensors.

It does its float arithmetic on symbolic sizes in such tensors too.
Few devices have float64, so the host does the arithmetic among them, up to the cast that ends it.
"""

from typing import Any

import torch
from torch import Tensor, fx
from torch._ops import OpOverload

from ferrule.torch._common.schemas import is_random


def split_scalar_prologue(module: fx.GraphModule) -> tuple[fx.GraphModule | None, fx.GraphModule]:
    """Return the host's prologue, or None if none is needed, and the rest of the graph.

    The prologue returns the rest's inputs. The original ones keep their positions, with None for
    those that only the host reads.
    """
    inputs = list(module.graph.find_nodes(op="placeholder"))
    on_host = dict.fromkeys(filter(_is_float64_scalar, inputs))
    for node in module.graph.nodes if on_host else ():
        sources = node.all_input_nodes
        has_float64 = any(map(_is_float64_scalar, [node, *sources]))
        are_on_host = all(x in on_host for x in sources)
        if has_float64 and are_on_host and _is_scalar(node) and _is_pure(node.target):
            on_host[node] = None
    if not (nodes := [node for node in on_host if node.op != "placeholder"]):
        return None, module
    needed = {node for node in on_host if any(user not in on_host for user in node.users)}
    passed_on = inputs + [node for node in nodes if node in needed]
    outputs = [None if node in on_host and node not in needed else node for node in passed_on]
    others = [
        x for x in module.graph.nodes if x not in on_host and x.op.startswith(("call", "get"))
    ]
    rest = _subgraph(module, passed_on, others, module.graph.output_node().args[0])
    return _subgraph(module, inputs, nodes, outputs), rest


def float64_size_nodes(graph: fx.Graph) -> set[fx.Node]:
    """The scalar arithmetic on symbolic sizes that leads to float64, and the casts that end it."""
    if not any(isinstance(x.meta.get("val"), torch.SymInt) for x in graph.nodes):
        return set()
    inputs = set(filter(_is_float64_scalar, graph.find_nodes(op="placeholder")))
    scalars: dict[fx.Node, None] = {}
    for node in graph.nodes:
        are_known = all(x in scalars or x in inputs or _is_number(x) for x in node.all_input_nodes)
        if are_known and _is_scalar(node) and _is_pure(node.target):
            scalars[node] = None
    found: set[fx.Node] = set()
    for node in reversed(scalars):
        has_float64 = any(map(_is_float64_scalar, [node, *node.all_input_nodes]))
        if has_float64 or not found.isdisjoint(node.users):
            found.add(node)
    return found


def _is_number(node: fx.Node) -> bool:
    return isinstance(node.meta.get("val"), torch.SymInt | torch.SymFloat)


def _subgraph(
    module: fx.GraphModule, inputs: list[fx.Node], nodes: list[fx.Node], outputs: Any
) -> fx.GraphModule:
    graph, copies = fx.Graph(), {}
    for node in inputs:
        copies[node] = graph.placeholder(node.name)
        copies[node].meta = node.meta
    for node in nodes:
        copies[node] = graph.node_copy(node, copies.__getitem__)
    graph.output(fx.map_arg(outputs, copies.__getitem__))
    return fx.GraphModule(module, graph)


def _is_scalar(node: fx.Node) -> bool:
    value = node.meta.get("val")
    return isinstance(value, Tensor) and value.is_cpu and value.ndim == 0


def _is_float64_scalar(node: fx.Node) -> bool:
    return _is_scalar(node) and node.meta["val"].dtype is torch.float64


def _is_pure(op: object) -> bool:
    return isinstance(op, OpOverload) and not is_random(op)
