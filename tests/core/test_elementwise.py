import itertools
import math
import operator

import ml_dtypes
import numpy as np
import pytest
import torch

import ferrule as fr
from support.arrays import (
    ALL,
    COMPLEX,
    FLOATS,
    INTEGERS,
    assert_close,
    assert_same,
    sample,
    scattered,
)

TRANSCENDENTAL = """exp expm1 log log1p log2 log10 sqrt sin cos tan asin acos atan sinh cosh tanh
    asinh acosh atanh""".split()  # noqa: SIM905
EXACT_UNARY = """negative positive abs sign square floor ceil trunc round isnan isinf isfinite
    signbit reciprocal""".split()  # noqa: SIM905
EXACT_BINARY = """add subtract multiply divide maximum minimum equal not_equal less less_equal
    greater greater_equal copysign nextafter floor_divide remainder""".split()  # noqa: SIM905
INTEGER_BINARY = """add subtract multiply floor_divide remainder maximum minimum equal not_equal
    less less_equal bitwise_and bitwise_or bitwise_xor""".split()  # noqa: SIM905

# For floats, these need what no primitive gives.
FALL_BACK_AT_LEVEL_1 = {"signbit", "copysign", "nextafter", "floor_divide", "remainder"}


def hard_floats(dtype):
    info = ml_dtypes.finfo(dtype)
    magnitudes = [0, 1e-30, 1e-4, 0.25, 0.49999997, 0.5, 0.999, 1, 1.001, 1.5, 2, 2.5, 8, 10, 19.5]
    magnitudes += [88.9, 100, 1000, 8388609, 3e9, 1e30, info.tiny, info.max, math.inf, math.nan]
    with np.errstate(all="ignore"):
        values = np.array([*magnitudes, *np.abs(sample(12))], np.float64).astype(dtype)
    return np.concatenate([values, -values])


def hard_integers(dtype):
    info = np.iinfo(dtype)
    values = [info.min, info.min + 1, -7, -2, -1, 0, 1, 2, 3, 7, info.bits - 1, info.bits, info.max]
    return np.array([value for value in values if value >= info.min], dtype)


def assert_within_ulps(actual, exact, dtype, ulps):
    """`exact` is in a wider dtype. NaN, infinities and the signs of zeros must all be right."""
    assert actual.dtype.name == dtype
    actual = actual.numpy().astype(np.longdouble)
    with np.errstate(all="ignore"):
        rounded = exact.astype(np.float64).astype(dtype).astype(np.longdouble)
    special = ~np.isfinite(rounded) | (exact == 0)
    np.testing.assert_array_equal(actual[special], rounded[special])
    np.testing.assert_array_equal(np.signbit(actual[exact == 0]), np.signbit(exact[exact == 0]))
    info = ml_dtypes.finfo(dtype)
    magnitude = np.maximum(np.abs(exact[~special]), float(info.tiny))
    spacing = 2 ** np.floor(np.log2(magnitude)) * float(info.eps)
    assert (np.abs(actual[~special] - exact[~special]) / spacing).max() <= ulps


@pytest.mark.parametrize("name", TRANSCENDENTAL)
def test_real_functions_are_within_4_ulp(device, policy, name):
    for dtype in FLOATS:
        values = np.concatenate([hard_floats(dtype), sample(500, dtype), sample(500, dtype) / 4])
        values = values.astype(dtype)
        with np.errstate(all="ignore"):
            exact = getattr(np, name)(values.astype(np.float64).astype(np.longdouble))
        with policy(dtype):
            assert_within_ulps(getattr(fr, name)(scattered(values, device)), exact, dtype, 4)


@pytest.mark.parametrize("name", ["atan2", "hypot", "pow"])
def test_binary_functions_are_within_4_ulp(device, policy, name):
    for dtype in FLOATS:
        values = hard_floats(dtype)
        wide = values.astype(np.float64).astype(np.longdouble)
        with np.errstate(all="ignore"):
            exact = getattr(np, name)(wide[:, None], wide)
        x = scattered(values, device)
        with policy(dtype):
            assert_within_ulps(getattr(fr, name)(x[:, None], x), exact, dtype, 4)


def test_logaddexp_does_not_overflow(device, policy):
    values = hard_floats("float32")
    x = fr.asarray(values, device=device)
    with policy("float32"), np.errstate(all="ignore"):
        expected = np.logaddexp(values[:, None].astype(np.float64), values)
        np.testing.assert_allclose(fr.logaddexp(x[:, None], x).numpy(), expected, 1e-6, 2e-7)


