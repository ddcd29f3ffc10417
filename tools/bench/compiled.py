"""Rows for compiled functions and ONNX models on the CPU."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from onnx.helper import make_node

import ferrule as fr
from onnx_peer import models, onnxruntime_call
from peak import Cost
from rows import FERRULE, NUMPY, ONNXRUNTIME, PYTORCH, Figures, Row, Setting, normal, race
from workloads import minilm_inputs, minilm_module, resnet18_inputs, resnet18_path


def against_onnxruntime(
    path: Path,
    inputs: dict[str, Any],
    setting: Setting,
    cost: Cost | None = None,
    in_torch: Callable[..., Any] | None = None,
) -> Figures:
    """`in_torch` is the same model in PyTorch, which takes the inputs in order."""
    model = fr.onnx.load(path, device="cpu")
    peer = onnxruntime_call(path, inputs, setting.threads)
    contenders = {FERRULE: lambda: next(iter(model.run(inputs).values())), ONNXRUNTIME: peer}
    if in_torch is not None:
        contenders[PYTORCH] = partial(
            torch.no_grad()(in_torch), *map(torch.from_numpy, inputs.values())
        )
    return race(contenders, peer(), setting, cost)


def six_ops(relu: Callable[[Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda a, b: relu((a * b + 1.5) * a - b) * 0.5


def chain(size: int, setting: Setting) -> Figures:
    arrays = normal(2, size)
    contenders = {
        FERRULE: partial(fr.compile(six_ops(fr.nn.relu)), *map(fr.asarray, arrays)),
        NUMPY: partial(six_ops(lambda x: np.maximum(x, 0)), *arrays),
        PYTORCH: partial(six_ops(torch.relu), *map(torch.from_numpy, arrays)),
    }
    cost = Cost(bytes=3 * arrays[0].nbytes) if size > 1_000_000 else None
    return race(contenders, contenders[NUMPY](), setting, cost)


@dataclass(frozen=True)
class Layer:
    """A convolution of a square image, with a bias and relu, as a model of its own."""

    inputs: int
    outputs: int
    side: int
    window: int
    stride: int = 1
    groups: int = 1
    batch: int = 1
    transposed: bool = False

    def row(self, kind: str) -> Row:
        image = f"{self.batch}x{self.inputs}x{self.side}x{self.side}"
        settings = f"k{self.window} s{self.stride}" + f" g{self.groups}" * (self.groups > 1)
        return Row(f"compiled {kind}, {image} to {self.outputs}, {settings}", self.measure)

    def measure(self, setting: Setting) -> Figures:
        x = normal(self.batch, self.inputs, self.side, self.side)
        first, second = (self.outputs, self.inputs)[:: -1 if self.transposed else 1]
        w = normal(first, second // self.groups, self.window, self.window)
        convolution = make_node(
            "ConvTranspose" if self.transposed else "Conv",
            ["x", "w", "b"],
            ["y"],
            strides=[self.stride] * 2,
            pads=[(self.window - self.stride + 1) // 2] * 4,
            group=self.groups,
        )
        nodes = [convolution, make_node("Relu", ["y"], ["z"])]
        constants = {"w": w, "b": normal(self.outputs)}
        file = setting.folder / "layer.onnx"
        models.save_model(file, nodes, {"x": x.shape}, ["z"], constants)
        positions = self.side if self.transposed else -(-self.side // self.stride)
        cost = Cost(flops=2 * w.size * self.batch * positions**2)
        return against_onnxruntime(file, {"x": x}, setting, cost)


def product(rows: int, depth: int, columns: int, setting: Setting) -> Figures:
    x, file = normal(rows, depth), setting.folder / "product.onnx"
    nodes = [make_node("MatMul", ["x", "w"], ["y"])]
    models.save_model(file, nodes, {"x": x.shape}, ["y"], {"w": normal(depth, columns)})
    return against_onnxruntime(file, {"x": x}, setting)


def minilm(batch: int, tokens: int, setting: Setting, with_torch: bool = False) -> Figures:
    width, hidden, layers = 384, 1536, 6
    cost = Cost(flops=2 * layers * batch * tokens * width * (4 * width + 2 * hidden + 2 * tokens))
    module = minilm_module() if with_torch else None
    in_torch = None if module is None else lambda *inputs: module(*inputs)[0]
    return against_onnxruntime(
        models.minilm_path(), minilm_inputs(batch, tokens), setting, cost, in_torch
    )


def resnet18(batch: int, side: int, setting: Setting, with_torch: bool = False) -> Figures:
    # As plain sums. Winograd's method needs fewer.
    cost = Cost(flops=2 * batch * 1_814_073_344) if side == 224 else None
    path = resnet18_path(setting.folder, batch, side)
    in_torch = models.resnet18() if with_torch else None
    return against_onnxruntime(path, resnet18_inputs(batch, side), setting, cost, in_torch)


ROWS = [
    Row("compiled chain of 6 elementwise ops, 4M", partial(chain, 4 << 20), 0.4, rivals=(PYTORCH,)),
    Row(
        "compiled conv2d_transpose + bias + relu",
        Layer(128, 64, 64, 4, stride=2, transposed=True).measure,
        0.8,
    ),
    Row("MiniLM, 128 tokens", partial(minilm, 1, 128, with_torch=True), 1.0, rivals=(ONNXRUNTIME,)),
    Row(
        "ResNet-18, 224x224", partial(resnet18, 1, 224, with_torch=True), 1.0, rivals=(ONNXRUNTIME,)
    ),
]

LAYERS = {
    "depthwise": [
        Layer(128, 128, 56, 3, groups=128),
        Layer(96, 96, 112, 3, stride=2, groups=96),
        Layer(240, 240, 28, 5, groups=240),
        Layer(144, 144, 56, 5, stride=2, groups=144),
        Layer(960, 960, 7, 3, groups=960),
        Layer(128, 128, 28, 3, groups=128, batch=8),
    ],
    "pointwise": [
        Layer(256, 64, 56, 1),
        Layer(16, 96, 112, 1),
        Layer(512, 2048, 7, 1),
        Layer(256, 512, 28, 1, stride=2),
        Layer(128, 128, 28, 1, batch=8),
    ],
    "conv2d": [
        Layer(128, 128, 56, 3, groups=32),
        Layer(128, 128, 28, 3, groups=4),
        Layer(37, 53, 45, 3),
        Layer(5, 7, 99, 5),
        Layer(3, 64, 224, 7, stride=2),
        Layer(3, 768, 224, 16, stride=16),
        Layer(256, 256, 4, 3),
        Layer(16, 32, 8, 3),
        Layer(64, 64, 56, 3, batch=8),
        Layer(64, 64, 177, 3),
    ],
    "conv2d_transpose": [
        Layer(64, 32, 64, 2, stride=2, transposed=True),
        Layer(64, 3, 64, 4, stride=2, transposed=True),
        Layer(37, 21, 33, 3, transposed=True),
        Layer(64, 64, 32, 4, stride=2, groups=64, transposed=True),
        Layer(256, 128, 8, 4, stride=2, batch=8, transposed=True),
        Layer(128, 64, 202, 4, stride=2, transposed=True),
    ],
}

PRODUCTS = [
    (1, 64, 64),
    (1, 768, 768),
    (1, 4096, 4096),
    (4, 2048, 2048),
    (100, 300, 4),
    (1280, 384, 1536),
]

SWEEP = [
    *[
        Row(f"compiled chain, {size:,} elements", partial(chain, size))
        for size in (100, 1000, 10_000, 100_000, 40_000_000)
    ],
    *[layer.row(kind) for kind, layers in LAYERS.items() for layer in layers],
    *[
        Row(f"compiled product, {m}x{k} by constant {k}x{n}", partial(product, m, k, n))
        for m, k, n in PRODUCTS
    ],
    *[
        Row(f"MiniLM, batch {batch}, length {tokens}", partial(minilm, batch, tokens))
        for batch, tokens in [(1, 1), (1, 7), (1, 16), (1, 37), (1, 512), (8, 128)]
    ],
    Row("ResNet-18, batch 8", partial(resnet18, 8, 224)),
    Row("ResNet-18, 161x161", partial(resnet18, 1, 161)),
]
