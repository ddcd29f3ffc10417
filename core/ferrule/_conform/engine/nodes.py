"""Graphs of one node: each op that the engine declares, on the samples of that op's kernel.

They bypass `compile`, so that no pass rewrites the node and its outputs can have guard bytes.
"""

from collections.abc import Iterator
from functools import partial

from ferrule import _core
from ferrule._base.errors import FerruleError
from ferrule._base.names import op_named
from ferrule._conform.case import Case, DeclinedError, reported_as
from ferrule._conform.contract.memory import require_no_growth
from ferrule._conform.contract.streams import busy_copy_stream
from ferrule._conform.declarations import STRIDED_INPUTS, TypedOp, one_for_each_op
from ferrule._conform.op_test import OpTest
from ferrule._conform.variants import Variant, run_and_diagnose, run_on_supported_sample, variants
from ferrule._core import Array, Device

# Which inputs are constants: none, a layer's weights and bias, or all but the first.
_CONSTANTS = (range(0), range(1, 3), range(1, 5))


class _Node:
    """A test's call as a subgraph. Each input is a view of a value that is its storage span."""

    def __init__(self, test: OpTest, constants: range) -> None:
        values: list[tuple[Array, bool, _core.Constant | None]] = []
        views: list[Array | None] = []
        for index, x in enumerate(test.arrays):
            if x is None:
                views.append(None)
                continue
            whole = _core.storage_span(x)
            value = _core.placeholder(whole.shape, x.dtype, x.device)
            constant = _core.Constant(whole) if index in constants else None
            values.append((value, constant is not None, constant))
            views.append(_core.view(value, x.dtype, x.shape, x._strides, x._offset - whole._offset))
        self._input_count = len(values)
        outputs = [_core.placeholder(o.shape, o.array.dtype, test.device) for o in test.outputs]
        values += [(output, False, None) for output in outputs]
        node = (op_named(test.typed_op.op), test.call.attrs, views, outputs)
        self.graph = _core.Subgraph(values, self._input_count, len(outputs), [node])

    def compile(self, test: OpTest) -> _core.Plan:
        if not (self.graph.select_one() or self.graph.is_claimed()):
            raise DeclinedError("the engine does not claim it")
        try:
            executable = self.graph.compile()
        except FerruleError as error:
            raise DeclinedError(f"the engine failed to compile it: {error}") from None

        def record(arrays: list[Array]) -> list[Array]:
            executable.record(arrays[: self._input_count], arrays[self._input_count :])
            return []

        return _core.Plan(_operands(test), record)


def _operands(test: OpTest) -> list[Array]:
    inputs = [_core.storage_span(x) for x in test.arrays if x is not None]
    return inputs + [tensor.array for tensor in test.outputs]


def _compile_each(test: OpTest) -> list[tuple[_Node, _core.Plan]]:
    """Compile the node with each choice of constants that the engine takes, and at least one."""
    present = [index for index, x in enumerate(test.inputs) if x]
    choices = {tuple(i for i in present if i in choice): choice for choice in _CONSTANTS}
    compiled, refusals = [], []
    for constants in choices.values():
        node = _Node(test, constants)
        try:
            compiled.append((node, node.compile(test)))
        except DeclinedError as refusal:
            refusals.append(refusal)
    if not compiled:
        raise refusals[-1]
    return compiled


def _launch(plan: _core.Plan, test: OpTest) -> None:
    plan.run(_operands(test), [])


def _run(typed_op: TypedOp, variant: Variant, device: Device) -> None:
    """Run each executable twice, on other buffers than those that it was compiled with."""
    original = OpTest(typed_op, variant, device)
    for _, plan in _compile_each(original):
        for test in [original.fresh_copy() for _ in range(2)]:
            test.verify(test.run_and_synchronize(partial(_launch, plan, test)))


def _check(typed_op: TypedOp, variant: Variant, device: Device) -> None:
    run = partial(run_and_diagnose, partial(_run, typed_op, device=device))
    run_on_supported_sample(run, typed_op, variant)


def _passing_variant(typed_op: TypedOp, device: Device) -> Variant:
    run = partial(_run, typed_op, device=device)
    return run_on_supported_sample(run, typed_op, Variant(any_sample=True))


def _check_queued(typed_op: TypedOp, device: Device) -> None:
    variant, tests = _passing_variant(typed_op, device), []
    original = OpTest(typed_op, variant, device)
    with busy_copy_stream(device) as delay:
        for _, plan in _compile_each(original) * 2:
            delay()
            tests.append(original.fresh_copy())
            _launch(plan, tests[-1])
    with reported_as("wrong order", "when it is queued behind slow copies"):
        for test in tests:
            test.verify()


def _check_for_leak(typed_op: TypedOp, device: Device) -> None:
    test = OpTest(typed_op, _passing_variant(typed_op, device), device)
    node, plan = _compile_each(test)[-1]
    require_no_growth("run of a program", partial(_launch, plan, test), device._synchronize)
    what = "program that is compiled and destroyed"
    require_no_growth(what, node.graph.compile, device._synchronize)


def _variants(typed_op: TypedOp) -> dict[str, Variant]:
    """A node's inputs are any views, its outputs are whole values, and none is empty."""
    return {
        name: variant._replace(output="dense")
        for name, variant in variants(typed_op._replace(flags=frozenset([STRIDED_INPUTS]))).items()
        if variant.output in ("dense", "offset") and not name.endswith(("empty", "nothing"))
    }


def cases(declared: list[TypedOp], device: Device) -> Iterator[Case]:
    queued = one_for_each_op(declared) if device._plugin.has_streams else []
    for typed_op in declared:
        path = f"engine/{typed_op.op}/{typed_op.label}"
        if not typed_op.has_data_dependent_shape:
            for name, variant in _variants(typed_op).items():
                yield Case(f"{path}/{name}", partial(_check, typed_op, variant))
            if typed_op in queued:
                yield Case(f"{path}/queued", partial(_check_queued, typed_op))


def leak_cases(declared: list[TypedOp]) -> Iterator[Case]:
    for typed_op in one_for_each_op(s for s in declared if not s.has_data_dependent_shape):
        yield Case(f"leaks/{typed_op.op}/engine", partial(_check_for_leak, typed_op))
