"""The passes for quantized graphs. See docs/using/quantization.md."""

from collections.abc import Collection

from ferrule._graph.ir import Graph
from ferrule._graph.passes.quantization import layers, narrow_integers, pairs, weights
from ferrule._graph.passes.quantization.editing import QUANTIZED_OPS, Target

# In the order in which they run.
PASSES = {
    "quantized_pairs": pairs.cancel_pairs,
    "quantized_layers": layers.fuse_layers,
    "quantized_weights": weights.keep_weights_quantized,
    "narrow_integers": narrow_integers.widen_integers,
}


def optimize(graph: Graph, disabled: Collection[str]) -> None:
    if any(node.op in QUANTIZED_OPS for node in graph.nodes):
        target = Target(use_engines="engines" not in disabled)
        for name, graph_pass in PASSES.items():
            if name not in disabled:
                graph_pass(graph, target)
