"""onnxruntime's own ops give its results. GroupQueryAttention has a file of its own."""

from dataclasses import replace

import numpy as np
import onnx
import pytest
from onnx import helper

import ferrule as fr
from ferrule.onnx._importer import Importer
from support.single_nodes import SingleNode, assert_all_close, assert_float16_matches, normals

floats = normals(0)

X, VECTOR = floats(2, 3, 16), floats(16)
KEEP = np.int32([[1, 1, 0, 1, 0], [0, 0, 1, 1, 1]])


def mha(*inputs, outputs="x", **attributes):
    return SingleNode("MultiHeadAttention", list(inputs), {"num_heads": 2, **attributes}, outputs)


def projected(*inputs, outputs="x", width=48, **attributes):
    inputs = [floats(2, 5, 12), floats(12, width, scale=0.3), floats(width), *inputs]
    return SingleNode("Attention", inputs, {"num_heads": 2, **attributes}, outputs)


def rotary(x, positions, pairs, **attributes):
    inputs = [x, np.array(positions), floats(9, pairs), floats(9, pairs)]
    return SingleNode("RotaryEmbedding", inputs, attributes)


def standard(op, *inputs, **attributes):
    return SingleNode(op, list(inputs), attributes, domain="", opset=14)


def embed(segments, *inputs, outputs="xx"):
    ids = np.int32([[3, 0, 6, 1, 1], [2, 5, 4, 0, 0]])
    tables = floats(7, 16), floats(8, 16), floats(2, 16) if segments else None
    inputs = [ids, ids % 2 if segments else None, *tables, floats(16), floats(16), *inputs]
    return SingleNode("EmbedLayerNormalization", inputs, {"epsilon": 0.1}, outputs)


def fused_matmul(a, b, **attributes):
    return SingleNode("FusedMatMul", [floats(*a), floats(*b)], attributes)


CROSS = mha(X, floats(2, 5, 16), floats(2, 5, 8))
PAST = [floats(2, 2, 2, 8), floats(2, 2, 2, 8)]
SKIP = SingleNode("SkipLayerNormalization", [X, floats(2, 3, 16), VECTOR], {"epsilon": 0.1})
SKIP_RMS = replace(SKIP, op="SkipSimplifiedLayerNormalization", outputs="x--x")
GEMM = SingleNode("FusedGemm", [floats(3, 4), floats(5, 4), floats(5)], {"transB": 1, "beta": 0.5})
GEMM_ACTIVATIONS = {
    **dict.fromkeys(["Relu", "Sigmoid", "Softplus", "Softsign", "Tanh"], ()),
    **dict.fromkeys(["Celu", "Elu", "LeakyRelu", "ThresholdedRelu"], ("alpha",)),
    "HardSigmoid": ("alpha", "beta"),
    "Selu": ("alpha", "gamma"),
}
CONV = SingleNode(
    "FusedConv",
    [floats(2, 4, 5, 6), floats(6, 2, 3, 3, scale=0.3), floats(6)],
    {"group": 2, "pads": [1, 0, 1, 1], "strides": [2, 1]},
)

