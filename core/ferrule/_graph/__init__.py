"""The graph compiler behind `ferrule.compile`, ONNX models and the torch.compile backend.

The `planner` looks each call up in its `plan_cache`. On a miss, C++ specializes a graph whose
guards hold into a `plan`. If there is none, these build one, in order:

traced_call   runs the function on placeholders, whose `dynamic` axes have symbolic lengths, while
              `trace` records a graph (`ir`)
selection     hides the groups of nodes that the device's engine selects from the passes
passes        simplify and fuse the graph, with rewrite rules (`patterns`, `rewriting`)
              and constant folding (`constants`)
preamble      splits off what depends on the length of a KV cache (`kv_cache`), if there is one
partition     groups the nodes that the device's engine claims (`capability`) into subgraphs
lowering      hands all that to C++ as a SymbolicGraph (`native`)

To add a fusion, see `passes/__init__.py`.
"""

from ferrule._base.tracing import labelled, untraced
from ferrule._graph.compiled import Compiled, compile
from ferrule._graph.explanation import Explanation
from ferrule._graph.passes import PASS_NAMES

__all__ = ["PASS_NAMES", "Compiled", "Explanation", "compile", "labelled", "untraced"]
