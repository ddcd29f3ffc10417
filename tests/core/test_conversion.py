import gc
import operator
import sys
import textwrap

import numpy as np
import pytest

import ferrule as fr
from support import run
from support.arrays import ALL, assert_same, sample, scattered


@pytest.mark.parametrize("dtype", ALL)
def test_every_device_stores_every_dtype_without_fallback(device, dtype):
    for shape in [(), (0, 2), (3, 4)]:
        values = sample(shape, dtype)
        with fr.fallback("error"):
            assert_same(fr.asarray(values.T, device=device), values.T)
            assert_same(scattered(values, device), values)
            assert_same(scattered(values, device).to_device("npu:1").to_device("cpu"), values)


def test_python_floats_take_the_default_float_and_numpys_keep_theirs():
    assert fr.asarray([1.5], device="cpu").dtype is fr.float64
    assert fr.asarray([[1, 1.5]], device="npu").dtype is fr.float32
    assert fr.asarray(1j, device="npu").dtype is fr.complex64
    for numpys in (np.ones(2), [np.ones(2)], np.float64(1)):
        assert fr.asarray(numpys, device="npu").dtype is fr.float64


def test_integers_past_int64_are_not_rounded_unless_a_float_is_among_them():
    assert fr.asarray([2**63 + 1, 1], device="npu").tolist() == [2**63 + 1, 1]
    assert_same(fr.asarray([1.5, 2**64], device="npu"), np.float32([1.5, 2**64]))
    assert_same(fr.asarray([2**70], dtype=fr.float64), np.float64([2**70]))
    with pytest.raises(OverflowError):
        fr.asarray([2**63, -1])


def test_nested_arrays_are_joined_on_their_device(device):
    x = fr.asarray([1, 2], dtype=fr.float32, device=device)
    joined = fr.asarray([[x[1], x[0]], x])
    assert joined.device is device
    assert_same(joined, np.float32([[2, 1], [1, 2]]))
    elsewhere = fr.ones(2, dtype=fr.float32, device="npu:1")
    assert_same(fr.asarray([x, elsewhere], device="cpu"), np.float32([[1, 2], [1, 1]]))
    with pytest.raises(fr.ArgumentError, match="different devices"):
        fr.asarray([x, elsewhere])


@pytest.mark.parametrize(
    "literal",
    [
        1.5,
        -(2**63),
        [[1.0, 1e300], (1e-50, float("nan"))],
        [[[1, 2]], [[3, 2**63 - 1]]],
        [1, 2.5],
        [1.5, 2],
        [1, True],
        [[1.0], np.ones(1)],
        [[], []],
    ],
    ids=repr,
)
@pytest.mark.parametrize("dtype", [None, "float32", "float64"])
def test_literals_are_read_as_numpy_reads_them(literal, dtype):
    with np.errstate(over="ignore"):
        expected = np.array(literal, dtype)
    actual = fr.asarray(literal, dtype=dtype and getattr(fr, dtype)).numpy()
    np.testing.assert_array_equal(actual, expected, strict=True)


@pytest.mark.parametrize("ragged", [[[1.0], [2.0, 3.0]], [[1], 2], [1.0, [2.0]], [[1], []]])
def test_ragged_literals_are_refused(ragged):
    with pytest.raises(fr.ArgumentError, match="inhomogeneous"):
        fr.asarray(ragged)


def test_numpy_is_imported_only_when_it_is_needed():
    script = """
        import sys
        import ferrule as fr
        total = fr.sum(fr.asarray([1.0, 2.0]) * fr.ones(2) + 1)
        assert "numpy" not in sys.modules
        assert total.item() == 5
    """
    run(sys.executable, "-c", textwrap.dedent(script))


def test_a_list_that_contains_itself_is_refused():
    for first in ([], [fr.ones(())]):
        first.append(first)
        with pytest.raises(fr.ArgumentError):
            fr.asarray(first)


def test_the_cpu_shares_numpys_memory_unless_asked_to_copy():
    values = np.zeros(3)
    shared, copied = fr.asarray(values, copy=False), fr.asarray(values, copy=True)
    values[0] = 1
    np.asarray(shared)[1] = 2
    assert (values.tolist(), copied.tolist()) == ([1, 2, 0], [0, 0, 0])
    for options in ({"dtype": fr.float32}, {"device": "npu"}):
        with pytest.raises(fr.ArgumentError, match="copy=False"):
            fr.asarray(values, copy=False, **options)


def test_shared_memory_outlives_its_first_owner():
    from_numpy, to_numpy = fr.asarray(np.arange(1000.0)), fr.arange(1000.0).numpy()
    gc.collect()
    litter = [np.zeros(1000), fr.zeros(1000)]
    assert_same(from_numpy + litter[1], to_numpy)
    assert to_numpy[-1] == 999


def test_read_only_memory_stays_so():
    values = np.ones(3)
    values.flags.writeable = False
    x = fr.asarray(values)
    with pytest.raises(fr.ArgumentError, match="read-only"):
        x[1:] += 1
    assert not x.numpy().flags.writeable


def test_awkward_numpy_layouts_are_read_correctly(device):
    packed = np.zeros(4, dtype=[("flag", "u1"), ("value", "<f8")])
    packed["value"] = [1, 2, 3, 4]
    for values in (packed["value"], np.arange(1, 5).astype(">f8")):
        assert_same(fr.asarray(values, device=device), np.arange(1.0, 5.0))


@pytest.mark.parametrize("load", [fr.asarray, fr.from_dlpack])
def test_any_nonzero_byte_is_true(device, load):
    mask = load(np.uint8([0, 255, 2]).view(bool), device=device)
    assert (int(fr.sum(mask)), (~mask).tolist()) == (2, [True, False, False])


def test_numpy_does_not_read_a_device_array_unasked():
    x = fr.ones(3, device="npu")
    with pytest.raises(fr.DTypeError, match=r"\.numpy\(\)"):
        np.asarray(x)


def test_conversion_to_python(device):
    x = fr.asarray([[2, 0]], device=device)
    assert (int(x[0, 0]), float(x[0, 0]), complex(x[0, 0]), bool(x[0, 1])) == (
        2,
        2.0,
        2 + 0j,
        False,
    )
    assert (operator.index(x[0, 0]), len(x), [row.tolist() for row in x]) == (2, 1, [[2, 0]])
    assert f"{x[0, 0]:03d}" == "002"
    assert repr(x) == f"Array([[2, 0]], dtype=int64, device='{device}')"
