"""The graph compiler behind `ferrule.compile`, ONNX models and the torch.compile backend.

`compiled` looks each call up in its `plan_cache`. On a miss, `plan` is built by these, in order:

traced_call   runs the function on placeholders, while `trace` records a graph (`ir`)
passes        simplify and fuse the graph, with rewrite rules (`patterns`, `rewriting`)
              and constant folding (`constants`)
partition     groups the nodes that the device's engine claims (`capability`) into subgraphs
lowering      has the engine compile those, and records the launches (`interpreter`) for C++ to run

To add a fusion, see `passes/__init__.py`.
"""

from ferrule._base.tracing import labelled, untraced
from ferrule._graph.compiled import Compiled, compile
from ferrule._graph.explanation import Explanation
from ferrule._graph.passes import PASS_NAMES

__all__ = ["PASS_NAMES", "Compiled", "Explanation", "compile", "labelled", "untraced"]
