"""The compiler. A call goes through these, in order:

trace       runs the function on placeholders, and gives a graph (ir)
passes      simplify and fuse it, by rules (patterns, rewriting) and folding (constants)
partition   finds the subgraphs that the device's engine takes (routes)
lowering    replays the result into a plan, which C++ runs
"""

from ferrule._base.tracing import labelled, untraced
from ferrule._graph.compiled import Compiled, compile
from ferrule._graph.explanation import Explanation
from ferrule._graph.passes import PASS_NAMES

__all__ = ["PASS_NAMES", "Compiled", "Explanation", "compile", "labelled", "untraced"]
