"""GroupQueryAttention gives onnxruntime's results in each of its forms."""

from dataclasses import replace

import numpy as np
import pytest
from onnxruntime import OrtValue

import ferrule as fr
from support.single_nodes import SingleNode, assert_all_close, assert_float16_matches, normals

floats = normals(0)

HEADS, GROUPS, SIZE = 4, 2, 32
KEY, PAST_KEY, SEQLENS, TOTAL, COS, POSITIONS, BIAS, SINK, Q_NORM = 1, 3, 5, 6, 7, 9, 10, 11, 14


def gqa(count, past, lengths, *, packed=False, pairs=0, **attributes):
    """`count` new tokens, after which the batches have these lengths. `past` is a count or None."""
    batch, floats = len(lengths), normals([count, *lengths])
    qkv = [floats(batch, count, heads * SIZE) for heads in (HEADS, GROUPS, GROUPS)]
    qkv = [np.concatenate(qkv, axis=2), None, None] if packed else qkv
    cache = [None if past is None else floats(batch, GROUPS, past, SIZE) for _ in "kv"]
    angles = floats(24, pairs, scale=3)
    inputs = [*qkv, *cache, np.int32(lengths) - 1, max(lengths)]
    inputs += [np.cos(angles), np.sin(angles)] if pairs else []
    attributes |= {"num_heads": HEADS, "kv_num_heads": GROUPS, "do_rotary": int(pairs > 0)}
    return SingleNode("GroupQueryAttention", inputs, attributes, "xxx")


STEP = gqa(1, 6, [7, 3], pairs=16)

