"""Quantized and 16-bit ONNX files, as onnxruntime's own tools write them.

The large ones are made once, into Hugging Face's asset cache.
"""

import contextlib
import logging
import os
import tempfile
import warnings
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
from onnx import numpy_helper

from support.builder_decoders import smollm2_builder_path
from support.models import export_resnet18, minilm_path


class _Samples:
    """The calibration data, in the form that `quantize_static` reads."""

    def __init__(self, feeds):
        self._feeds = iter(feeds)

    def get_next(self):
        return next(self._feeds, None)


@contextlib.contextmanager
def _tools():
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            from onnxruntime import quantization

            yield quantization
    finally:
        logging.disable(logging.NOTSET)


def quantize_static(source, path, feeds, form="QDQ", activations="QUInt8", weights="QInt8", **more):
    """`feeds` is a list of inputs to calibrate on. The next three are names in the tool's enums."""
    with _tools() as tools:
        tools.quantize_static(
            source,
            path,
            _Samples(feeds),
            quant_format=tools.QuantFormat[form],
            activation_type=tools.QuantType[activations],
            weight_type=tools.QuantType[weights],
            **more,
        )
    return path


def quantize_dynamic(source, path, weights="QInt8", **more):
    with _tools() as tools:
        tools.quantize_dynamic(source, path, weight_type=tools.QuantType[weights], **more)
    return path


def quantize_weights(source, path, form="QOperator", ops=("MatMul",), **more):
    """Blocks of 4 or 8 bits: MatMulNBits and GatherBlockQuantized, or DequantizeLinear as QDQ."""
    with _tools() as tools:
        from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

        quantizer = MatMulNBitsQuantizer(
            onnx.load(source),
            quant_format=tools.QuantFormat[form],
            op_types_to_quantize=ops,
            **more,
        )
        quantizer.process()
        onnx.save(quantizer.model.model, path)
    return path


def _seeded_model(path, graph, shapes, opset=21):
    """`graph` is in ONNX's text format. `shapes` has the float initializers to add."""
    header = f'<ir_version: 10, opset_import: ["": {opset}, "com.microsoft": 1]> test '
    model, random = onnx.parser.parse_model(header + graph), np.random.default_rng(0)
    for name, shape in shapes.items():
        terms = np.prod(shape[1:]) if len(shape) == 4 else shape[-2] if len(shape) > 1 else 16
        values = random.normal(0, terms**-0.5, shape).astype(np.float32)
        model.graph.initializer.append(numpy_helper.from_array(values + ("gamma" in name), name))
    for number, node in enumerate(model.graph.node):
        node.name = f"{node.op_type}{number}"
    onnx.save(model, path)
    return path


