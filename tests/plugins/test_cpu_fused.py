"""The CPU's kernels for the fused ops, against PyTorch in float64."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch.nn import functional

import ferrule as fr
from ferrule._core import ops

# By the values of FR_ACTIVATION_*.
ACTIVATIONS = [lambda x: x, torch.relu, functional.gelu, torch.sigmoid, torch.tanh]
TOLERANCE = {np.float32: 2e-5, np.float64: 1e-12}

activations = pytest.mark.parametrize("activation", range(len(ACTIVATIONS)))
dtypes = pytest.mark.parametrize("dtype", TOLERANCE)


@pytest.fixture(autouse=True, params=["auto", "portable"])
def each_simd_level_on_three_threads(request):
    fr.configure("cpu", simd=request.param, threads=3)
    yield
    fr.configure("cpu", simd="auto", threads=torch.get_num_threads())


@pytest.fixture
def draw(dtype):
    rng = np.random.default_rng(0)
    return lambda *shape: rng.standard_normal(shape).astype(dtype)


def ours(*arrays):
    return [None if x is None else fr.asarray(x) for x in arrays]


def exact(*arrays):
    return [torch.from_numpy(x.astype(np.float64)) for x in arrays]


def check(actual, expected, dtype):
    assert actual.numpy().dtype == dtype
    assert_allclose(actual.numpy(), expected.numpy(), TOLERANCE[dtype], TOLERANCE[dtype])


@dtypes
@activations
@pytest.mark.parametrize(("m", "k", "n"), [(1, 1, 1), (5, 3, 1), (3, 9, 4100), (301, 17, 259)])
def test_fused_matmul_with_strided_operands(draw, dtype, activation, m, k, n):
    a, b, bias = draw(k, m).T, draw(k, n), draw(2 * n)[::-2]
    for residual in [draw(m, n), draw(n, m).T, np.broadcast_to(draw(m, 1), (m, n))]:
        actual = ops.fused_matmul(*ours(a, b, bias, residual), activation=activation)
        total = torch.addmm(*exact(bias, a, b)) + exact(residual)[0]
        check(actual, ACTIVATIONS[activation](total), dtype)


@dtypes
@activations
@pytest.mark.parametrize(
    ("op", "reference", "w_shape"),
    [
        (ops.fused_conv, functional.conv2d, (6, 2, 3, 2)),
        (ops.fused_conv_transpose, functional.conv_transpose2d, (4, 3, 3, 2)),
    ],
)
def test_a_fused_convolution_keeps_nan(draw, dtype, activation, op, reference, w_shape):
    x, w, bias = draw(2, 4, 9, 11), draw(*w_shape), draw(6)
    x[0, 0, 4, 4] = np.nan
    settings = {"stride": (2, 1), "dilation": (1, 2), "groups": 2}
    plain = reference(*exact(x, w, bias), padding=(1, 0), **settings)
    residual = draw(*plain.shape)
    settings |= {"pad_before": (1, 0), "pad_after": (1, 0), "activation": activation}
    actual = op(*ours(x, w, bias, residual), **settings)
    check(actual, ACTIVATIONS[activation](plain + exact(residual)[0]), dtype)


@dtypes
@pytest.mark.parametrize(
    ("queries", "keys", "depth", "width"),
    [(1, 1, 1, 1), (1, 77, 8, 8), (128, 128, 32, 32), (101, 900, 5, 19), (7, 3, 401, 2)],
)
@pytest.mark.parametrize("masks", ["", "bias", "keep", "bias keep"])
def test_attention_on_interleaved_heads(draw, dtype, queries, keys, depth, width, masks):
    q, k = (draw(2, length, 3, depth).swapaxes(1, 2) for length in (queries, keys))
    v = draw(2, 3, width, keys).swapaxes(2, 3)
    shape = (2, 3, queries, keys)
    bias = np.broadcast_to(draw(2, 1, 1, keys), shape) if "bias" in masks else None
    causal = np.tri(queries, keys, dtype=bool)
    keep = np.broadcast_to(np.asfortranarray(causal) if bias is None else causal, shape)
    keep = keep if "keep" in masks else None

    scores = exact(q)[0] @ exact(k)[0].mT * depth**-0.5
    if keep is not None:
        scores = scores.masked_fill(torch.tensor(~keep), -torch.inf)
    if bias is not None:
        scores += exact(bias)[0]
    actual = ops.attention(*ours(q, k, v, bias, keep), scale=depth**-0.5)
    check(actual, scores.softmax(-1) @ exact(v)[0], dtype)


@dtypes
def test_attention_gives_nan_only_to_a_query_that_sees_nan_or_nothing(draw):
    q, k, v = draw(3, 4), draw(3, 4), draw(3, 2)
    k[2, 0] = np.nan
    keep = np.array([[0, 0, 0], [1, 1, 0], [1, 1, 1]], bool)
    out = ops.attention(*ours(q, k, v, None, keep), scale=1.0).numpy()
    assert np.isnan(out).tolist() == [[True, True], [False, False], [True, True]]
