"""Sizes and strides on both sides of the CPU's thresholds for threads, blocks and tiles.

The inputs are small whole numbers, so sums are exact in any order.
"""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from torch.nn import functional

import ferrule as fr
from ferrule._core import ops

LAYOUTS = {
    "contiguous": lambda x: x,
    "transposed": lambda x: np.asfortranarray(x),
    "reversed": lambda x: np.flip(x),
    "stepped": lambda x: np.repeat(x, 2, axis=-1)[..., ::2],
    "sliced": lambda x: np.concatenate([x, x], axis=-1)[..., 1 : 1 + x.shape[-1]],
    "one row": lambda x: np.broadcast_to(x[:1], x.shape),
    "one column": lambda x: np.broadcast_to(x[..., :1], x.shape),
}
SHAPES = [
    (1, 257),
    (65_537,),
    (30_011, 3),
    (3, 30_011),
    (261, 255),
    (67, 2049),
    (512, 256),
    (5, 70, 3, 67),
]

layouts = pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
shapes = pytest.mark.parametrize("shape", SHAPES, ids=str)


@pytest.fixture(autouse=True, scope="module")
def three_threads():
    """An odd number, so that work divides unevenly on any machine."""
    fr.set_num_threads(3)
    yield
    fr.set_num_threads(torch.get_num_threads())


@pytest.fixture
def draw():
    rng = np.random.default_rng(0)
    return lambda shape, dtype=np.float32: rng.integers(-5, 6, shape).astype(dtype)


def apply(function, *arrays, **options):
    return function(*map(fr.asarray, arrays), **options).numpy()


def reference(function, *arrays, **options):
    return function(*(torch.tensor(x, dtype=torch.float64) for x in arrays), **options).numpy()


@layouts
@shapes
def test_copies_and_elementwise_ops(draw, shape, layout):
    for dtype in [np.int8, np.int16, np.float32, np.float64, np.complex128]:
        a, b = layout(draw(shape, dtype)), draw(shape, dtype)
        assert_array_equal(apply(ops.copy, a, out=fr.asarray(np.empty(shape, dtype))), a)
        assert_array_equal(apply(fr.subtract, a, b), a - b)
        assert_array_equal(apply(fr.subtract, b, a), b - a)
        assert_array_equal(apply(lambda x: 3 - (x - 2), a), 3 - (a - 2))
        assert_array_equal(apply(fr.where, layout(b == 0), a, b), np.where(layout(b == 0), a, b))


@pytest.mark.parametrize("view", [np.s_[:, 1:-1], np.s_[::-2, ::3], np.s_[:, 5:8]], ids=str)
@layouts
def test_writing_in_place_leaves_the_gaps_alone(draw, layout, view):
    actual = draw((301, 700))
    expected = actual.copy()
    b = layout(draw(actual[view].shape))
    target = fr.asarray(actual[view])
    ops.add(target, fr.asarray(b), out=target)
    expected[view] += b
    assert_array_equal(actual, expected)


@layouts
@shapes
def test_reductions_over_every_set_of_axes(draw, shape, layout):
    for dtype in [np.float32, np.int64]:
        x = layout(draw(shape, dtype))
        for mask in range(2**x.ndim):
            axes = tuple(axis for axis in range(x.ndim) if mask >> axis & 1)
            assert_array_equal(apply(fr.sum, x, axis=axes), x.sum(axes))
            assert_array_equal(apply(fr.min, x, axis=axes), x.min(axes))


@layouts
@shapes
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_products_of_powers_of_two_whose_parts_leave_the_range(draw, shape, layout, dtype):
    exponents, signs = draw(shape, np.int32) * 12, np.where(draw(shape) < 0, -1, 1).astype(dtype)
    for axis in range(len(shape)):
        ordered = np.sort(exponents, axis=axis)
        x = layout(np.ldexp(signs, ordered - np.flip(ordered, axis)))
        fraction, exponent = np.frexp(x)
        with np.errstate(over="ignore"):
            expected = np.ldexp(np.prod(2 * fraction, axis), (exponent - 1).sum(axis))
        assert_array_equal(apply(fr.prod, x, axis=axis), expected)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("odd", [0, -0.0, np.inf, np.nan, 1e-44, 1e-320])
def test_one_odd_factor_decides_a_product_from_every_position(odd, dtype):
    x = np.ones((301, 301), dtype)
    np.fill_diagonal(x, odd)
    for axis in (0, 1):
        result = apply(fr.prod, x, axis=axis)
        assert_array_equal(result, np.diag(x))
        assert_array_equal(np.signbit(result), np.signbit(odd))


@pytest.mark.parametrize("length", [7, 8, 63, 64, 77, 513, 1025, 2100])
def test_an_extreme_or_nan_is_found_at_every_position(length):
    for value in [1, np.nan]:
        x = np.triu(np.full((length, length), value, np.float32))
        only = np.diag(np.diag(x))
        for axis, first in [(1, x), (0, x.T.copy())]:
            assert_array_equal(apply(fr.argmax, first, axis=axis), np.arange(length))
            assert_array_equal(apply(fr.max, only, axis=axis), value)


