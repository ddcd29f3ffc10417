"""Small models, quantized by onnxruntime's tools in each form, against onnxruntime."""

import functools
import gc
import pickle
import re
from collections import Counter
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import onnx
import pytest

import ferrule as fr
from ferrule._graph import constants
from support import quantized_models as models
from support.builder_decoders import FAMILIES

CNN = models.save_cnn, models.cnn_feeds
ASSORTED = models.save_assorted, models.cnn_feeds
ENCODER = models.save_encoder, models.encoder_feeds
FUSED = models.save_fused_encoder, models.encoder_feeds


class Form(NamedTuple):
    save: object
    feeds: object
    quantize: object
    ops: str  # Some that the file must have, or the test would not test them.


def static(model, form, ops, **options):
    feeds = [model[1](), model[1](3)]
    return Form(*model, partial(models.quantize_static, feeds=feeds, form=form, **options), ops)


def dynamic(model, ops, **options):
    options["extra_options"] = {"DefaultTensorType": onnx.TensorProto.FLOAT} | options.pop(
        "more", {}
    )
    return Form(*model, partial(models.quantize_dynamic, **options), ops)


def blocked(ops, form="QOperator", **options):
    options = {"ops": ("MatMul", "Gather"), "block_size": 16} | options.pop("given", {}) | options
    return Form(*ENCODER, partial(models.quantize_weights, form=form, **options), ops)


def weights_only(source, path, **options):
    """The static quantizer's weights, without its pairs on the activations."""
    model = onnx.load(models.quantize_static(source, path, [models.encoder_feeds()], **options))
    sources = {x.output[0]: x.input[0] for x in model.graph.node if x.op_type == "QuantizeLinear"}
    for node in list(model.graph.node):
        if node.op_type == "QuantizeLinear":
            model.graph.node.remove(node)
        elif node.op_type == "DequantizeLinear" and node.input[0] in sources:
            node.CopyFrom(onnx.helper.make_node("Identity", [sources[node.input[0]]], node.output))
    onnx.save(model, path)
    return path


def bnb4(source, path, kind):
    from onnxruntime.quantization.matmul_bnb4_quantizer import MatMulBnb4Quantizer

    quantizer = MatMulBnb4Quantizer(onnx.load(source), kind, 32)
    quantizer.process()
    onnx.save(quantizer.model.model, path)
    return path


QDQ = "QuantizeLinear DequantizeLinear"
QLINEAR = "QLinearConv QLinearAdd QLinearGlobalAveragePool QGemm MaxPool"
ASSORTED_OPS = (
    "QLinearLeakyRelu QLinearSigmoid QLinearMul QLinearWhere QLinearConcat QLinearAveragePool "
    "QLinearMatMul QLinearSoftmax"
)
FUSED_OPS = "QEmbedLayerNormalization QAttention DynamicQuantizeLSTM"
NBITS = "MatMulNBits GatherBlockQuantized"
SIGNED = {"activations": "QInt8", "per_channel": True}
PRODUCTS = {"op_types_to_quantize": ["MatMul"]}

