"""Seeded networks with the sizes of real ones, each as a PyTorch module and as an ONNX model."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper
from torch.nn import functional

Cache = list[tuple[torch.Tensor, torch.Tensor]]


class Encoder(torch.nn.Module):
    """The layers and sizes of MiniLM-L6."""

    vocabulary = 30522

    def __init__(self, layers: int, tokens: int) -> None:
        super().__init__()
        self.tokens = tokens
        self.embedding = torch.nn.Embedding(self.vocabulary, 384)
        sizes = [(384, 384)] * 4 + [(384, 1536), (1536, 384)]
        self.layers = torch.nn.ModuleList(
            torch.nn.ModuleList(
                [*(torch.nn.Linear(*s) for s in sizes), *(torch.nn.LayerNorm(384) for _ in "12")]
            )
            for _ in range(layers)
        )

    def forward(self, ids: torch.Tensor) -> Any:
        x = self.embedding(ids)
        layer: Any
        for layer in self.layers:
            *projections, mix, up, down, first_norm, second_norm = layer
            q, k, v = (p(x).view(1, -1, 12, 32).transpose(1, 2) for p in projections)
            attended = functional.scaled_dot_product_attention(q, k, v).transpose(1, 2)
            x = first_norm(x + mix(attended.reshape(1, -1, 384)))
            x = second_norm(x + down(functional.gelu(up(x))))
        return x

    def export(self, path: Path) -> None:
        example = torch.zeros(1, self.tokens, dtype=torch.int64)
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(self, (example,), path, input_names=["ids"], dynamo=False)


class Decoder(torch.nn.Module):
    """The layers and sizes of SmolLM2-135M, with packed query, key and value weights."""

    width, hidden, heads, kv_heads, head_size = 576, 1536, 9, 3, 64
    max_length, eps = 2048, 1e-5

    def __init__(self, layers: int, vocabulary: int) -> None:
        super().__init__()
        self.layers, self.vocabulary = layers, vocabulary
        packed = (self.heads + 2 * self.kv_heads) * self.head_size
        sizes = {
            "qkv": (self.width, packed),
            "mix": (self.width, self.width),
            "gate": (self.width, self.hidden),
            "up": (self.width, self.hidden),
            "down": (self.hidden, self.width),
        }
        rates = 1e5 ** -(torch.arange(0, self.head_size, 2) / self.head_size)
        angles = torch.outer(torch.arange(self.max_length), rates)
        weights = {"cos": angles.cos(), "sin": angles.sin(), "norm": torch.rand(self.width) + 0.5}
        weights["embedding"] = torch.randn(vocabulary, self.width)
        for n in range(layers):
            weights |= {f"{name}{n}": torch.randn(s) / s[0] ** 0.5 for name, s in sizes.items()}
            weights |= {f"{name}{n}": torch.rand(self.width) + 0.5 for name in ("first", "second")}
        self.weights = torch.nn.ParameterDict(weights)

    def forward(self, ids: torch.Tensor, cache: Cache) -> Any:
        """Takes a prompt with an empty cache, or else one token. Adds to the cache."""
        w, past = self.weights, cache[0][0].shape[2] if cache else 0
        cos, sin = (w[name][past : past + ids.shape[1]].repeat(1, 2) for name in ("cos", "sin"))

        def norm(x: torch.Tensor, name: str) -> torch.Tensor:
            return functional.rms_norm(x, [self.width], w[name], self.eps)

        def rotated(x: torch.Tensor) -> Any:
            low, high = x.chunk(2, -1)
            return x * cos + torch.cat([-high, low], -1) * sin

        x = functional.embedding(ids, w["embedding"])
        for n in range(self.layers):
            packed = (norm(x, f"first{n}") @ w[f"qkv{n}"]).unflatten(-1, (-1, self.head_size))
            q, k, v = packed.transpose(1, 2).split([self.heads, self.kv_heads, self.kv_heads], 1)
            if past:
                cache[n] = torch.cat([cache[n][0], rotated(k)], 2), torch.cat([cache[n][1], v], 2)
            else:
                cache.append((rotated(k), v))
            attended = functional.scaled_dot_product_attention(
                rotated(q), *cache[n], is_causal=not past, enable_gqa=True
            )
            x = x + attended.transpose(1, 2).flatten(2) @ w[f"mix{n}"]
            y = norm(x, f"second{n}")
            x = x + (functional.silu(y @ w[f"gate{n}"]) * (y @ w[f"up{n}"])) @ w[f"down{n}"]
        return norm(x, "norm") @ w["embedding"].T

    def export(self, path: Path) -> None:
        """With the ops, inputs and outputs that onnxruntime-genai's builder writes."""
        nodes: list[onnx.NodeProto] = []

        def op(kind: str, *inputs: str, to_names: tuple[str, ...] = (), **attributes: Any) -> str:
            outputs = to_names or (f"value{len(nodes)}",)
            domain = "com.microsoft" if kind == "GroupQueryAttention" else ""
            nodes.append(helper.make_node(kind, inputs, outputs, domain=domain, **attributes))
            return outputs[0]

        def norm(x: str, name: str) -> str:
            return op("SimplifiedLayerNormalization", x, name, epsilon=self.eps, axis=-1)

        def caches(prefix: str, n: int) -> list[str]:
            return [f"{prefix}.{n}.key", f"{prefix}.{n}.value"]

        valid = op("Sub", op("ReduceSum", "attention_mask", "ones", keepdims=0), "one")
        total = op("Gather", op("Shape", "attention_mask"), "one")
        lengths = [op("Cast", length, to=TensorProto.INT32) for length in (valid, total)]
        x = op("Gather", "embedding", "input_ids")
        for n in range(self.layers):
            attended = op(
                "GroupQueryAttention",
                *(op("MatMul", norm(x, f"first{n}"), f"qkv{n}"), "", ""),
                *(*caches("past_key_values", n), *lengths, "cos", "sin"),
                to_names=(f"attended{n}", *caches("present", n)),
                num_heads=self.heads,
                kv_num_heads=self.kv_heads,
                do_rotary=1,
            )
            x = op("Add", x, op("MatMul", attended, f"mix{n}"))
            y = norm(x, f"second{n}")
            gate, up = op("MatMul", y, f"gate{n}"), op("MatMul", y, f"up{n}")
            gated = op("Mul", op("Mul", gate, op("Sigmoid", gate)), up)
            x = op("Add", x, op("MatMul", gated, f"down{n}"))
        op("MatMul", norm(x, "norm"), op("Transpose", "embedding"), to_names=("logits",))

        def declared(prefix: str, length: str) -> list[onnx.ValueInfoProto]:
            shape: list[str | int] = ["batch", self.kv_heads, length, self.head_size]
            names = [name for n in range(self.layers) for name in caches(prefix, n)]
            return [helper.make_tensor_value_info(x, TensorProto.FLOAT, shape) for x in names]

        inputs = [
            helper.make_tensor_value_info("input_ids", TensorProto.INT64, ["batch", "new"]),
            helper.make_tensor_value_info("attention_mask", TensorProto.INT64, ["batch", "total"]),
            *declared("past_key_values", "past"),
        ]
        logits = helper.make_tensor_value_info(
            "logits", TensorProto.FLOAT, ["batch", "new", self.vocabulary]
        )
        constants = {name: weight.numpy(force=True) for name, weight in self.weights.items()}
        constants |= {"one": np.array(1), "ones": np.array([1])}
        graph = helper.make_graph(
            nodes,
            "decoder",
            inputs,
            [logits, *declared("present", "total")],
            [numpy_helper.from_array(value, name) for name, value in constants.items()],
        )
        opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
        onnx.save(helper.make_model(graph, opset_imports=opsets), path)
