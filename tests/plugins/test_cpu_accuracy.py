"""The CPU's own elementary functions, sums and 16-bit casts, at each SIMD level."""

import math

import ml_dtypes
import numpy as np
import pytest
import torch

import ferrule as fr
from ferrule._core import ops

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

INF, NAN = math.inf, math.nan


@pytest.fixture(autouse=True, params=["portable", "avx2", "avx512"])
def simd(request):
    try:
        fr.configure("cpu", simd=request.param)
    except ValueError:
        pytest.skip(f"this machine lacks {request.param}")
    yield
    fr.configure("cpu", simd="auto")


def apply(function, *arrays, **options):
    return function(*map(fr.asarray, arrays), **options).numpy()


def through_torch(function):
    return lambda x: function(torch.from_numpy(x)).numpy()


def ulp_error(actual, exact):
    """The largest error, after checking that NaN, infinity and the sign of zero agree."""
    rounded = exact.astype(actual.dtype)
    finite = np.isfinite(rounded)
    np.testing.assert_array_equal(actual[~finite], rounded[~finite])
    np.testing.assert_array_equal(np.signbit(actual[finite]), np.signbit(rounded[finite]))
    return np.max(np.abs(actual - exact)[finite] / np.spacing(np.abs(rounded[finite])))


@pytest.fixture(scope="module")
def floats():
    """Every exponent of float32, subnormals and NaNs too, and the ends of each function's range."""
    spread = np.arange(0, 2**32, 8191, dtype=np.uint64).astype(np.uint32).view(np.float32)
    edges = np.array([0, 1e-45, 2**-126, 0.5**0.5, 1, 4, 10, 87.3365, 88.72284, 103.972, INF], "f4")
    near = (edges.view(np.int32)[:, None] + np.arange(-50, 51, dtype=np.int32)).view(np.float32)
    return np.concatenate(
        [spread, near.ravel(), -near.ravel(), np.linspace(-12, 12, 99_999, dtype="f4")]
    )


@pytest.mark.parametrize(
    ("op", "oracle"),
    [
        ("exp", np.exp),
        ("log", np.log),
        ("expm1", np.expm1),
        ("log1p", np.log1p),
        ("tanh", np.tanh),
        ("sin", np.sin),
        ("cos", np.cos),
        ("erf", through_torch(torch.erf)),
        ("sigmoid", lambda x: 1 / (1 + np.exp(-x))),
    ],
)
def test_float32_functions_are_within_4_ulp(op, oracle, floats):
    assert ulp_error(apply(getattr(ops, op), floats), oracle(floats.astype(np.float64))) <= 4


@pytest.fixture(scope="module")
def doubles():
    """Every exponent of float64, the ranges where the functions change most, and their ends."""
    rng = np.random.default_rng(0)
    spread = rng.integers(0, 2**64, 50_000, np.uint64).view(np.float64)
    edges = np.array(
        [0, 2**-1022, 0.5**0.5, 1, 20, 708.396, 709.782712893384, 745.13321910194, INF]
    )
    near = (edges.view(np.int64)[:, None] + np.arange(-50, 51)).view(np.float64).ravel()
    ranges = [rng.uniform(-end, end, 30_000) for end in (2, 25, 750, 2**21)]
    return np.concatenate([spread, near, -near, *ranges])


@pytest.mark.skipif(np.finfo(np.longdouble).nmant < 63, reason="the oracle is a wider float")
@pytest.mark.parametrize(
    ("op", "oracle"),
    [
        *((name, getattr(np, name)) for name in ("exp", "log", "tanh", "sin", "cos")),
        ("expm1", np.expm1),
        ("log1p", np.log1p),
        ("sigmoid", lambda x: 1 / (1 + np.exp(-x))),
    ],
)
def test_float64_functions_are_within_4_ulp(op, oracle, doubles):
    assert ulp_error(apply(getattr(ops, op), doubles), oracle(doubles.astype(np.longdouble))) <= 4


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("op", ["sin", "cos"])
def test_sines_keep_their_relative_accuracy_beside_each_zero(op, dtype):
    x = (np.arange(700_000) * np.arccos(np.longdouble(0))).astype(dtype)
    in_place = fr.asarray(x, copy=True)
    getattr(ops, op)(in_place, out=in_place)
    assert ulp_error(in_place.numpy(), getattr(np, op)(x.astype(np.longdouble))) <= 4


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "op", ["exp", "log", "tanh", "sin", "cos", "erf", "sigmoid", "gelu", "gelu_tanh", "silu"]
)
def test_a_result_does_not_depend_on_its_position_in_a_vector(op, dtype):
    for value in [0.0, -0.0, 1e-40, 0.3, -2.7, -100.0, 1e9, INF, -INF, NAN]:
        result = apply(getattr(ops, op), np.full(63, value, dtype))
        np.testing.assert_array_equal(result, result[0])


