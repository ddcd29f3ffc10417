"""Graphs of one node: each op that the engine declares, on the samples of that op's kernel.

They are built below `compile`, so that no pass rewrites the node and its outputs can have guards.
"""

from collections.abc import Iterator
from functools import partial

from ferrule import _core
from ferrule._base.errors import FerruleError
from ferrule._base.names import op_named
from ferrule._conform.case import Case, DeclinedError, blamed_on
from ferrule._conform.contract.memory import require_no_growth
from ferrule._conform.contract.streams import busy_copy_stream
from ferrule._conform.declarations import STRIDED_INPUTS, Signature, one_for_each_op
from ferrule._conform.trial import Trial
from ferrule._conform.variants import Variant, diagnosing, on_a_sample_taken, variants
from ferrule._core import Array, Device

# Which inputs are constants: none, a layer's weights and bias, or all but the first.
_CONSTANTS = (range(0), range(1, 3), range(1, 5))


class _Node:
    """A trial's call as a graph. Each input is a view of a value that just covers it."""

    def __init__(self, trial: Trial, constants: range) -> None:
        values: list[tuple[Array, bool, _core.Constant | None]] = []
        views: list[Array | None] = []
        for index, x in enumerate(trial.arrays):
            if x is None:
                views.append(None)
                continue
            whole = _core.storage_span(x)
            value = _core.placeholder(whole.shape, x.dtype, x.device)
            constant = _core.Constant(whole) if index in constants else None
            values.append((value, constant is not None, constant))
            views.append(_core.view(value, x.dtype, x.shape, x._strides, x._offset - whole._offset))
        self._input_count = len(values)
        outputs = [_core.placeholder(o.shape, o.array.dtype, trial.device) for o in trial.outputs]
        values += [(output, False, None) for output in outputs]
        node = (op_named(trial.signature.op), trial.call.attrs, views, outputs)
        self.graph = _core.Subgraph(values, self._input_count, len(outputs), [node])

    def compile(self, trial: Trial) -> _core.Plan:
        if not self.graph.is_claimed():
            raise DeclinedError("the engine does not claim it")
        try:
            program = self.graph.compile()
        except FerruleError as error:
            raise DeclinedError(f"the engine failed to compile it: {error}") from None

        def record(arrays: list[Array]) -> list[Array]:
            program.record(arrays[: self._input_count], arrays[self._input_count :])
            return []

        return _core.Plan(_operands(trial), record)


def _operands(trial: Trial) -> list[Array]:
    inputs = [_core.storage_span(x) for x in trial.arrays if x is not None]
    return inputs + [place.array for place in trial.outputs]


def _programs(trial: Trial) -> list[tuple[_Node, _core.Plan]]:
    """Compile the node with each choice of constants that the engine takes, and at least one."""
    present = [index for index, x in enumerate(trial.inputs) if x]
    choices = {tuple(i for i in present if i in choice): choice for choice in _CONSTANTS}
    compiled, refusals = [], []
    for constants in choices.values():
        node = _Node(trial, constants)
        try:
            compiled.append((node, node.compile(trial)))
        except DeclinedError as refusal:
            refusals.append(refusal)
    if not compiled:
        raise refusals[-1]
    return compiled


def _launch(plan: _core.Plan, trial: Trial) -> None:
    plan.run(_operands(trial), [])


def _run(signature: Signature, variant: Variant, device: Device) -> None:
    """A program runs on other buffers than those that it was compiled beside, and twice."""
    original = Trial(signature, variant, device)
    for _, plan in _programs(original):
        for trial in [Trial(signature, variant, device) for _ in range(2)]:
            trial.judge(trial.attempt(partial(_launch, plan, trial)))


def _check(signature: Signature, variant: Variant, device: Device) -> None:
    run = partial(diagnosing, partial(_run, signature, device=device))
    on_a_sample_taken(run, signature, variant)


def _proven(signature: Signature, device: Device) -> Variant:
    run = partial(_run, signature, device=device)
    return on_a_sample_taken(run, signature, Variant(any_sample=True))


def _check_queued(signature: Signature, device: Device) -> None:
    variant, trials = _proven(signature, device), []
    original = Trial(signature, variant, device)
    with busy_copy_stream(device) as delay:
        for _, plan in _programs(original) * 2:
            delay()
            trials.append(Trial(signature, variant, device))
            _launch(plan, trials[-1])
    with blamed_on("wrong order", "when it is queued behind slow copies"):
        for trial in trials:
            trial.judge()


def _check_for_leak(signature: Signature, device: Device) -> None:
    trial = Trial(signature, _proven(signature, device), device)
    node, plan = _programs(trial)[-1]
    require_no_growth("run of a program", partial(_launch, plan, trial), device._synchronize)
    what = "program that is compiled and destroyed"
    require_no_growth(what, node.graph.compile, device._synchronize)


def _variants(signature: Signature) -> dict[str, Variant]:
    """A node's inputs are any views, its outputs are whole values, and none is empty."""
    return {
        name: variant._replace(output="dense")
        for name, variant in variants(signature._replace(flags=frozenset([STRIDED_INPUTS]))).items()
        if variant.output in ("dense", "offset") and not name.endswith(("empty", "nothing"))
    }


def cases(declared: list[Signature], device: Device) -> Iterator[Case]:
    queued = one_for_each_op(declared) if device._plugin.has_streams else []
    for signature in declared:
        path = f"engine/{signature.op}/{signature.label}"
        if not signature.has_data_dependent_shape:
            for name, variant in _variants(signature).items():
                yield Case(f"{path}/{name}", partial(_check, signature, variant))
            if signature in queued:
                yield Case(f"{path}/queued", partial(_check_queued, signature))


def leak_cases(declared: list[Signature]) -> Iterator[Case]:
    for signature in one_for_each_op(s for s in declared if not s.has_data_dependent_shape):
        yield Case(f"leaks/{signature.op}/engine", partial(_check_for_leak, signature))
