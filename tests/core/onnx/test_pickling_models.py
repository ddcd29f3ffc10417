"""A pickled model needs none of its files, and gives the same results."""

import copy
import pickle
from pathlib import Path

import numpy as np
import onnx
import pytest

import ferrule as fr
from ferrule.onnx._model import restore
from support.models import save_linear_model, save_text_model

FIXTURE = Path(__file__).parents[1] / "fixtures/model_version1.pickle"
WITH_BUCKETS = FIXTURE.with_name("model_version2.pickle")

# A weight, an input with a default, a subgraph's own weight, and a function.
GRAPH = """(float[2] x, bool c, float[2] d) => (y) <float[2] w = {2, 3}, float[2] d = {10, 20}> {
    a = local.Twice(x)
    b = If(c) <
        then_branch = t () => (float[2] r) <float[2] v = {5, 7}> { r = Mul(a, v) },
        else_branch = e () => (float[2] r) { r = Mul(a, w) }>
    y = Add(b, d)
}"""
TWICE = '<domain: "local", opset_import: ["": 21]> Twice(p) => (q) { q = Add(p, p) }'


@pytest.mark.parametrize("device", ["cpu", "custom:npu:1"])
def test_a_model_outlives_its_files(device, tmp_path):
    proto = onnx.load(save_text_model(tmp_path / "model.onnx", GRAPH, functions=TWICE))
    for tensor in (proto.graph.initializer[0], proto.graph.node[1].attribute[0].g.initializer[0]):
        tensor.CopyFrom(
            onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor), tensor.name)
        )
    onnx.save(proto, tmp_path / "model.onnx", save_as_external_data=True, size_threshold=0)
    original = fr.onnx.load(tmp_path / "model.onnx", device)
    for file in list(tmp_path.iterdir()):
        file.unlink()

    model = pickle.loads(pickle.dumps(copy.deepcopy(original)))
    assert (model.device, model.inputs) == (original.device, original.inputs)
    assert model.run({"x": [1, 1], "c": True})["y"].tolist() == [20, 34]
    assert model.run({"x": [1, 1], "c": False, "d": [0, 1]})["y"].tolist() == [4, 7]


def test_to_device_keeps_the_settings(tmp_path):
    path, inputs = save_linear_model(tmp_path / "model.onnx"), {"x": np.float32([[1, 1, 1]])}
    model = fr.onnx.load(path, "npu", disable_passes=["matmul_activation", "engines"])
    moved = model.to_device("cpu")
    assert model.to_device("npu") is model
    with pytest.raises(fr.DTypeError, match="needs a device"):
        model.to_device(None)
    assert str(moved.run(inputs)["y"].device) == "cpu"
    assert [node.op for node in moved.explain(inputs).nodes] == ["matmul", "relu"]


def test_version_1_still_loads():
    model = pickle.loads(FIXTURE.read_bytes())
    assert str(model.device) == "custom:npu:0"
    assert model.run({"x": [[1, 1, 1], [-1, 0, 0]]})["y"].tolist() == [[6, 0], [0, 1]]


def test_version_2_still_loads():
    model = pickle.loads(WITH_BUCKETS.read_bytes())
    assert model.buckets == {"batch": (4, 8)}
    assert model.run({"x": [[1, 1, 1], [-1, 0, 0]]})["y"].tolist() == [[6, 0], [0, 1]]


@pytest.mark.parametrize("buckets", [None, {}])
def test_a_model_without_buckets_is_written_in_version_1(buckets, tmp_path):
    model = fr.onnx.load(save_linear_model(tmp_path / "model.onnx"), buckets=buckets)
    version, *fields = model.__reduce__()[1]
    assert (version, len(fields)) == (1, 4)


@pytest.mark.parametrize(
    "copied", [lambda m: pickle.loads(pickle.dumps(m)), copy.deepcopy, lambda m: m.to_device("cpu")]
)
def test_a_copy_keeps_the_buckets(copied, tmp_path):
    graph = "(float[n] x) => (float[n] y) { mean = ReduceMean(x) y = Sub(x, mean) }"
    path = save_text_model(tmp_path / "model.onnx", graph)
    model = copied(fr.onnx.load(path, "npu", buckets={"n": np.array([8, 4])}))
    assert model.buckets == {"n": (4, 8)}
    assert model.run({"x": [3, 5]})["y"].tolist() == [1, 3]  # The mean is over four.


@pytest.mark.parametrize("last", [(), ([4],), ({"batch": (0,)},), ({"batch": 4},), ({"n": (4,)},)])
def test_damaged_buckets_are_refused(last):
    *fields, _ = pickle.loads(WITH_BUCKETS.read_bytes()).__reduce__()[1]
    with pytest.raises(fr.PickleError, match="damaged"):
        restore(*fields, *last)


def test_later_versions_and_damage_are_refused():
    _, (version, device, passes, graph, weights) = pickle.loads(FIXTURE.read_bytes()).__reduce__()
    with pytest.raises(fr.PickleError, match=r"version 3 .* upgrade"):
        restore(3, device, passes, graph, weights)
    for damaged in (
        (graph[:-9], weights),
        (graph, ()),
        (graph, (weights[0][:-1],)),
        (graph, (1,)),
        (),
    ):
        with pytest.raises(fr.PickleError, match="damaged"):
            restore(version, device, passes, *damaged)


def test_a_dead_node_may_read_an_initializer_that_was_never_loaded(tmp_path):
    graph = """(float[2] x) => (y) <float[2] w = {1, 2}, int64[2] shape = {2, 1}> {
        unused = Reshape(w, shape)
        y = Neg(x)
    }"""
    model = fr.onnx.load(save_text_model(tmp_path / "m.onnx", graph))
    for moved in (pickle.loads(pickle.dumps(model.to_device("npu"))), model.to_device("npu")):
        assert moved.run({"x": [1, 2]})["y"].tolist() == [-1, -2]
