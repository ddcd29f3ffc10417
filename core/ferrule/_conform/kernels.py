"""The cases for each kernel that a plugin declares."""

from collections.abc import Iterator
from functools import partial

from ferrule._base.errors import FallbackError
from ferrule._conform.case import Case, DeclinedError, blamed_on
from ferrule._conform.contract.memory import require_no_growth
from ferrule._conform.contract.streams import busy_copy_stream
from ferrule._conform.contract.threads import THREADS, together
from ferrule._conform.declarations import (
    Signature,
    one_for_each_op,
    only_kernels,
)
from ferrule._conform.trial import Trial
from ferrule._conform.variants import Variant, diagnosing, on_a_sample_taken, variants
from ferrule._core import Device
from ferrule._device.fallback import fallback
from ferrule._profiler.profile import profile


def _run(signature: Signature, variant: Variant, device: Device) -> None:
    trial = Trial(signature, variant, device)
    with profile() as profiled:
        error = trial.attempt(trial.launch)
    if error is None:
        trial.require_kernel(profiled.records)
    elif not device._is_host:
        # Failed work leaves no record, and it may have been the CPU that refused the index.
        _require_no_fallback(trial)
    trial.judge(error)


def _require_no_fallback(trial: Trial) -> None:
    try:
        with fallback("error"):
            trial.attempt(trial.launch)
    except FallbackError:
        raise DeclinedError("it ran as a fallback") from None


def _check(signature: Signature, variant: Variant, device: Device) -> None:
    with only_kernels(device, signature.op):
        run = partial(diagnosing, partial(_run, signature, device=device))
        on_a_sample_taken(run, signature, variant)


def _proven(signature: Signature, variant: Variant, device: Device) -> Variant:
    """Run it alone first. If it then fails in company, the company is the cause."""
    return on_a_sample_taken(partial(_run, signature, device=device), signature, variant)


def _check_on_threads(signature: Signature, device: Device) -> None:
    with only_kernels(device, signature.op):
        variant = _proven(signature, Variant("large", any_sample=True), device)
        trials = [Trial(signature, variant, device, str(index)) for index in range(THREADS)]
        together([trial.launch] * 3 for trial in trials)
    with blamed_on("race", f"on {THREADS} threads"):
        for trial in trials:
            trial.judge()


def _check_queued(signature: Signature, device: Device) -> None:
    """A kernel fails here if it ignores its stream, or keeps pointers into its FrCall."""
    trials = []
    with only_kernels(device, signature.op):
        variant = _proven(signature, Variant(any_sample=True), device)
        with busy_copy_stream(device) as delay:
            for index in range(3):
                delay()
                trials.append(Trial(signature, variant, device, str(index)))
                trials[-1].launch()
    with blamed_on("wrong order", "when it is queued behind slow copies"):
        for trial in trials:
            trial.judge()


def _check_for_leak(signature: Signature, device: Device) -> None:
    with only_kernels(device, signature.op):
        trial = Trial(signature, _proven(signature, Variant(any_sample=True), device), device)
        require_no_growth(f"launch of {signature.op}", trial.launch, device._synchronize)


def cases(declared: list[Signature], device: Device) -> Iterator[Case]:
    representatives = {signature[:2] for signature in one_for_each_op(declared)}
    has_streams = device._plugin.has_streams
    for signature in declared:
        path = f"kernels/{signature.op}/{signature.label}"
        for name, variant in variants(signature).items():
            yield Case(f"{path}/{name}", partial(_check, signature, variant))
        if signature[:2] in representatives:
            if has_streams:
                yield Case(f"{path}/queued", partial(_check_queued, signature))
            yield Case(f"{path}/threads", partial(_check_on_threads, signature))


def leak_cases(declared: list[Signature]) -> Iterator[Case]:
    for signature in one_for_each_op(declared):
        path = f"leaks/{signature.op}/{signature.label}"
        yield Case(path, partial(_check_for_leak, signature))
