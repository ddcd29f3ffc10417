"""Runs the node cases that the onnx package ships."""

import functools
import warnings

import numpy as np
from onnx import TensorProto, numpy_helper
from onnx.backend.test.loader import load_model_tests

import ferrule as fr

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
        for actual, expected in zip(results, map(as_numpy, outputs), strict=True):
            assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
            if case.name not in NOT_BY_VALUE:
                _assert_close(actual, expected, case)
    return "not by value" if case.name in NOT_BY_VALUE else "passed"


def _assert_close(actual, expected, case):
    if expected.dtype.kind in "biu":
        np.testing.assert_array_equal(actual, expected)
    elif expected.dtype.name == "bfloat16":
        # As in ONNX's own runner: a case's tolerance is finer than one step of this dtype.
        wide = actual.astype(np.float32), expected.astype(np.float32)
        np.testing.assert_allclose(*wide, max(case.rtol, 2**-6), case.atol)
    else:
        np.testing.assert_allclose(actual, expected, case.rtol, case.atol)


def as_numpy(value):
    return numpy_helper.to_array(value) if isinstance(value, TensorProto) else np.asarray(value)
