"""Checking mode holds each quantized op to its header: no more and no less."""

import numpy as np
import pytest

import ferrule as fr
from ferrule._conform.declarations import typed_ops
from ferrule._conform.input_generator import InputGenerator
from ferrule._core import ops

PACKED = ("quantized_matmul", "float32")
QLINEAR = ("qlinear_matmul", "uint8-int8")


@pytest.fixture
def run_checked(site, built_plugins, monkeypatch):
    def run(fault, op, label, *samples):
        monkeypatch.setenv("SEEDED_FAULT", fault)
        device = site.install(built_plugins / "faulty.so")
        choices = typed_ops(op, [fr.float32, fr.int8, fr.uint8])
        typed_op = next(choice for choice in choices if choice.label == label)
        for sample in samples:
            with np.errstate(all="ignore"):
                call = typed_op.spec.samples[sample](InputGenerator(typed_op.dtype, sample))
            inputs = [x if x is None else fr.asarray(x.copy(), device=device) for x in call.inputs]
            with fr.checking() as check:
                getattr(ops, op)(*inputs, **call.attrs)
            assert check.calls == 1

    return run


def test_a_right_kernel_passes_though_it_quantizes_activations(run_checked):
    samples = ["odd", "row", "special", "special-scales", "extreme"]
    int8 = [f"int8-{name}" for name in (*samples, "uneven-blocks", "rounded-up")]
    run_checked("", *PACKED, *samples, *int8)


@pytest.mark.parametrize(
    ("call", "samples"),
    [
        (QLINEAR, ["odd", "float-special", "sums-wrapping"]),
        (("quantized_gather", "float32"), ["odd", "special-scales"]),
        (("dequantize", "float32-int8"), ["special"]),
    ],
)
def test_a_right_exact_kernel_passes(run_checked, call, samples):
    run_checked("", *call, *samples)


@pytest.mark.parametrize(
    ("fault", "call", "sample"),
    [
        ("always-quantizes-activations", PACKED, "odd"),
        ("truncates-activations", PACKED, "int8-rounded-up"),
        ("one-activation-scale", PACKED, "int8-uneven-blocks"),
        ("quantizes-nan-away", PACKED, "int8-special"),
        ("float-bias", QLINEAR, "float-large-bias"),  # It is wrong by one ULP.
        ("ties-away-from-zero", QLINEAR, "ties"),
        ("multiplies-by-the-reciprocal", ("quantize", "float32-int8"), "near-ties"),
    ],
)
def test_a_small_error_is_found(run_checked, fault, call, sample):
    with pytest.raises(fr.MismatchError, match=call[0]):
        run_checked(fault, *call, sample)
