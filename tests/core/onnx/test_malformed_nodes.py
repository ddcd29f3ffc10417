"""An input of the wrong rank or length gets an error in the model's terms."""

import numpy as np
import onnx
import pytest

import ferrule as fr
from support.models import save_text_model
from support.node_cases import as_numpy, node_cases

CONSTANTS = """int64 one = {1}, int64 six = {6}, int64[1] ones = {1}, int64[2] pair = {1, 1},
    int64[1, 1] nested = {1}, int64[3] zeros = {0, 0, 0}, float[2] floats = {1, 2}"""


def run(path, node):
    save_text_model(path, f"(float[6] x) => (y) <{CONSTANTS}> {{ {node} }}")
    return fr.onnx.load(path).run({"x": np.arange(6, dtype=np.float32)})["y"]


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ("y = Slice(x, one, six)", r"a 1-D tensor for starts, not a tensor of shape \(\)"),
        ("y = Slice(x, ones, nested)", r"a 1-D tensor for ends, not a tensor of shape \(1, 1\)"),
        ("y = Slice(x, ones, pair)", "must have one length, not 1, 2, 1, 1"),
        ("y = Tile(x, one)", "a 1-D tensor for repeats"),
        ("y = Pad(x, one)", "a 1-D tensor for pads"),
        ("y = Pad(x, pair, floats)", "a single value to pad with"),
        ("y = Split(x, six)", "a 1-D tensor for split"),
        ("y = Reshape(x, zeros)", r"copies an axis that shape \(6,\) lacks"),
        ("y = CumSum(x, pair)", "a single value for axis"),
        ("y = Clip(x, floats)", "a single value for a bound"),
        ("y = Range(pair, six, one)", "a single value for start"),
        ("y = DepthToSpace<blocksize = 2>(x)", "must have rank 4"),
    ],
)
def test_the_error_names_the_input(path, node, message):
    with pytest.raises(fr.ArgumentError, match=f"node 'y': .*{message}"):
        run(path, node)


@pytest.mark.parametrize(
    ("node", "shape"),
    [
        ("y = Reshape(x, six)", (6,)),
        ("y = Expand(x, nested)", (6,)),
        ("y = Unsqueeze(x, one)", (6, 1)),
        ("y = ConstantOfShape(six)", (6,)),
        ("y, z = TopK(x, one)", (1,)),
        ("y, z = TopK(x, nested)", (1,)),
    ],
)
def test_one_number_may_have_another_rank_where_exporters_differ(path, node, shape):
    assert run(path, node).shape == shape


def misshapen(x):
    """With no axis, with one more or one fewer, and twice as long."""
    yield from (x.ravel()[:1].reshape(()), x[None])
    yield from (x[0], np.concatenate([x, x])) if x.ndim else [np.stack([x, x])]


def with_unknown_shapes(model):
    result = onnx.ModelProto()
    result.CopyFrom(model)
    for value in (*result.graph.input, *result.graph.output):
        value.type.tensor_type.ClearField("shape")
    return result


def test_every_op_checks_the_shapes_of_its_inputs():
    """The error for a node that no check has caught can only list its inputs."""
    fullest = {}  # For each op, the case with the most inputs.
    for case in sorted(node_cases(), key=lambda case: len(case.model.graph.input)):
        node, *others = case.model.graph.node
        if not others and fr.onnx.backend.is_compatible(case.model):
            inputs = [as_numpy(x) for x in case.data_sets[0][0]]
            if all(0 < x.size < 4000 for x in inputs):
                fullest[node.op_type] = case.model, inputs
    assert len(fullest) > 180

    unchecked = {}
    for op, (proto, inputs) in fullest.items():
        if not fr.onnx.backend.is_compatible(proto := with_unknown_shapes(proto)):
            continue  # Its function body depends on the ranks.
        model = fr.onnx.backend.prepare(proto)
        for position, x in enumerate(inputs):
            for wrong in misshapen(x):
                try:
                    model.run([*inputs[:position], wrong, *inputs[position + 1 :]])
                except fr.FerruleError as error:
                    if "is malformed" in str(error):
                        unchecked[op, position, wrong.shape] = repr(error.__cause__)
    assert unchecked == {}


def test_an_unchecked_mistake_is_described_by_the_nodes_inputs(path):
    graph = "(float[1, 4, 1, 1] x) => (y) { y = DepthToSpace<blocksize = 0>(x) }"
    model = fr.onnx.load(save_text_model(path, graph))
    inputs = r"\(float32 of shape \(1, 4, 1, 1\)\) with blocksize=0$"
    with pytest.raises(fr.ModelError, match=f"malformed: the op does not take the inputs {inputs}"):
        model.run({"x": np.ones((1, 4, 1, 1), np.float32)})


@pytest.mark.parametrize(
    ("node", "expected"),
    [
        ("zero = Sub(one, one) two = Add(ones, ones) y = Slice(x, ones, two, zero)", [1]),
        ('zero = Sub(one, one) y = Pad(x, pair, "", zero)', [0, 0, 1, 2, 3, 4, 5, 0]),
        ('roi = Cast<to = 1>(nested) y = Resize(x, roi, "", ones)', [2]),
    ],
)
def test_scalar_axes_and_an_unused_roi_of_any_shape_are_taken(path, node, expected):
    assert run(path, node).tolist() == expected
