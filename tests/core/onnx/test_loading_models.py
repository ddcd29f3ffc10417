import os
import random
import threading

import numpy as np
import onnx
import pytest
from onnx.helper import make_node

import ferrule as fr
from support import run_python
from support.arrays import sample
from support.models import save_linear_model, save_model, save_text_model


def test_results_come_in_the_models_order_and_are_the_callers_own(device, path):
    nodes = [make_node("Identity", ["w"], ["z"]), make_node("Transpose", ["x"], ["a"])]
    save_model(path, nodes, {"x": [2]}, ["z", "a"], {"w": np.float32([1, 2])})
    model, x = fr.onnx.load(path, device), np.float32([3, 4])
    for _ in range(2):
        results = model.run({"x": x})
        assert [(name, y.tolist()) for name, y in results.items()] == [("z", [1, 2]), ("a", [3, 4])]
        for result in results.values():
            result += 1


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
    graph = """(float[2] x, bool c, seq(float) s) => (y) {
        a = ImageDecoder(x)
        b = Pad<mode = "mirror">(a, x)
        d = local.Wrapper(b)
        y = If(c) <
            then_branch = one() => (z) { z = com.acme.Secret(d) },
            else_branch = other() => (z) { z = Cast<to = 8>(x) }>
    }"""
    functions = """<domain: "local", opset_import: ["": 21]> Wrapper(x) => (y) {
        small = Constant<value = int4[1] {1}>()
        y = StringConcat(x, small)
    }"""
    with pytest.raises(NotImplementedError) as caught:
        fr.onnx.load(save_text_model(path, graph, functions=functions))
    listed, _ = str(caught.value).partition("support: ")[2].split(". With the onnxruntime extra")
    assert listed.split("; ") == [
        "Pad with mode='mirror'",
        "the dtype INT4",
        "the dtype STRING",
        "the input 's', which is not a tensor",
        "the op ImageDecoder",
        "the op StringConcat",
        "the op com.acme.Secret",
    ]


@pytest.mark.parametrize(
    ("opset", "message"),
    [(6, r"support: the op Add as it was before opset 7\. With"), (99, "opset 99")],
)
def test_an_opset_whose_meaning_is_not_known(path, opset, message):
    save_text_model(path, "(float[2] x) => (y) { a = Relu(x) y = Add(a, x) }", opset)
    with pytest.raises(fr.UnsupportedError, match=message):
        fr.onnx.load(path)


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("y = Add(x, n)", "Add node 'y'.*inconsistent type"),
        ("y = Add(x, z)", "nothing before it gives 'z'"),
        ("y = Add(x, z) z = Relu(y)", "nothing before it gives 'z'"),
        ("y = Relu(x) y = Relu(x)", "'y' is given twice"),
        ("y = Relu(x, x)", "Relu node 'y'"),
        ("b = Cast<to = 2>(x) y = Pack<bits = 2, radix = 3>(b)", "Pack node 'y'.*not both"),
        ("z = Relu(x)", "nothing gives its output 'y'"),
    ],
)
def test_an_invalid_graph(path, nodes, message):
    with pytest.raises(fr.ModelError, match=message):
        fr.onnx.load(save_text_model(path, f"(float[2] x, int64[2] n) => (y) {{ {nodes} }}", 29))


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ("MelWeightMatrix(two, two, zero, x, x)", "at a rate of 0"),
        ("Range(zero, two, zero)", "no finite length"),
        ("TopK(x, pair)", "expected a single value"),
        ("Pad(x, pair)", "cannot cut 5"),
        (
            """TfIdfVectorizer<mode = "TF", min_gram_length = 1, max_gram_length = 1,
                max_skip_count = 0, ngram_counts = [0, 99999999999], ngram_indexes = [0],
                pool_int64s = [1]>(pair)""",
            "must lie within the pool",
        ),
    ],
)
def test_host_inputs_that_make_no_sense(path, node, message):
    constants = "int64 zero = {0}, int64 two = {2}, int64[2] pair = {-2, -3}"
    outputs = "y, z" if "TopK" in node else "y"
    save_text_model(path, f"(float[1] x) => (y) <{constants}> {{ {outputs} = {node} }}")
    with pytest.raises(fr.ArgumentError, match=f"node 'y'.*{message}"):
        fr.onnx.load(path).run({"x": [1]})


def test_a_disputed_average_is_refused_once_the_length_is_known(path):
    pool = "AveragePool<kernel_shape = [2], strides = [2], ceil_mode = 1, count_include_pad = 1>"
    model = fr.onnx.load(save_text_model(path, f"(float[1, 1, n] x) => (y) {{ y = {pool}(x) }}"))
    assert model.run({"x": [[[1, 3]]]})["y"].tolist() == [[[2]]]
    with pytest.raises(fr.UnsupportedError, match="give pads"):
        model.run({"x": [[[1, 3, 5]]]})