FORMS = {
    "qdq": static(CNN, "QDQ", QDQ, per_channel=True),
    "qdq, signed": static(CNN, "QDQ", QDQ, activations="QInt8"),
    "qdq, unsigned weights": static(CNN, "QDQ", QDQ, weights="QUInt8"),
    "qdq, relu kept": static(
        CNN, "QDQ", "Relu", **SIGNED, extra_options={"ActivationSymmetric": True}
    ),
    "qdq, float weights": static(CNN, "QDQ", QDQ, extra_options={"AddQDQPairToWeight": True}),
    "qdq, float bias": static(CNN, "QDQ", QDQ, extra_options={"QuantizeBias": False}),
    "qdq, 16 bits": static(
        CNN,
        "QDQ",
        QDQ,
        activations="QUInt16",
        weights="QInt16",
        extra_options={"UseQDQContribOps": True},
    ),
    "qdq, int4 weights": static(CNN, "QDQ", QDQ, weights="QInt4", per_channel=True),
    "qdq, assorted": static(ASSORTED, "QDQ", QDQ),
    "qdq, encoder": static(ENCODER, "QDQ", QDQ, per_channel=True),
    "qdq, encoder in 16 bits": static(ENCODER, "QDQ", QDQ, activations="QInt16"),
    "qoperator": static(CNN, "QOperator", QLINEAR, per_channel=True),
    "qoperator, signed": static(CNN, "QOperator", QLINEAR, **SIGNED),
    "qoperator, assorted": static(
        ASSORTED, "QOperator", ASSORTED_OPS, extra_options={"ForceQuantizeNoInputCheck": True}
    ),
    "qoperator, encoder": static(ENCODER, "QOperator", "QLinearMatMul", weights="QUInt8"),
    "dynamic": dynamic(ENCODER, "DynamicQuantizeLinear MatMulInteger", per_channel=True),
    "dynamic, both operands": dynamic(
        ENCODER, "MatMulInteger", weights="QUInt8", more={"MatMulConstBOnly": False}
    ),
    "dynamic, convolutions": dynamic(CNN, "ConvInteger", weights="QUInt8"),
    "dynamic, fused": dynamic(FUSED, FUSED_OPS),
    "dynamic, fused, per channel": dynamic(FUSED, FUSED_OPS, per_channel=True),
    "4 bits": blocked(NBITS, is_symmetric=True),
    "4 bits, zero points": blocked(NBITS, is_symmetric=False, block_size=32),
    "4 bits, one block": blocked("MatMulNBits", block_size=128, given={"ops": ("MatMul",)}),
    "8 bits": blocked("MatMulNBits", bits=8, given={"ops": ("MatMul",)}),
    "int4": blocked("DequantizeLinear", "QDQ", is_symmetric=True, given={"ops": ("MatMul",)}),
    "uint4": blocked("DequantizeLinear", "QDQ", is_symmetric=False, given={"ops": ("MatMul",)}),
    "int8 weights": Form(
        *ENCODER, partial(weights_only, per_channel=True, **PRODUCTS), "DequantizeLinear"
    ),
    "uint8 weights": Form(
        *ENCODER, partial(weights_only, weights="QUInt8", **PRODUCTS), "DequantizeLinear"
    ),
    "fp4": Form(*ENCODER, partial(bnb4, kind=0), "MatMulBnb4"),
    "nf4": Form(*ENCODER, partial(bnb4, kind=1), "MatMulBnb4"),
}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """Gives the float32 original and the quantized file of a form."""

    @functools.cache
    def make(name):
        form, folder = FORMS[name], tmp_path_factory.mktemp("quantized")
        original = form.save(folder / "original.onnx")
        path = form.quantize(original, folder / "quantized.onnx")
        assert set(form.ops.split()) <= {node.op_type for node in onnx.load(path).graph.node}
        return original, path

    return make


def assert_as_close_as_onnxruntime(result, theirs, exact):
    """The two may round a tie differently, which is small beside the error of quantization."""
    assert (result.shape, result.dtype) == (theirs.shape, theirs.dtype)
    error = np.linalg.norm(theirs - exact)
    assert error < 0.5 * np.linalg.norm(exact)
    assert np.linalg.norm(result - exact) <= 1.05 * error
    assert np.linalg.norm(result - theirs) <= 0.25 * error


def assert_matches(model, paths, feeds):
    (exact,), (theirs,) = (models.reference(path, feeds) for path in paths)
    assert_as_close_as_onnxruntime(model.run(feeds)["y"].numpy(), theirs, exact)


@pytest.mark.parametrize("name", FORMS)
def test_each_form_runs_without_fallback_at_any_size(name, files, strict_device):
    paths, feeds = files(name), FORMS[name].feeds
    model = fr.onnx.load(paths[1], device=strict_device)
    for sizes in ((2, 12), (3, 14)):
        assert_matches(model, paths, feeds(*sizes))
    if FORMS[name].save is not models.save_fused_encoder:  # A short LSTM is unrolled.
        assert not re.findall("Retraced .* for (?!the device)", str(model.explain(feeds(3, 14))))


@pytest.mark.parametrize("name", ["dynamic, fused", "dynamic, fused, per channel"])
def test_a_long_quantized_lstm_is_traced_once(name, files, strict_device):
    model = fr.onnx.load(files(name)[1], device=strict_device)
    for length in (19, 35):
        assert_matches(model, files(name), models.encoder_feeds(2, length))
    assert "Retraced" not in str(model.explain(models.encoder_feeds(2, 35)))


@pytest.mark.parametrize("name", ["qdq", "qoperator", "dynamic", "4 bits, zero points", "int4"])
def test_a_device_with_no_kernels_runs_them_by_fallback(name, files, level0):
    with fr.fallback("allow"):
        assert_matches(
            fr.onnx.load(files(name)[1], device=level0), files(name), FORMS[name].feeds()
        )


@pytest.mark.parametrize("name", ["qdq, assorted", "qoperator, assorted", "uint4", "dynamic"])
@pytest.mark.parametrize(
    "disabled", ["quantized_pairs", "quantized_layers", "quantized_weights", "constants", "engines"]
)
def test_no_result_depends_on_a_pass(name, disabled, files):
    model = fr.onnx.load(files(name)[1], disable_passes=[disabled])
    assert_matches(model, files(name), FORMS[name].feeds())


@pytest.mark.parametrize("kernel", ["quantize", "dequantize", "qlinear_conv", "qlinear_max_pool"])
@pytest.mark.parametrize("name", ["qdq", "qoperator"])
def test_any_mixture_of_8_bit_kernels_needs_no_fallback(name, kernel, files):
    with fr.fallback("error"), fr.disable_kernels("npu", kernel):
        assert_matches(fr.onnx.load(files(name)[1], device="npu"), files(name), models.cnn_feeds())