@pytest.mark.parametrize("value", [9, -9, np.nan])
@pytest.mark.parametrize("first", [0, 65_535, 65_536, 150_000, 200_002])
def test_the_first_extreme_of_a_long_row_wins(draw, first, value):
    x = draw(200_003)
    x[first::30_000] = value
    assert apply(fr.argmax, x) == np.argmax(x)
    assert apply(fr.argmin, x) == np.argmin(x)


@shapes
def test_softmax_and_layer_norm(draw, shape):
    x = draw(shape)
    for axis in range(x.ndim):
        assert_allclose(
            apply(fr.nn.softmax, x, axis=axis), reference(torch.softmax, x, dim=axis), rtol=1e-6
        )
    expected = reference(functional.layer_norm, x, normalized_shape=shape[-1:])
    assert_allclose(apply(fr.nn.layer_norm, x), expected, atol=1e-5)


@layouts
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex64, np.int16])
@pytest.mark.parametrize(
    ("batch", "m", "k", "n"),
    [
        ((), 1, 1030, 70),
        ((), 530, 515, 3),
        ((), 33, 40, 1030),
        ((), 7, 730, 731),
        ((4,), 70, 131, 65),
        ((300, 2), 3, 4, 5),
    ],
)
def test_matmul(draw, batch, m, k, n, dtype, layout):
    a, b = draw((*batch, m, k), dtype), draw((*batch, k, n), dtype)
    assert_array_equal(apply(fr.matmul, layout(a), b), layout(a) @ b)
    assert_array_equal(apply(fr.matmul, a, layout(b)), a @ layout(b))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("x_shape", "channels", "window", "options"),
    [
        ((2, 17, 45, 47), 35, (3, 3), {"padding": 1}),
        ((1, 3, 131, 133), 9, (7, 7), {"stride": 2, "padding": 3}),
        ((3, 24, 19, 21), 24, (3, 3), {"groups": 24, "padding": 1}),
        ((1, 6, 30, 31), 10, (2, 3), {"groups": 2, "stride": 3, "dilation": 2}),
        ((1, 40, 9, 9), 70, (1, 1), {}),
        ((4, 40, 33, 35), 70, (1, 1), {"groups": 2}),
        ((2, 5, 37, 70), 15, (5, 2), {"groups": 5, "padding": (0, 3), "dilation": (2, 3)}),
        ((1, 4, 20, 20), 4, (2, 2), {"padding": 5}),
    ],
)
def test_convolutions(draw, x_shape, channels, window, options, dtype):
    groups = options.get("groups", 1)
    x, bias = draw(x_shape, dtype), draw(channels, dtype)
    w = draw((channels, x_shape[1] // groups, *window), dtype)
    assert_array_equal(
        apply(fr.nn.conv2d, x, w, bias, **options),
        reference(functional.conv2d, x, w, bias, **options),
    )
    w = draw((x_shape[1], channels // groups, *window), dtype)
    for extra in range(options.get("stride", 1)):
        assert_array_equal(
            apply(fr.nn.conv2d_transpose, x, w, bias, output_padding=extra, **options),
            reference(functional.conv_transpose2d, x, w, bias, output_padding=extra, **options),
        )


@layouts
@pytest.mark.parametrize("dtype", [np.float32, np.complex128])
@pytest.mark.parametrize("sides", [31, 32, 130])
def test_solve_with_rows_that_must_be_exchanged(draw, sides, dtype, layout):
    rng = np.random.default_rng(0)
    a = rng.permutation(draw((2, 70, 70), dtype) + 200 * np.eye(70, dtype=dtype), axis=1)
    a += draw(a.shape, dtype) * (1j if dtype is np.complex128 else 0)
    b = layout(draw((2, 70, sides), dtype))
    assert_allclose(apply(fr.linalg.solve, a, b), np.linalg.solve(a, b), atol=np.finfo(dtype).eps)


def test_more_convolution_shapes_than_are_cached(draw):
    w = draw((1, 1, 1, 1))
    for width in [*range(1, 270), 1]:
        x = draw((1, 1, 1, width))
        assert_array_equal(apply(fr.nn.conv2d, x, w, stride=(2, 1)), x * w)


def test_pooling_across_blocks_of_positions(draw):
    x = draw((2, 5, 91, 93))
    window = {
        "window": (3, 3),
        "stride": (2, 2),
        "dilation": (1, 1),
        "pad_before": (1, 1),
        "pad_after": (1, 1),
    }
    same = {"kernel_size": 3, "stride": 2, "padding": 1}
    assert_array_equal(
        apply(ops.max_pool, x, **window), reference(functional.max_pool2d, x, **same)
    )
    expected = reference(functional.avg_pool2d, x, count_include_pad=False, **same)
    assert_allclose(apply(ops.avg_pool, x, **window), expected, rtol=1e-6)


def test_the_first_bad_index_is_reported_from_any_thread(draw):
    index = np.zeros(200_000, np.int64)
    index[[100_000, -1]] = [7, -9]
    with pytest.raises(IndexError, match="index 7 is out of range for an axis of length 5"):
        apply(ops.gather, draw(5), index, axis=0)


def test_a_failed_scatter_writes_nothing():
    x = fr.asarray(np.zeros(5))
    with pytest.raises(IndexError, match="index -6 is out of range"):
        ops.scatter(x, fr.asarray(np.array([0, 1, -6])), fr.asarray(np.ones(3)), out=x, axis=0)
    assert not x.numpy().any()