def _floats(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def save_cnn(path):
    """A residual block, a depthwise convolution, pools and a classifier. See `cnn_feeds`."""
    graph = """(float[n, 3, h, w] x) => (float[n, 10] y) {
        a = Conv<pads = [1, 1, 1, 1]>(x, w1, b1)
        b = Relu(a)
        c = MaxPool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]>(b)
        d = Conv<group = 8, pads = [1, 1, 1, 1]>(c, w2, b2)
        e = Add(c, d)
        f = Conv<strides = [2, 1], dilations = [1, 2]>(e, w3)
        g = GlobalAveragePool(f)
        i = Flatten(g)
        y = Gemm<transB = 1>(i, w4, b4)
    }"""
    shapes = {"w1": (8, 3, 3, 3), "w2": (8, 1, 3, 3), "w3": (12, 8, 2, 2), "w4": (10, 12)}
    return _seeded_model(path, graph, shapes | {"b1": (8,), "b2": (8,), "b4": (10,)})


def save_assorted(path):
    """Each other op that the static quantizer has a rule for. It takes `cnn_feeds` too."""
    graph = """(float[n, 3, h, w] x) => (float[n, m, 6] y)
    <int64[8] pads = {0, 0, 1, 0, 0, 0, 1, 2}, float[4] twice = {1, 1, 2, 2}, float low = {0},
     float high = {6}, int64[3] rows = {0, 8, -1}, int64[4] picks = {7, 0, 3, 3},
     bool[4, 1, 1] odd = {0, 1, 0, 1}, int64[1] one = {1}, int64[1] end = {99}, int64[1] axis = {2}>
    {
        a = Conv(x, w1, b1)
        b = LeakyRelu<alpha = 0.2>(a)
        c, d = Split<axis = 1, num_outputs = 2>(b)
        e = Sigmoid(c)
        f = Mul(e, d)
        g = Where(odd, f, c)
        i = Gather<axis = 1>(b, picks)
        j = Concat<axis = 1>(g, i)
        k = Pad(j, pads)
        l = AveragePool<kernel_shape = [3, 3], strides = [2, 2]>(k)
        o = Resize<mode = "nearest">(l, , twice)
        p = ConvTranspose(o, w2)
        q = Clip(p, low, high)
        r = Slice(q, one, end, axis)
        s = Reshape(r, rows)
        t = Transpose<perm = [0, 2, 1]>(s)
        u = MatMul(t, w3)
        v = Add(u, b3)
        y = Softmax(v)
    }"""
    shapes = {"w1": (8, 3, 3, 3), "b1": (8,), "w2": (8, 8, 2, 2), "w3": (8, 6), "b3": (6,)}
    return _seeded_model(path, graph, shapes)


def cnn_feeds(batch=2, height=12, width=10):
    return {"x": _floats(batch, 3, height, width)}


def save_encoder(path):
    """An embedding, attention in standard ops, and products with a ragged last block."""
    graph = """(int64[n, t] ids) => (float[n, t, 24] y) {
        x = Gather(table, ids)
        q = MatMul(x, wq)
        k = MatMul(x, wk)
        kt = Transpose<perm = [0, 2, 1]>(k)
        scores = MatMul(q, kt)
        p = Softmax(scores)
        mixed = MatMul(p, x)
        normed = LayerNormalization(mixed, gamma, beta)
        a = MatMul(normed, w1)
        b = Add(a, b1)
        c = Relu(b)
        y = MatMul(c, w2)
    }"""
    shapes = {"table": (50, 64), "wq": (64, 16), "wk": (64, 16), "w1": (64, 75), "w2": (75, 24)}
    return _seeded_model(path, graph, shapes | {"gamma": (64,), "beta": (64,), "b1": (75,)})


def save_fused_encoder(path):
    """What onnxruntime's optimizer makes of BERT, and then a bidirectional LSTM."""
    graph = """(int64[n, t] ids) => (float[t, 2, n, 8] y)
    <int64 two = {2}, int64 zero = {0}, float[t, n, 16] c> {
        words = Cast<to = 6>(ids)
        later = Greater(ids, two)
        segments = Cast<to = 6>(later)
        seen = GreaterOrEqual(ids, zero)
        mask = Cast<to = 6>(seen)
        x, ends = com.microsoft.EmbedLayerNormalization(
            words, segments, table, places, kinds, gamma, beta, mask)
        a = com.microsoft.Attention<num_heads = 2>(x, qkv, bias, ends)
        b = Add(a, x)
        c = Transpose<perm = [1, 0, 2]>(b)
        y = LSTM<hidden_size = 8, direction = "bidirectional">(c, w, r, biases)
    }"""
    shapes = {"table": (50, 16), "places": (64, 16), "kinds": (2, 16), "qkv": (16, 48)}
    shapes |= {"gamma": (16,), "beta": (16,), "bias": (48,)}
    shapes |= {"w": (2, 32, 16), "r": (2, 32, 8), "biases": (2, 64)}
    return _seeded_model(path, graph, shapes)


def encoder_feeds(batch=2, length=7):
    return {"ids": np.random.default_rng([batch, length]).integers(0, 50, (batch, length))}


def reference(path, feeds, optimized=False):
    """onnxruntime's outputs. Unless `optimized`, it runs each node as the file has it."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.add_session_config_entry("session.x64quantprecision", "1")  # No sum saturates.
    if not optimized:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(path, options).run(None, feeds)


def _cached(name, write):
    from huggingface_hub import cached_assets_path

    path = cached_assets_path("ferrule", "quantized") / name
    if not path.exists():
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            write(Path(folder, name))
            Path(folder, name).replace(path)
    return path


def minilm_int8_path():
    """As published: dynamic quantization, for each channel."""
    from huggingface_hub import hf_hub_download

    return hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx")


def minilm_int4_path():
    """MatMulNBits in symmetric blocks of 32, with int8 activations. The embeddings stay float32."""
    options = {"block_size": 32, "is_symmetric": True, "accuracy_level": 4}
    return _cached("minilm-int4.onnx", lambda to: quantize_weights(minilm_path(), to, **options))


def minilm_float16_path():
    """Its inputs and outputs keep their dtypes."""

    def write(path):
        with _tools():
            from onnxruntime.transformers.float16 import convert_float_to_float16

            onnx.save(convert_float_to_float16(onnx.load(minilm_path()), keep_io_types=True), path)

    return _cached("minilm-float16.onnx", write)


def _resnet18_path(form):
    def write(path):
        original, prepared = path.with_name("original.onnx"), path.with_name("prepared.onnx")
        with _tools() as tools:
            tools.quant_pre_process(export_resnet18(original), prepared, skip_symbolic_shape=True)
        images = np.random.default_rng(0).standard_normal((8, 1, 3, 224, 224), np.float32)
        quantize_static(prepared, path, [{"image": x} for x in images], form, per_channel=True)

    return _cached(f"resnet18-{form.lower()}.onnx", write)


def resnet18_qdq_path():
    """`models.resnet18`, with uint8 activations and int8 weights for each channel."""
    return _resnet18_path("QDQ")


def resnet18_qoperator_path():
    """The same numbers as in `resnet18_qdq_path`, in QLinearConv and its like."""
    return _resnet18_path("QOperator")


def smollm2_int4_path():
    """The builder's model.onnx. Its folder also has what onnxruntime-genai reads."""
    return smollm2_builder_path("int4")


def kokoro_int8_path():
    from huggingface_hub import hf_hub_download

    return hf_hub_download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model_quantized.onnx")
