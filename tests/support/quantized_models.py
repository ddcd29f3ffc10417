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