@pytest.mark.parametrize("name", ["log2", "log10"])
def test_logarithms_of_exact_powers_are_whole(device, name):
    exponents = np.arange(11, dtype=np.float32)
    powers = fr.asarray((int(name[3:]) ** np.arange(11)).astype(np.float32), device=device)
    assert_same(getattr(fr, name)(powers), exponents)


@pytest.mark.parametrize("name", EXACT_UNARY + EXACT_BINARY)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_exact_float_ops_equal_numpys(device, policy, name, dtype):
    values = hard_floats(dtype)
    x = scattered(values, device)
    is_unary = name in EXACT_UNARY
    with np.errstate(all="ignore"), policy(dtype, name in FALL_BACK_AT_LEVEL_1):
        expected = getattr(np, name)(*([values] if is_unary else [values[:, None], values]))
        actual = getattr(fr, name)(*([x] if is_unary else [x[:, None], x]))
    if name == "floor_divide":  # The standard prefers a / b to Python's results for infinities.
        with np.errstate(all="ignore"):
            is_infinite = np.isinf(values[:, None]) | np.isinf(values)
            expected = np.where(is_infinite, values[:, None] / values, expected)
    assert_same(actual, expected)
    if name not in ("maximum", "minimum", "sign"):  # Either zero is right for these.
        zeros = expected == 0
        assert np.array_equal(np.signbit(actual.numpy()[zeros]), np.signbit(expected[zeros]))


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_ops_wrap_and_never_trap(device, policy, dtype):
    values = hard_integers(dtype)
    x = scattered(values, device)
    with np.errstate(all="ignore"), policy(dtype):
        for name in [*INTEGER_BINARY, "bitwise_left_shift", "bitwise_right_shift"]:
            assert_same(
                getattr(fr, name)(x[:, None], x), getattr(np, name)(values[:, None], values)
            )
        for name in ["negative", "abs", "sign", "square", "bitwise_invert", "floor", "isfinite"]:
            assert_same(getattr(fr, name)(x), getattr(np, name)(values))
        exponents = values[values >= 0]
        assert_same(
            x[:, None] ** fr.asarray(exponents, device=device), values[:, None] ** exponents
        )


def test_negative_integer_powers_truncate(device):
    bases = fr.asarray([-2, -1, 0, 1, 2], device=device)
    assert (bases**-3).tolist() == [0, -1, 0, 1, 0]


def test_logic_on_bools(device, policy):
    values = np.array([False, True])
    x = fr.asarray(values, device=device)
    names = ["logical_and", "logical_or", "logical_xor", "not_equal", "less_equal", "minimum"]
    with policy("bool"):
        for name in names:
            assert_same(
                getattr(fr, name)(x[:, None], x), getattr(np, name)(values[:, None], values)
            )
        assert_same(fr.logical_not(x), ~values)


@pytest.mark.parametrize("dtype", COMPLEX)
def test_complex_ops(device, dtype):
    a, b = sample((3, 5), dtype), sample(5, dtype, seed=1)
    x, y = scattered(a, device), scattered(b, device)
    a, b = a.astype(np.complex128), b.astype(np.complex128)
    for name in [*TRANSCENDENTAL, "negative", "sign", "conj", "round", "square", "reciprocal"]:
        assert_close(getattr(fr, name)(x), getattr(np, name)(a), dtype)
    for name in ["add", "subtract", "multiply", "divide", "pow"]:
        assert_close(getattr(fr, name)(x, y), getattr(np, name)(a, b), dtype, epsilons=16)
    for name in ["abs", "real", "imag"]:
        assert_close(getattr(fr, name)(x), getattr(np, name)(a), np.finfo(dtype).dtype)
    assert_same(x != y, a != b)


@pytest.mark.parametrize("name", ["relu", "sigmoid", "gelu", "silu"])
def test_activations_match_torch(device, policy, name):
    for dtype in FLOATS:
        values = np.concatenate([sample(200), [0, -100, 20, np.nan]]).astype(dtype)
        expected = getattr(torch.nn.functional, name)(torch.tensor(values.astype(np.float64)))
        with policy(dtype):
            actual = getattr(fr.nn, name)(scattered(values, device))
        assert_close(actual, expected.numpy(), dtype, epsilons=2)


@pytest.mark.parametrize("source", ALL)
def test_casts_equal_numpys(device, policy, source):
    values = np.abs(sample((4, 5), source)) if source != "bool" else sample((4, 5), source)
    values = (values * 3).astype(source)
    x = scattered(values, device)
    for target in ALL:
        if source in COMPLEX and target not in [*COMPLEX, "bool"]:
            with pytest.raises(fr.DTypeError, match="imaginary"):
                fr.astype(x, getattr(fr, target))
        else:
            with policy(source, may_fall_back=target not in ("bool", "int64", "float32")):
                assert_same(fr.astype(x, getattr(fr, target)), values.astype(target))