def test_gelu_keeps_its_relative_accuracy_in_the_negative_tail():
    x = np.linspace(-12, 12, 100_001, dtype=np.float32)
    exact = x * through_torch(torch.erfc)(x.astype(np.float64) / -math.sqrt(2)) / 2
    allowed = (8 + np.minimum(x, 0) ** 2 / 2) * np.spacing(np.abs(exact).astype(np.float32))
    assert np.all(np.abs(apply(fr.nn.gelu, x) - exact) <= allowed)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_silu_and_gelu_tanh_keep_their_relative_accuracy_in_the_negative_tail(dtype):
    x = np.linspace(-80, 80, 100_001, dtype=dtype)
    wide = x.astype(np.longdouble)
    assert ulp_error(apply(ops.silu, x), wide / (1 + np.exp(-wide))) <= 4
    x, wide = x / 16, wide / 16
    y = np.sqrt(2 / np.arctan(np.longdouble(1))) * (wide + np.longdouble("0.044715") * wide**3)
    exact = wide / (1 + np.exp(-y))
    allowed = (4 - 3 * np.minimum(y, 0)) * np.spacing(np.abs(exact).astype(dtype))
    assert np.all(np.abs(apply(ops.gelu_tanh, x) - exact) <= allowed)


@pytest.mark.parametrize("length", [2, 9, 70, 1500])
@pytest.mark.parametrize("op", ["softmax", "log_softmax"])
def test_softmax_of_rows_that_are_not_finite(op, length):
    x = np.zeros((5, length), np.float32)
    x[:4, -1] = [NAN, INF, -INF, 3e38]
    x[4] = -INF
    expected = getattr(torch, op)(torch.from_numpy(x), 1).numpy()
    np.testing.assert_allclose(apply(getattr(ops, op), x, axis=1), expected, rtol=1e-6)


def test_log_softmax_keeps_a_result_close_to_zero():
    result = apply(ops.log_softmax, np.array([0, -30], np.float32), axis=0)
    assert result[0] == pytest.approx(-math.exp(-30), rel=1e-6, abs=0)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex64])
