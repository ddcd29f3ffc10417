"""Makes a module's float attributes constants, until Dynamo has seen them change.

That is torch's default. Under `dynamic=True` it passes every float as an input instead, and no
pass would then recognise a norm by its epsilon or attention by its scale.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import fx


@contextmanager
def specialized_module_floats(module: fx.GraphModule) -> Iterator[None]:
    """Rewrite Dynamo's graph. AOTAutograd must get it within this block."""
    from torch._dynamo.symbolic_convert import TensorifyState
    from torch.fx.experimental.symbolic_shapes import guard_scalar

    reads = [x for x in module.graph.find_nodes(op="call_method", target="item") if _is_steady(x)]
    symbols = {str(node.meta["example_value"].node._expr) for node in reads}
    for node in reads:
        number = node.meta["example_value"]
        node.replace_all_uses_with(guard_scalar(number))
        module.graph.erase_node(node)
    if reads:
        module.recompile()
    # Torch traces the frame again for an unused symbol that is not in this set. The set outlives
    # the frame, and would keep the float a constant after it has changed.
    added = symbols - TensorifyState.force_specializations
    TensorifyState.force_specializations.update(added)
    try:
        yield
    finally:
        TensorifyState.force_specializations.difference_update(added)


def _is_steady(read: fx.Node) -> bool:
    from torch._dynamo import pgo
    from torch._dynamo.symbolic_convert import InstructionTranslator

    argument = read.all_input_nodes[0].meta.get("grapharg")
    if not (
        argument is not None
        and argument.pass_arg_as_tensor
        and argument.source.guard_source.is_unspecialized_nn_module()
        and isinstance(read.meta.get("example_value"), torch.SymFloat)
        and torch._dynamo.config.automatic_dynamic_shapes  # Otherwise no change is recorded.
    ):
        return False
    frame, value = InstructionTranslator.current_tx(), argument.example.item()
    entry = pgo.FrameStateSizeEntry.make_scalar(value)
    seen = pgo.process_automatic_dynamic(frame, argument.source.name, entry)
    return seen.scalar is not pgo.auto_dynamic and value != 0  # A guard takes -0.0 for 0.0.
