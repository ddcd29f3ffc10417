"""The suite's own tables and arithmetic."""

import re

import ml_dtypes
import mpmath
import numpy as np
import pytest

import ferrule as fr
from ferrule._conform import level
from ferrule._conform.case import ConformanceError, Result
from ferrule._conform.declarations import typed_ops
from ferrule._conform.guarded_tensor import GuardedTensor
from ferrule._conform.input_generator import InputGenerator
from ferrule._conform.inventory import Inventory
from ferrule._conform.numerics import Expected, rounded
from ferrule._conform.op_test import OpTest
from ferrule._conform.specs import SPECS, scalar_math
from ferrule._conform.variants import Variant
from support import ROOT

CATALOG = {op.name: op for op in fr._core.all_ops}
DTYPES = list(fr._core.dtypes.values())


@pytest.fixture(autouse=True)
def quiet():
    with np.errstate(all="ignore"):
        yield


def test_every_op_has_an_oracle_and_the_samples_that_layouts_need():
    assert set(SPECS) == set(CATALOG)
    for spec in SPECS.values():
        assert {"odd", "large", "empty"} <= spec.samples.keys()


@pytest.mark.parametrize("op", SPECS)
def test_the_cases_cover_each_dtype_that_the_cpu_declares(op):
    declared = fr.empty(0, device="cpu").device._plugin.kernel_dtypes(CATALOG[op])
    covered = {name for typed_op in typed_ops(op, DTYPES) for name in typed_op.label.split("-")}
    assert covered >= {dtype.name for dtype in declared}


@pytest.mark.parametrize("op", ["fft", "ifft", "rfft", "irfft"])
def test_the_oracles_of_ops_that_no_plugin_of_ours_has_agree_with_numpy(op):
    cpu = fr.empty(0, device="cpu").device
    for typed_op in typed_ops(op, DTYPES):
        for sample in typed_op.spec.samples:
            test = OpTest(typed_op, Variant(sample), cpu)
            test.verify(test.run_and_synchronize(test.launch))


@pytest.mark.parametrize("op", SPECS)
def test_no_oracle_accepts_a_result_with_one_element_wrong(op):
    cpu = fr.empty(0, device="cpu").device
    choices = list(typed_ops(op, [fr.float32, fr.complex64, fr.int64, fr.bool]))
    choices = choices or list(typed_ops(op, [fr.float32, fr.int8, fr.uint8]))
    assert choices
    for typed_op in choices:
        test = OpTest(typed_op, Variant(), cpu)
        if not test.outputs:  # nonzero
            outputs = [np.flatnonzero(test.call.inputs[0])]
        else:
            test.launch()
            outputs = [x.numpy() for x in test._unguarded]
            outputs = outputs or [tensor.read(is_output=True) for tensor in test.outputs]
        test.reference.check(outputs)
        for index, good in enumerate(outputs):
            bad = good.copy()
            at = np.unravel_index(
                np.nanargmax(np.abs(np.nan_to_num(good * 1, posinf=0))), good.shape
            )
            bad[at] = bad[at] * 1.002 if good.dtype.kind in "fc" else bad[at] ^ True
            with pytest.raises(ConformanceError):
                test.reference.check([*outputs[:index], bad, *outputs[index + 1 :]])


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64])
@pytest.mark.parametrize("start", [1.25, -40.0, 0.0])
def test_a_tolerance_of_4_ulp_takes_4_steps_and_not_5(dtype, start):
    expected = Expected(np.array([start], np.longdouble), 4)
    value = np.array([start], dtype)
    for _ in range(4):
        value = np.nextafter(value, dtype(np.inf))
        expected.check([value])
    # Where there is no long double, the oracle's own error is allowed for too.
    steps = 1 if np.finfo(np.longdouble).eps < ml_dtypes.finfo(dtype).eps else 5
    for _ in range(steps):
        value = np.nextafter(value, dtype(np.inf))
    with pytest.raises(ConformanceError):
        expected.check([value])


@pytest.mark.parametrize(
    ("actual", "expected", "fault"),
    [
        (1, np.nan, "lost NaN"),
        (np.nan, 1, "wrong value"),
        (np.inf, 1e38, "wrong value"),
        (3.4e38, np.inf, "wrong value"),
        (-np.inf, np.inf, "wrong value"),
        (0.0, -0.0, "wrong value"),
    ],
)
def test_special_values_must_match(actual, expected, fault):
    with pytest.raises(ConformanceError, match=fault):
        Expected(np.array([expected], float), 4, signed_zeros=True).check(
            [np.array([actual], "f4")]
        )


def test_rounding_takes_one_step():
    just_past_a_tie = np.array([1 + 2**-8 + 2**-40])
    assert rounded(just_past_a_tie, np.dtype(ml_dtypes.bfloat16)) == 1 + 2**-7


def test_erf_is_as_precise_as_its_argument():
    x = np.concatenate([np.linspace(-7.5, 7.5, 301), [1e-300]])
    with mpmath.workprec(100):
        expected = np.array([mpmath.nstr(mpmath.erf(value), 25) for value in x], np.longdouble)
    error = np.abs(scalar_math.erf(x.astype(np.longdouble)) - expected)
    assert np.all(error <= 64 * np.finfo(np.longdouble).eps * np.abs(expected))


def test_the_gaps_in_a_strided_tensor_are_guards():
    gen = InputGenerator(np.dtype("f4"), "")
    tensor = GuardedTensor("x", gen((3, 4)), "gapped", fr.empty(0, device="npu").device, gen.rng)
    np.testing.assert_array_equal(tensor.read(is_output=False), tensor.values)
    fr._core.as_strided(tensor.array, (), (), 1)[...] = 0
    with pytest.raises(ConformanceError, match=r"stray write: 4 bytes around x .*, from byte 4"):
        tensor.read(is_output=True)


def test_the_primitives_are_those_of_the_abi():
    in_abi = re.findall(r'"primitive (\w+)"', (ROOT / "extension_api/abi/1.0.json").read_text())
    assert {primitive.split("/")[0] for primitive in level.primitives()} == set(in_abi)


@pytest.mark.parametrize(
    ("more", "extensions", "results", "reached"),
    [
        ([], [], {}, 1),
        ([], ["streams"], {}, 2),
        (["relu/float32"], [], {}, 2),
        (["relu/float32"], [], {"kernels/relu/float32/odd": "failed"}, 1),
        ([], ["streams"], {"kernels/add/int64/odd": "failed"}, 0),
        ([], ["streams"], {"kernels/add/int64/odd": "declined"}, 0),
        ([], ["streams"], {"kernels/add/int64/odd": "skipped"}, 0),
        ([], ["streams"], {"runtime/threads/copies": "failed"}, None),
    ],
)
def test_the_level(more, extensions, results, reached):
    inventory = Inventory("acme", "", extensions, level.primitives() + more, [], [])
    assert level.level_reached(inventory, {id: Result(s) for id, s in results.items()}) == reached
