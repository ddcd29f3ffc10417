"""The quantized kernels of each instruction set, against sums in int64 and float64."""

import itertools

import numpy as np
import pytest
import torch

import ferrule as fr
from ferrule._core import ops

random = np.random.default_rng(0)
SIGNS = list(itertools.product(["uint8", "int8"], repeat=2))


@pytest.fixture(
    autouse=True,
    params=["portable", "portable+dot", "avx2", "avx2+dot", "avx512", "avx512+dot"],
)
def instructions(request):
    level, _, dot = request.param.partition("+")
    try:
        fr.configure("cpu", simd=level)
    except fr.ArgumentError:
        pytest.skip(f"this machine lacks {level}")
    fr.configure("cpu", dot_product=bool(dot))
    yield
    fr.configure("cpu", simd="auto", dot_product=True)


@pytest.fixture(params=[1, 3])
def threads(request):
    fr.set_num_threads(request.param)
    yield
    fr.set_num_threads(torch.get_num_threads())


def codes(shape, dtype):
    info = np.iinfo(dtype)
    return random.integers(info.min, info.max + 1, shape).astype(dtype)


def call(op, *inputs, **attrs):
    return op(*(x if x is None else fr.from_dlpack(np.asarray(x)) for x in inputs), **attrs).numpy()


def check_each_output(op, x, w, zero_points, sums, channel_axis, **attrs):
    """`sums` are the exact ones, without a bias."""
    channels = sums.shape[channel_axis]
    along = [channels if axis == channel_axis % sums.ndim else 1 for axis in range(sums.ndim)]
    bias = random.integers(-5000, 5000, channels, np.int32)
    scale = (random.uniform(50, 200, channels) / (np.abs(sums).max() + 5000)).astype(np.float32)
    np.testing.assert_array_equal(
        call(op, x, w, *zero_points, None, None, None, **attrs), sums.astype(np.int32), strict=True
    )
    for relu, dtype in ((0, "int8"), (1, "uint8")):
        biased = sums + bias.reshape(along)
        y = (np.maximum(biased, 0) if relu else biased).astype(np.float32) * scale.reshape(along)
        inputs, zero = (x, w, *zero_points, bias, scale), codes((), dtype)
        np.testing.assert_array_equal(call(op, *inputs, None, relu=relu, **attrs), y, strict=True)
        expected = np.clip(np.rint(y) + zero, np.iinfo(dtype).min, np.iinfo(dtype).max)
        np.testing.assert_array_equal(call(op, *inputs, zero, relu=relu, **attrs), expected)


@pytest.mark.parametrize(("x_dtype", "w_dtype"), SIGNS)
def test_integer_products_are_exact(x_dtype, w_dtype, threads):
    sizes = [(1, 1, 1), (1, 67, 131), (7, 3, 17), (13, 64, 64), (101, 259, 83), (50, 20, 1500)]
    for (m, k, n), order in itertools.product(sizes, "CF"):
        x, w = codes((2, m, k), x_dtype), np.asarray(codes((k, n), w_dtype), order=order)
        zeros = codes((), x_dtype), codes(n, w_dtype)
        sums = (x.astype(np.int64) - zeros[0]) @ (w.astype(np.int64) - zeros[1])
        check_each_output(ops.qlinear_matmul, x, w, zeros, sums, -1)


