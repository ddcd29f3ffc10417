"""Decoders as the builder of onnxruntime-genai writes them, in onnxruntime's own ops.

The inputs are "input_ids", "attention_mask", and "past_key_values.N.key" and ".value" for each
layer. The outputs are "logits", and "present.N.key" and ".value".
"""

import contextlib
import functools
import io
import os
import tempfile
import warnings
from dataclasses import dataclass, field, replace
from pathlib import Path
from unittest import mock

import numpy as np

_FOLDER = tempfile.TemporaryDirectory(prefix="ferrule-decoders-")


@dataclass(frozen=True, eq=False)
class BuilderDecoder:
    """A small seeded decoder. `family` begins the names of its classes in transformers."""

    family: str
    config: dict = field(default_factory=dict)
    options: tuple[str, ...] = ()  # The builder's --extra_options.
    old_config: dict = field(default_factory=dict)  # What the builder reads and transformers drops.
    precision: str = "fp32"
    provider: str = "cpu"
    # The layers with `sliding_window_cache`. Their caches have `CAPACITY` rows at every step.
    windowed_layers: tuple[int, ...] = ()
    has_position_ids: bool = False
    layers: int = 2
    kv_heads: int = 2
    head_size: int = 16
    vocabulary: int = 256

    @functools.cached_property
    def path(self):
        """The file, which is built at the first use in each process."""
        import torch
        import transformers
        from tokenizers import Tokenizer, models

        sizes = {
            "vocab_size": self.vocabulary,
            "hidden_size": 4 * self.head_size,
            "head_dim": self.head_size,
            "intermediate_size": 96,
            "num_hidden_layers": self.layers,
            "num_attention_heads": 4,
            "num_key_value_heads": self.kv_heads,
            "max_position_embeddings": 1024,
            "initializer_range": 0.2,  # With the default, attention is too even to show a mask.
            "pad_token_id": 0,
            "bos_token_id": 1,
            "eos_token_id": 2,
        }
        architecture = getattr(transformers, f"{self.family}ForCausalLM")
        torch.manual_seed(0)
        network = architecture(architecture.config_class(**sizes | self.config))
        for vector in network.parameters():
            if vector.ndim == 1:  # Norms start as ones and biases as zeros, which hide mistakes.
                vector.data += 0.2 * torch.randn_like(vector)
        words = Tokenizer(models.BPE({"a": 0, "b": 1, "c": 2}, []))
        folder = Path(tempfile.mkdtemp(dir=_FOLDER.name))
        with _quietly():
            network.save_pretrained(folder / "source")
            tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, eos_token="c")
            tokenizer.save_pretrained(folder / "source")
        with contextlib.ExitStack() as patches:
            for name, value in self.old_config.items():
                patches.enter_context(
                    mock.patch.object(architecture.config_class, name, value, create=True)
                )
            return _build(folder / "source", folder, self.precision, self.provider, self.options)

    @functools.cached_property
    def full_cache(self):
        """The same network with no windowed caches, which onnxruntime runs only in place."""
        options = *self.options, "windowed_kv_cache=false"
        return replace(self, options=options, windowed_layers=()) if self.windowed_layers else self

    def cache_names(self, prefix):
        """In the file's order: all the keys, then all the values."""
        return [f"{prefix}.{n}.{kind}" for kind in ("key", "value") for n in range(self.layers)]

    def prompt(self, *lengths, seed=0):
        """Seeded inputs for a prompt of each length, padded on the right, with empty caches."""
        shape = len(lengths), max(lengths)
        ids = np.random.default_rng([seed, *lengths]).integers(0, self.vocabulary, shape)
        mask = (np.arange(shape[1]) < np.array(lengths)[:, None]).astype(np.int64)
        dtype = np.float16 if self.precision == "fp16" else np.float32
        rows = [CAPACITY * (n in self.windowed_layers) for n in range(self.layers)] * 2
        cache = [np.zeros((len(lengths), self.kv_heads, n, self.head_size), dtype) for n in rows]
        return self._feeds(ids, mask, np.broadcast_to(np.arange(shape[1]), shape).copy(), cache)

    def next_feeds(self, feeds, outputs):
        """The inputs for the likeliest next tokens, from a step's inputs and list of outputs."""
        logits, *cache = outputs
        logits, mask = np.asarray(logits), feeds["attention_mask"]
        lengths = mask.sum(1)
        last = np.minimum(lengths, logits.shape[1]) - 1
        ids = logits[np.arange(len(last)), last].argmax(-1)[:, None]
        return self._feeds(
            ids, np.pad(mask, [(0, 0), (0, 1)], constant_values=1), lengths[:, None], cache
        )

    def _feeds(self, ids, mask, positions, cache):
        """With no caches, they are the inputs of a model with state."""
        return {
            "input_ids": ids,
            "attention_mask": mask,
            **({"position_ids": positions} if self.has_position_ids else {}),
            **dict(zip(self.cache_names("past_key_values"), cache, strict=bool(cache))),
        }


