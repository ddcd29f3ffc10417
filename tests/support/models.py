"""ONNX models for tests and benchmarks."""

import warnings

import numpy as np
import onnx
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


def export_resnet18(path, fold_batch_norm=True):
    """ResNet-18 with seeded weights and statistics, exported by PyTorch."""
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
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            network,
            torch.zeros(1, 3, 224, 224),
            path,
            input_names=["image"],
            do_constant_folding=fold_batch_norm,
            dynamo=False,
        )
    return path
