"""Models of one node, most often one of onnxruntime's own ops, and their check against it."""

from dataclasses import dataclass, field, replace

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

import ferrule as fr


def normals(seed):
    """A function from a shape to float32 values, which are different at each call."""
    random = np.random.default_rng(seed)
    return lambda *shape, scale=1.0: random.normal(0, scale, shape).astype(np.float32)


@dataclass(frozen=True)
class SingleNode:
    """An input is an array, None, or an int32 constant as an int. `outputs` marks each with "x"."""

    op: str
    inputs: list
    attributes: dict = field(default_factory=dict)
    outputs: str = "x"
    domain: str = "com.microsoft"
    opset: int = 21

    def given(self, **attributes):
        return replace(self, attributes=self.attributes | attributes)

    def with_input(self, position, x):
        inputs = [*self.inputs, *[None] * (position + 1 - len(self.inputs))]
        inputs[position] = x
        return replace(self, inputs=inputs)

    def in_dtype(self, dtype):
        def converted(x):
            return x.astype(dtype) if isinstance(x, np.ndarray) and x.dtype.kind == "f" else x

        return replace(self, inputs=list(map(converted, self.inputs)))

    def feeds(self):
        """As in a real file, int32 tensors come as int64, through a Cast."""
        return {
            f"in{at}": x.astype(np.int64) if x.dtype == np.int32 else x
            for at, x in enumerate(self.inputs)
            if isinstance(x, np.ndarray)
        }

    def proto(self, free=True):
        """No output has a declared type. With `free`, no input has a declared length."""
        names, nodes, constants = [], [], []
        for at, x in enumerate(self.inputs):
            names.append("" if x is None else f"in{at}")
            if isinstance(x, int):
                constants.append(numpy_helper.from_array(np.array(x, np.int32), names[-1]))
            elif x is not None and x.dtype == np.int32:
                names[-1] += "_int32"
                nodes.append(
                    helper.make_node("Cast", [f"in{at}"], names[-1:], to=TensorProto.INT32)
                )
        outputs = [f"out{at}" * (mark == "x") for at, mark in enumerate(self.outputs)]
        nodes.append(
            helper.make_node(self.op, names, outputs, None, None, self.domain, **self.attributes)
        )
        inputs = [
            helper.make_tensor_value_info(
                name, helper.np_dtype_to_tensor_dtype(x.dtype), [None] * x.ndim if free else x.shape
            )
            for name, x in self.feeds().items()
        ]
        results = [helper.make_empty_tensor_value_info(name) for name in outputs if name]
        opsets = [helper.make_opsetid("", self.opset), helper.make_opsetid("com.microsoft", 1)]
        graph = helper.make_graph(nodes, "test", inputs, results, constants)
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)

    def load(self, path, device=None):
        onnx.save(self.proto(), path)
        return fr.onnx.load(path, device=device)

    def run(self, path, device=None):
        return [x.numpy() for x in self.load(path, device).run(self.feeds()).values()]

    def session(self):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        return onnxruntime.InferenceSession(self.proto(free=False).SerializeToString(), options)

    def expected(self):
        return self.session().run(None, self.feeds())


def assert_all_close(actual, expected, tolerance=1e-5):
    """The tolerance is relative to the largest value of each result."""
    assert [(x.shape, x.dtype) for x in actual] == [(x.shape, x.dtype) for x in expected]
    for ours, theirs in zip(actual, expected, strict=True):
        assert np.isfinite(theirs).all()
        bound = tolerance * float(np.abs(theirs).max(initial=0))
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=bound)


def assert_float16_matches(node, path, oracle=None):
    """Compares with the float32 results for the same inputs, to four of float16's epsilons."""
    exact = (oracle or node).in_dtype(np.float16).in_dtype(np.float32).expected()
    expected = [x.astype(np.float16) if x.dtype.kind == "f" else x for x in exact]
    assert_all_close(node.in_dtype(np.float16).run(path), expected, 2**-8)
