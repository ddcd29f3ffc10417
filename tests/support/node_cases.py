"""Runs the node cases that the onnx package ships."""

import functools
import warnings

import numpy as np
from onnx import ModelProto, TensorProto, helper, numpy_helper
from onnx.backend.test.loader import load_model_tests

import ferrule as fr
from ferrule.onnx._importer import Importer

# Their expected values are random draws, or more accurate than their own graphs can be.
NOT_BY_VALUE = {
    *(
        f"test_bernoulli{kind}{form}"
        for kind in ("", "_double", "_seed")
        for form in ("", "_expanded")
    ),
    *(f"test_training_dropout{kind}" for kind in ("", "_mask", "_default", "_default_mask")),
    *(
        f"test_logsoftmax_small_log_probability_{dtype}_axis_{axis}_expanded{opset}"
        for dtype in ("float16", "float32", "float64")
        for axis in (0, 1, -1)
        for opset in ("", "_ver18")
    ),
}


@functools.cache
def node_cases():
    with warnings.catch_warnings(action="ignore"):
        return load_model_tests(kind="node")


def outcome(case):
    """Run it on the default device. A wrong result raises."""
    try:
        model = fr.onnx.backend.prepare(case.model)
    except fr.UnsupportedError:
        return "refused"
    for inputs, outputs in case.data_sets:
        try:
            results = model.run([as_numpy(x) for x in inputs])
        except fr.FallbackError:
            return "falls back"
        assert_results(results, map(as_numpy, outputs), case)
    return "not by value" if case.name in NOT_BY_VALUE else "passed"


def assert_results(results, outputs, case):
    for actual, expected in zip(results, outputs, strict=True):
        if expected is None or isinstance(expected, list):  # An empty optional, or a sequence.
            assert type(actual) is type(expected)
            assert_results(actual or [], expected or [], case)
            continue
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
        if case.name not in NOT_BY_VALUE:
            _assert_close(actual, expected, case)


def _assert_close(actual, expected, case):
    if expected.dtype.kind in "biuO":
        np.testing.assert_array_equal(actual, expected)
    elif expected.dtype.name == "bfloat16":
        # As in ONNX's own runner: a case's tolerance is finer than one step of this dtype.
        wide = actual.astype(np.float32), expected.astype(np.float32)
        np.testing.assert_allclose(*wide, max(case.rtol, 2**-6), case.atol)
    elif expected.dtype.isbuiltin != 1:  # 8 bits or fewer.
        np.testing.assert_array_equal(actual.astype(np.float32), expected.astype(np.float32))
    else:
        np.testing.assert_allclose(actual, expected, case.rtol, case.atol)


def as_numpy(value):
    if value is None or isinstance(value, list):
        return value and [as_numpy(x) for x in value]
    return numpy_helper.to_array(value) if isinstance(value, TensorProto) else np.asarray(value)


def with_dimensions(model, shapes, constants):
    """A copy that declares these shapes for its inputs, and has the constants as initializers."""
    result = ModelProto()
    result.CopyFrom(model)
    graph = result.graph
    del graph.value_info[:], graph.input[:]
    graph.input.extend(x for x in model.graph.input if x.name in shapes)
    graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in constants.items())
    for x in graph.input:
        dtype = x.type.tensor_type.elem_type
        x.type.CopyFrom(helper.make_tensor_type_proto(dtype, shapes[x.name]))
    for x in graph.output:
        if x.type.HasField("tensor_type"):
            x.type.tensor_type.ClearField("shape")
    result.ir_version = max(result.ir_version, 4)  # Before it, each initializer is also an input.
    return result


def split_inputs(case):
    """The case's data by name, and apart from that the inputs that the host reads, such as axes."""
    graph = Importer(case.model, None).graph
    producers = {value: node for node in graph.nodes for value in node.produces}
    pending, read = [x for node in graph.nodes for x in node.host_inputs], set()
    while pending:
        if (value := pending.pop()) not in read:
            read.add(value)
            if (node := producers.get(value)) and not node.converter.reads_shape_only:
                pending += node.reads
    data, constants = {}, {}
    for value, x in zip(graph.inputs, case.data_sets[0][0], strict=False):
        (constants if value in read else data)[value.name] = as_numpy(x)
    return data, constants


def at_other_lengths(data, rng):
    """Yield the data, repeated or cut to other lengths. Not all of them suit the model."""

    def resized(change):
        return {name: _resized(x, change(name, x.shape)) for name, x in data.items()}

    def with_lengths(new):
        return resized(lambda _, shape: [new.get(n, n) for n in shape])

    lengths = sorted({n for x in data.values() for n in x.shape if n > 1})
    yield with_lengths({n: 2 * n for n in lengths})
    yield with_lengths({n: n + 1 for n in lengths})
    for n in lengths:
        yield with_lengths({n: n + rng.randint(1, 5)})
    for n in lengths:
        yield with_lengths({n: rng.choice([0, 1, 2, n - 1, *lengths])})
    yield with_lengths({1: rng.randint(2, 3)})
    axes = [(name, axis) for name, x in data.items() for axis in range(x.ndim)]
    for chosen in rng.sample(axes, min(len(axes), 2)):
        step = rng.choice([-1, 1, 2])
        yield resized(
            lambda name, shape, chosen=chosen, step=step: [
                max(n + step * ((name, axis) == chosen), 0) for axis, n in enumerate(shape)
            ]
        )


def _resized(x, shape):
    if not x.size:
        return np.zeros(shape, x.dtype)
    for axis, length in enumerate(shape):
        x = x.take(np.arange(length), axis, mode="wrap")
    return x
