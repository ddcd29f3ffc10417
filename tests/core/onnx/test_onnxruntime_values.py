"""Strings, maps, rare dtypes, constants and subgraphs, around the nodes that onnxruntime runs."""

import pickle

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper

import ferrule as fr
from support.models import save_model_of_any_domain as save

pytestmark = pytest.mark.usefixtures("with_onnxruntime")

X = np.float32([[1.3, -2.7, 0.2], [40, 5.5, -6]])
WORDS = np.array(["a", "bé", ""], object)
CONSTANTS = 'int64[1] zero = {0}, string mark = {"!"}, float half = {0.5}, int64 three = {3}'
FUNCTION = """<domain: "local", opset_import: ["": 21]>
    Twice (a) => (b) { b = StringConcat(a, a) }"""

# The outputs and nodes of a graph over `x`, `s` and the constants. Then the ops that fall back.
GRAPHS = {
    "standard ops on strings": (
        "(y, n) { a = Unsqueeze(s, zero) b = Concat<axis = 0>(a, a) y = Transpose(b) m = Shape(y) "
        "n = Reshape(x, m) }",
        {"Unsqueeze", "Concat", "Transpose", "Shape"},
    ),
    "a host value as an input": (
        "(y) { n = Shape(x) y = Expand(s, n) }",
        {"Expand"},
    ),
    "float8 between nodes": (
        "(y) { a = Cast<to = 19>(x) b = Transpose(a) c = Cast<to = 1>(b) y = Neg(c) }",
        {"Cast", "Transpose"},
    ),
    "int4 between nodes": (
        "(y) { a = QuantizeLinear<output_dtype = 22>(x, half) b = Transpose(a) "
        "y = DequantizeLinear(b, half) }",
        {"QuantizeLinear", "Transpose", "DequantizeLinear"},
    ),
    "a strided float16 input": (
        "(y) { a = Cast<to = 10>(x) b = Transpose(a) c = com.microsoft.Inverse(d) d = MatMul(a, b) "
        "y = Sign(c) }",
        {"com.microsoft.Inverse"},
    ),
    "one value twice, and a constant as an output": (
        "(y, mark) { y = StringConcat(s, s) }",
        {"StringConcat"},
    ),
    "If": (
        """(y) { n = Size(x) c = Greater(n, three)
        y = If<then_branch = t () => (string[] a) { a = local.Twice(s) },
            else_branch = e () => (string[] b) { b = Constant<value_strings = ["no"]>() }>(c) }""",
        {"StringConcat"},
    ),
    "Loop with a string as its state": (
        """(y, z) {
        y, z = Loop<body = b (int64 i, bool c, string[] t) => (bool d, string[] u, int64 j) {
            d = Identity(c) u = StringConcat(t, mark) j = Neg(i) }>(three, "", s) }""",
        {"StringConcat"},
    ),
    "Loop that collects strings": (
        """(y) { y = Loop<body = b (int64 i, bool c) => (bool d, string u) {
            d = Identity(c) t = Gather(s, i) v = local.Twice(t) u = StringConcat(v, mark)
        }>(three, "") }""",
        {"Loop"},
    ),
    "Scan over strings": (
        "(y) { y = Scan<num_scan_inputs = 1, body = b (string t) => (string u) "
        "{ u = StringConcat(t, mark) }>(s) }",
        {"Scan"},
    ),
    "sequences": (
        "(y, z) { a = SequenceConstruct(s, s) y = SequenceInsert(a, mark) z = SplitToSequence(x) }",
        {"SequenceConstruct", "SequenceInsert"},
    ),
}


def as_lists(x):
    if isinstance(x, list):
        return [as_lists(item) for item in x]
    x = x.numpy() if isinstance(x, fr.Array) else x
    return x.dtype, x.shape, x.tolist()


def fallbacks(profile):
    suffix = " in onnxruntime"
    return {x.op.removesuffix(suffix) for x in profile.fallbacks if x.op.endswith(suffix)}


@pytest.mark.parametrize("name", GRAPHS)
def test_against_onnxruntime_on_the_whole_file(name, target, path):
    graph, ops = GRAPHS[name]
    graph = graph.replace(") {", f") <{CONSTANTS}> {{", 1)
    save(path, f"(float[n, 3] x, string[k] s) => {graph}", functions=FUNCTION)
    feeds, model = {"x": X, "s": WORDS}, fr.onnx.load(path)
    expected = as_lists(onnxruntime.InferenceSession(path).run(None, feeds))
    with fr.profile() as profile:
        assert as_lists(list(model.run(feeds).values())) == expected
    assert fallbacks(profile) == ops
    assert as_lists(list(pickle.loads(pickle.dumps(model)).run(feeds).values())) == expected


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.float8_e4m3fn])
@pytest.mark.parametrize("storage", ["small", "large", "external", "default"])
def test_weights_of_a_dtype_that_ferrule_lacks(dtype, storage, target, path):
    shape = (3, 5 if storage == "small" else 3001)
    weights = np.random.default_rng(0).integers(-8, 8, shape).astype(np.float32).astype(dtype)
    graph = """(float[n, 3] x) => (y) <float half = {0.5}> {
        v = DequantizeLinear(w, half) y = MatMul(x, v)
    }"""
    proto = onnx.load(save(path, graph))
    proto.graph.initializer.append(tensor := numpy_helper.from_array(weights, "w"))
    if storage == "default":
        proto.graph.input.append(helper.make_tensor_value_info("w", tensor.data_type, shape))
    onnx.save(proto, path, save_as_external_data=storage == "external")
    model = fr.onnx.load(path)
    expected = X @ weights.astype(np.float32) / 2
    for each in (model, pickle.loads(pickle.dumps(model))):
        np.testing.assert_allclose(each.run({"x": X})["y"].numpy(), expected, 1e-5, 1e-5)
    if storage == "default":
        assert not model.run({"x": X, "w": np.zeros(shape, dtype)})["y"].numpy().any()


