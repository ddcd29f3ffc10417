import itertools

import numpy as np
import pytest
import torch
from hypothesis import assume, given, strategies as st
from torch.nn import functional

import ferrule as fr
from support.arrays import FLOATS, assert_close, sample, scattered


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


def as_torch(*arrays):
    return [None if a is None else torch.tensor(a.astype(np.float64)) for a in arrays]


def on(device, *arrays):
    return [None if a is None else scattered(a, device) for a in arrays]


WINDOWS = {
    "size": pairs(1, 9),
    "window": pairs(1, 4),
    "stride": pairs(1, 3),
    "dilation": pairs(1, 3),
    "padding": st.tuples(pairs(0, 3), pairs(0, 3)),
    "dtype": st.sampled_from(["float32", "float32", *FLOATS]),
}
CHANNELS = {"channels": pairs(1, 3), "groups": st.integers(1, 3), "has_bias": st.booleans()}


@given(**WINDOWS, **CHANNELS)
def test_conv2d_matches_torch(
    device, policy, size, window, stride, dilation, padding, dtype, channels, groups, has_bias
):
    assume(all(size[i] + sum(padding[i]) > (window[i] - 1) * dilation[i] for i in (0, 1)))
    x = sample((2, channels[0] * groups, *size), dtype)
    w = sample((channels[1] * groups, channels[0], *window), dtype, seed=1)
    bias = sample(len(w), dtype, seed=2) if has_bias else None
    options = {"stride": stride, "dilation": dilation, "groups": groups}
    expected = functional.conv2d(
        *as_torch(np.pad(x, [(0, 0), (0, 0), *padding]), w, bias), **options
    )
    operands = on(device, x, w, bias)
    with policy(dtype):
        assert_close(fr.nn.conv2d(*operands, padding=padding, **options), expected.numpy(), dtype)


def naive_conv2d_transpose(x, w, bias, stride, padding, output_padding, dilation, groups):
    """Each input pixel adds a scaled copy of the window to the result."""
    per_group_in, per_group_out = x.shape[1] // groups, w.shape[1]
    full = [
        (x.shape[2 + i] - 1) * stride[i]
        + (w.shape[2 + i] - 1) * dilation[i]
        + 1
        + output_padding[i]
        for i in (0, 1)
    ]
    out = np.zeros((len(x), per_group_out * groups, *full))
    x, w = x.astype(np.float64), w.astype(np.float64)
    for c, i, j, ki, kj in itertools.product(*map(range, (*x.shape[1:], *w.shape[2:]))):
        first = c // per_group_in * per_group_out
        row, column = i * stride[0] + ki * dilation[0], j * stride[1] + kj * dilation[1]
        out[:, first : first + per_group_out, row, column] += np.outer(
            x[:, c, i, j], w[c, :, ki, kj]
        )
    (top, bottom), (left, right) = padding
    out = out[:, :, top : max(full[0] - bottom, 0), left : max(full[1] - right, 0)]
    return out if bias is None else out + bias.astype(np.float64)[:, None, None]


@given(**WINDOWS | {"size": pairs(1, 5)}, **CHANNELS, extra=pairs(0, 2))
def test_conv2d_transpose_matches_a_naive_reference(
    device,
    policy,
    size,
    window,
    stride,
    dilation,
    padding,
    dtype,
    channels,
    groups,
    has_bias,
    extra,
):
    x = sample((2, channels[0] * groups, *size), dtype)
    w = sample((x.shape[1], channels[1], *window), dtype, seed=1)
    bias = sample(channels[1] * groups, dtype, seed=2) if has_bias else None
    extra = tuple(extra[i] % max(stride[i], dilation[i]) for i in (0, 1))
    options = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    expected = naive_conv2d_transpose(x, w, bias, output_padding=extra, **options)
    assume(expected.size > 0)
    operands = on(device, x, w, bias)
    with policy(dtype):
        actual = fr.nn.conv2d_transpose(*operands, output_padding=extra, **options)
    assert_close(actual, expected, dtype)


def test_conv2d_transpose_with_everything_at_once_matches_torch(device):
    arrays = sample((2, 4, 5, 6)), sample((4, 3, 3, 2), seed=1), sample(6, seed=2)
    options = {"stride": (3, 2), "padding": (2, 1), "output_padding": (2, 1), "dilation": (2, 3)}
    expected = functional.conv_transpose2d(*as_torch(*arrays), groups=2, **options)
    actual = fr.nn.conv2d_transpose(*on(device, *arrays), groups=2, **options)
    assert_close(actual, expected.numpy(), "float32")


