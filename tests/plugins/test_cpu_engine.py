"""The CPU engine's products, convolutions and pools, against PyTorch and against eager kernels.

Most inputs are small whole numbers, so sums are exact in any order.
"""

import gc
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from torch.nn import functional

import ferrule as fr
from ferrule import nn
from ferrule._core import ops

dtypes = pytest.mark.parametrize("dtype", [np.float32, np.float64])


@pytest.fixture(autouse=True, params=["auto", "portable"])
def each_simd_level_on_three_threads(request):
    """The level also has a say in each convolution's algorithm."""
    fr.configure("cpu", simd=request.param, threads=3)
    yield
    fr.configure("cpu", simd="auto", threads=torch.get_num_threads())


@pytest.fixture
def draw():
    rng = np.random.default_rng(0)
    return lambda *shape, dtype=np.float32: fr.asarray(rng.integers(-3, 4, shape).astype(dtype))


def exact(array):
    return torch.from_numpy(array.numpy().astype(np.float64, order="C"))


def routes(compiled, *arguments):
    return {node.route for node in compiled.explain(*arguments).nodes}


def assert_as_eager(function, *arguments):
    """Returns the compiled function, which gives a tuple."""
    compiled = fr.compile(function)
    for _ in range(2):
        for actual, expected in zip(compiled(*arguments), function(*arguments), strict=True):
            assert_array_equal(actual.numpy(), expected.numpy(), strict=True)
    return compiled


@dtypes
@pytest.mark.parametrize(
    ("rows", "depth", "columns"),
    [
        (1, 1, 8),
        (1, 500, 1000),
        (2, 3, 17),
        (2, 400, 115),
        (13, 385, 31),
        (145, 800, 16),
        (431, 9, 700),
    ],
)
def test_products_with_packed_weights(draw, dtype, rows, depth, columns):
    w, bias = draw(columns, depth, dtype=dtype), draw(columns, dtype=dtype)
    compiled = fr.compile(lambda x, skip: nn.relu(x @ w.T + bias + skip))
    for x, skip in [
        (draw(rows, depth, dtype=dtype), draw(rows, columns, dtype=dtype)),
        (draw(depth, rows, dtype=dtype).T, draw(columns, rows, dtype=dtype).T),
        (draw(rows, depth + 3, dtype=dtype)[::-1, 1:-2], draw(rows, 1, dtype=dtype)),
        (draw(3, rows, depth, dtype=dtype)[::2], draw(2, 1, columns, dtype=dtype)),
    ]:
        expected = torch.relu(exact(x) @ exact(w).T + exact(bias) + exact(skip))
        assert_array_equal(compiled(x, skip).numpy(), expected)
        assert "engine" in routes(compiled, x, skip)


@pytest.fixture
def no_packing():
    fr.configure("cpu", pack_limit_mb=0)
    yield
    fr.configure("cpu", pack_limit_mb=512)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("rows", "depth", "columns"),
    [
        (1, 1, 8),
        (1, 500, 333),
        (16, 67, 70),
        (17, 1, 17),
        (19, 385, 131),
        (33, 800, 300),
        (150, 9, 290),
    ],
)
def test_products_with_weights_in_place(draw, no_packing, dtype, rows, depth, columns):
    x, skip = draw(depth, rows, dtype=dtype).T, draw(rows, columns, dtype=dtype)
    bias = draw(columns, dtype=dtype)
    for w in (
        draw(depth, columns, dtype=dtype),
        draw(columns, depth, dtype=dtype).T,
        draw(depth, columns + 3, dtype=dtype)[::-1, 1:-2],
        draw(2 * depth, 2 * columns, dtype=dtype)[::2, ::2],
    ):
        compiled = fr.compile(lambda x, skip, w=w: nn.relu(x @ w + bias + skip))
        expected = torch.relu(exact(x) @ exact(w) + exact(bias) + exact(skip))
        assert_array_equal(compiled(x, skip).numpy(), expected)
        assert "engine" in routes(compiled, x, skip)