@pytest.mark.parametrize(("x_dtype", "w_dtype"), SIGNS)
def test_extreme_bytes_do_not_saturate_and_long_sums_wrap(x_dtype, w_dtype):
    x_ends, w_ends = ([np.iinfo(dtype).min, np.iinfo(dtype).max] for dtype in (x_dtype, w_dtype))
    for depth, x_zero, w_zero in itertools.product(
        (70, 40_002), [0, *x_ends], [0, sum(w_ends) // 2 + 1, *w_ends]
    ):
        x = np.repeat(np.array(x_ends, x_dtype)[:, None], depth, 1)
        w = np.repeat(np.array(w_ends, w_dtype)[None], depth, 0)
        zeros = np.array(x_zero, x_dtype), np.full(2, w_zero, w_dtype)
        sums = depth * np.outer(np.array(x_ends) - x_zero, np.array(w_ends) - w_zero)
        actual = call(ops.qlinear_matmul, x, w, *zeros, None, None, None)
        np.testing.assert_array_equal(actual, sums.astype(np.int32))


def random_convolution():
    rank = random.choice([1, 2, 2, 2, 3])
    groups, inputs, outputs = random.choice([(1, 3, 7), (1, 20, 70), (9, 1, 1), (3, 2, 5)])
    window, stride, dilation = (random.integers(1, most + 1, rank) for most in (4, 3, 3))
    pads = random.integers(0, 4, (2, rank))
    if random.random() < 0.3:  # The output is as large as the input.
        stride[:], pads = 1, np.array([(window - 1) * dilation // 2] * 2)
    image = (window - 1) * dilation + random.integers(1, [0, 90, 20, 6][rank], rank)
    attrs = {"stride": stride, "dilation": dilation, "pad_before": pads[0], "pad_after": pads[1]}
    attrs = {name: values.tolist() for name, values in attrs.items()} | {"groups": int(groups)}
    return (
        (random.integers(1, 3), groups * inputs, *image),
        (groups * outputs, inputs, *window),
        attrs,
    )


@pytest.mark.parametrize(("x_dtype", "w_dtype"), SIGNS)
def test_integer_convolutions_are_exact(x_dtype, w_dtype, threads):
    for trial in range(12):
        x_shape, w_shape, attrs = random_convolution()
        x, w = codes(x_shape, x_dtype), codes(w_shape, w_dtype)
        x_zero = np.array([0, 128, random.integers(256)][trial % 3]).astype(x_dtype)
        zeros = x_zero, codes(len(w), w_dtype) * np.array(trial % 2, w_dtype)
        pads = [(0, 0), (0, 0), *zip(attrs["pad_before"], attrs["pad_after"], strict=True)]
        centred = np.pad(x.astype(np.float64) - zeros[0], pads), (w.T - zeros[1].astype(float)).T
        convolve = getattr(torch, f"conv{x.ndim - 2}d")
        options = None, attrs["stride"], 0, attrs["dilation"], attrs["groups"]
        sums = convolve(*map(torch.from_numpy, centred), *options).numpy().astype(np.int64)
        check_each_output(ops.qlinear_conv, x, w, zeros, sums, 1, **attrs)


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_max_pooling_of_bytes_is_that_of_floats(dtype, threads):
    for width, window, stride in itertools.product((9, 10, 19, 34, 71), (2, 3, 8), (1, 2, 3)):
        x, pad = codes((2, 3, 11, width), dtype), window // 2
        expected = torch.max_pool2d(torch.tensor(x).float(), window, stride, pad).numpy()
        attrs = {
            "window": window,
            "stride": stride,
            "dilation": 1,
            "pad_before": pad,
            "pad_after": pad,
        }
        actual = call(ops.qlinear_max_pool, x, **{name: [n, n] for name, n in attrs.items()})
        np.testing.assert_array_equal(actual, expected.astype(dtype), strict=True)


def block_weights(n, k, bits, block_size, has_zero_points):
    """The inputs of the op, and the matrix that they stand for."""
    q = random.integers(0, 2**bits, (n, k + k % 2), np.uint8)
    blocks = -(-k // block_size)
    scales = random.uniform(-1, 1, (n, blocks)).astype(np.float32)
    zeros = random.integers(0, 2**bits, (n, blocks), np.uint8) if has_zero_points else None
    packed = q[:, :k] if bits == 8 else q[:, ::2] | q[:, 1::2] << 4
    block = np.arange(k) // block_size
    centred = q[:, :k] - (zeros[:, block].astype(float) if has_zero_points else 2.0 ** (bits - 1))
    return (packed, scales, zeros), centred * scales[:, block]


BLOCKED = [(1, 1, 1, 32), (1, 576, 77, 32), (2, 131, 19, 16), (7, 99, 70, 5), (200, 200, 33, 4096)]
BLOCKED += [(1, 1001, 50, size) for size in (8, 16, 24, 32, 64, 128, 256, 384, 1001)]


@pytest.mark.parametrize("has_zero_points", [False, True])
@pytest.mark.parametrize("bits", [4, 8])
def test_block_products_match_float64(bits, has_zero_points, threads):
    for (m, k, n, block_size), int8 in itertools.product(BLOCKED, (0, 1)):
        inputs, w = block_weights(n, k, bits, block_size, has_zero_points)
        x, bias = random.standard_normal((m, k), np.float32), random.standard_normal(n, np.float32)
        if int8:  # With 127 in each block, whole numbers are quantized without loss.
            x = codes((m, k), "int8").clip(-127).astype(np.float32)
            x[:, ::block_size] = 127
        attrs = {"bits": bits, "block_size": block_size, "int8_activations": int8}
        actual = call(ops.quantized_matmul, x, *inputs, bias, **attrs)
        assert (np.abs(actual - (x @ w.T + bias)) <= 1e-6 * (np.abs(x) @ np.abs(w.T) + 1)).all()


@pytest.mark.parametrize("bits", [4, 8])
def test_quantized_activations_keep_zeros_and_show_what_is_not_finite(bits):
    inputs, w = block_weights(20, 64, bits, 32, False)
    x = random.standard_normal((5, 64), np.float32) * np.float32([[1], [0], [1], [1], [1e-30]])
    x[2, 40], x[3, 3] = np.nan, -np.inf
    actual = call(
        ops.quantized_matmul, x, *inputs, None, bits=bits, block_size=32, int8_activations=1
    )
    assert not np.isfinite(actual[2:4]).any()
    finite = x[[0, 1, 4]]
    steps = np.abs(finite).reshape(3, 2, 32).max(-1).repeat(32, 1) / 254
    assert (np.abs(actual[[0, 1, 4]] - finite @ w.T) <= steps @ np.abs(w.T)).all()


@pytest.mark.parametrize("rows", [1, 3])
def test_a_scale_that_is_not_finite_spoils_only_its_own_column(rows):
    (packed, scales, _), _ = block_weights(70, 96, 4, 32, False)
    scales[[5, 40], 0] = np.nan, np.inf
    x, attrs = np.ones((rows, 96), np.float32), {"bits": 4, "block_size": 32, "int8_activations": 1}
    actual = call(ops.quantized_matmul, x, packed, scales, None, None, **attrs)
    assert np.flatnonzero(~np.isfinite(actual).all(0)).tolist() == [5, 40]