@pytest.mark.parametrize(
    ("function", "stride", "same", "size"),
    [
        ("conv2d", 1, ((1, 2), (1, 1)), (7, 8)),
        ("conv2d", 2, ((1, 2), (0, 1)), (4, 4)),
        ("conv2d_transpose", 2, ((1, 1), (0, 1)), (14, 16)),
    ],
)
def test_named_paddings(device, function, stride, same, size):
    x, w = on(device, sample((1, 2, 7, 8)), sample((2, 2, 4, 3)))

    def padded(padding):
        return getattr(fr.nn, function)(x, w, stride=stride, padding=padding).numpy()

    assert padded("SAME").shape[2:] == size
    np.testing.assert_array_equal(padded("same"), padded(same))
    np.testing.assert_array_equal(padded("VALID"), padded(0))


def test_an_empty_batch_convolves_to_an_empty_batch(device):
    x, w = on(device, sample((0, 2, 5, 5)), sample((2, 2, 3, 3)))
    assert fr.nn.conv2d(x, w).shape == (0, 2, 3, 3)
    assert fr.nn.conv2d_transpose(x, w).shape == (0, 2, 7, 7)


@given(**WINDOWS | {"padding": pairs(0, 2)}, ceil_mode=st.booleans(), count_pad=st.booleans())
def test_pooling_matches_torch(
    device, policy, size, window, stride, dilation, padding, dtype, ceil_mode, count_pad
):
    padding = tuple(min(padding[i], window[i] // 2) for i in (0, 1))
    values = sample((2, 3, *size), dtype)
    values[0, 0, 0, 0] = np.nan
    options = {"stride": stride, "padding": padding, "ceil_mode": ceil_mode}
    for name, more in (
        ("max_pool2d", {"dilation": dilation}),
        ("avg_pool2d", {"count_include_pad": count_pad}),
    ):
        (x,) = on(device, values)
        try:
            expected = getattr(functional, name)(*as_torch(values), window, **options, **more)
        except RuntimeError:
            with pytest.raises(fr.ArgumentError, match=f"{name}: the window spans"):
                getattr(fr.nn, name)(x, window, **options, **more)
            continue
        with policy(dtype):
            assert_close(
                getattr(fr.nn, name)(x, window, **options, **more), expected.numpy(), dtype
            )


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
def test_softmax_matches_torch_on_every_axis(device, policy, name, dtype):
    values = sample((3, 5, 37), dtype)
    values[0, 0, :2] = 1000, -np.inf
    values[1, 1, 1], values[2, 2, 2], values[2, 3] = np.nan, np.inf, -np.inf
    (x,) = on(device, values)
    for axis in (0, 1, -1):
        expected = getattr(torch, name)(*as_torch(values), axis).numpy()
        with policy(dtype):
            assert_close(getattr(fr.nn, name)(x, axis), expected, dtype, epsilons=4)


def test_log_softmax_keeps_a_log_probability_close_to_zero(device):
    result = fr.nn.log_softmax(fr.asarray([0, -30], dtype=fr.float32, device=device))
    np.testing.assert_allclose(result.numpy(), [-np.exp(-30), -30], rtol=1e-6)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    ("has_weight", "has_bias"), list(itertools.product([True, False], repeat=2))
)
def test_norms_match_torch(device, policy, dtype, has_weight, has_bias):
    def affine(shape):
        weight, bias = sample(shape, dtype, seed=1), sample(shape, dtype, seed=2)
        return weight if has_weight else None, bias if has_bias else None

    x = sample((2, 3, 4, 19), dtype)
    with policy(dtype):
        for features in [(19,), (4, 19)] if has_weight or has_bias else [(19,)]:
            expected = functional.layer_norm(*as_torch(x), features, *as_torch(*affine(features)))
            actual = fr.nn.layer_norm(*on(device, x, *affine(features)))
            assert_close(actual, expected.numpy(), dtype)

        for groups in (1, 2, 4):
            images = x.swapaxes(1, 2)
            expected = functional.group_norm(*as_torch(images), groups, *as_torch(*affine(4)), 0.01)
            images, *parameters = on(device, images, *affine(4))
            actual = fr.nn.group_norm(images, groups, *parameters, eps=0.01)
            assert_close(actual, expected.numpy(), dtype)

        arrays = x, sample(3, dtype, seed=3), np.abs(sample(3, dtype, seed=4)), *affine(3)
        expected = functional.batch_norm(*as_torch(*arrays), eps=0.01)
        assert_close(fr.nn.batch_norm(*on(device, *arrays), eps=0.01), expected.numpy(), dtype)


def test_layer_norm_survives_a_large_mean(device):
    values = np.float32([10000, 10001, 10002, 10003])
    expected = functional.layer_norm(*as_torch(values), (4,)).numpy()
    assert_close(fr.nn.layer_norm(fr.asarray(values, device=device)), expected, "float32")


def test_silu_of_float16_is_rounded_once(device):
    x = np.arange(-16, 4, dtype=np.float16)
    actual = fr.nn.silu(fr.asarray(x, device=device)).numpy()
    np.testing.assert_array_equal(actual, functional.silu(*as_torch(x)).numpy().astype(np.float16))
