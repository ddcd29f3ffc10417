"""The cases for each kernel that a plugin declares."""

from collections.abc import Iterator
from functools import partial

from ferrule._base.errors import FallbackError
from ferrule._conform.case import Case, DeclinedError, reported_as
from ferrule._conform.contract.memory import require_no_growth
from ferrule._conform.contract.streams import busy_copy_stream
from ferrule._conform.contract.threads import THREADS, run_concurrently
from ferrule._conform.declarations import (
    TypedOp,
    one_for_each_op,
    only_kernels,
)
from ferrule._conform.op_test import OpTest
from ferrule._conform.variants import Variant, run_and_diagnose, run_on_supported_sample, variants
from ferrule._core import Device
from ferrule._device.fallback import fallback
from ferrule._profiler.profile import profile


def _run(typed_op: TypedOp, variant: Variant, device: Device) -> None:
    test = OpTest(typed_op, variant, device)
    with profile() as profiled:
        error = test.run_and_synchronize(test.launch)
    if error is None:
        test.require_kernel(profiled.records)
    elif not device._is_host:
        # A failed launch has no profiler record, so the error may have come from the CPU fallback.
        _require_no_fallback(test)
    test.verify(error)


def _require_no_fallback(test: OpTest) -> None:
    try:
        with fallback("error"):
            test.run_and_synchronize(test.launch)
    except FallbackError:
        raise DeclinedError("it ran as a fallback") from None


def _check(typed_op: TypedOp, variant: Variant, device: Device) -> None:
    with only_kernels(device, typed_op.op):
        run = partial(run_and_diagnose, partial(_run, typed_op, device=device))
        run_on_supported_sample(run, typed_op, variant)


def _passing_variant(typed_op: TypedOp, variant: Variant, device: Device) -> Variant:
    """Check a plain launch first, so that a later failure is due to threads or queueing."""
    return run_on_supported_sample(partial(_run, typed_op, device=device), typed_op, variant)


def _check_on_threads(typed_op: TypedOp, device: Device) -> None:
    with only_kernels(device, typed_op.op):
        variant = _passing_variant(typed_op, Variant("large", any_sample=True), device)
        tests = [OpTest(typed_op, variant, device, str(index)) for index in range(THREADS)]
        run_concurrently([test.launch] * 3 for test in tests)
    with reported_as("race", f"on {THREADS} threads"):
        for test in tests:
            test.verify()


def _check_queued(typed_op: TypedOp, device: Device) -> None:
    """A kernel fails here if it ignores its stream, or keeps pointers into its FrCall."""
    tests = []
    with only_kernels(device, typed_op.op):
        variant = _passing_variant(typed_op, Variant(any_sample=True), device)
        with busy_copy_stream(device) as delay:
            for index in range(3):
                delay()
                tests.append(OpTest(typed_op, variant, device, str(index)))
                tests[-1].launch()
    with reported_as("wrong order", "when it is queued behind slow copies"):
        for test in tests:
            test.verify()


def _check_for_leak(typed_op: TypedOp, device: Device) -> None:
    with only_kernels(device, typed_op.op):
        test = OpTest(
            typed_op, _passing_variant(typed_op, Variant(any_sample=True), device), device
        )
        require_no_growth(f"launch of {typed_op.op}", test.launch, device._synchronize)


def cases(declared: list[TypedOp], device: Device) -> Iterator[Case]:
    representatives = {typed_op[:2] for typed_op in one_for_each_op(declared)}
    has_streams = device._plugin.has_streams
    for typed_op in declared:
        path = f"kernels/{typed_op.op}/{typed_op.label}"
        for name, variant in variants(typed_op).items():
            yield Case(f"{path}/{name}", partial(_check, typed_op, variant))
        if typed_op[:2] in representatives:
            if has_streams:
                yield Case(f"{path}/queued", partial(_check_queued, typed_op))
            yield Case(f"{path}/threads", partial(_check_on_threads, typed_op))


def leak_cases(declared: list[TypedOp]) -> Iterator[Case]:
    for typed_op in one_for_each_op(declared):
        path = f"leaks/{typed_op.op}/{typed_op.label}"
        yield Case(path, partial(_check_for_leak, typed_op))
