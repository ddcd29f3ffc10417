"""The memory layouts in which a sample is tested, and which fault a failure in each shows."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Literal, NamedTuple

from ferrule._conform.case import ConformanceError, DeclinedError, Fault
from ferrule._conform.declarations import (
    ANY_LAYOUT,
    IN_PLACE,
    STRIDED_INPUTS,
    STRIDED_OUTPUTS,
    TypedOp,
)
from ferrule._conform.input_generator import InputGenerator

# What is broadcast: the first input along its first axis, or the others along their last.
Broadcast = Literal["first", "others"]


class Variant(NamedTuple):
    """A sample's name, with the strides and aliasing of its tensors."""

    sample: str = "odd"
    inputs: tuple[str, ...] = ("dense",)  # Their layouts, repeated as needed.
    output: str = "dense"
    broadcast: Broadcast | None = None
    overwrites: int | None = None  # The input that is also the output.
    twice: bool = False  # The last two inputs are one tensor.
    any_sample: bool = False  # Another sample will do, if the plugin declines this one.


_MIXED = ("transposed", "reversed", "gapped")

# The layouts that each flag lets a kernel see.
_LAYOUTS: dict[frozenset[str], dict[str, Variant]] = {
    frozenset(): {"offset": Variant(inputs=("offset",), output="offset")},
    frozenset([STRIDED_INPUTS]): {
        "strided": Variant(inputs=("gapped",)),
        "padded-rows": Variant(inputs=("padded", "dense")),
        "transposed": Variant(inputs=("transposed",)),
        "negative-strides": Variant(inputs=("reversed",)),
        "zero-strides": Variant(broadcast="first"),
        "zero-inner-strides": Variant(broadcast="others"),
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


def variants(typed_op: TypedOp) -> dict[str, Variant]:
    spec = typed_op.spec
    # Level 1 needs a copy kernel that takes strides, so it is asked for them whatever it declares.
    flags = typed_op.flags | ({STRIDED_INPUTS, STRIDED_OUTPUTS} if typed_op.op == "copy" else set())
    inputs = spec.samples["odd"](InputGenerator(typed_op.dtype, "")).inputs
    arity = len(inputs)
    found: dict[str, Variant] = {}
    for needed, layouts in _LAYOUTS.items():
        if needed <= flags and (arity or STRIDED_INPUTS not in needed):
            found |= layouts
    if arity < 2:
        found.pop("zero-inner-strides", None)
    if typed_op.in_place_inputs > 1 and len({x.dtype for x in inputs[-2:] if x is not None}) == 1:
        found["same-input-twice"] = Variant(twice=True)
    if IN_PLACE in flags:
        found |= _in_place_variants(typed_op)
    return {name: Variant(name) for name in spec.samples} | {
        name: variant._replace(any_sample=variant.sample == "odd")
        for name, variant in found.items()
    }


def _in_place_variants(typed_op: TypedOp) -> dict[str, Variant]:
    found = {}
    for index in _overwritable(typed_op):
        found[f"in-place-{index}"] = Variant(overwrites=index)
        found["large-in-place"] = Variant("large", overwrites=index)
        if typed_op.flags == ANY_LAYOUT:
            found["strided-in-place"] = Variant(inputs=("gapped",), overwrites=index)
        if "index-past-end" in typed_op.spec.samples:
            found["index-past-end-in-place"] = Variant("index-past-end", overwrites=index)
    return found


def _overwritable(typed_op: TypedOp) -> list[int]:
    """Return the inputs that may be the output and have its dtype."""
    _, _, dtype, spec, _ = typed_op
    if not typed_op.in_place_inputs:
        return []
    call = spec.samples["odd"](InputGenerator(dtype, ""))
    (expected,) = spec.run_oracle(call).shapes_and_dtypes(dtype)
    inputs = call.inputs[: typed_op.in_place_inputs]
    return [i for i, x in enumerate(inputs) if x is not None and x.dtype == expected[1]]


# These samples have too few elements or axes to show a layout, or end in an error.
_UNUSABLE_AS_SUBSTITUTES = ("0-d", "single", "empty", "unstacked", "index-")


def run_on_supported_sample(
    run: Callable[[Variant], object], typed_op: TypedOp, variant: Variant
) -> Variant:
    """Run the variant, with another sample if the plugin declines its own, and return what ran.

    A kernel that supports only some shapes must still be tested in each layout that it declares.
    """
    try:
        run(variant)
    except DeclinedError:
        for name in typed_op.spec.samples if variant.any_sample else ():
            if name != variant.sample and not any(
                part in name for part in _UNUSABLE_AS_SUBSTITUTES
            ):
                with suppress(DeclinedError):
                    run(variant._replace(sample=name))
                    return variant._replace(sample=name)
        raise
    return variant


def run_and_diagnose(run: Callable[[Variant], object], variant: Variant) -> None:
    """Run the variant. If its values are wrong, find out whether its layout is the cause."""
    try:
        run(variant)
    except ConformanceError as error:
        if error.fault not in ("wrong value", "lost NaN", "unwritten output"):
            raise
        causes = (fault for fault, simpler in _simplifications(variant) if _passes(run, simpler))
        raise ConformanceError(next(causes, error.fault), error.detail) from None


def _passes(run: Callable[[Variant], object], variant: Variant) -> bool:
    try:
        run(variant)
    except (ConformanceError, DeclinedError):
        return False
    return True


def _simplifications(variant: Variant) -> Iterator[tuple[Fault, Variant]]:
    """Yield simpler variants of the sample, each with the fault to report if it passes."""
    if variant.overwrites is not None or variant.twice:
        yield "mishandled aliasing", variant._replace(overwrites=None, twice=False)
    if variant.broadcast or not {*variant.inputs, variant.output} <= {"dense", "offset"}:
        yield "mishandled strides", Variant(variant.sample)
    yield "ignored offset", Variant(variant.sample, ("at-start",), "at-start")
