"""ONNX's Attention, RMSNormalization and RotaryEmbedding, beyond what their node cases cover."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

from support.single_nodes import SingleNode, normals
from support.symbolic_models import check


def standard(op, inputs, outputs="x", **attributes):
    return SingleNode(op, inputs, attributes, outputs, domain="", opset=25)


def random_attention(seed):
    random, floats = np.random.default_rng(seed), normals(seed)

    def pick(*choices):
        return choices[random.integers(len(choices))]

    count, groups, cache = pick(1, 3), pick(1, 2, 4), pick("none", "past", "lengths")
    new = pick(count, count, 2, 5)
    keys = new + 2 * (cache == "past")
    shape = *pick((), (count,), (4, 1), (2, 1, count)), pick(keys, keys, max(keys - 1, 1))
    hidden = random.random(shape) < 0.4
    inputs = [floats(2, 4, count, 6), floats(2, groups, new, 6), floats(2, groups, new, 3)]
    inputs.append(pick(None, None, ~hidden, np.where(hidden, np.float32(-np.inf), floats(*shape))))
    if cache == "past":
        inputs += [floats(2, groups, 2, 6), floats(2, groups, 2, 3)]
    elif cache == "lengths":
        inputs += [None, None, random.integers(0, keys + 1, 2)]
    is_causal = pick(0, 1)
    return standard(
        "Attention",
        inputs,
        pick("x", "x--x") if cache == "lengths" else pick("xxx", "xxxx"),
        is_causal=is_causal,
        left_window_size=pick(-1, -1, 0, 2),
        right_window_size=-1 if is_causal else pick(-1, -1, 0, 1),
        qk_matmul_output_mode=pick(1, 2, 3),
        softcap=pick(0.0, 1.5),
    )


def test_attention_with_random_settings(path):
    for seed in range(120):
        node = whole = random_attention(seed)
        # The reference takes the number of queries for its causal mask from attn_mask's shape.
        if (mask := node.inputs[3]) is not None:
            shape = *node.inputs[0].shape[:3], mask.shape[-1]
            whole = node.with_input(3, np.broadcast_to(mask, shape))
        expected = ReferenceEvaluator(whole.proto()).run(None, whole.feeds())
        for ours, theirs in zip(node.run(path), expected, strict=True):
            np.testing.assert_allclose(ours, theirs, 1e-5, 1e-5, err_msg=f"{seed=}", strict=True)


def test_a_nan_in_a_query_is_not_taken_for_a_hidden_row(path, target):
    q, k, v = normals(0)(3, 1, 1, 3, 4)
    q[0, 0, 0, 0] = np.nan
    keep = np.array([[True, True, False], [False] * 3, [True] * 3])
    ((y,),) = standard("Attention", [q, k, v, keep]).run(path)[0]
    assert np.isnan(y[0]).all()
    assert not y[1].any()
    assert np.isfinite(y[2]).all()


def test_attention_to_no_keys_gives_zeros(path):
    floats = normals(0)
    node = standard("Attention", [floats(1, 2, 3, 4), floats(1, 2, 0, 4), floats(1, 2, 0, 5)])
    np.testing.assert_array_equal(node.run(path)[0], np.zeros((1, 2, 3, 5)))


def causal_step(batch, count, past):
    floats = normals(count)
    new = [floats(batch, count, heads * 8) for heads in (4, 2, 2)]
    inputs = [*new, None, *floats(2, batch, 2, past, 8)]
    return standard("Attention", inputs, "xxx", is_causal=1, q_num_heads=4, kv_num_heads=2)


def rms_normalization(batch, count, _):
    return standard("RMSNormalization", [normals(0)(batch, count, 8), normals(1)(8)])


def rotary_embedding(batch, count, past):
    positions = np.tile(np.arange(count) + past, (batch, 1))
    inputs = [normals(0)(batch, count, 16), *normals(1)(2, 32, 4), positions]
    return standard("RotaryEmbedding", inputs, num_heads=2)


@pytest.mark.parametrize(
    ("make", "op"),
    [(causal_step, "sdpa"), (rms_normalization, "rms_norm"), (rotary_embedding, "rope")],
)
def test_it_is_one_composite_op_at_every_length(make, op, path):
    nodes = [make(*sizes) for sizes in [(2, 3, 5), (3, 7, 2), (4, 4, 9)]]
    proto = nodes[0].proto()
    all_feeds = [node.feeds() for node in nodes]
    reference = ReferenceEvaluator(proto)
    assert check(proto, all_feeds, lambda feeds: reference.run(None, feeds)) == [1, 0, 0]
    assert f"{op}(" in str(nodes[0].load(path).explain(all_feeds[0]))