def explained(name, files, device="cpu"):
    return fr.onnx.load(files(name)[1], device=device).explain(FORMS[name].feeds())


@pytest.mark.parametrize("device", ["cpu", "npu"])
@pytest.mark.parametrize("name", ["qdq", "qdq, signed", "qdq, int4 weights", "qoperator"])
def test_a_network_stays_in_8_bits_between_its_layers(name, device, files):
    explanation = explained(name, files, device)
    ops = Counter(node.op for node in explanation.nodes)
    assert [ops[f"qlinear_{op}"] for op in ("conv", "max_pool", "matmul")] == [3, 1, 1]
    assert (ops["quantize"], ops["dequantize"]) == (3, 4)  # At the ends, the sum and the mean.
    assert "Dequantized" not in str(explanation)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("dynamic", {"qlinear_matmul": 4, "cast": 0}),
        ("dynamic, convolutions", {"qlinear_conv": 3, "qlinear_matmul": 1}),
        ("qdq, encoder", {"qlinear_matmul": 6, "matmul": 0}),
        ("qdq, encoder in 16 bits", {"quantized_matmul": 4, "qlinear_matmul": 0}),
        ("4 bits", {"quantized_matmul": 4, "quantized_gather": 1, "add": 0}),
        ("int4", {"quantized_matmul": 4, "dequantize": 0}),
        ("int8 weights", {"quantized_matmul": 4, "quantize": 0}),
    ],
)
def test_products_become_the_quantized_ops(name, expected, files):
    ops = Counter(node.op for node in explained(name, files).nodes)
    assert {op: ops[op] for op in expected} == expected


STORED = ["4 bits", "4 bits, zero points", "int4", "uint4", "int8 weights", "uint8 weights"]


@pytest.mark.parametrize("name", STORED)
def test_the_plan_reads_the_only_copy_of_each_weight(name, files):
    gc.collect()
    before = set(constants._folded.values())
    model = fr.onnx.load(files(name)[1])
    model.run(models.encoder_feeds())
    stored = sum(x.size * x.dtype.itemsize for x in model._loaded.constants.arrays.values())
    assert stored < files(name)[1].stat().st_size
    # At most a scale or a zero point is repeated for each of 75 rows.
    assert all(x.data.size <= 75 for x in set(constants._folded.values()) - before)


@pytest.mark.parametrize("name", [*STORED, "qdq, int4 weights"])
def test_a_pickle_and_a_copy_restore_the_weights_of_the_file(name, files):
    model = fr.onnx.load(files(name)[1])
    for other in (pickle.loads(pickle.dumps(model)), model.to_device("npu")):
        assert_matches(other, files(name), FORMS[name].feeds())


def test_explain_gives_the_memory_of_dequantized_weights(files, level1_abi_1_0):
    size = 4 * (50 * 64 + 2 * 64 * 16 + 64 * 75 + 75 * 24)
    text = str(explained("4 bits", files, level1_abi_1_0))
    assert f"Dequantized constants: {size:,} bytes" in text


INT4_LLAMA = replace(FAMILIES["llama"], config={"tie_word_embeddings": True})


@functools.cache
def int4_llama(accuracy_level):
    return replace(INT4_LLAMA, precision="int4", options=(f"accuracy_level={accuracy_level}",))


def test_an_int4_decoder_generates_with_state_and_one_graph(strict_device):
    decoder = int4_llama(1)
    state = fr.onnx.load(decoder.path, device=strict_device).with_state(max_length=32)
    feeds = decoder.prompt(5)
    for _ in range(5):
        expected = models.reference(decoder.path, feeds)
        inputs = {name: feeds[name] for name in ("input_ids", "attention_mask")}
        np.testing.assert_allclose(state.run(inputs)["logits"].numpy(), expected[0], atol=2e-4)
        feeds = decoder.next_feeds(feeds, expected)
    text = str(state.explain({name: feeds[name] for name in inputs}))
    assert re.findall("Retraced (.*?) for", text) == ["once"]  # From the prompt to a token.


def test_int8_activations_are_as_accurate_as_onnxruntimes():
    feeds = INT4_LLAMA.prompt(24, 24)
    exact, theirs = (models.reference(int4_llama(level).path, feeds)[0] for level in (1, 4))
    model = fr.onnx.load(int4_llama(4).path)
    error = np.linalg.norm(model.run(feeds)["logits"].numpy() - exact)
    assert 0 < error <= 1.25 * np.linalg.norm(theirs - exact)
    assert "int8_activations=1" in str(model.explain(feeds))
    assert "int8_activations" not in str(fr.onnx.load(int4_llama(1).path).explain(feeds))
