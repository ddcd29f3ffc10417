"""A decoder with a state: its results, and what each token launches and moves."""

from dataclasses import replace

import numpy as np
import pytest

import ferrule as fr
from support.builder_decoders import FAMILIES
from support.decoders import SMALL, export_small


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return export_small(tmp_path_factory.mktemp("decoder") / "step.onnx")


def step(decoder, tokens):
    past, total = decoder.length, decoder.length + len(tokens)
    feeds = {
        "input_ids": [tokens],
        "attention_mask": np.ones((1, total), np.int64),
        "position_ids": [list(range(past, total))],
    }
    return decoder.run(feeds)["logits"].numpy()


def test_each_token_of_each_state_is_one_graph_with_the_cpus_logits(path, calls):
    models = [fr.onnx.load(path, device=device) for device in ("cuda", "cpu")]
    pairs = [[model.with_state(max_length=300) for model in models] for _ in range(2)]
    random = np.random.default_rng(0)

    def advance(pair, count):
        tokens = random.integers(0, SMALL.vocabulary, count).tolist()
        actual, expected = (step(decoder, tokens) for decoder in pair)
        np.testing.assert_allclose(actual, expected, 0, 1e-4 * np.abs(expected).max())

    for pair, length in zip(pairs, (5, 250), strict=True):
        advance(pair, length)
    launches = [
        [calls("cuGraphLaunch", lambda pair=pair: advance(pair, 1)) for pair in pairs]
        for _ in range(9)
    ]
    # The second state reaches 256 positions with its sixth token, and goes on with another plan.
    assert np.transpose(launches).tolist() == [[0, 0, *[1] * 7], [0, 0, 1, 1, 1, 0, 0, 1, 1]]
    assert calls("cuMemcpyDtoHAsync_v2", lambda: advance(pairs[0], 1)) == 1


def test_an_int4_token_is_one_graph_and_moves_only_its_inputs_and_logits(calls):
    tied = {"tie_word_embeddings": True}
    decoder = replace(
        FAMILIES["llama"], config=tied, precision="int4", options=("accuracy_level=1",)
    )
    ours, theirs = (fr.onnx.load(decoder.path, device=x).with_state(32) for x in ("cuda", "cpu"))

    def advance(tokens):
        feeds = {"input_ids": [tokens], "attention_mask": [[1] * (ours.length + len(tokens))]}
        actual, expected = (state.run(feeds)["logits"].numpy() for state in (ours, theirs))
        np.testing.assert_allclose(actual, expected, 0, 1e-4 * np.abs(expected).max())

    for tokens in ([5, 6, 7], [8], [9], [10]):
        advance(tokens)
    counted = ("cuGraphLaunch", "cuMemcpyHtoDAsync_v2", "cuMemcpyDtoHAsync_v2")
    assert [calls(function, lambda: advance([11])) for function in counted] == [1, 2, 1]