FORMS = {
    "prompt with no past": gqa(5, None, [5]),
    "padded prompt": gqa(5, 0, [5, 2, 1], packed=True, pairs=16),
    "prompt into a longer cache": gqa(3, 8, [3, 2], pairs=16),
    "step": STEP,
    "step in a longer cache": gqa(1, 9, [4, 7], packed=True, pairs=16),
    "later chunk": gqa(3, 4, [7], pairs=16),
    "interleaved": gqa(3, 4, [7], pairs=16, rotary_interleaved=1),
    "partial rotary": gqa(3, 4, [7], packed=True, pairs=8),
    "partial and interleaved": gqa(1, 4, [5, 2], pairs=8, rotary_interleaved=1),
    "window in a prompt": gqa(7, 0, [7, 6], local_window_size=3),
    "window in a step": STEP.given(local_window_size=4),
    "window of one": gqa(3, 2, [5], local_window_size=1),
    "scale and soft cap": gqa(4, 0, [4, 3], scale=0.5, softcap=1.5),
    "not causal": gqa(4, 0, [4, 2], causal=0),
    "positions in a step": STEP.with_input(POSITIONS, np.array([[11], [5]])),
    "positions in a chunk": gqa(2, 3, [5], pairs=16).with_input(POSITIONS, np.array([[9, 4]])),
    "positions in a prompt": gqa(2, 0, [2, 2], pairs=16).with_input(
        POSITIONS, np.array([[3, 9], [7, 1]])
    ),
    "bias": gqa(3, 0, [3, 2], softcap=2.0).with_input(BIAS, floats(2, HEADS, 3, 3)),
    "shared bias, longer cache": gqa(1, 8, [5, 3]).with_input(BIAS, floats(1, 1, 1, 5)),
    "smooth softmax": gqa(3, 0, [3, 2], smooth_softmax=1),
    "sinks": STEP.with_input(SINK, floats(HEADS)),
    "sinks and all else": gqa(4, 3, [7], pairs=8, local_window_size=3, softcap=2.0)
    .with_input(BIAS, floats(1, HEADS, 4, 7))
    .with_input(SINK, floats(HEADS)),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_form(form, path, strict_device):
    assert_all_close(FORMS[form].run(path, strict_device), FORMS[form].expected())


@pytest.mark.parametrize("form", ["padded prompt", "scale and soft cap", "sinks and all else"])
def test_float16(form, path, target):
    assert_float16_matches(FORMS[form], path)


def test_norms_of_queries_and_keys(path, strict_device):
    """onnxruntime has them only on GPUs, so its inputs are normalized beforehand."""
    node, plain = STEP.given(qk_norm_epsilon=0.5, k_norm_epsilon=2.0), STEP
    for at, epsilon in enumerate([0.5, 2.0]):
        weight, x = normals(at)(SIZE), STEP.inputs[at].reshape(2, 1, -1, SIZE)
        x = x / np.sqrt((x * x).mean(-1, keepdims=True) + epsilon) * weight
        node, plain = (
            node.with_input(Q_NORM + at, weight),
            plain.with_input(at, x.reshape(2, 1, -1)),
        )
    assert_all_close(node.run(path, strict_device), plain.expected())


def test_padding_that_sees_no_key_gives_zeros(path, strict_device):
    node = gqa(6, 0, [6, 2], local_window_size=2)
    actual, expected = node.run(path, strict_device)[0], node.expected()[0]
    assert_all_close([actual[0], actual[1, :2]], [expected[0], expected[1, :2]])
    assert actual[1, 2].any()
    assert not actual[1, 3:].any()


def run_in_place(node):
    """onnxruntime slides a window only if each present has the buffer of its past."""
    session = node.session()
    binding = session.io_binding()
    values = {name: OrtValue.ortvalue_from_numpy(x.copy()) for name, x in node.feeds().items()}
    for name, value in values.items():
        binding.bind_ortvalue_input(name, value)
    binding.bind_output("out0")
    binding.bind_ortvalue_output("out1", values["in3"])
    binding.bind_ortvalue_output("out2", values["in4"])
    session.run_with_iobinding(binding)
    return [x.numpy().copy() for x in binding.get_outputs()]


@pytest.mark.parametrize(
    ("capacity", "count", "lengths", "resident"),
    [
        (3, 1, [9, 2], [3, 2]),
        (5, 1, [5, 6, 8, 9], [5, 3, 5, 3]),
        (5, 10, [10], [4]),
        (5, 7, [11], [5]),
        (8, 2, [5], [5]),
    ],
)
def test_a_sliding_cache_has_onnxruntimes_layout(
    capacity, count, lengths, resident, path, strict_device
):
    node = gqa(count, capacity, lengths, pairs=16, local_window_size=3, sliding_window_cache=1)
    node = node.with_input(BIAS, normals(1)(1, HEADS, count, max(lengths)))
    expected = run_in_place(node)
    for present in expected[1:]:
        for batch, rows in enumerate(resident):
            present[batch, :, rows:] = 0  # The op leaves these unspecified.
    assert_all_close(node.run(path, strict_device), expected)


@pytest.mark.parametrize(
    ("node", "form"),
    [
        (STEP.with_input(12, floats(1)), "the input k_scale"),
        (STEP.with_input(16, np.int32([1, 1])), "the input query_seqlens"),
        (STEP.with_input(17, floats(1)), "an input at position 17"),
        (replace(STEP, outputs="xxxx"), "the output output_qk"),
        (replace(STEP, outputs="xxx-x"), "an output at position 4"),
        (STEP.given(qk_output=1), "qk_output=1"),
        (STEP.given(k_quant_type="PER_TENSOR"), "k_quant_type='PER_TENSOR'"),
        (STEP.given(kv_cache_bit_width=4), "kv_cache_bit_width=4"),
        (STEP.given(local_window_size=0), "local_window_size=0"),
        (STEP.given(local_window_size=2, causal=0), "local_window_size and causal=0"),
        (STEP.given(sliding_window_cache=1), "sliding_window_cache but no window"),
        (STEP.given(novelty=0), "the attribute novelty"),
    ],
)
def test_what_is_not_implemented_is_refused_by_name(node, form, path):
    with pytest.raises(fr.UnsupportedError, match=f"GroupQueryAttention with {form}"):
        node.load(path)


@pytest.mark.parametrize(
    ("node", "message"),
    [
        (STEP.with_input(TOTAL, 8), "total_sequence_length must be from 1 to 7"),
        (STEP.with_input(KEY, None), "both key and value"),
        (STEP.with_input(PAST_KEY, None), "both past_key and past_value"),
        (STEP.with_input(PAST_KEY, floats(2, GROUPS, 6, 8)), "must agree on every axis but 2"),
        (STEP.with_input(COS, None), "do_rotary needs"),
        (STEP.with_input(Q_NORM, floats(SIZE)), "both q_norm_weight and k_norm_weight"),
        (
            STEP.with_input(BIAS, floats(1, 1, 1, 6)),
            r"attention_bias must have shape \(1, 1, 1, 7\)",
        ),
        (STEP.given(kv_num_heads=3), "must be a multiple of kv_num_heads"),
        (STEP.given(local_window_size=7, sliding_window_cache=1), "at least the window's 7 rows"),
    ],
)
def test_inputs_that_do_not_fit(node, message, path):
    with pytest.raises(fr.ArgumentError, match=message):
        node.run(path)


@pytest.mark.parametrize(
    "node",
    [
        gqa(1, 6, [7, 0]),
        gqa(1, 6, [7, 8]).with_input(TOTAL, 7),
        STEP.with_input(POSITIONS, np.array([[0], [-1]])),
        STEP.with_input(POSITIONS, np.array([[0], [24]])),
    ],
)
def test_a_length_or_position_out_of_range_is_an_error(node, path, strict_device):
    with pytest.raises(IndexError):
        node.run(path, strict_device)