def test_the_weights_of_all_layers_count_towards_the_pack_limit(draw, no_packing):
    fr.configure("cpu", pack_limit_mb=1)
    weights, x, held = [draw(384, 384) + 0, draw(384, 384) + 0], draw(4, 384), []

    def network(x, count):
        for w in weights[:count]:
            x = nn.softmax(x @ w)  # It ends the engine's subgraph.
        return x

    for count in (1, 2):
        compiled = fr.compile(network)
        gc.collect()
        before = fr.memory_stats("cpu").live
        compiled(x, count)
        held.append((fr.memory_stats("cpu").live - before) // (4 * 384 * 384))
    assert held == [1, 0]


def test_a_batch_shares_one_packed_matrix_but_not_several(draw):
    shared, several = draw(20, 24), draw(3, 20, 24)
    assert_as_eager(lambda x: (x @ shared, x @ several, x @ several[1]), draw(2, 3, 5, 20))


@pytest.mark.parametrize("activation", [nn.relu, nn.gelu, nn.sigmoid, fr.tanh])
def test_activations_are_the_kernels_own(draw, activation):
    w, bias, x = draw(9, 40) / 4, draw(40), draw(7, 9)
    x[0, 0], x[1, 1] = np.nan, np.inf
    compiled = assert_as_eager(lambda x: (activation(x @ w + bias),), x)
    assert [node.op for node in compiled.explain(x).nodes] == ["fused_matmul"]


# Batch, input and output channels, image, window, stride, dilation, padding and groups.
CONVOLUTIONS = [
    (1, 32, 32, (12, 12), (3, 3), (1, 1), (1, 1), (1, 1), 1),
    (3, 35, 77, (13, 17), (3, 3), (1, 1), (1, 1), (0, 2), 1),
    (1, 32, 48, (9, 9), (3, 3), (1, 1), (1, 1), (4, 3), 1),
    (5, 400, 32, (3, 4), (3, 3), (1, 1), (1, 1), (1, 1), 1),
    (2, 67, 31, (23, 19), (3, 2), (2, 3), (1, 1), (1, 0), 1),
    (1, 16, 300, (15, 14), (2, 3), (1, 2), (3, 2), (2, 2), 1),
    (2, 32, 48, (20, 21), (1, 1), (2, 2), (1, 1), (0, 0), 1),
    (1, 16, 16, (11, 40), (4, 4), (2, 2), (1, 1), (1, 1), 1),
    (2, 48, 45, (8, 9), (3, 3), (1, 1), (1, 1), (1, 1), 3),
    (1, 24, 24, (14, 15), (3, 3), (2, 2), (1, 1), (1, 1), 24),
    (1, 8, 16, (10, 10), (3, 3), (1, 1), (1, 1), (1, 1), 4),
    (2, 3, 20, (33, 31), (7, 7), (2, 2), (1, 1), (3, 3), 1),
    (1, 20, 1, (9, 9), (3, 3), (1, 1), (1, 1), (1, 1), 1),
    (4, 16, 16, (1, 1), (1, 1), (1, 1), (1, 1), (0, 0), 1),
    (2, 16, 32, (1001,), (5,), (3,), (2,), (4,), 1),
    (1, 4, 6, (50,), (3,), (1,), (1,), (1,), 1),
    (2, 16, 16, (5, 6, 7), (2, 3, 3), (2, 1, 2), (1, 2, 1), (1, 1, 0), 1),
    (1, 32, 32, (1, 12, 12), (1, 3, 3), (1, 1, 1), (1, 1, 1), (0, 1, 1), 1),
    (1, 3, 5, (4, 5, 6), (3, 3, 3), (1, 1, 1), (1, 1, 1), (1, 1, 1), 1),
]


@dtypes
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("case", CONVOLUTIONS, ids=str)
def test_convolutions_with_constant_and_changing_weights(draw, dtype, transposed, case):
    batch, inputs, outputs, image, window, stride, dilation, padding, groups = case
    first, second = (inputs, outputs) if transposed else (outputs, inputs)
    x = draw(batch, inputs, *image, dtype=dtype)
    w, bias = draw(first, second // groups, *window, dtype=dtype), draw(outputs, dtype=dtype)
    name = "conv_transpose" if transposed else "conv"
    settings = {"stride": stride, "dilation": dilation, "groups": groups}
    reference = getattr(functional, f"{name}{len(image)}d")

    def expected(w, skip):
        plain = reference(exact(x), exact(w), exact(bias), padding=padding, **settings)
        return torch.relu(plain + exact(skip))

    def layer(x, w, skip):
        y = getattr(ops, name)(x, w, bias, pad_before=padding, pad_after=padding, **settings)
        return nn.relu(y + skip)

    skip = draw(*expected(w, fr.asarray(0)).shape, dtype=dtype)
    assert_array_equal(
        fr.compile(lambda x, skip: layer(x, w, skip))(x, skip).numpy(), expected(w, skip)
    )
    changing, row = fr.compile(layer), skip[:1, :1, ...]
    for weights in [fr.flip(w), fr.flip(-w)]:
        assert_array_equal(changing(x, weights, row).numpy(), expected(weights, row))


def random_layer(rng):
    """Few channels, on an image that may take several tiles of the NCHW algorithm."""
    groups, inputs, outputs = rng.choice([1, 1, 2, 5]), *rng.choice([1, 1, 2, 3, 7, 13], 2)
    window, stride, dilation = (tuple(rng.integers(1, most, 2).tolist()) for most in (6, 5, 3))
    images = [(9, 9), (11, 30), (37, 41), (150, 70), (9, 4500)]
    image = images[rng.choice(len(images), p=[0.3, 0.3, 0.3, 0.06, 0.04])]
    before, after = (tuple(rng.integers(0, 3, 2).tolist()) for _ in range(2))
    settings = {"stride": stride, "dilation": dilation, "groups": int(groups)}
    return int(inputs), int(outputs), image, window, before, after, settings


@dtypes
@pytest.mark.parametrize("transposed", [False, True])
def test_lone_convolutions_with_few_channels(draw, dtype, transposed):
    rng = np.random.default_rng(1)
    for case in range(40):
        inputs, outputs, image, window, before, after, settings = random_layer(rng)
        groups, pads = settings["groups"], (before[1], after[1], before[0], after[0])
        first, second = (inputs, outputs) if transposed else (outputs, inputs)
        x = draw(1 + case % 2, groups * inputs, *image, dtype=dtype)
        w = draw(groups * first, second, *window, dtype=dtype)
        bias = draw(groups * outputs, dtype=dtype)
        if transposed:
            whole = functional.conv_transpose2d(exact(x), exact(w), exact(bias), **settings)
            expected = functional.pad(whole, [-pad for pad in pads])
        else:
            padded = functional.pad(exact(x), pads)
            expected = functional.conv2d(padded, exact(w), exact(bias), **settings)
        op = ops.conv_transpose if transposed else ops.conv
        layer = partial(op, pad_before=before, pad_after=after, **settings)
        assert_with_each_epilogue(layer, (x, w, bias), expected, draw(*expected.shape, dtype=dtype))


# Groups, and each group's input and output channels.
NHWC_CHANNELS = {
    "depthwise": [(16, 1, 1), (19, 1, 1), (77, 1, 1), (600, 1, 1)],
    "im2col": [(1, 1, 16), (1, 3, 20), (1, 3, 83), (3, 8, 9), (1, 23, 40)],
    "implicit GEMM": [(1, 24, 8), (2, 25, 33), (1, 32, 80), (1, 40, 120)],
}


@dtypes
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("algorithm", NHWC_CHANNELS)
def test_nhwc_convolutions(draw, dtype, transposed, algorithm):
    """With a depth axis, the NCHW algorithm is ruled out. Some windows lie wholly in padding."""
    rng = np.random.default_rng(2)
    for case in range(10):
        groups, inputs, outputs = NHWC_CHANNELS[algorithm][case % len(NHWC_CHANNELS[algorithm])]
        image = [(2, 9, 9), (3, 5, 23), (2, 5, 160), (2, 11, 7)][case % 4 if groups < 100 else 1]
        window, stride, dilation, before, after = (
            tuple(rng.integers(least, np.add(most, 1)).tolist())
            for least, most in [(1, [2, 3, 4]), (1, [1, 2, 3]), (1, [1, 2, 2])]
            + 2 * [(0, [0, 2, 3])]
        )
        first, second = (inputs, outputs) if transposed else (outputs, inputs)
        x = draw(1 + case % 2, groups * inputs, *image, dtype=dtype)
        w = draw(groups * first, second, *window, dtype=dtype)
        bias = draw(groups * outputs, dtype=dtype)
        settings = {"stride": stride, "dilation": dilation, "groups": groups}
        pads = [pad for axis in (2, 1, 0) for pad in (before[axis], after[axis])]
        if transposed:
            whole = functional.conv_transpose3d(exact(x), exact(w), exact(bias), **settings)
            expected = functional.pad(whole, [-pad for pad in pads])
        else:
            padded = functional.pad(exact(x), pads)
            expected = functional.conv3d(padded, exact(w), exact(bias), **settings)
        op = ops.conv_transpose if transposed else ops.conv
        layer = partial(op, pad_before=before, pad_after=after, **settings)
        assert_array_equal(layer(x, w, bias).numpy(), expected)
        assert_with_each_epilogue(layer, (x, w, bias), expected, draw(*expected.shape, dtype=dtype))


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex64, np.int32])
@pytest.mark.parametrize("threads", [2, 6, 7])
def test_a_matmul_is_split_along_any_dimension(draw, dtype, threads):
    fr.set_num_threads(threads)
    for rows, depth, columns in [(201, 90, 130), (3, 500, 1100), (17, 30_001, 9), (1, 600_000, 1)]:
        a, b = draw(rows, depth, dtype=dtype), draw(columns, depth, dtype=dtype).T
        assert_array_equal((a @ b).numpy(), a.numpy() @ b.numpy())


