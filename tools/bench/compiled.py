"""Rows for compiled functions and ONNX models on the CPU."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch

import ferrule as fr
from onnx_peer import models, onnxruntime_call
from peak import Cost
from rows import FERRULE, ONNXRUNTIME, PYTORCH, Figures, Row, Setting, normal, race


def against_onnxruntime(
    path: Path, inputs: dict[str, Any], setting: Setting, cost: Cost | None = None
) -> Figures:
    model = fr.onnx.load(path, device="cpu")
    peer = onnxruntime_call(path, inputs, setting.threads)
    contenders = {FERRULE: lambda: next(iter(model.run(inputs).values())), ONNXRUNTIME: peer}
    return race(contenders, peer(), setting, cost)


def chain(setting: Setting) -> Figures:
    def six_ops(relu: Callable[[Any], Any]) -> Callable[[Any, Any], Any]:
        return lambda a, b: relu((a * b + 1.5) * a - b) * 0.5

    arrays = normal(2, 4 * 1024 * 1024)
    ours, theirs = list(map(fr.asarray, arrays)), list(map(torch.from_numpy, arrays))
    compiled, eager = fr.compile(six_ops(fr.nn.relu)), six_ops(torch.relu)
    contenders = {FERRULE: lambda: compiled(*ours), PYTORCH: lambda: eager(*theirs)}
    return race(contenders, eager(*theirs), setting, Cost(bytes=3 * arrays[0].nbytes))


def transposed_convolution(setting: Setting) -> Figures:
    x = normal(1, 128, 64, 64)
    nodes = [
        onnx.helper.make_node(
            "ConvTranspose", ["x", "w", "b"], ["y"], strides=[2, 2], pads=[1] * 4
        ),
        onnx.helper.make_node("Relu", ["y"], ["z"]),
    ]
    constants = {"w": normal(128, 64, 4, 4), "b": normal(64)}
    path = models.save_model(setting.folder / "layer.onnx", nodes, {"x": x.shape}, ["z"], constants)
    return against_onnxruntime(path, {"x": x}, setting, Cost(flops=2 * x.size * 64 * 4 * 4))


def minilm(setting: Setting) -> Figures:
    tokens, width, hidden, layers = 128, 384, 1536, 6
    ids = np.random.default_rng(0).integers(0, 30522, (1, tokens))
    inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": ids * 0}
    flops = 2 * layers * tokens * width * (4 * width + 2 * hidden + 2 * tokens)
    return against_onnxruntime(models.minilm_path(), inputs, setting, Cost(flops=flops))


def resnet18(setting: Setting) -> Figures:
    path = models.export_resnet18(setting.folder / "resnet18.onnx")
    flops = 2 * 1_814_073_344  # As plain sums. Winograd's method needs fewer.
    return against_onnxruntime(path, {"image": normal(1, 3, 224, 224)}, setting, Cost(flops=flops))


ROWS = [
    Row("compiled chain of 6 elementwise ops, 4M", chain, 0.4),
    Row("compiled conv2d_transpose + bias + relu", transposed_convolution, 0.8),
    Row("MiniLM, 128 tokens", minilm, 1.0, rivals=(ONNXRUNTIME,)),
    Row("ResNet-18, 224x224", resnet18, 1.0, rivals=(ONNXRUNTIME,)),
]

SWEEP: list[Row] = []
