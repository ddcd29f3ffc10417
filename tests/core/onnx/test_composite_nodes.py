"""ONNX nodes that become one composite op, compared with onnxruntime."""

import numpy as np
import onnx
import onnxruntime
import pytest

import ferrule as fr
from support.arrays import assert_close, sample

BOTH_WAYS = 'hidden_size = 4, direction = "bidirectional"'

# The op, the node, the shape of x, and the node's constants: a tuple is a shape.
NODES = [
    ("concat", "y = Concat <axis = -1> (x, x, c)", (2, 3), {"c": (2, 1)}),
    ("pad", 'y = Pad <mode = "reflect"> (x, p)', (3, 4), {"p": [2, -1, 1, 2]}),
    ("resize", 'y = Resize (x, "", "", s)', (1, 2, 6, 3), {"s": [1, 2, 3, 5]}),
    ("resize", 'y = Resize <mode = "linear"> (x, "", "", s)', (1, 2, 6, 3), {"s": [1, 2, 4, 7]}),
    ("group_norm", "y = InstanceNormalization (x, w, b)", (2, 3, 5), {"w": (3,), "b": (3,)}),
    ("var_mean", "z, m, y = LayerNormalization (x, w)", (2, 5), {"w": (5,)}),
    ("top_k", "y, i = TopK <largest = 0> (x, k)", (2, 9), {"k": [3]}),
    (
        "lstm_cell",
        f"y = LSTM <{BOTH_WAYS}> (x, w, r, b)",
        (3, 2, 5),
        {"w": (2, 16, 5), "r": (2, 16, 4), "b": (2, 32)},
    ),
    (
        "gru_cell",
        f"y = GRU <{BOTH_WAYS}, linear_before_reset = 1> (x, w, r, b)",
        (3, 2, 5),
        {"w": (2, 12, 5), "r": (2, 12, 4), "b": (2, 24)},
    ),
]


@pytest.mark.parametrize(("op", "node", "shape", "constants"), NODES, ids=[n[0] for n in NODES])
def test_a_node_reaches_the_plugins_kernel(
    op, node, shape, constants, tmp_path, site, built_plugins
):
    header = '<ir_version: 8, opset_import: ["": 17]>'
    model = onnx.parser.parse_model(f"{header} g (float{list(shape)} x) => (y) {{ {node} }}")
    for seed, (name, given) in enumerate(constants.items(), start=1):
        value = sample(given, seed=seed) / 2 if isinstance(given, tuple) else np.array(given)
        model.graph.initializer.append(onnx.numpy_helper.from_array(value, name))
    onnx.save(model, path := tmp_path / "model.onnx")
    feeds = {"x": sample(shape)}
    (expected,) = onnxruntime.InferenceSession(path).run(None, feeds)

    with fr.fallback("allow"), fr.profile() as profile:
        device = site.install(built_plugins / "composites.so")
        assert_close(fr.onnx.load(path, device=device).run(feeds)["y"], expected, "float32", 32)
    assert (op, "kernel") in [(record.op, record.route) for record in profile.records]