def assert_with_each_epilogue(layer, operands, expected, skip):
    def epilogues(skip, *operands):
        return nn.relu(layer(*operands)), nn.relu(layer(*operands) + skip), layer(*operands)

    results = fr.compile(epilogues, disable_passes=["duplicates"])(skip, *operands)
    assert_array_equal(results[0].numpy(), torch.relu(expected))
    assert_array_equal(results[1].numpy(), torch.relu(expected + exact(skip)))
    assert_array_equal(results[2].numpy(), expected)


@pytest.mark.parametrize("case", CONVOLUTIONS, ids=str)
def test_convolutions_between_others_stay_right(draw, case):
    """With neighbouring layers, more convolutions are computed in NHWC."""
    batch, inputs, outputs, image, window, stride, dilation, padding, groups = case
    settings = {"stride": stride, "dilation": dilation, "groups": groups}
    settings |= {"pad_before": padding, "pad_after": padding}
    w, ones = draw(outputs, inputs // groups, *window), (1,) * len(image)
    last = draw(2, inputs, *ones)
    plain = {"stride": ones, "dilation": ones, "groups": 1}
    plain |= dict.fromkeys(["pad_before", "pad_after"], (0,) * len(image))

    def network(x):
        y = ops.conv(x, w, None, **settings)
        z = ops.conv_transpose(fr.sign(y), w, None, **settings)
        return y, z, ops.conv(fr.sign(z), last, None, **plain)

    assert_as_eager(network, draw(batch, inputs, *image))


def test_output_padding_gets_the_bias(draw):
    w, bias = draw(16, 16, 2, 2), draw(16)
    layer = lambda x: (nn.conv2d_transpose(x, w, bias, stride=3, output_padding=2),)  # noqa: E731
    assert routes(assert_as_eager(layer, draw(1, 16, 5, 4)), draw(1, 16, 5, 4)) == {"engine"}


def test_one_array_can_be_the_weights_of_different_layers(draw):
    w = draw(32, 32, 3, 3)

    def layers(x):
        flipped = nn.conv2d(x, fr.permute_dims(w, (1, 0, 3, 2)))
        return nn.conv2d(x, w), nn.conv2d(x, w, stride=2), nn.conv2d_transpose(x, w), flipped

    for side in [4, 30, 7]:
        assert_as_eager(layers, draw(1, 32, side, side))


@pytest.mark.parametrize("stride", [1, 2])
def test_rounding_errors_are_those_of_a_plain_sum(stride):
    rng = np.random.default_rng(0)
    x = fr.asarray(rng.uniform(0, 1, (1, 256, 16, 16)).astype(np.float32))
    w = fr.asarray(rng.standard_normal((32, 256, 3, 3), np.float32))
    actual = fr.compile(lambda x: nn.conv2d(x, w, stride=stride))(x).numpy().reshape(32, -1)
    windows = functional.unfold(exact(x), 3, stride=stride).numpy()
    terms = exact(w).numpy().reshape(32, -1, 1) * windows
    one_by_one = np.cumsum(terms, axis=1, dtype=np.float32)[:, -1]
    errors = [np.linalg.norm(sums - terms.sum(axis=1)) for sums in (actual, one_by_one)]
    assert errors[0] < 1.5 * errors[1]


@pytest.mark.parametrize("channels", [3, 32])
@pytest.mark.parametrize("special", [np.nan, np.inf, -np.inf, 2.0**125])
@pytest.mark.parametrize("layer", [nn.conv2d, nn.conv2d_transpose])
def test_special_values_spread_as_they_do_eagerly(draw, channels, special, layer):
    w = fr.abs(draw(channels, channels, 3, 3)) + 1
    x = draw(1, channels, 13, 13)
    x[0, 1, 5, 6] = x[0, 2, 12, 12] = special

    def network(x):
        y = nn.relu(layer(x, w, padding=1))
        return y, nn.max_pool2d(y, 2), nn.max_pool2d(-y, 3, padding=1)

    assert_as_eager(network, x)
    assert_as_eager(lambda x: (layer(network(x)[0], w[:, :, :1, :1]),), x)


@dtypes
@pytest.mark.parametrize("ceil_mode", [False, True])
def test_pools_between_convolutions(draw, dtype, ceil_mode):
    w = draw(30, 16, 1, 1, dtype=dtype)

    def network(x):
        y = nn.conv2d(x, w) / 7
        window = {"kernel_size": (3, 2), "stride": 2, "padding": 1, "ceil_mode": ceil_mode}
        means = [nn.avg_pool2d(y, **window, count_include_pad=flag) for flag in (False, True)]
        whole = nn.avg_pool2d(y, y.shape[2:])
        return nn.max_pool2d(y, **window, dilation=2), *means, whole, nn.max_pool2d(x, 2)

    x = draw(2, 16, 34, 37, dtype=dtype)
    assert routes(assert_as_eager(network, x), x) == {"engine"}


def test_channels_last_values_are_read_right_through_any_view(draw):
    first, second, dense = draw(32, 16, 3, 3), draw(16, 16, 1, 1), draw(12, 16)
    scale = draw(32, 1, 1)

    def network(x):
        y = nn.conv2d(x, first, padding=1)
        z = nn.relu(y * scale)
        halves = nn.conv2d(z[:, :16], second) + nn.conv2d(z[:, 16:], second)
        gated = y * nn.max_pool2d(z, 12)
        mixed = halves + x + x.mT + halves.mT
        return y, y[:, 3, ::-2], fr.reshape(z, (2, -1)) + 1, gated, mixed > 0, halves @ dense

    assert_as_eager(network, draw(2, 16, 12, 12))


@pytest.mark.parametrize("kind", ["matmul", "Winograd", "NHWC"])
def test_a_new_length_packs_no_weights_again(draw, kind):
    w = draw(64, 600) if kind == "matmul" else draw(64, 64, 3, 3)
    stride = 1 if kind == "Winograd" else 5  # Too long a stride for NCHW.
    layer = fr.compile(lambda x: x @ w if kind == "matmul" else nn.conv2d(x, w, stride=stride))

    def live_after(*lengths):
        for length in lengths:
            layer(draw(1, 64, length, 64))
        gc.collect()
        return fr.memory_stats("cpu").live

    start, packed = live_after(), live_after(20)
    assert packed - start >= 4 * w.size
    assert live_after(9, 33, 64) == packed


@pytest.fixture
def small_network(draw):
    stem, body, down, head = draw(32, 3, 3, 3), draw(32, 32, 3, 3), draw(32, 1, 3, 3), draw(24, 16)

    def network(x):
        y = nn.relu(nn.conv2d(x, stem, padding=1))
        y = nn.max_pool2d(nn.conv2d(y, body, padding=1) + y, 2)
        return (nn.conv2d(y, down, padding=1, groups=32) @ head,)

    return network


def test_the_thread_count_may_change_after_compiling(draw, small_network):
    x = draw(2, 3, 48, 48)
    compiled = assert_as_eager(small_network, x)
    expected = small_network(x)[0].numpy()
    for threads in [1, 7, 2]:
        fr.set_num_threads(threads)
        assert_array_equal(compiled(x)[0].numpy(), expected)


def test_threads_share_executables_and_their_weights(draw, small_network):
    compiled = fr.compile(small_network)
    inputs = [draw(1 + i % 2, 3, 48, 48) for i in range(16)]
    with ThreadPoolExecutor(4) as pool:
        for x, (actual,) in zip(inputs, pool.map(compiled, inputs), strict=True):
            assert_array_equal(actual.numpy(), small_network(x)[0].numpy())


FORKING = """
import os, signal, threading
import ferrule as fr

stem, body = fr.ones((16, 3, 1, 1), dtype=fr.float32), fr.ones((16, 16, 3, 3), dtype=fr.float32)
compiled = fr.compile(lambda x: fr.nn.conv2d(fr.nn.conv2d(x + 1, stem), body))

def work(side):
    assert (compiled(fr.ones((1, 3, side, side), dtype=fr.float32)).numpy() == 864).all()

def keep_busy():
    while True:
        work(64)

fr.set_num_threads(3)
work(64)
threading.Thread(target=keep_busy, daemon=True).start()
for _ in range(3):
    if (child := os.fork()) == 0:
        signal.alarm(60)
        work(64), work(50)
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
os._exit(0)
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_runs_and_compiles_though_the_parent_was_busy():
    subprocess.run([sys.executable, "-c", FORKING], check=True, timeout=120)
