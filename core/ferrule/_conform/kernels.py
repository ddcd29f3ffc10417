"""The cases for each kernel that a plugin declares."""

from collections.abc import Iterator
from functools import partial

from ferrule._conform.case import Case, DeclinedError, blamed_on
from ferrule._conform.contract.memory import require_no_growth
from ferrule._conform.contract.threads import THREADS, together
from ferrule._conform.declarations import (
    ANY_LAYOUT,
    IN_PLACE,
    STRIDED_INPUTS,
    STRIDED_OUTPUTS,
    Signature,
    one_for_each_op,
    only_kernels,
)
from ferrule._conform.draw import Draw
from ferrule._conform.trial import Trial, Variant
from ferrule._core import Device, RawDevice
from ferrule._errors import FallbackError
from ferrule._fallback import fallback
from ferrule._profile import profile

_FIRST, _OTHERS = slice(0, 1), slice(1, None)
_MIXED = ("transposed", "reversed", "gapped")

# The layouts that each flag lets a kernel see.
_LAYOUTS: dict[frozenset[str], dict[str, Variant]] = {
    frozenset(): {"offset": Variant(inputs=("offset",), output="offset")},
    frozenset([STRIDED_INPUTS]): {
        "strided": Variant(inputs=("gapped",)),
        "padded-rows": Variant(inputs=("padded", "dense")),
        "transposed": Variant(inputs=("transposed",)),
        "negative-strides": Variant(inputs=("reversed",)),
        "zero-strides": Variant(broadcast=(_FIRST, 0)),
        "zero-inner-strides": Variant(broadcast=(_OTHERS, -1)),
        "large-strided": Variant("large", _MIXED),
    },
    frozenset([STRIDED_OUTPUTS]): {
        "strided-output": Variant(output="gapped"),
        "padded-output": Variant(output="padded"),
        "transposed-output": Variant(output="transposed"),
        "negative-output": Variant(output="reversed"),
    },
    frozenset([STRIDED_INPUTS, STRIDED_OUTPUTS]): {
        "mixed-layouts": Variant(inputs=_MIXED, output="padded"),
    },
}


def variants(signature: Signature) -> dict[str, Variant]:
    spec = signature.spec
    # Level 1 needs a copy kernel that takes strides, so it is asked for them whatever it declares.
    flags = signature.flags | (
        {STRIDED_INPUTS, STRIDED_OUTPUTS} if signature.op == "copy" else set()
    )
    arity = len(spec.samples["odd"](Draw(signature.dtype, "")).inputs)
    found = {name: Variant(name) for name in spec.samples}
    for needed, layouts in _LAYOUTS.items():
        if needed <= flags and (arity or STRIDED_INPUTS not in needed):
            found |= layouts
    if arity < 2:
        found.pop("zero-inner-strides", None)
    if len(spec.in_place) > 1:
        found["same-input-twice"] = Variant(twice=True)
    return found | (_in_place_variants(signature) if IN_PLACE in flags else {})


def _in_place_variants(signature: Signature) -> dict[str, Variant]:
    found = {}
    for index in _overwritable(signature):
        found[f"in-place-{index}"] = Variant(overwrites=index)
        found["large-in-place"] = Variant("large", overwrites=index)
        if signature.flags == ANY_LAYOUT:
            found["strided-in-place"] = Variant(inputs=("gapped",), overwrites=index)
        if "index-past-end" in signature.spec.samples:
            found["index-past-end-in-place"] = Variant("index-past-end", overwrites=index)
    return found


def _overwritable(signature: Signature) -> list[int]:
    """Return the inputs that may be the output and have its dtype."""
    _, _, dtype, spec, _ = signature
    if not spec.in_place:
        return []
    call = spec.samples["odd"](Draw(dtype, ""))
    (due,) = spec.consult(call).layouts(dtype)
    return [i for i in spec.in_place if (x := call.inputs[i]) is not None and x.dtype == due[1]]


def _check(signature: Signature, variant: Variant, device: Device) -> None:
    trial = Trial(signature, variant, device)
    with only_kernels(device, signature.op):
        with profile() as profiled:
            error = trial.attempt(trial.launch)
        if error is None:
            trial.require_route(profiled.records, "kernel")
        elif not device._is_host:
            # Failed work leaves no record, but one that the CPU refused is not the plugin's.
            _require_no_fallback(trial)
    trial.judge(error)


def _require_no_fallback(trial: Trial) -> None:
    try:
        with fallback("error"):
            trial.attempt(trial.launch)
    except FallbackError:
        raise DeclinedError("it ran as a fallback") from None


def _proven(signature: Signature, variant: Variant, device: Device) -> Trial:
    """Run a trial alone. If others like it then fail in company, the company is the cause."""
    trial = Trial(signature, variant, device)
    with profile() as profiled:
        trial.launch()
    trial.require_route(profiled.records, "kernel")
    trial.judge()
    return trial


def _check_on_threads(signature: Signature, device: Device) -> None:
    with only_kernels(device, signature.op):
        _proven(signature, Variant("large"), device)
        trials = [Trial(signature, Variant("large"), device, str(n)) for n in range(THREADS)]
        together([trial.launch] * 3 for trial in trials)
    with blamed_on("race", f"on {THREADS} threads"):
        for trial in trials:
            trial.judge()


def _check_queued(signature: Signature, device: Device) -> None:
    """A kernel fails here if it ignores its stream, or keeps pointers into its FrCall."""
    with only_kernels(device, signature.op):
        _proven(signature, Variant(), device)
        trials = []
        for index, sample in enumerate(["large", *["odd"] * 4]):
            trials.append(Trial(signature, Variant(sample), device, str(index)))
        for trial in trials:
            trial.launch()
    with blamed_on("wrong order", "with no wait between uploads and launches"):
        for trial in reversed(trials):
            trial.judge()


def _check_for_leak(signature: Signature, device: Device) -> None:
    with only_kernels(device, signature.op):
        trial = _proven(signature, Variant(), device)
        require_no_growth(f"launch of {signature.op}", trial.launch, device._synchronize)


def cases(declared: list[Signature], device: Device) -> Iterator[Case]:
    representatives = {signature[:2] for signature in one_for_each_op(declared)}
    has_streams = RawDevice(device).has_streams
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
