"""Files that went through onnxruntime's optimizers give its results, with no fallback."""

import numpy as np
import onnx
import onnxruntime
import pytest

# It extends sys.path when first imported, which a test that patches sys.path would undo.
from onnxruntime.transformers import optimizer

import ferrule as fr
from support.arrays import sample
from support.models import export_resnet18, minilm_path
from support.single_nodes import assert_all_close
from support.symbolic_models import observe, onnxruntime_oracle


def assert_matches_in_one_trace(path, device, *all_feeds):
    model, oracle, traces = fr.onnx.load(path, device=device), onnxruntime_oracle(path), []
    for feeds in all_feeds:
        run = observe(model, feeds)
        assert run.error is None
        assert_all_close(run.results, oracle(feeds), 1e-4)
        traces.append(run.traces)
    assert traces == [1] + [0] * (len(traces) - 1)
    assert "outside the plans" not in str(model.explain(feeds))


def tokens(*lengths):
    mask = (np.arange(max(lengths)) < np.array(lengths)[:, None]).astype(np.int64)
    ids = np.random.default_rng(lengths).integers(0, 30522, mask.shape)
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": ids % 2}


def ops_of(proto):
    return {node.op_type for node in proto.graph.node}


def saved_by_a_session(source, path):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(path)
    onnxruntime.InferenceSession(source, options)
    return ops_of(onnx.load(path))


@pytest.fixture(scope="module")
def optimized_minilm(tmp_path_factory):

    path = tmp_path_factory.mktemp("optimized") / "minilm.onnx"
    optimized = optimizer.optimize_model(minilm_path(), "bert", num_heads=12, hidden_size=384)
    fused = {"Attention", "BiasGelu", "EmbedLayerNormalization", "SkipLayerNormalization"}
    assert ops_of(optimized.model) >= fused
    optimized.save_model_to_file(str(path))
    return path


def test_minilm_from_the_optimizer_for_transformers(optimized_minilm, strict_device):
    assert_matches_in_one_trace(optimized_minilm, strict_device, tokens(5, 3), tokens(2, 4, 1))


def test_minilm_from_a_session(path):
    assert saved_by_a_session(minilm_path(), path) >= {"FusedMatMul", "LayerNormalization"}
    with fr.fallback("error"):
        assert_matches_in_one_trace(path, "cpu", tokens(5, 3), tokens(2, 4, 1))


def test_resnet18_from_a_session(path):
    source = export_resnet18(path.with_name("source.onnx"), shape=(1, 3, 32, 32))
    assert "FusedConv" in saved_by_a_session(source, path)
    with fr.fallback("error"):
        assert_matches_in_one_trace(path, "cpu", {"image": sample((1, 3, 32, 32))})