def test_a_large_constant_is_shared_with_converted_nodes(target, path):
    graph = """(float[n, 3] x) => (y, z) {
        y = com.microsoft.CDist<metric = "sqeuclidean">(x, w) z = Neg(w)
    }"""
    proto, w = onnx.load(save(path, graph)), np.random.default_rng(0).random((500, 3), np.float32)
    proto.graph.initializer.append(numpy_helper.from_array(w, "w"))
    onnx.save(proto, path)
    y, z = fr.onnx.load(path).to_device("custom:npu:1").run({"x": X}).values()
    np.testing.assert_allclose(y.numpy(), ((X[:, None] - w) ** 2).sum(-1), 1e-4)
    np.testing.assert_array_equal(z.numpy(), -w)


def test_types_that_only_a_run_shows(path):
    """Nothing says what a vendor's op gives, so onnxruntime is asked when that is known."""

    def load(nodes, declared=""):
        graph = f"(float[4] x) => (y) {declared} {{ a = ferrule.npu.decimate(x) {nodes} }}"
        return fr.onnx.load(save(path, graph), "custom:npu")

    feeds = {"x": np.float32([1, 3, 5, 7])}
    encoder = 'ai.onnx.ml.LabelEncoder<keys_floats = [2.0], values_strings = ["two"]>'
    with fr.fallback("allow"):
        scaled = load("b = ai.onnx.ml.Scaler<offset = [1.0], scale = [2.0]>(a) y = Neg(b)")
        assert scaled.run(feeds)["y"].tolist() == [-2, -10]
        assert load(f"y = {encoder}(a)").run(feeds)["y"].tolist() == ["two", "_Unused"]
        nodes = f"b = {encoder}(a) y = Identity(b)"
        with pytest.raises(fr.UnsupportedError, match=r"'b' turns out to be tensor\(string\)"):
            load(nodes).run(feeds)
        assert load(nodes, "<string[2] b>").run(feeds)["y"].tolist() == ["two", "_Unused"]
        with pytest.raises(
            fr.UnsupportedError, match=r"StringConcat node 'y'.*nor does onnxruntime"
        ):
            load("y = StringConcat(a, a)").run(feeds)


def test_strings_stay_text_and_are_copied(target, path):
    model = fr.onnx.load(save(path, "(string[n] s) => (y, s) { y = Identity(s) }"))
    assert model.inputs == [("s", "tensor(string)", ("n",))]
    texts = ["007", "a\0b", "日本語", ""]
    for given in (texts, np.array(texts), np.array(texts, "T"), np.array(texts, object)):
        y, same = model.run({"s": given}).values()
        assert y.tolist() == same.tolist() == texts
        assert same is not given
    assert model.run({"s": []})["y"].shape == (0,)


@pytest.mark.parametrize(
    ("name", "value", "error", "message"),
    [
        ("s", ["a", None], fr.DTypeError, "input 's' must hold str, not None"),
        ("s", np.array([b"a"]), fr.DTypeError, "must hold str, not b'a'"),
        ("s", np.ones(2), fr.DTypeError, "must hold str, not 1.0"),
        ("s", [["a"], ["b", "c"]], fr.DTypeError, "must hold str, not"),
        ("s", "a", fr.ArgumentError, r"input 's' must have shape \('n',\), not \(\)"),
        ("s", ["\ud800"], fr.ArgumentError, "Identity node 'y'.*surrogates"),
        ("q", np.zeros(2, np.int8), fr.DTypeError, "must be an array of int4, not int8"),
        ("items", X, fr.DTypeError, r"must be seq\(tensor\(float\)\), not ndarray"),
        ("items", [X, np.ones(2)], fr.DTypeError, "item 1 of input 'items' must be an array of"),
    ],
)
def test_a_wrong_input(name, value, error, message, path):
    graph = "(string[n] s, int4[2] q, seq(float[]) items) => (y) { y = Identity(s) }"
    feeds = {"s": WORDS, "q": np.zeros(2, ml_dtypes.int4), "items": []}
    with fr.fallback("allow"), pytest.raises(error, match=message):
        fr.onnx.load(save(path, graph)).run(feeds | {name: value})