@pytest.mark.parametrize("dtype", ALL)
def test_where_selects_and_broadcasts(device, policy, dtype):
    mask, a, b = sample((3, 1), "bool"), sample((3, 4), dtype), sample(4, dtype, seed=1)
    operands = [scattered(values, device) for values in (mask, a, b)]
    with policy(dtype):
        assert_same(fr.where(*operands), np.where(mask, a, b))


def test_clip_keeps_the_dtype(device):
    values = sample(20, "int8")
    x = fr.asarray(values, device=device)
    assert_same(fr.clip(x, -2, 1000), np.clip(values, -2, None))
    assert_same(fr.clip(x), values)
    assert_same(fr.clip(x[:2], min=fr.asarray([300, 50], device=device)), np.int8([127, 50]))


@pytest.mark.parametrize("shape", [(), (0,), (3, 0, 2), (1,) * 32, (2, 1, 2, 1, 2, 1, 2, 3)])
def test_odd_shapes(device, shape):
    values = sample(shape)
    x = fr.asarray(values, device=device)
    assert_same(abs(-x * x) > 1, np.abs(-values * values) > 1)


def test_promotion_follows_numpy_within_a_kind():
    for group in (["bool", *INTEGERS], ["float16", "float32", "float64", *COMPLEX]):
        for a, b in itertools.product(group, repeat=2):
            operands = fr.ones(1, dtype=getattr(fr, a)), fr.ones(1, dtype=getattr(fr, b))
            if a in INTEGERS and np.result_type(a, b) == np.float64:
                with pytest.raises(fr.DTypeError, match="no dtype holds both"):
                    fr.where(fr.asarray(True), *operands)
            else:
                assert fr.where(fr.asarray(True), *operands).dtype.name == np.result_type(a, b)


@pytest.mark.parametrize(
    ("a", "b", "result"),
    [
        ("int64", "float32", "float32"),
        ("uint8", "float16", "float16"),
        ("float16", "bfloat16", "float32"),
    ],
)
def test_promotion_across_kinds(device, a, b, result):
    x, y = sample(5, a), sample(5, b)
    total = fr.asarray(x, device=device) + fr.asarray(y, device=device)
    assert_same(total, x.astype(result) + y.astype(result))


def test_python_numbers_take_the_arrays_dtype_or_the_default_float(device):
    default = "float64" if str(device) == "cpu" else "float32"
    small = fr.asarray([1, 2], dtype=fr.uint8, device=device)
    half = fr.asarray([1, 2], dtype=fr.float16, device=device)
    assert_same(255 - small, np.array([254, 253], "uint8"))
    assert_same(small * 0.5, np.array([0.5, 1], default))
    assert_same(small / 512, np.array([1 / 512, 2 / 512], default))
    assert_same(np.float64(3) * half, np.array([3, 6], "float16"))
    assert_same(half * 1j, np.array([1j, 2j], "complex64"))
    assert_same(fr.sqrt(small * small), np.array([1, 2], default))
    assert_same(fr.zeros(1, dtype=fr.uint64, device=device) + (2**64 - 1), np.array([2**64 - 1]))


@pytest.mark.parametrize("number", [256, -1, 2**64, 10**5000], ids=lambda n: n.bit_length())
def test_an_integer_out_of_range_is_refused(number):
    with pytest.raises(OverflowError, match="out of range for uint8"):
        fr.ones(2, dtype=fr.uint8) + number


@pytest.mark.parametrize("name", "add sub mul floordiv mod pow and or xor lshift rshift".split())  # noqa: SIM905
def test_in_place_operators_write_through_views(device, name):
    values = np.arange(12).reshape(3, 4)
    x = fr.asarray(values, device=device, copy=True)
    operate = getattr(operator, f"__i{name}__")
    operate(x[::2, ::-1], x[1])
    operate(values[::2, ::-1], values[1])
    assert_same(x, values)


def test_an_output_may_overlap_its_inputs(device):
    values = sample((50, 50))
    x = fr.asarray(values, device=device, copy=True)
    for array in (x, values):
        array += array.T
        array[1:] -= array[:-1]
        array[:] = array[::-1]
        array *= array[0]
    assert_same(x, values)


def test_two_arrays_over_one_numpy_buffer_may_overlap():
    values = np.arange(5000.0)
    expected = values[1:] + values[:-1]
    later = fr.asarray(values[1:], device="cpu")
    later += fr.asarray(values[:-1], device="cpu")
    assert_same(later, expected)
