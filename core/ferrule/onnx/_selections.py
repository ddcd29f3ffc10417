"""Turns an If whose branches compute nothing into a node that can be traced.

Decoders with two sets of rotary tables choose one by the length in this way. A condition that comes
from shapes is then a guard. One that comes from the data still runs eagerly.
"""

from dataclasses import replace

from ferrule.onnx._ir import Data, Node
from ferrule.onnx._registry import Converter


def _select(condition: bool, *values: Data) -> tuple[Data, ...]:
    half = len(values) // 2
    return values[:half] if condition else values[half:]


_BRANCHES = "then_branch", "else_branch"
_SELECT = Converter(_select, host_inputs=["condition"])


def as_selection(node: Node) -> Node:
    """Any other node is returned as it is."""
    if node.op_type != "If" or len(node.inputs) != 1 or node.subgraphs.keys() != {*_BRANCHES}:
        return node
    branches = [node.subgraphs[name] for name in _BRANCHES]
    if any(x.nodes or x.inputs or len(x.outputs) != len(node.outputs) for x in branches):
        return node
    choices = [x for branch in branches for x in branch.outputs]
    if any(x.is_foreign or not x.is_tensor for x in choices):
        return node
    return replace(node, converter=_SELECT, inputs=[*node.inputs, *choices], subgraphs={})
