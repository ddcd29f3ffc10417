"""The decoders that onnxruntime-genai's builder writes give onnxruntime's results."""

import numpy as np
import onnxruntime
import pytest

import ferrule as fr
from support.builder_decoders import FAMILIES
from support.symbolic_models import observe


def assert_generates_as_onnxruntime(decoder, model, *prompts, steps=3, tolerance=1e-4):
    """Each runtime reads its own caches. Returns the last inputs."""
    session = onnxruntime.InferenceSession(decoder.full_cache.path)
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
