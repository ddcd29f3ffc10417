import random
import warnings

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, numpy_helper
from onnx.backend.test.loader import load_model_tests
from onnx.helper import make_node

import ferrule as fr
from ferrule.onnx._registry import CONVERTERS
from support import run_python
from support.arrays import assert_close, sample
from support.models import save_linear_model, save_model


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


@pytest.fixture(scope="module")
def node_cases():
    with warnings.catch_warnings(action="ignore"):
        cases = load_model_tests(kind="node")
    return [
        case
        for case in cases
        if {n.op_type for n in case.model.graph.node} <= {*CONVERTERS, "Constant"}
    ]


def as_numpy(value):
    return numpy_helper.to_array(value) if isinstance(value, TensorProto) else np.asarray(value)


def test_onnxs_own_cases_pass_or_are_refused(device, node_cases, path):
    passed = set()
    for case in node_cases:
        onnx.save(case.model, path)
        ((inputs, outputs),) = case.data_sets
        try:
            model = fr.onnx.load(path, device)
            results = model.run(
                {i.name: as_numpy(x) for i, x in zip(model.inputs, inputs, strict=True)}
            )
        except fr.UnsupportedError:
            continue
        for result, expected in zip(results.values(), map(as_numpy, outputs), strict=True):
            actual = result.numpy()
            assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), case.name
            np.testing.assert_allclose(
                actual.astype(float),
                expected.astype(float),
                case.rtol,
                case.atol,
                err_msg=case.name,
            )
        passed.update(node.op_type for node in case.model.graph.node)
    assert passed >= CONVERTERS.keys()


@pytest.mark.parametrize(
    ("opset", "node"),
    [
        (11, make_node("Softmax", ["x"], ["y"], axis=1)),
        (13, make_node("Softmax", ["x"], ["y"], axis=1)),
        (9, make_node("Slice", ["x"], ["y"], starts=[1, -3], ends=[9, -1], axes=[0, 2])),
        (11, make_node("Unsqueeze", ["x"], ["y"], axes=[-1, 0])),
        (13, make_node("ReduceMean", ["x"], ["y"], axes=[0, -1], keepdims=0)),
    ],
)
def test_each_opset_has_its_own_meaning(path, opset, node):
    save_model(path, [node], {"x": [2, 3, 4]}, ["y"], opset=opset)
    inputs = {"x": sample((2, 3, 4))}
    (expected,) = onnxruntime.InferenceSession(path).run(None, inputs)
    assert_close(fr.onnx.load(path).run(inputs)["y"], expected, "float32")


def test_results_come_in_the_models_order_and_are_the_callers_own(device, path):
    nodes = [make_node("Identity", ["w"], ["z"]), make_node("Transpose", ["x"], ["a"])]
    save_model(path, nodes, {"x": [2]}, ["z", "a"], {"w": np.float32([1, 2])})
    model, x = fr.onnx.load(path, device), np.float32([3, 4])
    for _ in range(2):
        results = model.run({"x": x})
        assert [(name, y.tolist()) for name, y in results.items()] == [("z", [1, 2]), ("a", [3, 4])]
        for result in results.values():
            result += 1


def test_weights_may_be_in_a_file_beside_the_model(path):
    model = onnx.load(save_linear_model(path))
    onnx.save(model, path, save_as_external_data=True, location="weights", size_threshold=0)
    assert fr.onnx.load(path).run({"x": [[1, 1, 1]]})["y"].tolist() == [[6, 0]]
    (path.parent / "weights").unlink()
    with pytest.raises(fr.ModelError, match="weights"):
        fr.onnx.load(path)


def test_a_missing_model(path):
    with pytest.raises(FileNotFoundError, match=r"model\.onnx") as caught:
        fr.onnx.load(path)
    assert isinstance(caught.value, fr.FerruleError)
    with pytest.raises(fr.ModelError, match="directory"):
        fr.onnx.load(path.parent)


