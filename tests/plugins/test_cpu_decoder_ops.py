"""The CPU's kernels for sdpa, rope and rms_norm, against PyTorch in float64."""

import itertools

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import ferrule as fr
from ferrule._core import ops

TOLERANCE = {np.float32: 2e-5, np.float64: 1e-12}
pytestmark = pytest.mark.parametrize("dtype", TOLERANCE)


@pytest.fixture(autouse=True, params=["auto", "avx2", "portable"])
def each_simd_level(request):
    try:
        fr.configure("cpu", simd=request.param)
    except fr.FerruleError:
        pytest.skip(f"this machine has no {request.param}")
    yield
    fr.configure("cpu", simd="auto", threads=torch.get_num_threads())


@pytest.fixture
def draw(dtype):
    rng = np.random.default_rng(0)
    return lambda *shape: rng.standard_normal(shape).astype(dtype)


def check(op, inputs, attrs, expected):
    arrays = [None if x is None else fr.asarray(x) for x in inputs]
    tolerance = TOLERANCE[inputs[0].dtype.type]
    for threads in (1, 2, 5):
        fr.configure("cpu", threads=threads)
        with fr.profile() as profiled:
            actual = op(*arrays, **attrs).numpy()
        assert [(record.op, record.route) for record in profiled.records] == [(op.name, "kernel")]
        assert_allclose(actual, expected, tolerance, tolerance, err_msg=f"{threads=}, {attrs}")


def exact(x):
    return torch.from_numpy(x.astype(np.float64))