WINDOW, CAPACITY = 4, 6

_MISTRAL = BuilderDecoder(
    "Mistral",
    # The builder gives a window only to the layers that `layer_types` names.
    {"sliding_window": WINDOW, "layer_types": ["sliding_attention"] * 2},
    windowed_layers=(0, 1),
)

FAMILIES = {
    "llama": BuilderDecoder("Llama"),
    "qwen2": BuilderDecoder("Qwen2"),
    "qwen3": BuilderDecoder("Qwen3"),
    "mistral": _MISTRAL,
    "mistral_full_cache": _MISTRAL.full_cache,
    "gemma2": BuilderDecoder(
        "Gemma2",
        {"sliding_window": WINDOW, "attn_logit_softcapping": 2.0, "query_pre_attn_scalar": 24},
        windowed_layers=(0,),
    ),
    "phi3": BuilderDecoder("Phi3", {"original_max_position_embeddings": 1024}),
}

# It rotates half of each head, and its norms are not simplified.
PHI2 = BuilderDecoder("Phi", {"partial_rotary_factor": 0.5}, head_size=32)

# An If chooses other rotary tables past 8 tokens.
PHI3_LONG = BuilderDecoder(
    "Phi3",
    {
        "original_max_position_embeddings": 8,
        "rope_parameters": {
            **dict.fromkeys(["type", "rope_type"], "longrope"),
            "rope_theta": 10000.0,
            "short_factor": [1.0] * 8,
            "long_factor": [2.0] * 8,
        },
    },
)

# Its squared ReLU is a Pow with an int32 exponent.
NEMOTRON = BuilderDecoder("Nemotron", head_size=32)

# Its two kinds of layer have their own rotary tables. The builder reads their settings where
# transformers 4 kept them: at the top of `rope_parameters`, and in `rope_local_base_freq`.
_GLOBAL, _LOCAL = ({"rope_type": "default", "rope_theta": theta} for theta in (10000.0, 100.0))
GEMMA3 = BuilderDecoder(
    "Gemma3",
    {
        "sliding_window": WINDOW,
        "layer_types": ["sliding_attention", "full_attention"],
        "rope_parameters": {**_GLOBAL, "full_attention": _GLOBAL, "sliding_attention": _LOCAL},
    },
    windowed_layers=(0,),
    old_config={"rope_local_base_freq": _LOCAL["rope_theta"]},
)

# It has only `prompt` and `next_feeds`. Its file is `smollm2_builder_path()`.
SMOLLM2 = BuilderDecoder("Llama", layers=30, kv_heads=3, head_size=64, vocabulary=49152)


def smollm2_builder_path(precision="fp32"):
    """SmolLM2-135M-Instruct in fp32 or int4. It is built once, into Hugging Face's asset cache.

    Its folder also has the tokenizer and the configuration that onnxruntime-genai reads.
    """
    from huggingface_hub import cached_assets_path, snapshot_download

    name = "builder" if precision == "fp32" else f"builder-{precision}"
    folder = cached_assets_path("ferrule", "smollm2-135m-instruct") / name
    if not folder.exists():
        files = ["*.json", "merges.txt", "model.safetensors"]
        source = snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=files)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            _build(source, Path(scratch), precision, "cpu", ()).parent.replace(folder)
    return folder / "model.onnx"


def _build(source, folder, precision, provider, options):
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    from onnxruntime_genai.models import builder

    arguments = None, str(source), str(folder / "built"), precision, provider, str(folder / "cache")
    with _quietly():
        parsed = builder.parse_extra_options(*arguments, ["hf_token=false", *options])
        builder.create_model(*arguments, **parsed)
    return folder / "built/model.onnx"


@contextlib.contextmanager
def _quietly():
    with (
        warnings.catch_warnings(action="ignore"),
        contextlib.redirect_stdout(io.StringIO()),
        contextlib.redirect_stderr(io.StringIO()),
    ):
        yield
