"""Real models give onnxruntime's results, with no fallback."""

import re

import numpy as np
import onnxruntime
import pytest

import ferrule as fr
from support.arrays import sample
from support.models import export_decoder, export_resnet18, export_unet, minilm_path


def assert_matches_onnxruntime(path, device, *feeds):
    session = onnxruntime.InferenceSession(path)
    with fr.fallback("error"):
        model = fr.onnx.load(path, device=device)
        for inputs in feeds:
            with fr.profile() as profile:
                (actual,) = model.run(inputs).values()
            explanation = model.explain(inputs)
            assert "outside the plans" not in str(explanation)
            assert str(explanation).count("Engine calls") == 1
            (expected,) = session.run(None, inputs)
            assert (actual.shape, actual.dtype) == (expected.shape, fr.float32)
            assert np.abs(actual.numpy() - expected).max() <= 1e-4 * np.abs(expected).max()
            places = {record.device for record in profile.records if record.dtype is fr.float32}
            assert places == {str(model.device)}
    return explanation


def tokens(batch, length):
    mask = np.ones((batch, length), np.int64)
    mask[0, length * 3 // 4 :] = 0
    ids = np.random.default_rng(length).integers(0, 30522, mask.shape)
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(mask)}


@pytest.mark.parametrize("device", ["cpu", "custom:npu"])
def test_minilm(device):
    assert_matches_onnxruntime(minilm_path(), device, tokens(1, 128), tokens(3, 7))


@pytest.mark.parametrize("device", ["cpu", "custom:npu"])
@pytest.mark.parametrize("fold_batch_norm", [True, False])
def test_resnet18(device, fold_batch_norm, tmp_path):
    path = export_resnet18(tmp_path / "resnet18.onnx", fold_batch_norm)
    assert_matches_onnxruntime(path, device, {"image": sample((1, 3, 224, 224))})


@pytest.mark.parametrize("device", ["cpu", "custom:npu"])
def test_unet(device, tmp_path):
    feeds = [{"image": sample(shape)} for shape in ((1, 3, 32, 32), (2, 3, 8, 24))]
    plan = assert_matches_onnxruntime(export_unet(tmp_path / "unet.onnx"), device, *feeds)
    nodes = [node for node in plan.nodes if "ConvTranspose" in node.place]
    assert len(nodes) == 3
    for node in nodes:  # Its inputs are a value, the weights and the bias.
        assert re.search(r"conv_transpose\(%\d+, \$\d+, \$\d+, ", node.text)


@pytest.mark.parametrize("device", ["cpu", "custom:npu"])
def test_decoder(device, tmp_path):
    draw = np.random.default_rng(0).integers
    feeds = [{"input_ids": draw(0, 512, shape)} for shape in ((1, 1), (3, 17), (2, 128))]
    assert_matches_onnxruntime(export_decoder(tmp_path / "decoder.onnx"), device, *feeds)
