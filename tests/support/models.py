"""ONNX models for tests and benchmarks."""

import warnings

import numpy as np
import onnx
import onnx.parser
from onnx import TensorProto, helper, numpy_helper


def save_model(path, nodes, inputs, outputs, constants=None, opset=17):
    """`inputs` gives the shape of each float32 input."""
    graph = helper.make_graph(
        nodes,
        "test",
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, s) for name, s in inputs.items()],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
        [numpy_helper.from_array(np.asarray(v), name) for name, v in (constants or {}).items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=8)
    onnx.save(model, path)
    return path


def save_text_model(path, graph, opset=21, functions=""):
    """`graph` is in ONNX's text format, from its inputs on. The functions' domain is "local"."""
    header = f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]> test '
    onnx.save(onnx.parser.parse_model(header + graph + functions), path)
    return path


def save_model_of_any_domain(path, graph, functions=""):
    """As `save_text_model`, with the domains of scikit-learn's exports, onnxruntime and the NPU."""
    opsets = '"": 21, "local": 1, "ai.onnx.ml": 4, "com.microsoft": 1, "ferrule.npu": 1'
    header = f"<ir_version: 10, opset_import: [{opsets}]> test "
    onnx.save(onnx.parser.parse_model(header + graph + functions), path)
    return path


def save_linear_model(path):
    """y = relu(x @ [[1, -1], [2, -2], [3, -3]]) for x of shape (batch, 3)."""
    nodes = [
        helper.make_node("MatMul", ["x", "w"], ["xw"]),
        helper.make_node("Relu", ["xw"], ["y"]),
    ]
    weights = np.float32([[1, -1], [2, -2], [3, -3]])
    return save_model(path, nodes, {"x": ["batch", 3]}, ["y"], {"w": weights})


def minilm_path():
    from huggingface_hub import hf_hub_download

    return hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")


def piper_path(suffix=""):
    """The suffix ".json" gives the voice's configuration."""
    from huggingface_hub import hf_hub_download

    name = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    return hf_hub_download("rhasspy/piper-voices", name + suffix)


def export_resnet18(path, fold_batch_norm=True, shape=(1, 3, 224, 224)):
    import torch

    image = torch.zeros(shape)
    return _export(resnet18(), {"image": image}, path, do_constant_folding=fold_batch_norm)


def resnet18():
    """ResNet-18 as a PyTorch module, with seeded weights and statistics."""
    import torch
    from torch import nn

    def conv_and_norm(inputs, outputs, size, stride):
        norm = nn.BatchNorm2d(outputs)
        for values in (norm.weight, norm.running_var):
            nn.init.uniform_(values, 0.5, 1.5)
        for values in (norm.bias, norm.running_mean):
            nn.init.normal_(values, 0, 0.1)
        return nn.Sequential(nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), norm)

    class Block(nn.Module):
        def __init__(self, inputs, outputs):
            super().__init__()
            stride = outputs // inputs
            first, second = (
                conv_and_norm(inputs, outputs, 3, stride),
                conv_and_norm(outputs, outputs, 3, 1),
            )
            self.body = nn.Sequential(first, nn.ReLU(), second)
            self.shortcut = (
                conv_and_norm(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()
            )

        def forward(self, x):
            return torch.relu(self.body(x) + self.shortcut(x))

    torch.manual_seed(0)
    widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
    stem = conv_and_norm(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 1000)
    network = nn.Sequential(*stem, *map(Block, widths[:-1], widths[1:]), *head).eval()
    assert sum(parameter.numel() for parameter in network.parameters()) == 11_689_512
    return network


def export_unet(path):
    """A seeded U-Net. "image" is (batch, 3, height, width), in multiples of 8.

    It has three transposed convolutions, each with a bias.
    """
    import torch
    from torch import nn

    def two_convs(inputs, outputs):
        return nn.Sequential(
            *(nn.Conv2d(inputs, outputs, 3, padding=1), nn.ReLU()),
            *(nn.Conv2d(outputs, outputs, 3, padding=1), nn.ReLU()),
        )

    class Level(nn.Module):
        def __init__(self, inputs, width, depth):
            super().__init__()
            self.encode = two_convs(inputs, width)
            self.below = (
                Level(width, 2 * width, depth - 1) if depth > 1 else two_convs(width, 2 * width)
            )
            overlap = depth % 2  # Windows that overlap, and windows that do not.
            self.up = nn.ConvTranspose2d(2 * width, width, 2 + 2 * overlap, 2, overlap)
            self.decode = two_convs(2 * width, width)

        def forward(self, x):
            x = self.encode(x)
            return self.decode(torch.cat([x, self.up(self.below(torch.max_pool2d(x, 2)))], 1))

    torch.manual_seed(0)
    network = nn.Sequential(Level(3, 16, 3), nn.Conv2d(16, 2, 1)).eval()
    for weight in network.parameters():
        if weight.ndim == 4:
            nn.init.kaiming_normal_(weight)  # Or the deep levels would hardly reach the output.
    axes = {"image": {0: "batch", 2: "height", 3: "width"}}
    return _export(network, {"image": torch.zeros(1, 3, 32, 32)}, path, dynamic_axes=axes)


def export_decoder(path):
    """A seeded decoder in the style of GPT-2. "input_ids" is (batch, up to 128), below 512."""
    import torch
    from torch import nn

    vocabulary, positions, width, heads = 512, 128, 64, 4

    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.qkv = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
            self.project = nn.Linear(width, width)
            expand, contract = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
            self.mlp = nn.Sequential(nn.LayerNorm(width), expand, nn.GELU("tanh"), contract)
            self.register_buffer("causal", torch.ones(positions, positions).tril().bool())

        def forward(self, x):
            batch, length, _ = x.shape
            q, k, v = (
                part.view(batch, length, heads, -1).transpose(1, 2)
                for part in self.qkv(x).split(width, dim=2)
            )
            scores = q @ k.transpose(2, 3) / (width // heads) ** 0.5
            scores = scores.masked_fill(~self.causal[:length, :length], -torch.inf)
            x = x + self.project((scores.softmax(-1) @ v).transpose(1, 2).reshape(x.shape))
            return x + self.mlp(x)

    class Decoder(nn.Module):
        def __init__(self):
            super().__init__()
            self.tokens = nn.Embedding(vocabulary, width)
            self.places = nn.Embedding(positions, width)
            self.blocks = nn.Sequential(Block(), Block(), nn.LayerNorm(width))

        def forward(self, ids):
            x = self.tokens(ids) + self.places(torch.arange(ids.shape[1]))
            return self.blocks(x) @ self.tokens.weight.T

    torch.manual_seed(0)
    ids = torch.zeros(2, 8, dtype=torch.int64)
    axes = {"input_ids": {0: "batch", 1: "length"}}
    return _export(Decoder().eval(), {"input_ids": ids}, path, dynamic_axes=axes)


def _export(network, inputs, path, **options):
    import torch

    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            network, tuple(inputs.values()), path, input_names=list(inputs), dynamo=False, **options
        )
    return path
