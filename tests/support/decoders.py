"""Llama decoders exported as one step in standard ONNX ops, with a KV cache as in Optimum's.

The inputs are "input_ids", "attention_mask", "position_ids", and "past_key_values.N.key" and
".value" for each layer. The outputs are "logits", and "present.N.key" and ".value".
"""

import tempfile
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np


@dataclass(frozen=True)
class Decoder:
    """The sizes that a decoder's feeds depend on."""

    layers: int
    kv_heads: int
    head_size: int
    vocabulary: int

    def cache_names(self, prefix):
        return [f"{prefix}.{n}.{kind}" for n in range(self.layers) for kind in ("key", "value")]

    def feeds(self, length, past=0, batch=1, seed=0):
        """Seeded inputs for `length` new tokens, after `past` tokens with a random cache."""
        rng = np.random.default_rng([seed, length, past, batch])
        shape = batch, self.kv_heads, past, self.head_size
        cache = [rng.standard_normal(shape, np.float32) for _ in range(2 * self.layers)]
        return self._feeds(rng.integers(0, self.vocabulary, (batch, length)), cache)

    def next_feeds(self, outputs):
        """The inputs for the likeliest next token, from a step's outputs in the model's order."""
        logits, *cache = outputs
        return self._feeds(np.asarray(logits)[:, -1:].argmax(-1), cache)

    def _feeds(self, ids, cache):
        (batch, length), past = ids.shape, cache[0].shape[2]
        return {
            "input_ids": ids,
            "attention_mask": np.ones((batch, past + length), np.int64),
            "position_ids": np.tile(np.arange(past, past + length), (batch, 1)),
            **dict(zip(self.cache_names("past_key_values"), cache, strict=True)),
        }


SMALL = Decoder(layers=4, kv_heads=2, head_size=16, vocabulary=512)
SMOLLM2 = Decoder(layers=30, kv_heads=3, head_size=64, vocabulary=49152)


def export_small(path):
    """A seeded Llama with the sizes of `SMALL`, and two query heads for each KV head."""
    import torch
    from transformers import LlamaConfig, LlamaForCausalLM

    heads = 2 * SMALL.kv_heads
    config = LlamaConfig(
        vocab_size=SMALL.vocabulary,
        hidden_size=heads * SMALL.head_size,
        intermediate_size=160,
        num_hidden_layers=SMALL.layers,
        num_attention_heads=heads,
        num_key_value_heads=SMALL.kv_heads,
        initializer_range=0.2,  # The default leaves attention so even that a wrong mask hides.
    )
    torch.manual_seed(0)
    return _export(LlamaForCausalLM(config), SMALL, path)


def smollm2_path():
    """SmolLM2-135M-Instruct in float32. It is exported once, into Hugging Face's asset cache."""
    from huggingface_hub import cached_assets_path

    path = cached_assets_path("ferrule", "smollm2-135m-instruct") / "step.onnx"
    if not path.exists():
        import torch
        from transformers import LlamaForCausalLM

        name = "HuggingFaceTB/SmolLM2-135M-Instruct"
        network = LlamaForCausalLM.from_pretrained(name, dtype=torch.float32)
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            _export(network, SMOLLM2, Path(folder, path.name)).replace(path)
    return path


def _export(network, decoder, path):
    import torch
    from transformers import DynamicCache

    class Step(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.network = network

        def forward(self, ids, mask, positions, *past):
            cache = DynamicCache(config=network.config)
            for layer, keys, values in zip(cache.layers, past[::2], past[1::2], strict=True):
                layer.lazy_initialization(keys, values)
                layer.keys, layer.values = keys, values
            logits = self.network(ids, mask, positions, cache, use_cache=True).logits
            return logits, *[part for each in cache.layers for part in (each.keys, each.values)]

    batch, new, past = "batch_size", "sequence_length", "past_sequence_length"
    total = f"{past} + {new}"
    inputs = {
        "input_ids": {0: batch, 1: new},
        "attention_mask": {0: batch, 1: total},
        "position_ids": {0: batch, 1: new},
        **{name: {0: batch, 2: past} for name in decoder.cache_names("past_key_values")},
    }
    outputs = {
        "logits": {0: batch, 1: new},
        **{name: {0: batch, 2: total} for name in decoder.cache_names("present")},
    }
    example = decoder.feeds(length=5, past=7, batch=2)
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        torch.onnx.export(
            Step().eval(),
            tuple(map(torch.from_numpy, example.values())),
            path,
            input_names=list(inputs),
            output_names=list(outputs),
            dynamic_axes=inputs | outputs,
            opset_version=18,
            dynamo=False,
        )
    return path
