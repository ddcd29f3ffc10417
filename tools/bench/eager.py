"""The main rows for eager ops, in float32."""

import operator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.nn import functional

import ferrule as fr
from rows import FERRULE, NUMPY, PYTORCH, Figures, Row, Setting, normal, race
from single_op import Op, measure

LONG = 4 * 1024 * 1024


def numpy_softmax(x: Any, axis: int = -1) -> Any:
    exponentials = np.exp(x - x.max(axis=axis, keepdims=True))
    return exponentials / exponentials.sum(axis=axis, keepdims=True)


def numpy_layer_norm(x: Any, weight: Any, bias: Any) -> Any:
    centred = x - x.mean(axis=-1, keepdims=True)
    variance = (centred * centred).mean(axis=-1, keepdims=True)
    return centred / np.sqrt(variance + 1e-5) * weight + bias


ADD = Op.alike(operator.add)
MATMUL = Op.alike(operator.matmul)
SOFTMAX = Op(fr.nn.softmax, numpy_softmax, partial(torch.softmax, dim=-1))
LAYER_NORM = Op(
    fr.nn.layer_norm,
    numpy_layer_norm,
    lambda x, weight, bias: functional.layer_norm(x, weight.shape, weight, bias),
)
TRANSPOSED_COPY = Op(
    lambda x: fr.asarray(x.T, copy=True), lambda x: x.T.copy(), lambda x: x.T.contiguous()
)
CONV_TRANSPOSE = Op(
    partial(fr.nn.conv2d_transpose, stride=2, padding=1),
    None,
    partial(functional.conv_transpose2d, stride=2, padding=1),
)


def normals(*shapes: tuple[int, ...], dtype: Any = np.float32) -> list[Any]:
    """Arrays of these shapes, no two of which hold the same values."""
    return [normal(*shape, dtype=dtype) + index for index, shape in enumerate(shapes)]


def queued_add(setting: Setting) -> Figures:
    """The host may run only so far ahead, so this is the rate at which the device keeps up too."""
    inputs = normals((8,), (8,))
    contenders = {
        FERRULE: partial(operator.add, *(fr.asarray(x, device="custom:npu") for x in inputs)),
        PYTORCH: partial(operator.add, *map(torch.from_numpy, inputs)),
    }
    return race(contenders, np.add(*inputs), setting)


def large(
    name: str, op: Op, *shapes: tuple[int, ...], onnx: str, flops: int = 0, **attributes: Any
) -> Row:
    op = replace(op, onnx=(onnx, attributes))
    rivals = (NUMPY, PYTORCH) if op.numpy else (PYTORCH,)
    return Row(name, partial(measure, op, partial(normals, *shapes), flops=flops), 1.1, rivals)


SMALL = [
    Row(
        "a + b, 8 elements",
        partial(measure, replace(ADD, onnx=("Add", {})), partial(normals, (8,), (8,))),
        1.0,
        rivals=(NUMPY,),
    ),
    Row("a + b, 8 elements, queued on custom:npu", queued_add, 1.0),
]

LARGE = [
    large("add, 4M", ADD, (LONG,), (LONG,), onnx="Add"),
    large("exp, 4M", Op.named("exp"), (LONG,), onnx="Exp"),
    large("sum, 4M", Op.named("sum"), (LONG,), onnx="ReduceSum", keepdims=0),
    large("softmax, 4096x1024", SOFTMAX, (4096, 1024), onnx="Softmax"),
    large(
        "layer_norm, 4096x1024",
        LAYER_NORM,
        *[(4096, 1024), (1024,), (1024,)],
        onnx="LayerNormalization",
    ),
    large("transposed copy, 2048x2048", TRANSPOSED_COPY, (2048, 2048), onnx="Transpose"),
    large("matmul, 1024", MATMUL, (1024, 1024), (1024, 1024), onnx="MatMul", flops=2 * 1024**3),
    large(
        "conv2d_transpose + bias, 1x128x64x64 to 64, k4 s2 p1",
        CONV_TRANSPOSE,
        *[(1, 128, 64, 64), (128, 64, 4, 4), (64,)],
        onnx="ConvTranspose",
        flops=2 * 128 * 64 * 64 * 64 * 4 * 4,
        strides=[2, 2],
        pads=[1] * 4,
    ),
]
