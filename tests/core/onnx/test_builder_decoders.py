"""The decoders that onnxruntime-genai's builder writes give onnxruntime's results."""

import numpy as np
import onnx
import onnxruntime
import pytest

import ferrule as fr
from support.builder_decoders import FAMILIES, GEMMA3, NEMOTRON, PHI2, PHI3_LONG, BuilderDecoder
from support.symbolic_models import observe


def assert_generates_as_onnxruntime(decoder, model, *prompts, steps=3, tolerance=1e-4):
    """Each runtime reads its own caches. Returns the last inputs."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.enable_mem_reuse = False  # The file with MultiHeadAttention declares wrong lengths.
    session = onnxruntime.InferenceSession(decoder.full_cache.path, options)
    for lengths in prompts:
        ours, theirs = decoder.prompt(*lengths), decoder.full_cache.prompt(*lengths)
        for _ in range(1 + steps):
            actual, expected = list(model.run(ours).values()), session.run(None, theirs)
            assert actual[0].shape == expected[0].shape
            assert [x.dtype.name for x in actual] == [x.dtype.name for x in expected]
            # With a window, onnxruntime's two kernels disagree on the results for padding.
            logits, is_token = actual[0].numpy(), ours["attention_mask"][:, -actual[0].shape[1] :]
            error = (np.abs(logits - expected[0]).max(-1) * is_token).max()  # NaN stays NaN.
            assert error <= tolerance * np.abs(expected[0]).max()
            ours = decoder.next_feeds(ours, [expected[0], *actual[1:]])
            theirs = decoder.next_feeds(theirs, expected)
    return ours


@pytest.mark.parametrize("family", FAMILIES)
def test_a_prompt_and_then_steps(family, strict_device):
    decoder = FAMILIES[family]
    model = fr.onnx.load(decoder.path, device=strict_device)
    assert list(model.output_names) == ["logits", *decoder.cache_names("present")]
    feeds = assert_generates_as_onnxruntime(decoder, model, [5], [9, 2])
    assert "outside the plans" not in str(model.explain(feeds))


@pytest.mark.parametrize("family", ["llama", "gemma2"])
def test_later_lengths_trace_nothing(family):
    decoder = FAMILIES[family]
    model, traces = fr.onnx.load(decoder.path), []
    for length in (3, 4, 7, 17, 40):
        feeds = decoder.prompt(length)
        for _ in range(4):
            run = observe(model, feeds)
            traces.append(run.traces)
            feeds = decoder.next_feeds(feeds, run.results)
    assert traces == [1, 1] + [0] * 18  # A single token gets a graph of its own.


@pytest.mark.parametrize(
    "decoder", [PHI2, PHI3_LONG, GEMMA3, NEMOTRON], ids=["phi2", "phi3_long", "gemma3", "nemotron"]
)
def test_other_families(decoder, strict_device):
    model = fr.onnx.load(decoder.path, device=strict_device)
    feeds = assert_generates_as_onnxruntime(decoder, model, [7, 3])
    assert "outside the plans" not in str(model.explain(feeds))


@pytest.mark.parametrize(
    ("provider", "ops"),
    [
        ("cuda", {"GroupQueryAttention"}),
        ("dml", {"GroupQueryAttention", "RotaryEmbedding"}),
        ("cpu", {"MultiHeadAttention", "RotaryEmbedding"}),
    ],
)
def test_float16(provider, ops):
    decoder = BuilderDecoder(
        "Llama", precision="fp16", provider=provider, has_position_ids="RotaryEmbedding" in ops
    )
    assert ops <= {node.op_type for node in onnx.load(decoder.path).graph.node}
    with fr.fallback("error"):
        model = fr.onnx.load(decoder.path)
        # Both runtimes round to float16, at other places, over two layers.
        assert_generates_as_onnxruntime(decoder, model, [6, 4], tolerance=1e-2)


def test_the_norms_that_a_file_for_gpus_has_inside_its_attention():
    fused, plain = BuilderDecoder("Qwen3", provider="webgpu"), FAMILIES["qwen3"]
    nodes = onnx.load(fused.path).graph.node
    assert [len(x.input) for x in nodes if x.op_type == "GroupQueryAttention"] == [16, 16]
    assert_generates_as_onnxruntime(plain, fr.onnx.load(fused.path), [6, 4])