def reference_sdpa(q, k, v, bias, keep, lengths, *, scale, softcap=0, causal=0, window=0, **zeros):
    (batch, heads, queries, _), keys = q.shape, k.shape[2]
    k, v = (exact(x).repeat_interleave(heads // x.shape[1], 1) for x in (k, v))
    scores = exact(q) @ k.mT * scale
    scores = softcap * (scores / softcap).tanh() if softcap else scores
    visible = torch.ones(scores.shape, dtype=bool) if keep is None else torch.tensor(keep)
    for b in range(batch):
        count = keys if lengths is None else min(max(lengths[b], 0), keys)
        past = max(count - queries, 0)
        visible[b, ..., count:] = False
        visible[b] = visible[b].tril(past) if causal else visible[b]
        visible[b] = visible[b].triu(past - window + 1) if window else visible[b]
    scores = scores.masked_fill(~visible, -torch.inf) + (0 if bias is None else exact(bias))
    if zeros.get("zero_masked_rows"):
        return torch._safe_softmax(scores, -1) @ v
    weights = scores.softmax(-1)
    return (weights.nan_to_num() if zeros.get("zero_nan_weights") else weights) @ v


def check_sdpa(*inputs, **attrs):
    check(ops.sdpa, inputs, attrs, reference_sdpa(*inputs, **attrs))


@pytest.mark.parametrize(
    ("heads", "groups", "queries", "keys", "depth", "width"),
    [
        (1, 1, 1, 1, 1, 1),
        (9, 3, 1, 333, 64, 64),
        (17, 1, 1, 201, 37, 83),
        (4, 2, 5, 150, 19, 1),
        (2, 2, 11, 7, 3, 21),
        (9, 3, 53, 53, 64, 64),
        (2, 1, 29, 421, 5, 19),
        (1, 1, 113, 40, 17, 3),
    ],
)
def test_sdpa_in_a_window_of_a_cache(draw, heads, groups, queries, keys, depth, width):
    q = draw(3, queries, heads + 2, depth)[:, :, :heads].swapaxes(1, 2)
    k, v = (draw(3, groups, keys + 9, size)[:, :, :keys] for size in (depth, width))
    shape = (3, heads, queries, keys)
    bias, keep = np.broadcast_to(draw(heads, 1, keys), shape), draw(*shape) > -1
    lengths = np.array([keys + 4, keys // 2, -1])
    for causal, window in itertools.product((0, 1), (0, 3, 70)):
        attrs = {"scale": depth**-0.5, "causal": causal, "window": window}
        check_sdpa(q, k, v, None, None, None, **attrs)
        check_sdpa(q, k, v, bias, keep, lengths, softcap=1.5, zero_masked_rows=causal, **attrs)


@pytest.mark.parametrize("queries", [1, 3, 20])
def test_sdpa_with_keys_and_values_in_any_layout(draw, queries):
    q = draw(1, 2, 38, queries).swapaxes(2, 3)[..., ::2]
    for k in [draw(1, 1, 19, 131).swapaxes(2, 3), draw(1, 1, 131, 38)[:, :, ::-1, ::-2]]:
        check_sdpa(q, k, k, None, None, np.array([0, 99])[1:], scale=0.2, causal=1)


@pytest.mark.parametrize("queries", [1, 20])
@pytest.mark.parametrize("zeros", [{}, {"zero_nan_weights": 1}, {"zero_masked_rows": 1}])
def test_sdpa_where_some_splits_of_the_keys_are_hidden_or_not_finite(draw, queries, zeros):
    q, k, v = draw(1, 6, queries, 8), draw(1, 1, 300, 8), draw(1, 1, 300, 8)
    bias = np.zeros((1, 6, queries, 300), q.dtype)
    bias[0, 0], bias[0, 1, :, :250], bias[0, 2, :, 290] = -np.inf, -np.inf, np.inf
    bias[0, 3, :, :299], bias[0, 3, :, 299], bias[0, 4, :, 7] = -np.inf, np.nan, 1000
    check_sdpa(q, k, v, bias, None, None, scale=1.0, **zeros)


@pytest.mark.parametrize("queries", [1, 20])
def test_sdpa_reads_no_key_or_value_that_every_query_is_denied(draw, queries):
    q, k, v = draw(1, 2, queries, 8), draw(1, 1, 200, 8), draw(1, 1, 200, 8)
    inputs, attrs = (q, k, v, None, None, np.array([150])), {"scale": 1.0, "window": 90}
    expected = reference_sdpa(*inputs, **attrs)
    for x in (k, v):
        x[:, :, 150:] = x[:, :, : 150 - queries - 89] = np.nan
    check(ops.sdpa, inputs, attrs, expected)


@pytest.mark.parametrize(("size", "pairs"), [(2, 1), (64, 32), (77, 19)])
@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize("step", [1, -2])
def test_rope_on_a_slice_of_a_packed_product(draw, size, pairs, interleaved, step):
    x = draw(2, 67, 5, size * abs(step))[:, :, 1:4, ::step].swapaxes(1, 2)
    cos, sin = draw(2, 67, pairs)
    firsts = np.arange(pairs) * (2 if interleaved else 1)
    seconds = firsts + (1 if interleaved else pairs)
    expected = exact(x)
    turned = torch.complex(expected[..., firsts], expected[..., seconds])
    turned *= torch.complex(exact(cos), exact(sin))
    expected[..., firsts], expected[..., seconds] = turned.real, turned.imag
    check(ops.rope, (x, cos, sin), {"interleaved": interleaved}, expected)


@pytest.mark.parametrize("length", [1, 7, 64, 1153])
@pytest.mark.parametrize("step", [1, -2])
def test_rms_norm_of_strided_rows(draw, length, step):
    x = draw(31, 5, length * abs(step))[:, 1:4, ::step].swapaxes(0, 1)
    for weight in (None, draw(length * abs(step))[::step]):
        gain = None if weight is None else exact(weight)
        expected = torch.nn.functional.rms_norm(exact(x), (length,), gain, 0.01)
        check(ops.rms_norm, (x, weight), {"eps": 0.01}, expected)


@pytest.mark.parametrize("op", [ops.silu, ops.gelu_tanh], ids=lambda op: op.name)
def test_the_engine_fuses_an_activation_with_the_same_bits(draw, op):
    gate, up = fr.asarray(draw(3, 1001)), fr.asarray(draw(3, 1001))
    compiled = fr.compile(lambda gate, up: op(gate) * up)
    assert_array_equal(compiled(gate, up).numpy(), (op(gate) * up).numpy())
    with fr.profile() as profiled:
        compiled(gate, up)
    assert [record.route for record in profiled.records] == ["engine"]