def test_an_input_with_a_default_may_be_left_out(target, path):
    graph = "(float[6] x, int64[2] shape = {2, 3}) => (y) { y = Reshape(x, shape) }"
    model, x = fr.onnx.load(save_text_model(path, graph)), {"x": sample(6)}
    assert [info.name for info in model.inputs] == ["x"]
    assert model.run(x)["y"].shape == (2, 3)
    assert model.run(x | {"shape": [6, 1]})["y"].shape == (6, 1)
    assert model.run(x)["y"].shape == (2, 3)


def test_the_backend_runs_on_the_default_device(target, path):
    backend, x = fr.onnx.backend, np.float32([[1, 1, 1]])
    proto = onnx.load(save_linear_model(path))
    prepared = backend.prepare(proto)
    assert prepared._model.device is target
    assert prepared.run(x)["y"].tolist() == backend.run_model(proto, [x])[0].tolist() == [[6, 0]]
    assert backend.run_node(make_node("Sub", ["a", "b"], ["c"]), [x * 3, x]).c.tolist() == [[2] * 3]
    assert backend.is_compatible(proto)
    proto.graph.node[1].op_type = "Unheard"
    assert not backend.is_compatible(proto)
    assert [backend.supports_device(name) for name in ("CPU", "CUDA")] == [True, False]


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


def test_floats_are_not_cut_to_fit_an_input_of_integers(path):
    model = fr.onnx.load(save_text_model(path, "(uint64[n] x) => (y) { y = Identity(x) }"))
    for numbers in ([], [1, 2**64 - 1]):
        assert model.run({"x": numbers})["y"].tolist() == numbers
    with pytest.raises(fr.DTypeError, match="input 'x' must be uint64, not float"):
        model.run({"x": [1.5]})


def test_an_error_inside_a_model_names_its_node(path):
    node = make_node("Add", ["a", "b"], ["y"], name="join")
    model = fr.onnx.load(save_model(path, [node], {"a": ["n"], "b": ["m"]}, ["y"]))
    with pytest.raises(fr.ArgumentError, match=r"Add node 'join': shapes \(2,\) and \(3,\)"):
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


def save_large_weights(path):
    """Each is large enough to be read straight from the file."""
    weights = {
        "f": sample((40, 70)),
        "h": sample(5000).astype(np.float16),
        "n": np.arange(1000) ** 5,
        "b": np.arange(5000) % 3 == 0,
    }
    nodes = [make_node("Identity", [name], [name.upper()]) for name in weights]
    return save_model(path, nodes, {}, [name.upper() for name in weights], weights), weights


def assert_gives(model, weights):
    for result, expected in zip(model.run({}).values(), weights.values(), strict=True):
        np.testing.assert_array_equal(result.numpy(), expected, strict=True)


def test_a_model_no_longer_needs_its_file(target, path):
    _, weights = save_large_weights(path)
    model = fr.onnx.load(path)
    with path.open("r+b") as file:
        file.write(bytes(path.stat().st_size))
    path.unlink()
    assert_gives(model, weights)


def test_messages_in_pieces_are_merged_as_protobuf_does(path):
    _, weights = save_large_weights(path)
    first = onnx.load(path)
    second = onnx.ModelProto(graph=onnx.GraphProto(initializer=first.graph.initializer[2:]))
    del first.graph.initializer[2:]
    unknown_fields = bytes([0xF9, 0x07, *range(8), 0xFD, 0x07, *range(4), 0xF8, 0x07, 0x81, 0x01])
    path.write_bytes(first.SerializeToString() + unknown_fields + second.SerializeToString())
    assert len(onnx.load(path).graph.initializer) == 4
    assert_gives(fr.onnx.load(path), weights)


def test_large_weights_in_other_forms(path):
    _, weights = save_large_weights(path)
    proto = onnx.load(path)
    floats, _, _, bools = proto.graph.initializer
    floats.ClearField("raw_data")
    floats.float_data.extend(weights["f"].flat)
    bools.raw_data = bools.raw_data.replace(b"\x01", b"\xfe")
    onnx.save(proto, path)
    model = fr.onnx.load(path)
    assert_gives(model, weights)
    assert model.run({})["B"].numpy().view(np.uint8).max() == 1


@pytest.mark.parametrize("rows", [39, 41])
def test_large_weights_that_do_not_fit_their_shape(path, rows):
    proto = onnx.load(save_large_weights(path)[0])
    proto.graph.initializer[0].dims[0] = rows
    onnx.save(proto, path)
    with pytest.raises(fr.ModelError, match=f"'f' has 11200 bytes, .* takes {rows * 280}"):
        fr.onnx.load(path)


def test_a_model_cut_off_in_its_weights_is_refused(path):
    whole = save_large_weights(path)[0].read_bytes()
    for length in range(1, len(whole), 997):
        path.write_bytes(whole[:length])
        with pytest.raises(fr.ModelError, match="truncated"):
            fr.onnx.load(path)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_model_from_a_pipe(path):
    _, weights = save_large_weights(path)
    os.mkfifo(pipe := path.with_name("pipe"))
    writer = threading.Thread(target=pipe.write_bytes, args=[path.read_bytes()], daemon=True)
    writer.start()
    assert_gives(fr.onnx.load(pipe), weights)
    writer.join()
