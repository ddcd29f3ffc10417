"""fr.nn's attention, rope, rms_norm and gelu with tanh, against PyTorch in float64."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings, strategies as st
from torch.nn import functional

import ferrule as fr
from ferrule.nn import scaled_dot_product_attention as attention
from support.arrays import FLOATS, assert_close, assert_same, sample, scattered

DTYPES = st.sampled_from(["float32", "float32", *FLOATS])


def as_torch(*arrays):
    return [torch.tensor(x if x.dtype == bool else x.astype(np.float64)) for x in arrays]


def on(device, *arrays):
    return [scattered(x, device) for x in arrays]


def inputs(*shapes, dtype="float32"):
    return [sample(shape, dtype, seed) for seed, shape in enumerate(shapes)]


@settings(max_examples=40)
@given(
    leading=st.sampled_from(
        [
            ((), ()),
            ((3,), (3,)),
            ((3,), ()),
            ((), (2, 2)),
            ((2, 1), (2, 3)),
            ((2, 6), (2, 2)),
            ((2, 1, 4), (3, 2)),
        ]
    ),
    queries=st.integers(1, 15),
    keys=st.integers(1, 9),
    mask=st.sampled_from([None, "bool", "float", "float64"]),
    mask_rank=st.integers(0, 5),
    is_causal=st.booleans(),
    scale=st.sampled_from([None, 0.25]),
    dtype=DTYPES,
)
def test_attention_matches_torch(
    device, policy, leading, queries, keys, mask, mask_rank, is_causal, scale, dtype
):
    ours, theirs = leading
    arrays = inputs((*ours, queries, 5), (*theirs, keys, 5), (*theirs, keys, 3), dtype=dtype)
    is_grouped = bool(ours and theirs and ours[-1] > theirs[-1])
    options = {"is_causal": is_causal, "scale": scale, "enable_gqa": is_grouped}
    expected = functional.scaled_dot_product_attention(*as_torch(*arrays), **options)
    if mask is not None:
        shape = (*expected.shape[:-1], keys)[::-1][:mask_rank][::-1]
        arrays.append(sample(shape, dtype if mask == "float" else mask))
        q, k, v, whole = as_torch(*arrays)
        seen = torch.ones(queries, keys, dtype=bool).tril(0 if is_causal else keys)
        whole = whole & seen if mask == "bool" else torch.where(seen, whole, -torch.inf)
        expected = functional.scaled_dot_product_attention(
            q, k, v, whole, **options | {"is_causal": False}
        )
    with policy(dtype, may_fall_back=mask == "float64"):
        actual = attention(*on(device, *arrays), **options)
    assert_close(actual, expected.numpy(), dtype, 16 if dtype in ("float32", "float64") else 1)


@pytest.mark.parametrize("queries", [1, 4])
@pytest.mark.parametrize("window", [None, 3])
def test_lengths_make_the_queries_the_last_valid_keys(device, policy, queries, window):
    arrays = inputs((4, 4, queries, 8), (4, 2, 9, 8), (4, 2, 9, 8))
    lengths = np.array([6, 99, 4, 0])
    expected = np.zeros(arrays[0].shape)
    for b, count in enumerate(np.minimum(lengths[:3], 9)):
        q, k, v = as_torch(arrays[0][b], *(x[b, :, :count] for x in arrays[1:]))
        seen = torch.ones(queries, count, dtype=bool).tril(count - queries)
        seen = seen.triu(count - queries - window + 1) if window else seen
        expected[b] = functional.scaled_dot_product_attention(q, k, v, seen, enable_gqa=True)
    *arrays, lengths = on(device, *arrays, lengths)
    with policy("float32"):
        actual = attention(*arrays, is_causal=True, enable_gqa=True, window=window, lengths=lengths)
    assert_close(actual, expected, "float32", 16)


@pytest.mark.parametrize("length", [np.int8(9), np.uint64(2**64 - 1)])
def test_lengths_may_have_any_integer_dtype(length):
    q, k, v = on("cpu", *inputs((2, 4), (5, 4), (5, 4)))
    assert_same(attention(q, k, v, lengths=fr.asarray(length)), attention(q, k, v).numpy())


def test_softcap_comes_before_the_mask(device):
    arrays = inputs((2, 3, 4), (2, 5, 4), (2, 5, 6), (3, 5))
    q, k, v, mask = as_torch(*arrays)
    expected = (1.5 * (q @ k.mT / 2 / 1.5).tanh() + mask).softmax(-1) @ v
    assert_close(attention(*on(device, *arrays), softcap=1.5), expected.numpy(), "float32")


@pytest.mark.parametrize("is_float", [False, True])
def test_a_masked_row_is_zero_but_nan_stays_nan(device, is_float):
    arrays = inputs((3, 4), (5, 4), (5, 2))
    arrays[0][1, 0] = np.nan
    mask = np.array([[False], [True], [True]])
    arrays.append(np.where(mask, 0, -np.inf).astype("float32") if is_float else mask)
    expected = functional.scaled_dot_product_attention(*as_torch(*arrays)).numpy()
    assert (expected[0] == 0).all()
    assert np.isnan(expected[1]).all()
    assert_close(attention(*on(device, *arrays)), expected, "float32")


@pytest.mark.parametrize("empty", range(5))
def test_attention_with_an_empty_axis(device, empty):
    b, h, queries, keys, width = (0 if axis == empty else 2 for axis in range(5))
    arrays = inputs((b, h, queries, 4), (b, h, keys, 4), (b, h, keys, width))
    actual = attention(*on(device, *arrays), is_causal=True)
    assert_same(actual, np.zeros((b, h, queries, width), "float32"))


X = fr.ones((2, 4, 3, 8), dtype=fr.float32)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"query": np.ones((3, 8))}, TypeError, "expected a Ferrule array"),
        ({"query": X[0, 0, 0]}, ValueError, "takes matrices"),
        ({"key": fr.astype(X, fr.float64)}, TypeError, "one real float dtype"),
        (dict.fromkeys(["query", "key", "value"], X > 0), TypeError, "one real float dtype"),
        ({"key": X[..., :7]}, ValueError, r"must be \(..., L, E\)"),
        ({"value": X[:, :, :2]}, ValueError, r"must be \(..., L, E\)"),
        ({"query": X[..., :0], "key": X[..., :0]}, ValueError, "E > 0"),
        ({"value": X[:, :2]}, ValueError, "leading axes .* do not broadcast"),
        ({"key": X[:, :2], "value": X[:, :2]}, ValueError, "4 heads .* 2; .*enable_gqa=True"),
        ({"key": X[:, :3], "value": X[:, :3], "enable_gqa": True}, ValueError, "a multiple"),
        ({"attn_mask": fr.ones((3, 4))}, ValueError, r"attn_mask has shape \(3, 4\)"),
        ({"attn_mask": fr.arange(3)}, TypeError, "attn_mask must be bool or a real float"),
        ({"scale": "1"}, TypeError, "scale must be a real number"),
        ({"softcap": 0}, ValueError, "softcap must be positive"),
        ({"softcap": np.nan}, ValueError, "softcap must be positive"),
        ({"window": 2}, ValueError, "window needs is_causal"),
        ({"window": 0, "is_causal": True}, ValueError, "window must be at least 1"),
        ({"window": 1.5, "is_causal": True}, TypeError, "window must be an integer"),
        ({"lengths": [1, 2]}, TypeError, "expected a Ferrule array"),
        ({"lengths": fr.ones(2)}, TypeError, "lengths must be integers"),
        ({"lengths": fr.arange(3)}, ValueError, r"lengths has shape \(3,\)"),
    ],
)
def test_a_mistake_in_attention_is_named(changes, error, message):
    with pytest.raises(error, match=f"scaled_dot_product_attention: .*{message}") as raised:
        attention(**{"query": X, "key": X, "value": X} | changes)
    assert isinstance(raised.value, fr.FerruleError)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: attention(X, X.to_device("npu"), X), ValueError, "different devices"),
        (lambda: fr.nn.rope(X, X, X), ValueError, "rope: .*half as long"),
        (lambda: fr.nn.rope(X, X[..., :4], X[..., :3]), ValueError, "rope: .*sin"),
        (lambda: fr.nn.rope(X, *[X[0, :2, :, :4]] * 2), ValueError, "rope: .*do not broadcast"),
        (lambda: fr.nn.rms_norm(X, fr.ones(7)), ValueError, "rms_norm: weight has shape"),
        (lambda: fr.nn.rms_norm(X, fr.ones((4, 8))), ValueError, "rms_norm: shape .* the end"),
        (lambda: fr.nn.rms_norm(X, eps=-1), ValueError, "rms_norm: .*eps"),
        (lambda: fr.nn.rms_norm([1.0]), TypeError, "rms_norm: expected a Ferrule array"),
        (lambda: fr.nn.gelu(X, approximate=True), ValueError, "'none' or 'tanh', not True"),
    ],
)
def test_other_mistakes_are_named(call, error, message):
    with pytest.raises(error, match=message) as raised:
        call()
    assert isinstance(raised.value, fr.FerruleError)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("size", [8, 11])
def test_rope_matches_the_formulas_of_llama_and_gpt_j(device, policy, dtype, size):
    arrays = inputs((2, 3, 5, size), (5, 4), (5, 4), dtype=dtype)
    x, cos, sin = as_torch(*arrays)
    head, tail = x[..., :8], x[..., 8:]
    llama = head * cos.tile(2) + torch.cat([-head[..., 4:], head[..., :4]], -1) * sin.tile(2)
    turned = torch.view_as_complex(head.unflatten(-1, (4, 2)).contiguous()) * (cos + 1j * sin)
    for interleaved, expected in [(False, llama), (True, torch.view_as_real(turned).flatten(-2))]:
        with policy(dtype):
            actual = fr.nn.rope(*on(device, *arrays), interleaved=interleaved)
        assert_close(actual, torch.cat([expected, tail], -1).numpy(), dtype, 1)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("features", [(7,), (5, 7)])
def test_rms_norm_matches_torch(device, policy, dtype, features):
    x, weight = inputs((3, 5, 7), features, dtype=dtype)
    expected = functional.rms_norm(*as_torch(x), features, *as_torch(weight), 0.1)
    with policy(dtype):
        actual = fr.nn.rms_norm(*on(device, x, weight), eps=0.1)
    assert_close(actual, expected.numpy(), dtype, 4)


@pytest.mark.parametrize(
    ("dtype", "size"), [("float16", 3e-4), ("float32", 3e-4), ("float64", 1e-8)]
)
def test_the_default_eps_of_rms_norm_is_torchs(dtype, size):
    x = (sample((3, 7)) * size).astype(dtype)
    expected = functional.rms_norm(torch.tensor(x), (7,)).numpy()
    assert_close(fr.nn.rms_norm(fr.asarray(x)), expected, dtype, 2)


@pytest.mark.parametrize("dtype", FLOATS)
def test_gelu_with_tanh_matches_torch(device, policy, dtype):
    x = sample((5, 37), dtype)
    with policy(dtype):
        actual = fr.nn.gelu(scattered(x, device), approximate="tanh")
    assert_close(actual, functional.gelu(*as_torch(x), approximate="tanh").numpy(), dtype, 2)
