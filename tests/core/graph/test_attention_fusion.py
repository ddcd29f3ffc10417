"""Attention as exporters write it becomes `sdpa`. NumPy computes the unfused graphs."""

import functools
import math
import random

import numpy as np
import pytest

import ferrule as fr
from ferrule._graph.ir import Value, View
from ferrule._graph.layouts import composed, reshaped
from support.arrays import assert_close, sample
from support.fusions import NUMPY, OURS, checked_nodes, checked_ops

UNEXPANDED = {"disable_passes": ["decompositions"]}
SIZE = 4


def repeat_kv(n, x, heads):
    batch, groups, *rest = x.shape
    repeated = n.broadcast_to(x[:, :, None], (batch, groups, heads // groups, *rest))
    return n.reshape(repeated, (batch, heads, *rest))


def tile_kv(n, x, heads):
    """Head h gets h % groups, which is not how `sdpa` groups them."""
    batch, groups, *rest = x.shape
    tiled = n.broadcast_to(x[:, None], (batch, heads // groups, groups, *rest))
    return n.reshape(tiled, (batch, heads, *rest))


def flat(n, x):
    return n.reshape(x, (-1, *x.shape[2:]))


def eager(n, q, k, v, bias):
    return n.softmax(q @ k.mT * 0.3 + bias) @ v


def torchscript(n, q, k, v, bias):
    weights = n.softmax((q * 0.6) @ (k.mT * 0.6) + bias)
    return n.where(n.isnan(weights), 0.0, weights) @ v


def safe(n, q, k, v, bias, axis=-1, is_of_scores=True):
    scores = q @ k.mT + bias
    largest = n.max(scores if is_of_scores else scores.mT, axis=axis, keepdims=True)
    return n.where(largest == -math.inf, 0.0, n.softmax(scores)) @ v


def transposed_by_reshapes(n, q, k, v, bias):
    keys = n.reshape(flat(n, k).mT, k.mT.shape, copy=True)
    return n.softmax((q / 2) @ (0.7 * keys) + bias) @ v


def soft_capped(n, q, k, v, bias):
    return n.softmax(n.tanh(q @ k.mT * 0.4 / 1.5) * 1.5 + bias) @ v


def rank_3(n, q, k, v, bias):
    scores = n.reshape(flat(n, q) @ flat(n, k.mT), (*q.shape[:3], -1))
    return n.reshape(flat(n, n.softmax(scores * 0.5 + bias)) @ flat(n, v), q.shape)


def rank_3_throughout(n, q, k, v, bias):
    bias = flat(n, n.broadcast_to(bias, (*q.shape[:3], k.shape[2])))
    return n.softmax(flat(n, q) @ flat(n, k).mT + bias) @ flat(n, v)


def masked(n, q, k, v, bias):
    return n.softmax(n.where(bias > -2, q @ k.mT, -math.inf)) @ v


def mask_filled(n, q, k, v, bias):
    return n.softmax(n.where(bias < -2, -math.inf, q @ k.mT / 3)) @ v


SPELLINGS = [
    *(eager, torchscript, safe, transposed_by_reshapes, soft_capped),
    *(rank_3, rank_3_throughout, masked, mask_filled),
]


def grouped(attend, repeat_k=repeat_kv, repeat_v=repeat_kv):
    return lambda n, q, k, v, bias: attend(
        n, q, repeat_k(n, k, q.shape[1]), repeat_v(n, v, q.shape[1]), bias
    )


def shapes(batch=2, groups=2, length=3, keys=5):
    kv = batch, groups, keys, SIZE
    return (batch, 6, length, SIZE), kv, kv, (batch, 1, length, keys)


@pytest.mark.parametrize("attend", SPELLINGS)
@pytest.mark.parametrize(("batch", "groups", "length"), [(2, 2, 3), (1, 3, 1), (2, 1, 3)])
def test_sdpa_reads_the_heads_unrepeated_and_unscaled(attend, batch, groups, length):
    *others, last = checked_nodes(grouped(attend), *shapes(batch, groups, length), **UNEXPANDED)
    assert "sdpa(arrays.0, arrays.1, arrays.2, " in last.text
    assert {node.op for node in others} <= {"greater", "less", "bitwise_invert", "bitwise_xor"}


@pytest.mark.parametrize(("repeat", "copies"), [(repeat_kv, 0), (tile_kv, 2)])
def test_a_call_of_sdpa_loses_its_repeated_heads(repeat, copies):
    def attend(n, q, k, v, bias):
        if n is NUMPY:
            return eager(n, q, k, v, bias)
        return fr.nn.scaled_dot_product_attention(q, k, v, attn_mask=bias, scale=0.3)

    nodes = checked_nodes(grouped(attend, repeat, repeat), *shapes())
    assert len([node for node in nodes if node.op == "copy"]) == copies


@pytest.mark.parametrize("attend", SPELLINGS)
def test_a_device_without_sdpa_repeats_no_head(attend, level1_abi_1_0):
    nodes = checked_nodes(grouped(attend), *shapes(length=1), device=level1_abi_1_0)
    assert not [node.text for node in nodes if node.op == "copy" and "arrays.3" not in node.text]


def test_only_a_cache_makes_plain_attention_sdpa(level1_abi_1_0):
    def cached(n, q, k, v, bias):
        k, v = (n.concat([x, q], axis=2) for x in (k, v))
        return eager(n, q, k, v, bias)

    q, k, v, _ = shapes(groups=6)
    for device in ("cpu", level1_abi_1_0):
        assert checked_ops(cached, q, k, v, (8,), device=device, **UNEXPANDED)[-1] == "sdpa"
        assert "sdpa" not in checked_ops(eager, q, k, v, (5,), device=device, **UNEXPANDED)


def test_a_row_with_no_visible_key_gives_zeros_only_where_the_graph_says_so():
    *qkv, shape = shapes()
    bias = sample(shape)
    bias[0, 0, 1] = -math.inf
    for attend in (torchscript, safe, eager):
        assert checked_ops(grouped(attend), *qkv, bias, **UNEXPANDED) == ["sdpa"]


@pytest.mark.parametrize(
    ("repeat_k", "repeat_v"), [(tile_kv, tile_kv), (repeat_kv, tile_kv), (tile_kv, repeat_kv)]
)
def test_heads_that_are_repeated_in_another_order_stay_repeated(repeat_k, repeat_v):
    assert checked_ops(grouped(eager, repeat_k, repeat_v), *shapes()).count("copy") == 2


def with_weights(change):
    return lambda n, q, k, v, bias: change(n, n.softmax(q @ k.mT + bias)) @ v


@pytest.mark.parametrize(
    "attend",
    [
        with_weights(lambda n, p: n.where(n.isnan(p), 1.0, p)),
        with_weights(lambda n, p: n.where(p != p.mT, 0.0, p)),
        with_weights(lambda n, p: p.mT),
        with_weights(lambda n, p: p * 2),
        functools.partial(safe, axis=-2),
        functools.partial(safe, is_of_scores=False),
        lambda n, q, k, v, bias: n.softmax(q @ k.mT + bias, axis=-2) @ v,
        lambda n, q, k, v, bias: n.softmax(n.tanh(q @ k.mT) * -2 + bias) @ v,
        lambda n, q, k, v, bias: n.softmax(n.tanh(q @ k.mT + bias) * 2) @ v,
        lambda n, q, k, v, bias: n.softmax(n.where(bias > 0, q @ k.mT, -3.0)) @ v,
    ],
)
def test_a_lookalike_is_no_sdpa(attend):
    assert "sdpa" not in checked_ops(grouped(attend), *shapes(length=5), **UNEXPANDED)


@pytest.mark.parametrize(
    "attend",
    [
        lambda n, q, k, v, bias: eager(n, q, k, v * 2, bias),
        lambda n, q, k, v, bias: eager(n, q, 2 / (k * k + 1), v, bias),
        lambda n, q, k, v, bias: eager(n, q, k[:, ::-1], v, bias),
        lambda n, q, k, v, bias: eager(n, q, k[:, :, 1:], v[:, :, 1:], bias[..., 1:]),
        lambda n, q, k, v, bias: eager(n, (q * 1e20) * 1e-20, (k * 1e30) * 1e-30, v, bias),
    ],
)
def test_what_is_no_plain_scale_or_repeat_is_still_computed(attend):
    assert checked_ops(grouped(attend), *shapes(), **UNEXPANDED)[-1] in ("attention", "sdpa")


@pytest.mark.parametrize("attend", [torchscript, transposed_by_reshapes, rank_3_throughout])
def test_one_trace_serves_every_length(attend, strict_device):
    traces = []

    @fr.compile(dynamic={"q": [0, 2], "k": [0, 2], "v": [0, 2], "bias": [0, 2, 3]})
    def f(q, k, v, bias):
        traces.append(None)
        return grouped(attend)(OURS, q, k, v, bias)

    # At first, lengths are equal to each other, to the heads and to their size.
    for batch, length, keys in [(2, 4, 4), (6, 2, 3), (3, 7, 2)]:
        arrays = [sample(x, seed=i) / 2 for i, x in enumerate(shapes(batch, 2, length, keys))]
        actual = f(*[fr.asarray(x, device=strict_device) for x in arrays])
        expected = grouped(attend)(NUMPY, *[x.astype(float) for x in arrays])
        assert_close(actual, expected, "float32", 32)
    assert len(traces) == 1


def random_view(rng, x):
    """Reshape, transpose and broadcast a contiguous NumPy array, whose size has few factors."""
    factors = [p for p in (2, 3) for k in range(1, 6) if x.size % p**k == 0]
    shape = [1] * rng.randint(1, 4)
    for factor in factors:
        shape[rng.randrange(len(shape))] *= factor
    x = x.reshape(shape).transpose(rng.sample(range(len(shape)), len(shape)))
    return np.broadcast_to(x, [rng.choice([1, 2, 3]) if n == 1 else n for n in x.shape])


def test_composed_views_read_what_numpy_reads():
    def view_of(x, base):
        strides = [step // 8 * (n > 1) for n, step in zip(x.shape, x.strides, strict=True)]
        return View(Value(fr.asarray(base)), fr.int64, x.shape, tuple(strides), 0)

    rng, base, counts = random.Random(0), np.arange(24), [0, 0]
    for _ in range(500):
        source = random_view(rng, base)
        copy = source.copy()
        read = random_view(rng, copy)
        if found := composed(view_of(read, copy), view_of(source, base)):
            for index, view in enumerate([found, reshaped(found, read.shape)]):
                if view:
                    counts[index] += 1
                    steps = [8 * stride for stride in view.strides]
                    actual = np.lib.stride_tricks.as_strided(base, view.shape, steps)
                    assert actual.ravel().tolist() == read.ravel().tolist()
    assert counts[0] > counts[1] > 100


@pytest.mark.parametrize("device", ["cpu", "custom:npu"])
def test_a_nan_value_reaches_a_row_whose_weights_are_zeroed(device):
    def attention(q, k, v, keep):
        weights = fr.nn.softmax(fr.where(keep, q @ k.mT, -math.inf))
        return fr.where(weights != weights, 0.0, weights) @ v

    ones, v = np.ones((1, 1, 2, 2), np.float32), np.float32([[[[1, np.nan], [3, 4]]]])
    keep = np.array([[False, False], [True, True]])
    inputs = [fr.asarray(x, device=device) for x in (ones, ones, v, keep)]
    fused = fr.compile(attention)
    assert [node.op for node in fused.explain(*inputs).nodes] == ["sdpa"]
    np.testing.assert_array_equal(fused(*inputs).numpy()[0, 0], [[0, np.nan], [2, np.nan]])
