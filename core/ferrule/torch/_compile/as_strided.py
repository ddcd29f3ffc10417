"""`as_strided` addresses a tensor's storage, but a graph is given only its inputs' own elements."""

import operator
from collections.abc import Sequence
from typing import Any

from torch import Tensor, fx
from torch._ops import OpOverload

from ferrule._base.errors import UnsupportedError
from ferrule.torch._common.schemas import arguments_by_name


def unsupported(what: str) -> UnsupportedError:
    return UnsupportedError(
        f"the graph has as_strided of a tensor that {what}; clone the tensor inside the compiled "
        "function, or call as_strided outside it"
    )


def base_of(node: Any) -> Any:
    """Follow a chain of views back to the node that owns the storage."""
    while _is_view(node.args[0] if node.target is operator.getitem else node):
        node = node.args[0]
    return node


def check_no_gaps(shape: Sequence[int], strides: Sequence[int]) -> None:
    covered = 1
    for stride, length in sorted(zip(strides, shape, strict=True)):
        if length > 1 and stride > covered and 0 not in shape:
            raise unsupported("skips elements of its storage")
        covered += (length - 1) * stride


class OffsetGuards:
    """Checks the inputs whose storage offset must be 0. Dynamo has no guard on offsets."""

    def __init__(self, graph: fx.Graph, mutated: Sequence[int]) -> None:
        nodes = [x for x in graph.nodes if str(x.target).startswith("aten.as_strided")]
        bases = {base_of(node.args[0]) for node in nodes if _has_offset(node)}
        # Functionalization replaces a mutated input by another node, so `bases` misses it.
        self._recorded = {
            i: x.meta["val"]
            for i, x in enumerate(graph.find_nodes(op="placeholder"))
            if x in bases or (nodes and i in mutated)
        }

    def check(self, inputs: Sequence[Tensor]) -> None:
        for i, recorded in self._recorded.items():
            traced = recorded.storage_offset()  # A symbol is never 0.
            if inputs[i].storage_offset() or not isinstance(traced, int) or traced:
                raise unsupported("begins inside its storage")
            check_no_gaps(inputs[i].shape, inputs[i].stride())


def _has_offset(node: Any) -> bool:
    return arguments_by_name(node.target, node.args, node.kwargs).get("storage_offset") is not None


def _is_view(node: fx.Node) -> bool:
    return isinstance(node.target, OpOverload) and node.target.is_view