FORMS = {
    "cross attention": CROSS,
    "attention with biases": CROSS.with_input(3, floats(40)).given(scale=0.7),
    "attention to a ready cache": mha(X, *PAST, floats(48), outputs="xxx"),
    "attention with a mask": CROSS.with_input(4, KEEP).with_input(5, floats(1, 2, 3, 5)),
    "attention with a weak mask": CROSS.with_input(4, KEEP).given(mask_filter_value=-1.0),
    "attention with a strong mask": CROSS.with_input(4, KEEP).given(mask_filter_value=-3e38),
    "attention with lengths": CROSS.with_input(4, np.int32([5, 2])),
    "attention with offsets": CROSS.with_input(4, np.int32([4, 2, 0, 3, 6, 0, 5, 10])),
    "attention with a mask for each query": CROSS.with_input(4, np.int32(floats(2, 3, 5) > -0.5)),
    "causal attention with a past": mha(
        X,
        floats(2, 3, 16),
        floats(2, 3, 16),
        None,
        KEEP,
        None,
        *PAST,
        unidirectional=1,
        outputs="xxx",
    ),
    "projected": projected(),
    "projected with ends": projected(np.int32([3, 5]), scale=0.2),
    "projected with ends and starts": projected(np.int32([4, 5, 0, 2])),
    "projected with a mask": projected(KEEP, None, floats(2, 1, 5, 5)),
    "projected with a mask of one column": projected(np.int32([[1], [0]]), mask_filter_value=-2.0),
    "projected with a mask for each query": projected(np.int32(floats(2, 5, 5) > -1)),
    "projected to other sizes": projected(width=44, qkv_hidden_sizes=[16, 16, 12]),
    "projected with a past": projected(
        np.int32([7, 6, 0, 1]), np.stack(PAST), unidirectional=1, outputs="xx"
    ),
    "projected with only a present": projected(unidirectional=1, outputs="xx"),
    "rotary": rotary(X, [[0, 1, 2], [8, 3, 3]], 4),
    "rotary from an offset": rotary(X, [5], 4, interleaved=1),
    "rotary in part": rotary(X, [2], 2, num_heads=2, rotary_embedding_dim=4),
    "rotary of split heads": rotary(floats(2, 4, 3, 8), [[0, 1, 2], [8, 3, 3]], 4),
    "rms norm": standard("SimplifiedLayerNormalization", X, VECTOR, epsilon=0.1, stash_type=1),
    "rms norm of two axes": standard("SimplifiedLayerNormalization", X, floats(3, 16), axis=1),
    "layer norm before opset 17": replace(
        standard("LayerNormalization", X, VECTOR, floats(16), epsilon=0.1), outputs="xxx"
    ),
    "skip norm": SKIP,
    "skip norm with biases": replace(
        SKIP, inputs=[*SKIP.inputs, floats(16), floats(16)], outputs="x--x"
    ),
    "skip norm of a shared skip": SKIP.with_input(1, floats(3, 16)),
    "skip rms norm": SKIP_RMS,
    "skip rms norm with a bias": SKIP_RMS.with_input(1, floats(1, 3, 16)).with_input(3, floats(16)),
    "embed": embed(True, outputs="x-x"),
    "embed with positions": embed(False, None, np.int32([[7, 0, 2, 2, 5]]), outputs="x-"),
    "Gelu": SingleNode("Gelu", [X]),
    "BiasGelu": SingleNode("BiasGelu", [X, VECTOR]),
    "FastGelu": SingleNode("FastGelu", [X]),
    "FastGelu with a bias": SingleNode("FastGelu", [X, VECTOR]),
    "QuickGelu": SingleNode("QuickGelu", [X]),
    "QuickGelu as SiLU": SingleNode("QuickGelu", [X], {"alpha": 1.0}),
    "scaled product": fused_matmul((2, 3, 4), (2, 5, 4), alpha=0.25, transB=1),
    "broadcast product": fused_matmul((4, 3), (2, 4, 5), transA=1),
    "product with a vector": fused_matmul((4,), (4, 5), transA=1),
    "product of moved batches": fused_matmul(
        (3, 2, 6, 4), (4, 2, 6, 5), transBatchA=1, transBatchB=1
    ),
    "product moved and transposed": fused_matmul((4, 2, 3), (2, 4, 5), transBatchA=1, transA=1),
    **{
        f"gemm and {name}": GEMM.given(
            activation=name, **{f"activation_{x}": 0.3 + at / 4 for at, x in enumerate(takes)}
        )
        for name, takes in GEMM_ACTIVATIONS.items()
    },
    "conv, sum and Relu": CONV.with_input(3, floats(2, 6, 3, 5)).given(activation="Relu"),
    "conv and Clip": CONV.given(activation="Clip", activation_params=[0.0, 1.5]),
    "conv and LeakyRelu": CONV.given(activation="LeakyRelu", activation_params=[0.2]),
    "conv and HardSigmoid": CONV.given(activation="HardSigmoid", activation_params=[0.3, 0.4]),
    "conv and HardSwish": CONV.given(activation="HardSwish"),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_form(form, path, strict_device):
    assert_all_close(FORMS[form].run(path, strict_device), FORMS[form].expected())


@pytest.mark.parametrize("form", [form for form in FORMS if "opset 17" not in form])
def test_float16(form, path):
    assert_float16_matches(FORMS[form], path)


@pytest.mark.parametrize("form", FORMS)
def test_each_output_has_its_dtype_and_rank_at_load(form):
    node = FORMS[form]
    found = Importer(node.in_dtype(np.float16).proto(), None).graph.outputs
    for at, (value, x) in enumerate(zip(found, node.expected(), strict=True)):
        is_statistic = "opset 17" in form and at > 0
        assert value.dtype is (fr.float32 if is_statistic else fr.float16)
        assert value.shape is None if "vector" in form else len(value.shape) == x.ndim


@pytest.mark.parametrize("node", [SKIP, replace(SKIP_RMS, outputs="x")])
def test_a_float16_sum_is_normalized_before_it_is_rounded(node, path, target):
    large = np.float32(np.sign(X) * 40_000)
    assert_float16_matches(node.with_input(0, large).with_input(1, large + X * 5000), path)


@pytest.mark.parametrize("node", [embed(True), embed(False, KEEP)])
def test_the_mask_index_counts_tokens(node, path):
    assert_all_close(node.run(path), node.expected())


def test_forms_that_onnxruntime_has_only_on_gpus(path, strict_device):
    """Each is compared with the same work in a form that it has on the CPU."""
    floats = normals(1)
    packed, square = floats(2, 3, 2, 3, 8), np.int32(floats(2, 1, 9, 9) > -1)
    q, k, v = (packed[:, :, :, part].reshape(2, 3, 16) for part in range(3))
    with_past = FORMS["projected with a past"]
    for node, plain in [
        (mha(packed), mha(q, k, v)),
        (mha(q, packed[:, :, :, 1:]), mha(q, k, v)),
        (with_past.with_input(3, square), with_past.with_input(3, square[:, 0, 2:7, :7])),
    ]:
        assert_all_close(node.run(path, strict_device), plain.expected())
    (gates,) = SingleNode("BiasGelu", [X[..., 8:], VECTOR[8:]]).expected()
    actual = SingleNode("BiasSplitGelu", [X, VECTOR]).run(path, strict_device)
    assert_all_close(actual, [(X + VECTOR)[..., :8] * gates])


def test_a_function_body_can_follow_with_no_declared_types(path):
    node = replace(SKIP, opset=23)
    proto = node.proto()
    proto.graph.node.append(helper.make_node("CenterCropPad", ["out0", "shape"], ["y"], axes=[2]))
    proto.graph.initializer.append(onnx.numpy_helper.from_array(np.array([4]), "shape"))
    proto.graph.output[0].name = "y"
    onnx.save(proto, path)
    actual = fr.onnx.load(path).run(node.feeds())["y"].numpy()
    assert_all_close([actual], [node.expected()[0][..., 6:10]])


@pytest.mark.parametrize(
    ("node", "form"),
    [
        (CROSS.with_input(8, 0), "the input past_sequence_length"),
        (CROSS.with_input(9, KEEP), "the input cache_indirection"),
        (replace(CROSS, outputs="x--x"), "the output qk"),
        (projected(do_rotary=1), "do_rotary=1"),
        (projected(past_present_share_buffer=1), "past_present_share_buffer=1"),
        (FORMS["rotary"].given(scale=2.0), "scale=2.0"),
        (FORMS["rotary"].given(is_packed_batching=1), "is_packed_batching=1"),
        (replace(SKIP, outputs="xx"), "the output mean"),
        (replace(FORMS["rms norm"], outputs="xx"), "the output inv_std_var"),
        (GEMM.given(activation="ScaledTanh"), "activation='ScaledTanh'"),
        (GEMM.given(activation="Relu", activation_beta=1.0), "activation='Relu' and other"),
        (CONV.given(activation="Clip", activation_params=[0.0]), "activation='Clip' and other"),
        (FORMS["Gelu"].given(approximate="tanh"), "the attribute approximate"),
    ],
)
def test_what_is_not_implemented_is_refused_by_name(node, form, path):
    with pytest.raises(fr.UnsupportedError, match=f"{node.op} with {form}"):
        node.load(path)


@pytest.mark.parametrize(
    ("node", "message"),
    [
        (replace(CROSS, attributes={}), "needs the attribute num_heads"),
        (SKIP.with_input(2, None), "needs the input gamma"),
        (SingleNode("Gelu", [np.arange(3)]), "must be a float, not int64"),
    ],
)
def test_a_malformed_node_is_an_error_at_load(node, message, path):
    with pytest.raises(fr.ModelError, match=message):
        node.load(path)


# For each op, the form with the most inputs.
FULLEST = {
    node.op: form for form, node in sorted(FORMS.items(), key=lambda item: len(item[1].feeds()))
}.values()


@pytest.mark.parametrize("form", FULLEST)
def test_a_misshapen_input_is_refused_or_gives_onnxruntimes_result(form, path):
    node = FORMS[form]
    for position, x in enumerate(node.inputs):
        for wrong in [] if x is None else [x[None], x[0, ...], np.concatenate([x, x[..., :1]], -1)]:
            misshapen = node.with_input(position, wrong)
            try:
                actual = misshapen.run(path)
            except (fr.ArgumentError, fr.DTypeError):
                continue
            assert_all_close(actual, misshapen.expected())