@pytest.mark.parametrize(
    ("shape", "axis"),
    [
        ((3_000_017,), 0),
        ((500_009, 3), 0),
        ((50_021, 33), 0),
        ((3, 500_009), 1),
        ((20_011, 5, 17), (0, 2)),
    ],
)
def test_the_error_of_a_sum_does_not_grow_with_its_length(dtype, shape, axis):
    # Equal terms are the worst case, as their rounding errors do not cancel.
    x = np.full(shape, 0.1, dtype)
    result = apply(fr.sum, x, axis=axis)
    exact = x.flat[0].item() * (x.size // result.size)
    np.testing.assert_allclose(result, exact, rtol=3 * np.finfo(dtype).eps)


@pytest.mark.parametrize("length", [2, 3, 8, 100, 5000])
def test_the_sign_of_a_sum_of_zeros_does_not_depend_on_its_length(length):
    assert not np.signbit(apply(fr.sum, np.full(length, -0.0, np.float32)))


def test_layer_norm_of_values_far_from_zero():
    x = np.random.default_rng(0).normal(1000, 1, (3, 5001)).astype(np.float32)
    expected = torch.nn.functional.layer_norm(torch.from_numpy(x).double(), (5001,)).numpy()
    np.testing.assert_allclose(apply(fr.nn.layer_norm, x), expected, atol=2e-4)


HALVES = [(np.float16, fr.float16), (ml_dtypes.bfloat16, fr.bfloat16)]


def cast(x, dtype):
    return fr.astype(fr.asarray(x), dtype).numpy()


def positive_values(half):
    """Each finite value from 0 up, and then the power of two at which infinity starts."""
    count = int(np.array(INF, half).view(np.uint16))
    values = np.arange(count, dtype=np.uint16).view(half).astype(np.float64)
    return np.append(values, 2 * values[-1] - values[-2])


@pytest.mark.parametrize(("half", "dtype"), HALVES)
def test_every_half_widens_exactly_and_comes_back(half, dtype):
    x = np.arange(2**16, dtype=np.uint16).view(half)
    wide = cast(x, fr.float32)
    np.testing.assert_array_equal(wide, x.astype(np.float32))
    back = cast(wide, dtype)
    is_nan = np.isnan(wide)
    np.testing.assert_array_equal(back.view(np.uint16)[~is_nan], x.view(np.uint16)[~is_nan])
    assert np.isnan(back[is_nan].astype(np.float32)).all()


@pytest.mark.parametrize("source", [np.float32, np.float64, np.int64])
@pytest.mark.parametrize(("half", "dtype"), HALVES)
def test_casts_to_halves_round_once_at_every_tie(half, dtype, source):
    values = positive_values(half)
    ties = (values[:-1] + values[1:]) / 2
    below = np.arange(len(ties))
    if source is np.int64:
        whole = (np.diff(values) >= 4) & (ties < 2**63)
        ties, below = ties[whole].astype(source), below[whole]
        x = np.stack([ties - 1, ties, ties + 1])
    else:
        ties = ties.astype(source)
        x = np.stack([np.nextafter(ties, source(0)), ties, np.nextafter(ties, source(INF))])
    expected = np.stack([below, below + below % 2, below + 1])
    np.testing.assert_array_equal(cast(x, dtype).view(np.uint16), expected)
    np.testing.assert_array_equal(cast(-x, dtype).view(np.uint16), expected | 0x8000)


@pytest.mark.parametrize("half", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("towards", [-INF, 0, INF, NAN])
def test_nextafter_steps_through_every_half(half, towards):
    x = np.arange(2**16, dtype=np.uint16).view(half)
    y = np.full_like(x, towards)
    np.testing.assert_array_equal(
        apply(fr.nextafter, x, y).astype(np.float32), np.nextafter(x, y).astype(np.float32)
    )


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
@pytest.mark.parametrize(
    ("op", "z", "expected"),
    [
        ("expm1", complex(1e-20, 1e-20), complex(1e-20, 1e-20)),
        ("expm1", complex(INF, 0), complex(INF, 0)),
        ("expm1", complex(-INF, INF), complex(-1, 0)),
        ("expm1", complex(NAN, 0), complex(NAN, 0)),
        ("expm1", complex(0, INF), complex(NAN, NAN)),
        ("log1p", complex(1e-20, 1e-20), complex(1e-20, 1e-20)),
        ("log1p", complex(-1, 0), complex(-INF, 0)),
        ("log1p", complex(-INF, INF), complex(INF, 3 * math.pi / 4)),
        ("log1p", complex(NAN, INF), complex(INF, NAN)),
        ("sign", 0j, 0j),
        ("sign", complex(3e38, 3e38), complex(0.5**0.5, 0.5**0.5)),
        ("sign", complex(NAN, 1), complex(NAN, NAN)),
    ],
)
def test_complex_special_cases(op, z, expected, dtype):
    (result,) = apply(getattr(ops, op), np.array([z], dtype))
    np.testing.assert_allclose(
        [result.real, result.imag], [expected.real, expected.imag], rtol=1e-6
    )


@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.int64])
def test_integer_division_never_traps(dtype):
    lowest = np.iinfo(dtype).min
    a, b = np.array([[lowest, lowest, 7, -7], [-1, 0, -2, 2]], dtype)
    assert apply(ops.divide, a, b).tolist() == [lowest, 0, -3, -3]
    assert apply(ops.floor_divide, a, b).tolist() == [lowest, 0, -4, -4]
    assert apply(ops.remainder, a, b).tolist() == [0, 0, -1, 1]