def test_a_model_cut_off_anywhere_is_refused(path):
    whole = save_linear_model(path).read_bytes()
    for length in range(len(whole)):
        path.write_bytes(whole[:length])
        with pytest.raises(fr.ModelError, match=r"model\.onnx .*truncated"):
            fr.onnx.load(path)


def test_a_damaged_model_runs_or_gives_a_typed_error(path):
    whole = save_linear_model(path).read_bytes()
    choose, refused = random.Random(0), 0
    for _ in range(1500):
        damaged = bytearray(whole)
        damaged[choose.randrange(len(whole))] = choose.randrange(256)
        path.write_bytes(damaged)
        try:
            fr.onnx.load(path).run({"x": np.ones((1, 3), np.float32)})
        except fr.FerruleError:
            refused += 1
    assert refused > 1000


def test_one_error_lists_all_that_is_unsupported(path):
    nodes = [
        make_node("LSTM", ["x"], ["a"]),
        make_node("Einsum", ["a"], ["b"]),
        make_node("Secret", ["b"], ["c"], domain="com.acme"),
        make_node("Cast", ["c"], ["y"], to=TensorProto.STRING),
    ]
    with pytest.raises(NotImplementedError) as caught:
        fr.onnx.load(save_model(path, nodes, {"x": [1]}, ["y"]))
    assert all(
        name in str(caught.value) for name in ("LSTM", "Einsum", "com.acme.Secret", "STRING")
    )


@pytest.mark.parametrize(
    ("inputs", "error", "message"),
    [
        ({"X": np.ones((1, 3), "f4")}, ValueError, "unknown input 'X': the model's inputs are 'x'"),
        ({}, ValueError, "missing input 'x'"),
        ([np.ones((1, 3), "f4")], TypeError, "takes a dict"),
        ({"x": np.ones((1, 3))}, TypeError, "'x' must be float32, not float64"),
        ({"x": np.ones((1, 4), "f4")}, ValueError, r"shape \('batch', 3\), not \(1, 4\)"),
        ({"x": fr.ones((1, 3), dtype=fr.float32)}, ValueError, "is on cpu but the model is on"),
    ],
)
def test_wrong_inputs(path, inputs, error, message):
    model = fr.onnx.load(save_linear_model(path), "npu")
    with pytest.raises(error, match=message) as caught:
        model.run(inputs)
    assert isinstance(caught.value, fr.FerruleError)
    assert model.run({"x": fr.ones((1, 3), device="npu")})["y"].tolist() == [[6, 0]]


def test_an_error_inside_a_model_names_its_node(path):
    node = make_node("Add", ["a", "b"], ["y"], name="join")
    model = fr.onnx.load(save_model(path, [node], {"a": ["n"], "b": ["m"]}, ["y"]))
    with pytest.raises(fr.ArgumentError, match=r"Add node 'join': add: shapes \(2,\) and \(3,\)"):
        model.run({"a": sample(2), "b": sample(3)})


@pytest.mark.parametrize(
    ("node", "shapes", "message"),
    [
        (make_node("Gemm", [*"abc"], ["y"]), [(1, 2), (2, 2), (3, 2)], "does not broadcast"),
        (
            make_node("Conv", [*"ab"], ["y"], kernel_shape=[3]),
            [(1, 1, 5), (1, 1, 2)],
            "kernel_shape",
        ),
    ],
)
def test_a_node_that_contradicts_its_inputs_is_refused(path, node, shapes, message):
    inputs = dict(zip(node.input, shapes, strict=True))
    model = fr.onnx.load(save_model(path, [node], inputs, ["y"]))
    with pytest.raises(fr.ArgumentError, match=message):
        model.run({name: sample(shape) for name, shape in inputs.items()})


def test_without_the_extra_the_error_gives_the_command():
    result = run_python("import sys; sys.modules['onnx'] = None; fr.onnx", check=False)
    assert "MissingExtraError" in result.stderr
    assert "ferrule[onnx]" in result.stderr
